"""Massive-STEPS' protocols: a random split of trails, its sample, and the trails split by time."""

from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import BENCHMARK_CASES

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST
from llm_mob_local.data.table import UTC_START
from llm_mob_local.data.targets import build_questions, list_targets
from llm_mob_local.evaluation import published
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.reporting.tables import format_score_table

TOWN = BENCHMARK_CASES / "massive-steps"
LEAK_NOTE = "sees check-ins from after its target"


def make_trails(trail_counts):
    """Return check-ins with `trail_counts[user]` trails for each user, and the shuffled splits.

    The trails are split as in Massive-STEPS' `create_next_poi_dataset.py`.
    """
    rng, rows = Random(0), []
    for user, trail_count in enumerate(trail_counts):
        for day in sorted(rng.sample(range(90), trail_count)):
            start = pd.Timestamp("2018-01-01 08:00") + pd.Timedelta(days=day, minutes=user)
            trail = f"2018_{len(rows)}"
            for step in range(rng.randint(2, 4)):
                place = int(40 * rng.random() ** 3)
                rows.append((trail, str(user), f"p{place}", start + pd.Timedelta(hours=7 * step)))
    table = pd.DataFrame(rows, columns=["trail_id", "user_id", "venue_id", "timestamp"])
    trails = table.groupby("trail_id", as_index=False)["user_id"].first()
    rest, test = train_test_split(
        trails, stratify=trails["user_id"], test_size=0.2, random_state=42
    )
    train, valid = train_test_split(rest, test_size=0.125, random_state=42)
    splits = {"train": train, "valid": valid, "test": test}
    for name, split_trails in splits.items():
        table.loc[table["trail_id"].isin(split_trails["trail_id"]), "split"] = name
    return table, splits


def open_trails(table, rule):
    return Setup(dataset="DataFrame", targets=rule).open(table)


def list_questions(dataset):
    return build_questions(dataset, list_targets(dataset, "test"), WHOLE_PAST)


def test_town_has_expected_targets():
    counts = [
        mob.samples(TOWN, targets="trails", split=split)["target"].sum()
        for split in ("valid", "test")
    ]
    assert counts == [2, 4]


def test_other_rules_reject_random_split_and_name_trails():
    assert "--targets trails" in run_cli_expecting_error("samples", "--dataset", TOWN)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (("--columns", "trajectory="), "needs each check-in's trail"),
        (("--columns", "split="), "needs a split of whole trails"),
        (("--past", "all"), "leave out --past"),
    ],
)
def test_unsuitable_input_is_rejected(options, expected_error):
    command = "run", "--dataset", TOWN, "--targets", "trails", "--method", "markov"
    assert expected_error in run_cli_expecting_error(*command, *options)


def test_question_has_only_training_trails_and_earlier_part_of_own_trail():
    table, _ = make_trails([12] * 6)
    dataset = open_trails(table, "trails")
    stays = dataset.stays.set_index("id")
    training = stays[stays["split"] == "train"]
    for question in list_questions(dataset):
        target = stays.loc[question.id]
        own_trail = stays[stays["trajectory_id"] == target["trajectory_id"]]
        history = training[training["user_id"] == question.user_id]
        assert [stay.id for stay in question.past] == [*history.index, *own_trail.index[:-1]]
        starts = [*(stay.start for stay in question.past), question.time.start]
        assert starts == sorted(starts)
        assert question.weekday == target["started_at"].day_of_week
    fitted_ids = {question.id for question, _ in Examples(dataset)}
    assert set(training.index) >= fitted_ids > set()


def test_sample_matches_reference_implementation():
    """The reference follows Massive-STEPS' `run_next_poi_llm.py`."""
    table, splits = make_trails([30] * 3 + [8] * 205)
    test, train = splits["test"], splits["train"]
    expected = {}
    user_ids = sorted(test["user_id"].unique())
    for user_id in np.random.RandomState(42).choice(user_ids, 200, replace=False):
        trail = test[test["user_id"] == user_id].sample(1, random_state=42).iloc[0]["trail_id"]
        history = sorted(train["trail_id"][train["user_id"] == user_id])[-15:]
        history_places = table["venue_id"][table["trail_id"].isin(history)]
        own_places = table["venue_id"][table["trail_id"] == trail]
        expected[user_id] = [*history_places, *own_places[:-1]]

    pasts = {}

    def record_past(question):
        pasts[question.user_id] = [stay.place for stay in question.past]
        return []

    result = mob.run(table, record_past, targets="trails-sample")
    assert pasts == expected
    assert "does not reproduce" not in " ".join(result.notes)


def test_sample_keeps_target_at_unseen_place():
    table, _ = make_trails([10] * 4)
    table.loc[table["split"] == "test", "venue_id"] = "unseen"
    assert mob.samples(table, targets="trails-sample")["target"].sum() == 4
    assert not mob.samples(table, targets="trails")["target"].any()


def test_split_by_time_shows_no_stay_from_target_time_onward():
    table, _ = make_trails([20] * 8)
    dataset = open_trails(table, "trails-by-time")
    trails = dataset.stays.groupby("trajectory_id")["split"]
    assert trails.nunique().max() == 1
    assert trails.first().value_counts().to_dict() == {"train": 112, "valid": 16, "test": 32}
    starts = dataset.stays.set_index("id")[UTC_START]
    last_fitted_start = Examples(dataset).get_fit_starts().max()
    for question in list_questions(dataset):
        past_starts = starts.loc[[stay.id for stay in question.past]]
        assert max(last_fitted_start, past_starts.max()) < starts.loc[question.id]


@pytest.mark.parametrize("rule", ["trails", "trails-sample", "trails-by-time"])
def test_run_table_states_leak_of_random_split(rule):
    command = "run", "--dataset", TOWN, "--targets", rule, "--method", "frequency"
    table = run_cli(*command, "--out", "run")
    assert run_cli("evaluate", "run") == table
    assert "ceiling" in table
    assert (LEAK_NOTE in " ".join(table.split())) == (rule != "trails-by-time")


def test_comparison_and_report_state_leak():
    mob.run(TOWN, "frequency", targets="trails", out="run")
    run_cli("report", "run", "--out", "report.html")
    for text in run_cli("compare", "run", "run"), Path("report.html").read_text():
        assert LEAK_NOTE in " ".join(text.split())


def test_lists_of_five_are_shown_with_ndcg_at_5():
    table = format_score_table("", [("run", {"ndcg@5": 0.25, "ndcg@10": None})])
    assert "nDCG@5" in table
    assert ".250" in table


def test_published_rows_match_city_and_setting(monkeypatch):
    command = "run", "--dataset", TOWN, "--method", "markov", "--targets"
    assert "README" not in run_cli(*command, "trails", "--no-target-time")
    monkeypatch.setitem(published._read_massive_steps().cities, "Beijing", (2, 4))
    assert "give --no-target-time" in " ".join(run_cli(*command, "trails").split())
    options = {"targets": "trails", "target_time": False}
    trained_rows = mob.run(TOWN, "markov", **options).published
    assert trained_rows["STHGCN (Massive-STEPS' README)"] == {"acc@1": 0.453}
    sample_rows = mob.run(TOWN, "markov", targets="trails-sample").published
    assert sample_rows["LLM-Mob on Gemma 2 9B (Massive-STEPS' README)"] == {"acc@1": 0.115}
    assert not trained_rows.keys() & sample_rows.keys()


def test_every_published_row_has_one_value_per_city():
    content = published._read_massive_steps()
    lengths = {len(row) for rows in content.accuracies.values() for row in rows.values()}
    assert lengths == {len(set(content.cities.values()))} == {15}
