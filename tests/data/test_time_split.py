"""With dates, no stay from a target's time onward reaches a question or a fit."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import ROOT, read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import CASES, make_companions, randomize_places_from

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST
from llm_mob_local.data.table import UTC_START
from llm_mob_local.data.targets import Target, build_questions, list_targets
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.methods.habit.city_history import CityHistory

STORED_RUNS = ROOT / "tests/formats/per-user-split-1"


def open_table_dataset(table, rule="paper"):
    return Setup(dataset="DataFrame", targets=rule).open(table)


def add_per_user_split(table):
    quantiles = table.groupby("user")["time"].rank(pct=True)
    return table.assign(
        split=pd.cut(quantiles, [0, 0.5, 0.75, 1], labels=["train", "valid", "test"])
    )


def collect_method_inputs(dataset, split, user_id, position):
    """Return every input of a method for one target, without stay IDs, which are row numbers."""
    examples = Examples(dataset, split)
    target = Target(0, user_id, None, position, 0, 0, -1, 0)
    (question,) = build_questions(dataset, [target], WHOLE_PAST)
    groups = [
        *examples.build_training_examples(),
        examples.build_held_out_examples(),
        examples.sample_few_shot_examples(8, 0),
    ]
    groups += map(examples.build_target_examples, ["train", "valid", "test"])
    return (
        [stay[1:] for stay in question.past],
        [
            [(question.user_id, len(question.past), stay[1:]) for question, stay in group]
            for group in groups
        ],
        [(question.user_id, question.time, place) for question, place in examples],
        examples.get_training_table().drop(columns="id").to_csv(index=False),
        examples.sample_population_stays().drop(columns="id").to_csv(index=False),
    )


@pytest.mark.parametrize(
    ("rule", "has_predefined_split"), [("paper", False), ("loose", False), ("trajectories", True)]
)
@settings(max_examples=3)
@given(seed=st.integers(0, 999), split=st.sampled_from(["valid", "test"]), data=st.data())
def test_changing_later_stays_changes_no_method_input(
    rule, has_predefined_split, seed, split, data
):
    table = make_companions(seed, pair_count=3)
    if has_predefined_split:
        table = add_per_user_split(table).assign(trajectory_id=table["time"].dt.day_of_year // 3)
    dataset = open_table_dataset(table, rule)
    target = data.draw(st.sampled_from(list_targets(dataset, split)))
    start = dataset.stays[UTC_START][target.id].tz_localize("UTC")

    changed = randomize_places_from(table, start, seed)
    is_target = (changed["time"] == start) & (changed["user"] == target.user_id)
    changed.loc[is_target, ["place", "lat"]] = table[["place", "lat"]]  # keeps the target
    changed.loc[changed["time"] > start, "time"] += pd.Timedelta(days=40)
    inputs = [
        collect_method_inputs(variant, split, target.user_id, target.position)
        for variant in (dataset, open_table_dataset(changed, rule))
    ]
    assert inputs[0] == inputs[1]


@pytest.mark.parametrize("rule", ["paper", "loose"])
def test_splits_are_consecutive_in_utc_for_all_users(rule):
    stays = open_table_dataset(make_companions(), rule).stays
    times = stays.groupby("split")[UTC_START].agg(["min", "max"])
    assert times["max"]["train"] < times["min"]["valid"] < times["max"]["valid"]
    assert times["max"]["valid"] < times["min"]["test"]
    shares = stays["split"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.6, "valid": 0.2, "test": 0.2}, abs=0.02)


def test_repeated_dst_hour_keeps_utc_order():
    times = pd.date_range("2024-11-03 04:00", periods=10, freq="20min", tz="UTC")
    table = pd.DataFrame({"user": 1, "place": range(10), "time": times, "timezone": "US/Eastern"})
    assert open_table_dataset(table, "loose").stays[UTC_START].tolist() == [
        *times.tz_localize(None)
    ]


def test_rare_venue_is_kept_from_its_eleventh_check_in():
    table = pd.DataFrame({"user": 1, "time": pd.date_range("2024-01-01 09:00", periods=100)})
    table["place"] = ["home"] * 55 + ["new"] * 10 + ["home"] * 32 + ["new"] * 3
    samples = mob.samples(table)
    assert samples["sample_id"].tolist() == [*range(55), *range(65, 100)]


def test_stay_with_same_start_as_previous_is_not_a_target():
    days = pd.date_range("2024-01-01 09:00", periods=20)
    table = pd.DataFrame({"user": 1, "time": days.repeat(2), "place": ["a", "b"] * 20})
    gaps = []

    def record_gap(question):
        gaps.append(question.time.start - question.past[-1].start)
        return []

    mob.run(table, record_gap, targets="loose")
    assert gaps == [1440] * 4


def test_overlapping_predefined_split_keeps_targets_and_limits_fit():
    table = add_per_user_split(make_companions(pair_count=3))
    dataset = open_table_dataset(table)
    scoreboard = mob.run(table, "markov")
    assert dataset.stays["split"].value_counts().equals(table["split"].astype(str).value_counts())
    test_start = table["time"][table["split"] == "test"].min()
    withheld_count = ((table["time"] >= test_start) & (table["split"] != "test")).sum()
    assert f"so {withheld_count} stays of the earlier splits" in scoreboard.notes[0]
    assert len(Examples(dataset).sample_population_stays()) == (table["time"] < test_start).sum()


@pytest.mark.parametrize("method", ["habit", "lstm"])
def test_trained_methods_reject_split_with_no_stays_before_test(method):
    table = add_per_user_split(make_companions())
    early_test_stay = table.head(1).assign(user="c", split="test", time=table["time"].min())
    with pytest.raises(mob.UserError, match="too few"):
        mob.run(pd.concat([table, early_test_stay]), method)


def test_training_example_reads_only_earlier_population_stays():
    dataset = open_table_dataset(make_companions(), "loose")
    examples = Examples(dataset)
    starts = examples.get_fit_starts()
    cities = CityHistory(examples.sample_population_stays(), starts)
    counts = {
        question.id: city.totals[0].sum()
        for group in [*examples.build_training_examples(), examples.build_held_out_examples()]
        for questions, city in cities.encode_questions(
            lambda *arguments: [arguments], [*dict(group)]
        )
        for question in questions
    }
    assert all(count <= (starts < starts[stay_id]).sum() for stay_id, count in counts.items())
    assert max(counts.values()) > 0.8 * len(starts)


def test_habit_does_not_leak_later_visits_of_companions():
    table = pd.read_csv(CASES / "faults/companions.csv.gz").query("user_id.str[1] < '2'")
    scoreboard = mob.run(table, "habit", split="valid")
    scores = scoreboard.result.scores()
    assert "a0" in {*scoreboard.predictions["user_id"]}
    assert scores["acc@1"] < 0.2
    assert scores["calibration_error"] < 0.15


def test_demo_fit_ends_before_first_target(demo):
    for split in "valid", "test":
        times = demo.stays["started_at"]
        first_target = times[demo.is_target & (demo.stays["split"] == split)].min()
        assert times[demo.select_fit_rows(split)].max() < first_target


def test_adapter_is_rejected_if_targets_precede_its_training_stays(tiny):
    table = make_companions()
    mob.finetune(table, "adapter", model=tiny, steps=1)

    def run_on_shifted_times(days):
        shifted = table.assign(time=table["time"] + pd.Timedelta(days=days))
        return mob.run(shifted, "rank", adapter="adapter", limit=2)

    assert len(run_on_shifted_times(1).result) == 2
    with pytest.raises(mob.UserError, match="was trained on stays up to 2024-02-1"):
        run_on_shifted_times(-20)


def test_benchmark_tables_state_protocol_once(benchmarks):
    table = run_cli(
        "run", "--dataset", "geolife", "--method", "markov", "--limit", 9, "--out", "run"
    )
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"notes": []}))  # as in older runs
    for text in table, run_cli("compare", "run", "gpt-3.5:geolife/top1"):
        assert " ".join(text.split()).count("keeps the published protocol") == 1


@pytest.mark.parametrize("rule", ["paper", "loose", "trajectories"])
def test_stored_per_user_split_run_opens_with_baselines(rule):
    shutil.copytree(STORED_RUNS, ".", dirs_exist_ok=True)
    scoreboard = mob.evaluate(rule)
    expected = json.loads((STORED_RUNS / "expected.json").read_text())[rule]
    assert scoreboard.scores["ndcg@10"].to_dict() == pytest.approx(expected)
    assert ("Run it again" in scoreboard.notes[0]) == (rule != "trajectories")
    run_cli("report", rule, "--individuals", "--out", "report.html")
    assert "ceiling" in Path("report.html").read_text()


def test_compare_rejects_new_run_with_per_user_split_run():
    shutil.copytree(STORED_RUNS, ".", dirs_exist_ok=True)
    run_cli("run", "--dataset", "imported", "--method", "markov", "--out", "new")
    assert read_prediction_lines("new")
    assert not mob.evaluate("new").result.notes
    assert "same data and split" in run_cli_expecting_error("compare", "new", "paper")
