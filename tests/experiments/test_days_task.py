"""`run --task days`, `predict --fill-masked`, and scoring a submission."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.common import ROOT, read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import make_diary, make_humob_rows, write_file

import llm_mob_local as mob
from llm_mob_local.data.slots import parse_cells
from llm_mob_local.evaluation.published import identify_benchmark
from llm_mob_local.evaluation.setup import Setup

ROWS = make_humob_rows()
KNOWN_DAYS = 10
IS_TARGET = ROWS["d"] >= KNOWN_DAYS
MASKED = ROWS.assign(x=ROWS["x"].mask(IS_TARGET, 999), y=ROWS["y"].mask(IS_TARGET, 999))


def run_days(data=ROWS, method="usual-place", **options):
    return mob.run(data, method, task="days", **options)


def to_rows(predictions, column):
    """Return the `column` of a run's predictions in the HuMob format."""
    table = predictions.explode(["slots", column])
    rows = np.column_stack([table[["user_id", "day", "slots"]], parse_cells(table[column])])
    return rows.astype(int).tolist()


def test_targets_are_exactly_the_rows_after_the_known_days():
    assert to_rows(run_days().predictions, "truth") == ROWS[IS_TARGET].to_numpy().tolist()
    validation = run_days(known_days=8, split="valid").predictions
    assert to_rows(validation, "truth") == ROWS.query("6 <= d < 8").to_numpy().tolist()


@pytest.mark.parametrize(("days", "first_target"), [((0, 75), 60), ((1, 76), 61), ((0, 300), 285)])
def test_default_known_days(days, first_target):
    rows = pd.DataFrame({"uid": 1, "d": range(*days), "t": 20, "x": 1, "y": 1})
    assert run_days(rows, "frequency").predictions["day"].min() == first_target


@pytest.mark.parametrize("method", ["habit", "usual-place", "last-week", "frequency"])
def test_submission_equals_the_run_that_could_see_the_truth(method):
    run = run_days(method=method)
    submission = mob.fill_masked(MASKED, method)
    assert submission.to_numpy().tolist() == to_rows(run.predictions, "prediction")
    score = mob.score(submission, ROWS, task="days").result.scores()
    assert score == run.result.scores()


def test_stay_across_the_last_known_midnight_is_cut_there():
    questions = []

    def record_question(question):
        questions.append(question)
        return [(0, 0)] * len(question.slots)

    run = run_days(make_diary(), record_question, known_days=21)
    assert {question.past[-1].end for question in questions} == {21 * 24 * 60}
    monday = run.predictions.iloc[0]
    assert monday["slots"] == [*range(17), *range(18, 34), *range(35, 48)]
    home, office = parse_cells([monday["truth"][0], monday["truth"][20]])
    assert np.linalg.norm(home - office) == pytest.approx(2224 / 500, abs=1)


def test_cells_are_square_for_users_at_distant_latitudes():
    stays = pd.concat([make_diary(user=name) for name in ("a", "b", "north")], ignore_index=True)
    stays["lat"] = np.where(stays["user"] == "north", 60, 0.5)
    stays["lon"] = np.where(stays["place"] == "home", 179.9, -179.9)
    truths = run_days(stays).predictions.groupby("user_id")["truth"].first()
    widths = truths.map(lambda cells: np.ptp(parse_cells(cells)[:, 0]))
    assert widths.tolist() == pytest.approx([44.5, 44.5, 22.2], abs=1)


def test_own_method_is_fitted_on_known_days_only():
    class FirstCell:
        def fit(self, examples):
            self.examples = list(examples)

        def predict(self, questions):
            return [[question.past[0].place] * len(question.slots) for question in questions]

    method = FirstCell()
    run_days(make_humob_rows(2, 40), method, known_days=20)
    assert {question.slots[0].day for question, _ in method.examples} == {*range(15, 20)}
    for question, cells in method.examples:
        assert len(cells) == len(question.slots)
        assert question.past[-1].day < 15


def test_run_resumes_and_compares_in_every_format():
    command = "run", "--task", "days", "--dataset", write_file(ROWS.to_csv(index=False))
    output = run_cli(*command, "--method", "usual-place", "--out", "usual")
    assert "which half hours of a target day have a stay" in " ".join(output.split())
    lines = read_prediction_lines("usual")
    path = Path("usual/predictions.jsonl")
    path.write_bytes(path.read_bytes()[:400])
    run_cli(*command, "--method", "usual-place", "--known-days", KNOWN_DAYS, "--out", "usual")
    assert read_prediction_lines("usual") == lines
    assert run_cli("evaluate", "usual") == output
    metrics = json.loads(Path("usual/metrics.json").read_text())

    run_cli(*command, "--method", "frequency", "--out", "mode")
    comparison = json.loads(run_cli("compare", "mode", "usual", "--json"))
    gain = metrics["geo_bleu_3"] - comparison["runs"][0]["geo_bleu_3"]
    assert comparison["differences"][0]["geo_bleu_3"] == pytest.approx(gain)
    assert rf"\textbf{{{metrics['dtw']:.1f}}}" in run_cli(
        "compare", "mode", "usual", "--format=latex"
    )
    assert "geo_bleu_5" in run_cli("compare", "mode", "usual", "--format=csv")
    assert "Acc@1" in run_cli_expecting_error("compare", "mode", "usual", "--figure", "a.svg")
    assert "Use `compare`" in run_cli_expecting_error("report", "usual", "--out", "a.html")
    run_cli("run", "--method", "markov", "--limit", 5, "--out", "next")
    assert "one task" in run_cli_expecting_error("compare", "usual", "next")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "demo"}, "has no positions"),
        ({"known_days": 12}, "No user has both"),
        ({"method": "markov"}, "Give method=.habit"),
        ({"top_k": 3}, "takes no `top_k`"),
        ({"target_time": False}, "has its own protocol"),
        ({"method": lambda question: ["home"] * len(question.slots)}, "one cell for each"),
        ({"method": lambda question: []}, "one cell for each"),
    ],
)
def test_invalid_run_is_refused(options, message):
    with pytest.raises(mob.UserError, match=message):
        run_days(**options)


def test_submission_keeps_the_order_of_an_untidy_file():
    shuffled = MASKED.sample(frac=1, random_state=0).rename(columns=str.upper)[[*"YXTD", "UID"]]
    table = shuffled.to_csv(index=False, sep=";", lineterminator="\r\n")
    text = f"sep=;\r\n{table};;;;\r\n"
    source = write_file(gzip.compress(text.encode("utf-8-sig")), "city.csv.gz")
    run_cli("predict", source, "--fill-masked", "--method", "last-week", "--out", "out.csv.gz")
    expected = mob.fill_masked(MASKED, "last-week").set_axis(ROWS.index[IS_TARGET])
    order = shuffled.index[IS_TARGET[shuffled.index]]
    assert pd.read_csv("out.csv.gz").to_numpy().tolist() == expected.loc[order].to_numpy().tolist()


def test_user_with_no_known_day_gets_the_most_visited_cell(caplog):
    rows = [(1, 0, 0, 5, 5), (1, 0, 9, 7, 8), (1, 0, 20, 7, 8), (2, 1, 3, 999, 999)]
    submission = mob.fill_masked(pd.DataFrame(rows, columns=ROWS.columns), "usual-place")
    assert submission.to_numpy().tolist() == [[2, 1, 3, 7, 8]]
    assert "no known day: 2" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS, "No row is masked"),
        (MASKED[IS_TARGET], "no earlier day"),
        (MASKED.drop(columns="t"), "needs the columns uid,d,t,x,y"),
        (MASKED.assign(t=MASKED["t"].mask(MASKED.index == 4, 48)), "t='48' in data row 5"),
    ],
)
def test_invalid_masked_file_is_refused(rows, message):
    source = write_file(rows.to_csv(index=False))
    assert message in run_cli_expecting_error("predict", source, "--fill-masked", "--out", "a.csv")
    assert not Path("a.csv").exists()


def test_submission_must_have_each_row_of_its_users_once():
    truth = ROWS[IS_TARGET]
    path = write_file(truth.query("uid < 3").to_csv(index=False, header=False))
    scored = mob.score(path, ROWS, task="days")
    assert scored.scores.iloc[0].tolist() == pytest.approx([6, 1, 1, 0])
    assert "no row: 1 user" in scored.notes[-1]
    faulty = {
        "has no row for uid=0": truth[1:],
        "several rows": pd.concat([truth, truth[:1]]),
        "is no target": pd.concat([truth, ROWS[:1]]),
    }
    for message, submission in faulty.items():
        with pytest.raises(mob.UserError, match=message):
            mob.score(submission, ROWS, task="days")


def test_published_users_are_recognized():
    path = ROOT.parent / "shared/data/humob/city_c.csv.gz"
    if not path.exists():
        pytest.skip("needs Llama3-8B-Mob's validation users")
    setup = Setup(dataset=str(path), task="days")
    day_count = len(pd.read_csv(path).query("d >= 60").drop_duplicates(["uid", "d"]))
    assert identify_benchmark(setup.open(), setup, day_count)[0] == "humob_c/days"
