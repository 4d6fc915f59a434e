"""Compute each row's start in UTC, its local time zone and its duration."""

import pandas as pd

from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, parse_durations
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.roles import MINUTES_PER_UNIT
from llm_mob_local.importing.summary import Summary
from llm_mob_local.importing.times import timestamps, zones
from llm_mob_local.importing.times.dates import parse_dates

_YEAR = pd.Timedelta(days=366)
_MAX_DURATION_MINUTES = 1e7
_UNITS_PER_MINUTE = {"minutes": 1, "seconds": 60, "milliseconds": 60_000}
_TIME_REMEDY = "Write it like 2024-05-04 15:00."


def add_intervals(
    rows: pd.DataFrame, known_rows: pd.DataFrame, options: ImportOptions, summary: Summary
) -> pd.DataFrame:
    """Add `start` in UTC, the local `timezone`, and `duration` in minutes if the rows have one.

    If no zone is known, `start` is the naive time. Rows with an invalid time are dropped.
    """
    starts, ends = _parse_starts_and_ends(rows, options, summary)
    rows = rows.assign(start=starts["clock"])
    rows = summary.drop_rows(rows, rows["time"].isna(), "no time")
    is_invalid = rows["start"].isna()
    rows = summary.drop_rows(rows, is_invalid, "the time cannot be read", _TIME_REMEDY, "time")
    median_start = pd.concat([known_rows["start"], rows["start"]]).median()
    is_implausible = _is_implausible_date(rows["start"], median_start)
    rows = summary.drop_rows(rows, is_implausible, "the date is impossible", _TIME_REMEDY, "time")
    is_midnight = rows["start"] == rows["start"].dt.normalize()
    if known_rows.empty and len(rows) > 2 and is_midnight.all():
        raise UserError(
            f"Times such as {rows['time'].iloc[0]!r} have no time of day. If it is in a separate "
            "column, give --columns date=A,time=B."
        )

    if "zone" in rows:
        rows["zone"] = zones.parse_zone_column(rows, summary)
    default_zones = zones.get_default_zones(rows, options)
    start_zones = starts["zone"].loc[rows.index].fillna(default_zones)
    rows["timezone"] = zones.infer_local_zones(rows, start_zones, known_rows, options, summary)
    rows["start"] = zones.to_utc(rows["start"], start_zones)

    if ends is not None:
        ends = ends.loc[rows.index]
        end_zones = ends["zone"].fillna(default_zones).fillna(start_zones)
        minutes = _compute_elapsed_minutes(rows["start"], ends["clock"], end_zones)
        # A start in the skipped hour of a DST change is shifted forward, possibly past its end.
        naive_minutes = (ends["clock"] - starts["clock"].loc[rows.index]).dt.total_seconds() / 60
        minutes = minutes.mask((minutes < 0) & (end_zones == start_zones), naive_minutes)
        minutes = minutes.mask(_is_implausible_date(ends["clock"], median_start))
    elif role := next((role for role in MINUTES_PER_UNIT if role in rows), None):
        minutes = parse_durations(rows[role]) * MINUTES_PER_UNIT[role]
        if role == "duration":
            minutes /= _UNITS_PER_MINUTE[_infer_duration_unit(rows, minutes, summary)]
    else:
        return rows
    minutes = minutes.mask(minutes.abs() > _MAX_DURATION_MINUTES)
    if missing_count := minutes.isna().sum():
        summary.add_note(
            f"Rows kept with duration 0, as they have no valid end: {missing_count:,}."
        )
    rows["duration"] = minutes.fillna(0)
    is_negative = rows["duration"] < 0
    return summary.drop_rows(rows, is_negative, "it ends before it begins", _TIME_REMEDY, "time")


def _compute_elapsed_minutes(utc_starts: Column, naive_ends: Column, end_zones: Column) -> Column:
    """Return end minus start. An ambiguous end is its first occurrence not before the start."""
    first_ends = zones.to_utc(naive_ends, end_zones, prefer_dst=True)
    second_ends = zones.to_utc(naive_ends, end_zones, prefer_dst=False)
    utc_ends = first_ends.mask(first_ends < utc_starts, second_ends)
    elapsed: pd.Series[pd.Timedelta] = utc_ends - utc_starts
    return elapsed.dt.total_seconds() / 60


def _infer_duration_unit(rows: pd.DataFrame, durations: Column, summary: Summary) -> str:
    """Return the largest unit in which the median ratio of duration to gap is at most 2.

    The gap is the time until the user's next start. A unit in `summary.conventions` overrides this.
    """
    starts_by_user = rows.sort_values("start", kind="stable").groupby("user")["start"]
    gap_minutes = -starts_by_user.diff(-1).dt.total_seconds() / 60
    ratio = (durations / gap_minutes[gap_minutes > 0]).median()
    plausible_units = (unit for unit, scale in _UNITS_PER_MINUTE.items() if ratio <= 2 * scale)
    unit = summary.conventions.duration_unit or next(plausible_units, "minutes")
    summary.conventions.duration_unit = unit
    summary.add_note(
        f"Durations were read as {unit}. If they are not, name their column: --columns "
        "seconds=NAME, minutes=NAME or hours=NAME."
    )
    return unit


def _parse_starts_and_ends(
    rows: pd.DataFrame, options: ImportOptions, summary: Summary
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the `clock` and `zone` of the starts, and those of the ends or None.

    They are parsed together, because either column can determine the date order.
    """
    columns = [timestamps.split_timestamps(rows["time"], includes_date="date" not in rows)]
    if "end" in rows:
        columns.append(timestamps.split_timestamps(rows["end"], includes_date=False))
    end_has_no_date = columns[-1]["date"].isna()
    if "date" in rows or "end" in rows:
        date_parts = (
            timestamps.split_timestamps(rows["date"], includes_date=True)
            if "date" in rows
            else columns[0]
        )
        dates = date_parts["date"]
        for parts in columns:
            parts["date"] = parts["date"].fillna(dates.where(parts["clock"].notna()))
    all_parts = pd.concat(columns, ignore_index=True)
    users = pd.concat([rows["user"]] * len(columns), ignore_index=True)
    days = parse_dates(all_parts["date"], users, options.date_order, summary)
    times = timestamps.parse_timestamps(all_parts, days)
    starts = times.iloc[: len(rows)].set_axis(rows.index)
    if "end" not in rows:
        return starts, None
    ends = times.iloc[len(rows) :].set_axis(rows.index)
    is_next_day = end_has_no_date & (ends["clock"] < starts["clock"])
    end_times = ends["clock"].mask(is_next_day, ends["clock"] + pd.Timedelta(days=1))
    return starts, ends.assign(clock=end_times)


def _is_implausible_date(times: Column, median: object) -> Column:
    """Return a mask of the `times` before 1981 or over a year ahead, and 5 years from `median`.

    A device whose clock was never set writes such times.
    """
    if not isinstance(median, pd.Timestamp):
        return times.notna()
    earliest = min(pd.Timestamp("1981"), median - 5 * _YEAR)
    latest = max(pd.Timestamp.now() + _YEAR, median + 5 * _YEAR)
    return (times < earliest) | (times > latest)
