"""A predictor's start times and itineraries."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from support.common import ROOT, run_cli, run_cli_expecting_error
from support.stay_files import (
    make_check_ins,
    make_commuters,
    make_diary,
    make_humob_rows,
    write_file,
)

import llm_mob_local as mob
from llm_mob_local.applications import times
from llm_mob_local.applications.predictor import state

DIARY = make_diary(day_count=42)  # the last stay starts on Sunday 2024-03-31 at 11:30


@pytest.fixture(scope="module")
def habit():
    return mob.predictor(DIARY)


def list_stays(itinerary):
    stays = itinerary.query("kind == 'stay'").itertuples()
    return [f"{stay.start:%a %H:%M}-{stay.end:%H:%M} {stay.location_id}" for stay in stays]


def set_now(monkeypatch, text):
    monkeypatch.setattr(times, "get_current_instant", pd.Timestamp(text, tz="UTC").to_pydatetime)


def test_itinerary_follows_the_weekly_routine(habit):
    assert list_stays(habit.predict_day("Tuesday")) == [
        "Tue 00:00-08:30 home",
        "Tue 09:00-17:00 office",
        "Tue 17:30-00:00 home",
    ]
    saturday = habit.predict_day("2024-04-06")
    assert list_stays(saturday)[1] == "Sat 09:00-11:00 gym"
    totals = saturday.query("kind == 'hour'").groupby("start")["probability"].sum()
    assert len(totals) == 24
    assert totals.between(0.8, 1).all()
    (score,) = habit.backtest("day").itertuples()
    assert score.accuracy > score.usual_place


def test_itinerary_of_check_ins_has_only_the_usual_hours():
    itinerary = mob.predictor(make_commuters(2, 21), "frequency").predict_day("Monday", users="000")
    assert list_stays(itinerary) == ["Mon 09:00-09:30 office", "Mon 18:00-18:30 home-0"]
    assert itinerary["description"][0] == "Office"


@pytest.mark.parametrize("method", ["habit", "frequency"])
def test_day_within_the_data_ignores_everything_from_its_midnight_on(method):
    midnight = pd.Timestamp("2024-03-20")
    changed = DIARY.assign(place=DIARY["place"].mask(DIARY["time"] >= midnight, "hotel"))
    changed.loc[changed["time"][changed["time"] < midnight].idxmax(), "minutes"] = 400
    original, other = (mob.predictor(data, method) for data in (DIARY, changed))
    assert original.predict_day(midnight.date()).equals(other.predict_day("20 March 2024"))


def test_itinerary_names_only_the_users_own_places():
    check_ins = make_check_ins(user_count=6, day_count=20)
    predictor = mob.predictor(check_ins, min_people=1)
    users = [*predictor.stays.table["user_id"].unique()]
    itinerary = predictor.predict_day("Friday", [*users, "stranger"])
    visits = set(predictor.stays.table[["user_id", "location_id"]].itertuples(index=False))
    assert set(itinerary[["user_id", "location_id"]].itertuples(index=False)) <= visits
    assert [*predictor.unserved] == ["stranger"]


def test_start_time_accounts_for_the_time_since_the_last_stay(habit, monkeypatch):
    (row,) = habit.predict(start_time=True).itertuples()
    assert row.at == pd.Timestamp("2024-04-01 08:30")  # the end of the last stay
    assert abs(row.start - pd.Timestamp("2024-04-01 09:00")) <= pd.Timedelta(minutes=30)
    assert row.prediction == habit.predict()["prediction"][0]

    set_now(monkeypatch, "2024-04-03 12:00")
    (row,) = habit.predict(start_time=True).itertuples()
    assert row.at == times.get_local_now(None)
    assert row.at <= row.start_low <= row.start <= row.start_high
    backtest = habit.backtest("start-time").set_index("horizon")
    assert backtest["within_60_minutes"]["arrival"] > backtest["median_gap"]["arrival"]


def test_start_time_is_missing_for_a_user_with_no_stay():
    predictor = mob.predictor(DIARY, "frequency")
    rows = predictor.predict(["ann", "bob"], "2024-03-12 10:00", start_time=True)
    assert rows["start"].isna().tolist() == [False, True]
    assert rows["after"][0] == pd.Timestamp("2024-03-12 09:00")


def test_generate_predicts_where_and_when_with_one_model(tiny):
    with mob.predictor(
        DIARY, "generate", model=tiny, history=3, top_k=2, reason=False
    ) as predictor:
        (row,) = predictor.predict(start_time=True).itertuples()
        start_method = predictor.get_method("start-time")
        assert start_method.language_model.model is predictor.method.language_model.model
    assert row.at < row.start_low <= row.start <= row.start_high


def test_saved_predictor_answers_without_fitting(habit, monkeypatch):
    habit.save("predictor")
    monkeypatch.delattr(state, "fit_method")
    loaded = mob.load_predictor("predictor", DIARY)
    assert loaded.predict_day("Saturday").equals(habit.predict_day("Saturday"))
    assert loaded.predict(start_time=True).equals(habit.predict(start_time=True))
    assert loaded.backtest("day").equals(habit.backtest("day"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--day", "Saturday 15:00"], "no time of day"),
        (["--day", "soon"], "Cannot read the day"),
        (["--day", ""], "Cannot read the day"),
        (["--day", "04/05/2024"], "Cannot read the day"),
        (["--day", "2020-01-01"], "There is no stay before"),
        (["--day", "Monday", "--at", "now"], "--day takes no --at"),
        (["--day", "Monday", "--start-time"], "--day takes no --start-time"),
        (["--day", "Monday", "--new"], "Leave out --new"),
        (["--fill-masked"], "Give --out"),
        (["--fill-masked", "--out", "a.html"], ".csv or .csv.gz"),
        (["--fill-masked", "--top-k", 3], "takes no --top-k"),
    ],
)
def test_invalid_request_is_refused(arguments, message):
    assert message in run_cli_expecting_error("predict", write_file(DIARY.to_csv()), *arguments)


def test_outputs_have_the_same_rows():
    command = "predict", write_file(DIARY.replace("gym", "=gym").to_csv()), "--method", "frequency"
    records = json.loads(run_cli(*command, "--day", "Saturday", "--json"))
    assert "00:00-08:30    home" in run_cli(*command, "--day", "Saturday")
    run_cli(*command, "--day", "Saturday", "--out", "day.csv")
    table = pd.read_csv("day.csv")
    assert table["probability"].tolist() == [record["probability"] for record in records]
    assert "'=gym" in {*table["location_id"]}
    run_cli(*command, "--start-time", "--out", "next.csv")
    assert pd.read_csv("next.csv")[["start", "start_low", "start_high"]].notna().all(axis=None)


def test_guide_runs_from_files_to_a_scored_submission_and_an_itinerary(capsys):
    make_humob_rows(user_count=2, day_count=75).to_csv("city.csv.gz", index=False)
    visits = [
        {
            "startTime": f"{stay.time:%FT%T}.000+00:00",
            "endTime": f"{stay.time + pd.Timedelta(minutes=stay.minutes):%FT%T}.000+00:00",
            "visit": {
                "topCandidate": {"placeID": stay.place, "placeLocation": f"geo:{stay.lat},0"}
            },
        }
        for stay in make_diary(
            21, pd.Timestamp.now().normalize() - pd.Timedelta(days=2)
        ).itertuples()
    ]
    write_file(json.dumps(visits), "Timeline.json")
    page = (ROOT / "docs/guides/times-and-days.md").read_text()
    namespace, outputs = {}, []
    for code, command in re.findall(
        r"```python\n(.*?)```|^    llm-mob-local ([^\n]*)", page, re.DOTALL | re.MULTILINE
    ):
        exec(code, namespace) if code else outputs.append(run_cli(*shlex.split(command)))

    _, _, scores, itinerary, _, start, *_ = outputs
    assert re.search(r"\nsubmission +\.\d{3}", scores)
    assert f"{times.get_local_now('UTC') + pd.Timedelta(days=1):%A %Y-%m-%d}" in itinerary
    assert 'id="timeline"' in Path("tomorrow.html").read_text()
    assert "80% interval" in start
    assert "stay_in_last_cell" in capsys.readouterr().out
