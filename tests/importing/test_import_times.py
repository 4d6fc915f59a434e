"""Timestamps are parsed in many formats and converted to local time."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stay_files import format_local_times, get_dropped_row_counts, import_text

import llm_mob_local as mob

NEW_YORK = "America/New_York"


def import_rows(*rows, header="time", **options):
    """Import a CSV file with one user and a distinct place for each of `rows`."""
    lines = (f"u,p{index},{row}" for index, row in enumerate(rows))
    return import_text("\n".join([f"user,place,{header}", *lines, ""]), **options)


@pytest.mark.parametrize(
    "time",
    [
        "2024-07-01T16:30:00Z",
        "2024-07-01 16:30:00.250 UTC",
        "2024-07-01T22:00:00+05:30",
        "2024-07-01 12:30 -0400",
        "Mon Jul 01 16:30:00 +0000 2024",
        "1719851400",
        "1719851400000",
        "1719851400.5",
        "2024/7/1 12:30",
        "1st Jul 2024 12:30pm",
        "45474.5208333",
        "20240701T163000Z",
        "20240701123000",
        "202407011230",
        "2024-07-01 12.30",
        "2024-07-01 12.30.00",
        "1 July 2024 12h30",
        "2024-07-01 12:30 EDT",
        "2024-07-01 18:30 CEST",
    ],
)
def test_timestamp_formats_give_same_local_time(time):
    assert format_local_times(import_rows(time, timezone=NEW_YORK)) == ["2024-07-01 12:30"]


@pytest.mark.parametrize(
    ("header", "row", "options", "expected_time"),
    [
        ("time", "2024-07-01 16:30", {}, "16:30"),
        ("time", "2024-07-01 16:30", {"timezone": NEW_YORK}, "16:30"),
        ("time", "2024-07-01 16:30", {"timezone": NEW_YORK, "recorded_in": "utc"}, "12:30"),
        ("time", "2024-07-01 16:30+02:00", {}, "16:30"),
        ("utc_time", "2024-07-01 16:30", {"timezone": "asia/kolkata"}, "22:00"),
        ("time,lat,lon", "2024-07-01T16:30Z,48.85,2.35", {}, "18:30"),
        ("time,lat,lon", "2024-07-01 16:30,48.85,2.35", {"recorded_in": "UTC"}, "18:30"),
        ("time,tz", "2024-07-01T16:30Z,Europe/Paris", {}, "18:30"),
        ("time,tz", "2024-07-01 16:30,Europe/Paris", {}, "16:30"),
        ("time,offset", "2024-07-01T16:30Z,-210", {}, "13:00"),
        ("time,offset", "2024-07-01T16:30Z,-3.5", {}, "13:00"),
        ("time,offset", "2024-07-01T16:30Z,-0330", {}, "13:00"),
    ],
)
def test_zone_sources_determine_local_time(header, row, options, expected_time):
    assert format_local_times(import_rows(row, header=header, **options)) == [
        f"2024-07-01 {expected_time}"
    ]


@pytest.mark.parametrize("time", ["2024-07-01T16:30Z", "2024-07-01 16:30+00:00", "1719851400"])
def test_utc_time_without_local_zone_is_rejected(time):
    with pytest.raises(mob.UserError, match="Give `timezone`"):
        import_rows(time)


def test_stays_in_different_zones_are_sorted_by_utc():
    stays = import_rows(
        "2024-07-01T23:00-10:00", "2024-07-02T09:00+09:00", "2024-07-02T10:00+00:00"
    )
    assert stays.table["location_id"].tolist() == ["p1", "p0", "p2"]
    assert format_local_times(stays) == ["2024-07-02 09:00", "2024-07-01 23:00", "2024-07-02 10:00"]


def test_durations_are_correct_across_dst_changes():
    rows = "2024-03-10 01:00,2024-03-10 04:00", "2024-11-03 01:50,2024-11-03 01:10"
    stays = import_rows(*rows, header="start,end", timezone=NEW_YORK)
    assert stays.table["duration"].tolist() == [120, 20]


def test_end_without_date_can_be_on_next_day():
    stays = import_rows("2024-03-04,22:00,06:30", "2024-03-05,9:00,9:45", header="date,start,end")
    assert stays.table["duration"].tolist() == [510, 45]


def test_row_with_negative_duration_is_dropped():
    rows = "2024-03-04 09:00,2024-03-03 09:00", "2024-03-05 09:00,"
    stays = import_rows(*rows, header="start,end")
    assert (get_dropped_row_counts(stays), len(stays.table)) == ({"it ends before it begins": 1}, 1)


def test_day_month_order_is_inferred_or_required():
    assert (
        format_local_times(import_rows("04/05/2024 9:00", "13/05/2024 9:00"))[0]
        == "2024-05-04 09:00"
    )
    assert (
        format_local_times(import_rows("04/05/2024 9:00", "04/13/2024 9:00"))[0]
        == "2024-04-05 09:00"
    )
    assert format_local_times(import_rows("04/05/2024 9:00", date_order="day-first")) == [
        "2024-05-04 09:00"
    ]
    for ambiguous_rows in ["04/05/2024 9:00"], ["13/05/2024 9:00", "05/14/2024 9:00"]:
        with pytest.raises(mob.UserError, match='date_order="day-first"'):
            import_rows(*ambiguous_rows)


def test_two_digit_year_position_is_inferred_or_required():
    assert (
        format_local_times(import_rows("13.03.24 9:00", "14.03.24 9:00", "20.03.24 9:00"))[0][:7]
        == "2024-03"
    )
    with pytest.raises(mob.UserError, match='date_order="year-first"'):
        import_rows("24/03/04 9:00")
    assert format_local_times(import_rows("24/03/04 9:00", date_order="year-first")) == [
        "2024-03-04 09:00"
    ]


def test_sept_abbreviation_is_parsed():
    assert format_local_times(import_rows("Sept 4 2024 15:00")) == ["2024-09-04 15:00"]


def test_ambiguous_zone_abbreviation_keeps_local_time():
    assert format_local_times(import_rows("2024-07-01 09:00 IST")) == ["2024-07-01 09:00"]
    chicago = import_rows("2024-01-01 09:00 CST", "2024-07-01 09:00 CDT")
    assert chicago.table["timezone"].tolist() == ["-06:00", "-05:00"]


def test_dotted_time_is_parsed_with_separate_date_column():
    assert format_local_times(import_rows("13.07.2024,09.30", header="date,time")) == [
        "2024-07-13 09:30"
    ]


def test_dates_without_time_of_day_are_rejected():
    with pytest.raises(mob.UserError, match="no time of day"):
        import_rows("2024-05-04", "2024-05-05", "2024-05-06")


def test_invalid_zone_error_suggests_similar_name():
    with pytest.raises(mob.UserError, match="such as America/New_York"):
        import_rows("2024-05-04 9:00", timezone="New York")


# With under 10 rows, no row can be dropped as a date outlier or merged as a periodic record.
@settings(max_examples=30)
@given(
    st.lists(st.integers(1_500_000_000, 1_600_000_000), min_size=1, max_size=9, unique=True),
    st.sampled_from([NEW_YORK, "Australia/Lord_Howe", "Asia/Kathmandu"]),
)
def test_timezone_aware_column_keeps_local_time(seconds, zone):
    times = pd.to_datetime(sorted(seconds), unit="s", utc=True).tz_convert(zone)
    stays = mob.load(pd.DataFrame({"user": 1, "place": 2, "time": times}))
    assert stays.table["started_at"].tolist() == times.tz_localize(None).tolist()
