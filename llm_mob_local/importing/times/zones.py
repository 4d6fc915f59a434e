"""Determine each timestamp's zone and each user's local zone, and convert between zones."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from llm_mob_local.console.text import format_truncated_list
from llm_mob_local.data.stays import MINUTES_PER_DAY
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, map_unique, parse_numbers
from llm_mob_local.importing.options import UTC, ImportOptions, normalize_zone
from llm_mob_local.importing.summary import Summary

_MAX_SOLAR_DEVIATION_MINUTES = 210  # as in western China
_ZERO_OFFSETS = [UTC, "+00:00", "-00:00"]


def parse_zone_column(rows: pd.DataFrame, summary: Summary) -> Column:
    """Parse `rows["zone"]`: names such as Asia/Tokyo, or offsets in hours, minutes or seconds.

    A column named `offset` can be unrelated to time zones. The result is all NaN if over 1/4 of
    the nonzero offsets are not multiples of 15 minutes, exceed 14 hours, or are far from the
    solar time at the row's longitude.
    """
    minutes = map_unique(rows["zone"], _parse_offset_minutes)
    minutes = minutes[minutes.notna() & (minutes != 0)]  # 0 only says that the time is UTC
    is_implausible = (minutes % 15 != 0) | (minutes.abs() > 14 * 60)
    if "longitude" in rows:
        solar_minutes = 4 * rows["longitude"][minutes.index]
        deviation = (
            minutes - solar_minutes + MINUTES_PER_DAY / 2
        ) % MINUTES_PER_DAY - MINUTES_PER_DAY / 2
        is_implausible |= deviation.abs() > _MAX_SOLAR_DEVIATION_MINUTES
    if summary.conventions.uses_zone_column is None and len(is_implausible):
        summary.conventions.uses_zone_column = bool(is_implausible.mean() <= 1 / 4)
    if summary.conventions.uses_zone_column is False:
        if is_implausible.any():
            example = rows["zone"][minutes.index[is_implausible]].iloc[0]
            summary.add_note(
                f"The zone column was not used: {example} is not a plausible UTC offset."
            )
        return pd.Series(None, rows.index, "str")
    return map_unique(rows["zone"], _normalize_zones)


def _parse_offset_minutes(text: Column) -> Column:
    """Parse numeric offsets as minutes, inferring their unit. `+0900` and zone names give NaN."""
    offsets = parse_numbers(text).mask(text.str.fullmatch(r"[+-]\d{4}"))
    largest_offset = offsets.abs().max()
    if largest_offset <= 14:  # hours
        return (offsets * 60).round()
    if largest_offset > 900:  # seconds
        return (offsets * (1 / 60)).round()
    return offsets.round()


def _normalize_zones(text: Column) -> Column:
    offsets = _parse_offset_minutes(text).dropna().map(_format_offset).astype("str")
    return offsets.reindex(text.index).fillna(text).map(normalize_zone).astype("str")


def _format_offset(minutes: float) -> str:
    sign = "-" if minutes < 0 else "+"
    return f"{sign}{abs(minutes) // 60:.0f}:{abs(minutes) % 60:02.0f}"


def get_default_zones(rows: pd.DataFrame, options: ImportOptions) -> Column:
    """Return the zone to assume for each row's naive timestamps, or NaN if none is known."""
    zone = pd.Series(options.recorded_in, rows.index, "str")
    for fallback in rows.get("recorded_in"), rows.get("zone"), options.timezone:
        if fallback is not None:
            zone = zone.fillna(fallback)
    return zone


def infer_local_zones(
    rows: pd.DataFrame,
    timestamp_zones: Column,
    known_rows: pd.DataFrame,
    options: ImportOptions,
    summary: Summary,
) -> Column:
    """Return the user's local zone for each row, or all NaN if no timestamp has a zone."""
    if options.timezone:
        summary.add_note(f"Local time is {options.timezone}.")
        return pd.Series(options.timezone, rows.index, "str")
    is_naive = timestamp_zones.isna()
    if is_naive.all():
        summary.add_note(
            "The times have no zone, and were read as local times. If they are UTC, give "
            "--recorded-in UTC."
        )
        return timestamp_zones
    if is_naive.any():
        raise UserError(
            f"Some times have a zone, and others such as {rows['time'][is_naive].iloc[0]!r} "
            "have none. Give --timezone, the users' local time zone."
        )

    nonzero_offsets = timestamp_zones.mask(timestamp_zones.isin(_ZERO_OFFSETS))
    zone_column = rows.get("zone")
    has_positions = "latitude" in rows and rows["latitude"].notna().any()
    if zone_column is not None and has_positions and zone_column.isin(_ZERO_OFFSETS).all():
        zone_column = None
    # In order of precedence, and evaluated lazily.
    sources: dict[str, Callable[[], Column | None]] = {
        "the zone column": lambda: zone_column,
        "the times' own zones": lambda: nonzero_offsets,
        "the coordinates": lambda: _look_up_zones(rows, known_rows) if "latitude" in rows else None,
        # +00:00 usually means UTC. Among other offsets it is a local one, as in London in winter.
        "the offset +00:00": lambda: timestamp_zones.where(
            (timestamp_zones != UTC) & (nonzero_offsets.count() > 0)
        ),
        "the earlier stays": lambda: fill_from_previous_rows(rows, local_zones, known_rows),
    }
    local_zones = pd.Series(None, rows.index, "str")
    for source, get_zones in sources.items():
        if local_zones.isna().any() and (zone := get_zones()) is not None:
            if names := zone[local_zones.isna()].value_counts().index.tolist():
                summary.add_note(
                    f"Local time is from {source}: {format_truncated_list(names, 3)}. See "
                    "--timezone."
                )
            local_zones = local_zones.fillna(zone)
    if local_zones.isna().any():
        raise UserError(
            f"Times such as {rows['time'][local_zones.isna()].iloc[0]!r} are UTC, and the local "
            "time zone is unknown. Give --timezone, such as --timezone America/New_York."
        )
    return local_zones


def to_utc(
    local_times: Column,
    zone: Column,
    prefer_dst: bool = True,
) -> Column:
    """Convert naive `local_times` in `zone` to naive UTC. A row with no zone is unchanged.

    When daylight saving time ends, one hour repeats: the flag selects its first occurrence if
    true, and its second if false. A time in a skipped hour is shifted forward by one hour.
    """

    def convert_times(times: Column, zone_name: str) -> Column:
        is_dst = np.full(len(times), prefer_dst)
        aware_times = times.dt.tz_localize(zone_name, is_dst, nonexistent=pd.Timedelta(hours=1))
        return aware_times.dt.tz_convert(None)

    return _apply_by_zone(local_times, zone, convert_times)


def to_local(utc_times: Column, zone: Column) -> Column:
    """Convert naive `utc_times` to naive local times in `zone`. A row with no zone is unchanged."""

    def convert_times(times: Column, zone_name: str) -> Column:
        return times.dt.tz_localize(UTC).dt.tz_convert(zone_name).dt.tz_localize(None)

    return _apply_by_zone(utc_times, zone, convert_times)


def _apply_by_zone(times: Column, zone: Column, convert: Callable[[Column, str], Column]) -> Column:
    converted = times.to_numpy(copy=True)
    for zone_name, indices in zone.groupby(zone, observed=True).indices.items():
        converted[indices] = convert(times.iloc[indices], str(zone_name))
    return pd.Series(converted, times.index)


def _look_up_zones(rows: pd.DataFrame, known_rows: pd.DataFrame) -> Column:
    """Return the zone at each row's position, using `fill_from_previous_rows` where it has none."""
    from tzfpy import get_tz  # works offline: the package includes the zone boundaries

    def look_up_points(points: Column) -> Column:
        return points.map(lambda point: get_tz(point.real, point.imag)).astype("str")

    # One complex number for each position, so that positions can be factorized.
    zone = map_unique((rows["longitude"] + 1j * rows["latitude"]).round(2), look_up_points)
    return fill_from_previous_rows(rows, zone, known_rows) if zone.hasnans else zone


def fill_from_previous_rows(rows: pd.DataFrame, zone: Column, known_rows: pd.DataFrame) -> Column:
    """Fill `zone` from each user's previous row in `rows` or `known_rows`, else with the mode."""
    modes = pd.concat([known_rows["timezone"], zone]).mode()
    if modes.empty:
        return zone
    columns = ["user", "start", "timezone"]
    earlier_rows = known_rows.loc[known_rows["user"].isin(rows["user"]), columns]
    timeline = pd.concat([earlier_rows, rows.assign(timezone=zone)[columns]], ignore_index=True)
    filled = timeline.sort_values("start", kind="stable").groupby("user")["timezone"].ffill()
    return filled.sort_index().iloc[len(earlier_rows) :].set_axis(rows.index).fillna(modes[0])
