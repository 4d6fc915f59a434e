"""Relative times, with the current time set to every day of a leap year."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from support.stay_files import make_commuters

import llm_mob_local as mob
from llm_mob_local.applications import times
from llm_mob_local.data.stays import WEEKDAYS

DAYS = pd.date_range("2027-12-31", "2029-01-01")
ZONE = "Europe/Paris"
TOWN = make_commuters(6, 28)  # ends on Sunday 28 January 2024, at 18:05


def make_daily_times(*times_of_day):
    return [day + pd.Timedelta(time) for day in DAYS for time in times_of_day]


@pytest.fixture
def set_now(monkeypatch):
    def set_local_time(time, zone=ZONE):
        instant = pd.Timestamp(time, tz=zone).to_pydatetime().astimezone(UTC)
        monkeypatch.setattr(times, "get_current_instant", lambda: instant)

    return set_local_time


def resolve_time(text, table, user="000"):
    return mob.predictor(table, "frequency", timezone=ZONE).predict(user, text)["at"].item()


def add_row(table, time):
    return pd.concat([table, table.tail(1).assign(time=pd.Timestamp(time))])


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("15:00", "%H:%M", "15:00"),
        ("midnight", "%H:%M", "00:00"),
        ("11:59 pm", "%H:%M", "23:59"),
        *((f"{name} 15:00", "%u %H:%M", f"{n} 15:00") for n, name in enumerate(WEEKDAYS, 1)),
        ("sat at noon", "%u %H:%M", "6 12:00"),
        ("13th 15:00", "%d %H:%M", "13 15:00"),
        ("31st 15:00", "%d %H:%M", "31 15:00"),
        ("1 January 0:00", "%m-%d %H:%M", "01-01 00:00"),
        ("28 Feb 15:00", "%m-%d %H:%M", "02-28 15:00"),
        ("Dec 31 3pm", "%m-%d %H:%M", "12-31 15:00"),
    ],
)
def test_recurring_time_resolves_to_next_occurrence(text, pattern, expected):
    days = pd.date_range(DAYS[0], "2032-03-01") + pd.Timedelta(f"{expected[-5:]}:00")
    occurrences = days[days.strftime(pattern) == expected]
    parsed = times.parse_time(text)
    for now in make_daily_times("0h", "15h", "23:59:30"):
        assert parsed.find_next(now) == occurrences[occurrences.searchsorted(now, "right")]


@pytest.mark.parametrize(
    ("text", "offset"),
    [
        ("today 15:00", pd.Timedelta("15h")),
        ("tomorrow 0:00", pd.Timedelta("24h")),
        ("tomorrow 9:00", pd.Timedelta("33h")),
        ("yesterday noon", pd.Timedelta("-12h")),
        ("in 3 days 2:30", pd.Timedelta("74.5h")),
        ("in 1 month 9:00", pd.DateOffset(months=1, hours=9)),
    ],
)
def test_relative_day_is_offset_from_local_date(text, offset, set_now):
    for now in make_daily_times("0h", "9h", "23:59:30"):
        set_now(now)
        assert times.to_local_time(times.parse_time(text), ZONE) == now.normalize() + offset


@pytest.mark.parametrize(
    ("text", "offset"),
    [("now", "0h"), ("in 2 hours", "2h"), ("in 90 minutes", "1.5h"), ("24 hours ago", "-24h")],
)
def test_offset_is_elapsed_time_across_dst_transitions(text, offset, set_now):
    for now in make_daily_times("1.5h", "23h"):
        set_now(now)
        expected = (now.tz_localize(ZONE) + pd.Timedelta(offset)).tz_localize(None)
        assert times.to_local_time(times.parse_time(text), ZONE) == expected


def test_29_february_is_in_the_next_leap_year():
    assert times.parse_time("29 Feb 15:00").find_next(DAYS[-1]) == pd.Timestamp("2032-02-29 15:00")


@pytest.mark.parametrize(
    "text", ["last Saturday 15:00", "May 15:00", "12th 15:00", "Monday 4 May 15:00"]
)
def test_inconsistent_time_is_rejected(text):
    with pytest.raises(mob.UserError, match=r"Cannot read|2024-05-04, is a Saturday"):
        resolve_time(text, TOWN)


@pytest.mark.parametrize(
    ("now", "row_time", "expected"),
    [
        ("2024-01-31 16:00", "2024-02-04 09:00", "2024-02-03 15:00"),
        ("2024-01-31 16:00", "2024-02-20 09:00", "2024-02-03 15:00"),
        ("2024-02-29 16:00", "2024-03-03 09:00", "2024-03-02 15:00"),
        ("2024-12-31 16:00", "2024-02-20 09:00", "2024-02-03 15:00"),  # the data ended long ago
    ],
)
def test_future_row_does_not_shift_recurring_time(now, row_time, expected, set_now):
    set_now(now)
    for table in TOWN, add_row(TOWN, row_time):
        assert resolve_time("Saturday 15:00", table) == pd.Timestamp(expected)


def test_long_stay_does_not_shift_recurring_time(set_now):
    set_now("2024-01-31 16:00")
    table = TOWN.assign(minutes=[*[30] * (len(TOWN) - 1), 20 * 24 * 60])
    assert resolve_time("Saturday 15:00", table) == pd.Timestamp("2024-02-03 15:00")


def test_time_of_day_is_in_the_future_in_each_zone(set_now):
    set_now("2024-01-31 16:00")
    zones = {"000": "Pacific/Honolulu", "001": "Asia/Tokyo"}
    table = TOWN.drop(columns=["lat", "lon"]).assign(timezone=TOWN["user"].map(zones).fillna(ZONE))
    answers = mob.predictor(table, "frequency").predict(["000", "001", "002"], "15:00")
    assert answers["at"].tolist() == [datetime(2024, 1, 31, 15), *[datetime(2024, 2, 1, 15)] * 2]


@pytest.mark.parametrize("start", [None, "Saturday 0:00"])
def test_future_row_does_not_change_forecast(start, set_now):
    set_now("2024-01-29 08:00")
    actual = mob.forecast(add_row(TOWN, "2024-02-03 09:00"), start)
    pd.testing.assert_frame_equal(actual.arrivals, mob.forecast(TOWN, start).arrivals)
