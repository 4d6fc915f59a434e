"""Parsing and resolution of the times passed to `predict`."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import CLEAN_CSV, make_commuters, write_file

import llm_mob_local as mob

TOWN = make_commuters(3, 14)  # ends on Sunday 14 January 2024, at 18:02
INVALID_TIMES = [
    "soon",
    "Saturday",
    "25:00",
    "tomorrow at 9",
    "tomorrow 25:00",
    "Saturday 9",
    "2024",
]
AMBIGUOUS_TIMES = ["04/05/2024 15:00", "04/05/24 15:00", "2024-13-04 9:00", "Saturday 9:00 CET"]


def resolve_times(value, table=TOWN, **options):
    return mob.predictor(table, "frequency", **options).predict(at=value)["at"].tolist()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Sunday 23:00", "2024-01-14 23:00"),
        ("Sunday 18:00", "2024-01-21 18:00"),
        ("next Saturday at 3pm", "2024-01-20 15:00"),
        ("19:00", "2024-01-14 19:00"),
        ("noon", "2024-01-15 12:00"),
        ("4 May 15:00", "2024-05-04 15:00"),
        ("13/05/2024 15:00", "2024-05-13 15:00"),
        ("2024-05-04 9:00", "2024-05-04 09:00"),
        ("2024-05-04 9:00Z", "2024-05-04 18:00"),
        (datetime(2024, 5, 4, 9, tzinfo=UTC), "2024-05-04 18:00"),
        (date(2024, 5, 4), "2024-05-04 00:00"),
    ],
)
def test_time_is_parsed(value, expected):
    assert resolve_times(value, timezone="Asia/Tokyo") == [pd.Timestamp(expected)] * 3


@pytest.mark.parametrize("text", [*INVALID_TIMES, *AMBIGUOUS_TIMES])
def test_invalid_or_ambiguous_time_is_rejected(text):
    assert text in run_cli_expecting_error("predict", write_file(CLEAN_CSV), "--at", text)


def test_weekday_resolves_to_same_date_for_all_users():
    table = TOWN[(TOWN["user"] != "001") | (TOWN["time"] < "2024-01-04")]
    assert resolve_times("Saturday 9:00", table) == [pd.Timestamp("2024-01-20 09:00")] * 3


def test_weekday_is_relative_to_now_with_recent_data():
    now = pd.Timestamp.now()
    recent = TOWN.assign(time=TOWN["time"] + (now - TOWN["time"].max() - pd.Timedelta(days=20)))
    (time,) = {*resolve_times("Saturday 9:00", recent)}
    assert now < time <= now + pd.Timedelta(days=7)


def test_relative_times_use_user_zone_without_truncating_stays(monkeypatch):
    zones = {"000": "Pacific/Honolulu", "001": "Asia/Tokyo", "002": "Europe/Paris"}
    table = TOWN.drop(columns=["lat", "lon"]).assign(timezone=TOWN["user"].map(zones))
    tokyo = pd.Timestamp.now("Asia/Tokyo").tz_localize(None) - pd.Timedelta(minutes=1)
    table.loc[table["user"] == "001", "time"] += tokyo.floor("s") - pd.Timestamp("2024-01-14 18:01")
    predictor = mob.predictor(table, "frequency")
    monkeypatch.setattr(mob.Stays, "truncate_at", None)
    rows = predictor.predict(at=["now", "tomorrow 9:00"])
    assert rows["timezone"].tolist() == [*zones.values()] * 2
    for now, tomorrow, zone in zip(rows["at"][:3], rows["at"][3:], zones.values(), strict=True):
        assert abs(pd.Timestamp.now(zone).tz_localize(None) - now) < pd.Timedelta(minutes=10)
        assert tomorrow == now.normalize() + pd.Timedelta(days=1, hours=9)


def test_output_includes_date_and_zone():
    options = "--method frequency --user 001 --timezone Europe/Paris --at 9:00 --at 10:00"
    printed = run_cli("predict", write_file(CLEAN_CSV), *options.split())
    assert "at Thursday 2024-03-14 09:00 Europe/Paris" in printed
    assert "at Thursday 2024-03-14 10:00 Europe/Paris" in printed


def test_duration_is_clipped_at_requested_time():
    questions = []

    def record_question(question):
        questions.append(question)
        return []

    mob.predictor(TOWN.assign(minutes=600), record_question).predict("002", "2024-01-14 19:02")
    assert [stay.duration for stay in questions[0].past[-2:]] == [600, 60]
