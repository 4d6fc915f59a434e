"""Predictions of future stays, their fits and their backtests."""

import gc
import inspect
import json
import subprocess
import sys
from itertools import chain
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import CLEAN_CSV, make_check_ins, make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.predictor.examples import MAX_LEAD_MINUTES, FutureExamples
from llm_mob_local.data.questions import WHOLE_PAST
from llm_mob_local.data.stays import MINUTES_PER_DAY
from llm_mob_local.llm.engines.torch.llama import Llama
from llm_mob_local.methods.deep import training
from llm_mob_local.methods.deep.networks import Lstm

TOWN = make_commuters()  # ends on Sunday 10 March 2024


def list_training_examples(stays, timed):
    return list(
        chain.from_iterable(FutureExamples(stays, WHOLE_PAST, timed).build_training_examples())
    )


@pytest.fixture(scope="module")
def predictor():
    return mob.predictor(TOWN)


@pytest.mark.parametrize(
    ("time", "expected_place", "expected_time"),
    [
        (None, "office", None),
        ("Saturday 11:00", "market", "2024-03-16 11:00"),
        ("sun 6pm", "home-1", "2024-03-17 18:00"),
        ("9:00", "office", "2024-03-11 09:00"),
        ("2024-04-02 09:05", "office", "2024-04-02 09:05"),
        (pd.Timestamp("2031-05-03 11:00"), "market", "2031-05-03 11:00"),
    ],
)
def test_routine_is_predicted(predictor, time, expected_place, expected_time):
    answer = predictor.predict("001", time).iloc[0]
    assert answer["prediction"][0] == expected_place
    assert answer["at"] == (expected_time and pd.Timestamp(expected_time))
    assert 0.5 < answer["probabilities"][0] <= sum(answer["probabilities"]) <= 1
    assert answer["reason"].startswith(f"Place {expected_place} ({answer['descriptions'][0]}) had")


def test_predictor_has_short_repr_and_inspectable_methods(predictor):
    assert repr(predictor) == "<Predictor with habit: 780 stays of 6 users>"
    expected = {
        "predict": ["users", "at", "explain", "start_time"],
        "predict_day": ["day", "users"],
        "backtest": ["subject"],
        "update": ["rows"],
        "save": ["out"],
    }
    for name, parameters in expected.items():
        assert list(inspect.signature(getattr(predictor, name)).parameters) == parameters


@pytest.mark.parametrize("arguments", [{"users": []}, {"at": []}])
def test_empty_users_or_times_are_rejected(predictor, arguments):
    with pytest.raises(mob.UserError, match="`users` or `at` is empty"):
        predictor.predict(**arguments)


@pytest.mark.slow
def test_habit_outperforms_frequency():
    table = mob.load("demo").table
    is_past = table["started_at"] < table["started_at"].max() - pd.Timedelta(days=3)
    past = table[is_past]
    hidden = table[~is_past].groupby("user_id").head(4).groupby("user_id").tail(3)

    def count_hits(method):
        predictor = mob.predictor(past, method)
        return sum(
            predictor.predict(stay.user_id, stay.started_at)["prediction"][0][0] == stay.location_id
            for stay in hidden.itertuples()
        )

    assert count_hits("habit") > count_hits("frequency") + 10


def test_training_examples_match_question_type():
    stays = mob.load(make_commuters(day_count=5))
    id_steps = {
        stay.id - question.past[-1].id
        for question, stay in list_training_examples(stays, timed=False)
        if "made up" not in question.user_id  # simulated timelines are subsampled
    }
    assert id_steps == {1}
    gaps = [
        stay.start - question.past[-1].start
        for question, stay in list_training_examples(stays, timed=True)
    ]
    assert min(gaps) < MINUTES_PER_DAY / 4
    assert max(gaps) > 0.9 * MAX_LEAD_MINUTES


def test_fit_limits_stays_per_user(monkeypatch):
    monkeypatch.setattr("llm_mob_local.applications.predictor.examples.MAX_USER_STAYS", 50)
    past_lengths = []

    def record_past_length(question):
        past_lengths.append(len(question.past))
        return []

    predictor = mob.predictor(TOWN, record_past_length)
    predictor.backtest()
    assert max(past_lengths) == 49
    predictor.predict("001")
    assert past_lengths[-1] == (TOWN["user"] == "001").sum()
    examples = list_training_examples(predictor.stays, timed=False)
    assert max(len(question.past) for question, _ in examples if question.user_id == "001") == 49


def test_stays_after_requested_time_are_ignored():
    time = "2024-02-03 11:00"
    changed = TOWN.copy()
    changed.loc[changed["time"] >= time, ["place", "category"]] = "elsewhere"
    expected = mob.predictor(TOWN).predict(at=time)
    pd.testing.assert_frame_equal(mob.predictor(changed).predict(at=time), expected)


def test_cached_fit_is_reused(predictor, monkeypatch):
    first = predictor.predict(at="Friday 9:00")
    monkeypatch.setattr("llm_mob_local.methods.habit.training.train_network", None)
    pd.testing.assert_frame_equal(mob.predictor(TOWN).predict(at="Friday 9:00"), first)


def test_prediction_from_cached_fit_does_not_import_torch():
    run_cli("predict", write_file(CLEAN_CSV))
    program = (
        "import sys, llm_mob_local as m; m.predictor('stays.csv').predict(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pandas" in modules
    assert "torch" not in modules


def test_users_with_under_two_stays_have_basis_everyone():
    single_stay = pd.DataFrame({"user": ["006"], "time": TOWN["time"].max(), "place": "gym"})
    predictor = mob.predictor(pd.concat([TOWN, single_stay]))
    rows = predictor.predict(["001", "006", "stranger"], ["Saturday 11:00", "Monday 9:00"])
    assert rows["basis"].tolist() == ["own", "everyone", "everyone"] * 2
    unknown_rows = rows[rows["user_id"] == "stranger"]
    assert unknown_rows["prediction"].tolist() == [["market", "office"], ["office", "market"]]
    assert {*rows["prediction"][1]} == {"gym", "market", "office"}  # and nobody's home
    assert unknown_rows["after"].isna().all()


def test_cli_reports_basis():
    source = write_file(CLEAN_CSV + "3,never,5,Gym,1,1\n")
    records = json.loads(run_cli("predict", source, "--json"))
    assert {record["user_id"]: record["basis"] for record in records} == {
        "2": "everyone",
        "001": "own",
        "3": "everyone",
    }
    assert "User 001, next" in run_cli("predict", source, "--user", "001")
    assert "no stay of theirs is known), from everyone's" in run_cli("predict", source, "--user", 1)
    early = mob.predictor(source, "last-place").predict(at="2024-03-05 09:00")
    assert early["basis"].tolist() == ["everyone", "own", "everyone"]


def test_backtest_matches_requested_horizon_and_calibrates_probabilities():
    """The routines break at the backtest's cutoff, so only calibration can detect it."""
    rng = Random(0)
    table = make_commuters(4, 100)
    is_late = table["time"] > table["time"].quantile(0.8)
    table.loc[is_late, "place"] = [
        place if rng.random() < 0.4 else f"new {rng.random()}" for place in table["place"][is_late]
    ]
    predictor = mob.predictor(table.drop(columns=["lat", "lon"]))
    answers = predictor.predict(at="2024-04-22 09:00")
    (score,) = predictor.backtest().itertuples()
    assert (score.horizon, score.users) == ("later", 4)
    assert score.accuracy < 0.5
    assert score.claimed == pytest.approx(score.accuracy, abs=0.1)
    assert max(probabilities[0] for probabilities in answers["probabilities"]) < 0.7
    predictor.predict()
    assert predictor.backtest()["horizon"].tolist() == ["next"]


def test_frequency_accuracy_equals_backtest_baseline():
    predictor = mob.predictor(make_check_ins(), "frequency", history=10**6)
    (score,) = predictor.backtest().itertuples()
    assert 0 < score.accuracy == score.counting < 1
    assert "by counting visits" in run_cli("predict", write_file(CLEAN_CSV))


def test_describe_defaults_to_only_user():
    source = write_file(TOWN[TOWN["user"] == "001"].to_csv(index=False))
    command = "describe", "--dataset", source
    assert run_cli(*command) == run_cli(*command, "--user", "001")
    assert "Give --user one of 1, 2" in run_cli_expecting_error("describe")


def test_answer_version_invalidates_cached_fit(monkeypatch):
    mob.predictor(make_commuters(2, 9)).predict()
    monkeypatch.setattr("llm_mob_local.methods.habit.method.Habit.answer_version", 0)
    monkeypatch.setattr("llm_mob_local.methods.habit.training.train_network", None)
    with pytest.raises(TypeError, match="not callable"):
        mob.predictor(make_commuters(2, 9)).predict()


def test_simulated_examples_do_not_leak_later_demo_stays():
    stays = mob.load("demo")
    cutoff = pd.Timestamp("2024-02-01")
    later = stays.table[stays.table["started_at"] >= cutoff]
    minutes = (later["started_at"] - pd.Timestamp("2024-01-01")) // pd.Timedelta("1min")
    hidden = {*zip(later["user_id"], later["location_id"], minutes, strict=True)}
    examples = list_training_examples(stays.truncate_at(cutoff), timed=True)
    assert not hidden & {(question.user_id, stay.place, stay.start) for question, stay in examples}


def test_later_stays_of_other_users_are_ignored():
    table = TOWN[(TOWN["user"] != "001") | (TOWN["time"] < "2024-02-01")]
    time = "2024-02-03 11:00"
    expected = mob.predictor(table[table["time"] < time]).predict("001", time)
    pd.testing.assert_frame_equal(mob.predictor(table).predict("001", time), expected)


@pytest.mark.parametrize("method", ["habit", "frequency"])
def test_history_and_context_limit_the_past(method):
    answer = mob.predictor(TOWN, method, history=0, context=2).predict("001", "Monday 9:00")
    shared = {"office", "market"} if method == "habit" else set()  # which others go to
    assert {*answer["prediction"][0]} == {"home-1", *shared}


def test_inapplicable_options_are_rejected():
    assert "is for --method generate, rank or blend" in run_cli_expecting_error(
        "predict", "demo", "--model", "no/such"
    )
    assert "is for a model" in run_cli_expecting_error(
        "describe", "--user", 1, "--dtype", "float32"
    )
    with pytest.raises(mob.UserError, match="`split`: there is no such option"):
        mob.predictor("demo", split="valid")


@pytest.mark.parametrize("method", ["generate", "rank", "lstm"])
def test_network_is_created_once_and_released_on_close(tiny, method, monkeypatch):
    def list_network_ids():
        gc.collect()
        return [id(value) for value in gc.get_objects() if type(value) in (Llama, Lstm)]

    monkeypatch.setattr(training, "MAX_EPOCHS", 1)
    before = list_network_ids()
    options = {} if method == "lstm" else {"model": tiny}
    with mob.predictor(make_commuters(3, 21), method, **options) as predictor:
        first = predictor.predict("001")
        (network_id,) = {*list_network_ids()} - {*before}
        with monkeypatch.context() as patch:
            patch.setattr(Llama, "__init__", None)
            patch.setattr(training, "train_network", None)
            predictor.predict(at="Friday 9:00")
    assert network_id not in list_network_ids()
    pd.testing.assert_frame_equal(predictor.predict("001"), first)


@pytest.mark.parametrize("method", ["habit", "frequency"])
def test_output_file_has_one_row_per_place(method):
    source = write_file(CLEAN_CSV.replace("Office", "=Office"))
    command = "predict", source, "--method", method, "--user", "001", "--user", "9", "--at", "9:00"
    command += "--min-people", 2
    records = json.loads(run_cli(*command, "--json", "--out", "places.csv"))
    for extension in "parquet", "geojson", "html":
        assert "User 001" not in run_cli(*command, "--out", f"places.{extension}")
    table = pd.read_parquet("places.parquet")
    expected = [
        (record["user_id"], rank, place)
        for record in records
        for rank, place in enumerate(record["prediction"], 1)
    ]
    assert [*table[["user_id", "rank", "location_id"]].itertuples(False, None)] == expected
    reasons = [reason for record in records for reason in record["reasons"]]
    assert table["reason"].dropna().tolist() == reasons
    assert "'=Office" in pd.read_csv("places.csv")["description"].tolist()
    features = json.loads(Path("places.geojson").read_text())["features"]
    points = table[["longitude", "latitude"]].to_numpy().tolist()
    assert [feature["geometry"]["coordinates"] for feature in features] == points
    assert "stays.csv" in run_cli_expecting_error(*command, "--out", source)


@pytest.mark.parametrize("user_id", [2, "2", "2.0", " 2"])
def test_user_id_matches_across_types(user_id):
    for source in (
        write_file(CLEAN_CSV.replace("\n2,", "\n2.0,")),
        pd.read_csv(write_file(CLEAN_CSV, "a.csv")),
    ):
        assert mob.predictor(source, "frequency").predict(user_id)["basis"][0] == "own"
