"""Directories written by release 0.1.0, from the demo data and a tiny random model, still open."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.common import ROOT, read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import make_check_ins, make_diary

import llm_mob_local as mob

RELEASE_DIRECTORY = ROOT / "tests/formats/0.1.0"


@pytest.fixture(autouse=True)
def _copy_released_directories():
    shutil.copytree(RELEASE_DIRECTORY, ".", dirs_exist_ok=True)


def assert_contains_items(actual, expected):
    """Assert that `actual` has every item of `expected`, recursively. Extra keys are allowed."""
    for key, value in expected.items():
        if key == "intervals":  # these runs have two users, whose intervals are now wider
            continue
        if isinstance(value, dict):
            assert_contains_items(actual[key], value)
        else:
            assert actual[key] == pytest.approx(
                value, abs=2e-3 if key == "probabilities" else 1e-12
            )


@pytest.mark.parametrize("run", ["generate", "rank-tuned", "markov"])
def test_stored_run_has_same_scores_and_gets_baselines(run):
    expected = json.loads(Path(run, "metrics.json").read_text())
    assert_contains_items(json.loads(run_cli("evaluate", run, "--json")), expected)
    assert "ceiling" in run_cli("evaluate", run)


def test_stored_runs_work_with_new_runs_in_compare_and_report():
    run_cli("run", "--method", "markov", "--limit", 12, "--out", "new")
    for actual, expected in zip(
        read_prediction_lines("new"), read_prediction_lines("markov"), strict=True
    ):
        del expected["reason"]  # which now names the first place
        assert_contains_items(actual, expected)
    assert mob.compare(["markov", "new", "generate"]).scores["samples"].tolist() == [12] * 3
    run_cli("report", "generate", "rank-tuned", "new", "--out", "report.html")
    assert "--adapter adapter" in Path("report.html").read_text()


def test_run_of_earlier_version_is_preserved_and_not_resumed():
    before = Path("markov/run.json").read_bytes()
    assert "still opens" in run_cli_expecting_error(
        "run", "--method", "markov", "--limit", 12, "--out", "markov"
    )
    assert Path("markov/run.json").read_bytes() == before


def test_stored_adapter_reproduces_predictions():
    model = "--model", "model", "--dtype", "float32", "--device", "cpu"
    run_cli(
        "run", "--method", "rank", "--adapter", "adapter", *model, "--limit", 12, "--out", "new"
    )
    for actual, expected in zip(
        read_prediction_lines("new"), read_prediction_lines("rank-tuned"), strict=True
    ):
        del expected["reason"]  # its wording is not part of the stored format
        assert_contains_items(actual, expected)


def test_stored_import_contains_demo_stays():
    stays = mob.load("imported").table
    demo = mob.load("demo").table.query("user_id == 1")
    assert stays["started_at"].tolist() == demo["started_at"].tolist()
    assert stays["location_id"].astype(int).tolist() == demo["location_id"].tolist()
    assert "User 1, next" in run_cli("predict", "imported", "--method", "frequency")


def test_stored_predictor_reproduces_predictions():
    """The predictor was fitted on `check_ins(users=40)`."""
    directory = ROOT / "tests/formats/predictor-1"
    predictor = mob.load_predictor(directory / "predictor", make_check_ins(), min_people=1)
    for expected in json.loads((directory / "answers.json").read_text()):
        actual = predictor.predict(expected["user_id"], expected.pop("at")).iloc[0]
        assert_contains_items(actual, expected)


def test_predictor_of_version_1_fits_the_other_tasks_on_first_use():
    predictor = mob.load_predictor(ROOT / "tests/formats/predictor-1/predictor", make_diary())
    assert predictor.predict_day("Monday").equals(mob.predictor(make_diary()).predict_day("Monday"))
    assert predictor.predict(start_time=True)["start"].notna().all()


def test_predictor_of_version_2_reproduces_start_times_and_itineraries():
    """The predictor was fitted on `make_diary(day_count=42)`."""
    directory = ROOT / "tests/formats/predictor-2"
    expected = json.loads((directory / "answers.json").read_text())
    predictor = mob.load_predictor(directory / "predictor", make_diary())
    start = predictor.predict(start_time=True)["start"][0]
    assert abs(start - pd.Timestamp(expected["start"])) <= pd.Timedelta(minutes=1)
    stays = predictor.predict_day("Saturday").query("kind == 'stay'")
    assert stays["location_id"].tolist() == expected["places"]
    assert stays["probability"].tolist() == pytest.approx(expected["probabilities"], abs=1e-4)
