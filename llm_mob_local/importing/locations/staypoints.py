"""Detect stays in tracking data: GPS fixes, or periodic records of a phone's cell."""

from collections.abc import Iterator
from math import dist

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.console.text import format_count
from llm_mob_local.importing.locations.coordinates import to_cartesian, to_degrees
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.summary import Summary

type FloatArray = NDArray[np.float64]
type Mask = NDArray[np.bool_]

_MOVING_RULE = "on the move"
_MAX_RECORD_INTERVAL_MINUTES = 65  # some networks record once an hour
_MIN_RECORD_COUNT = 10
_COLD_START_RADIUS_FACTOR = 2.5
"""Times `stay_metres`: how far a user can walk before a GPS receiver acquires a fix again."""


def has_periodic_records(rows: pd.DataFrame) -> bool:
    """Return whether `rows` with places are a device's periodic records, and not check-ins."""
    is_same_place = rows["place"] == rows["place"].shift()
    is_repeat = is_same_place & (_compute_gap_minutes(rows) <= _MAX_RECORD_INTERVAL_MINUTES)
    # A check-in that was sent twice also repeats its place, but rarely a third time.
    is_second_repeat = is_repeat & is_repeat.shift(fill_value=False)
    return bool(len(rows) >= _MIN_RECORD_COUNT and is_second_repeat.mean() > 0.4)


def detect_stays(rows: pd.DataFrame, options: ImportOptions, summary: Summary) -> pd.DataFrame:
    """Return one row for each stay in `rows`, which must be sorted by user and time.

    A stay is a run of rows within `stay_metres` of its first row that lasts at least
    `stay_minutes` (Li et al. 2008). If `rows` has a `place`, a run is at one place instead.
    """
    has_places = "place" in rows
    if "accuracy" in rows and not has_places:
        rule = f"the fix is only accurate to over {options.stay_metres:g} m"
        is_inaccurate = rows["accuracy"] > options.stay_metres
        rows = summary.drop_rows(rows, is_inaccurate, rule, "See --stay-metres.")
    is_spike = _detect_spikes(_compute_points(rows, options), _compute_gap_minutes(rows), options)
    rows = summary.drop_rows(rows, pd.Series(is_spike, rows.index), "a lone jump away and back")
    if rows.empty:
        return rows

    points = _compute_points(rows, options)
    gaps = _compute_gap_minutes(rows)
    is_continuous = _is_continuous(points, gaps, options)
    run_starts = np.fromiter(_iterate_run_starts(points, is_continuous, options.stay_metres), int)
    dwell_minutes = np.roll(np.where(is_continuous, gaps, 0), -1)  # from each row to the next
    runs = rows.iloc[run_starts].assign(
        duration=np.add.reduceat(dwell_minutes, run_starts).round(6)
    )
    if not has_places:  # a stay's position is the time-weighted mean of its fixes
        points *= dwell_minutes[:, None] + 1e-6
        runs = runs.assign(**to_degrees(np.add.reduceat(points, run_starts)))
    is_stay = runs["duration"] >= options.stay_minutes
    stays = runs[is_stay]
    kept_count = int(np.diff(run_starts, append=len(rows))[is_stay].sum())

    extent = "at one place" if has_places else f"within {options.stay_metres:g} m"
    criterion = f"{options.stay_minutes:g} minutes {extent}"
    noun = "records" if has_places else "GPS fixes"
    summary.add_note(
        f"{kept_count:,} {noun} made {format_count(len(stays), 'stay')}, each {criterion} or "
        "longer."
    )
    remedy = f"A stay takes {criterion}: see --stay-minutes, --stay-metres and --gap-hours."
    summary.record_dropped_rows(_MOVING_RULE, len(rows) - kept_count, remedy=remedy)
    summary.record_dropped_users(rows["user"], stays["user"], _MOVING_RULE)
    return stays


def merge_consecutive_stays(
    stays: pd.DataFrame, options: ImportOptions, summary: Summary
) -> pd.DataFrame:
    """Merge a user's consecutive stays at one place if only a short gap separates them."""
    starts = (stays["start"] - stays["start"].min()).dt.total_seconds() / 60
    ends = starts + stays["duration"]
    keys = stays[["user", "place"]]
    has_same_keys = (keys == keys.shift()).all(axis="columns")
    is_continuation = has_same_keys & (starts - ends.shift() <= _get_short_gap_minutes(options))
    if is_continuation.any():
        summary.add_note(
            f"Stays merged into the previous stay at their place: {is_continuation.sum():,}."
        )
    merged_ends = ends.groupby((~is_continuation).cumsum()).transform("max")
    return stays.assign(duration=(merged_ends - starts).round(6)).drop(stays.index[is_continuation])


def _is_continuous(points: FloatArray, gaps: FloatArray, options: ImportOptions) -> Mask:
    """Return, for each row, whether the gap before it counts as time spent at the previous row.

    A short gap does. A longer gap, up to `gap_hours`, does only if the two rows are close.
    """
    is_close = _compute_distances(points, lag=1) <= _COLD_START_RADIUS_FACTOR * options.stay_metres
    is_short = gaps <= _get_short_gap_minutes(options)
    return np.asarray((gaps <= 60 * options.gap_hours) & (is_close | is_short))


def _get_short_gap_minutes(options: ImportOptions) -> float:
    """Return the longest gap that is short: too short to turn one fix on a road into a stay."""
    return options.stay_minutes / 2


def _detect_spikes(points: FloatArray, gaps: FloatArray, options: ImportOptions) -> Mask:
    """Return a mask of the single points that jump over `stay_metres` away and then back."""
    is_short = gaps <= _get_short_gap_minutes(options)
    is_jump = (_compute_distances(points, lag=1) > options.stay_metres) & is_short
    is_return = is_jump & (_compute_distances(points, lag=2) <= options.stay_metres)
    is_spike = is_jump & np.roll(is_return, -1)
    # If a phone alternates between two cells, the first cell is kept.
    return np.asarray(is_spike & ~np.roll(is_spike, 1))


def _iterate_run_starts(points: FloatArray, is_continuous: Mask, radius: float) -> Iterator[int]:
    """Yield the index of each point that follows a break, or is beyond `radius` of the anchor."""
    anchor = (0.0, 0.0, 0.0)
    # Memoryviews yield Python scalars, without a copy of the array.
    coordinates = iter(points.ravel().data)
    triples = zip(coordinates, coordinates, coordinates, strict=True)
    for index, (point, continues) in enumerate(zip(triples, is_continuous.data, strict=True)):
        if not continues or dist(point, anchor) > radius:
            anchor = point
            yield index


def _compute_points(rows: pd.DataFrame, options: ImportOptions) -> FloatArray:
    """Return points in metres, shape [rows, 3]. Distinct places are spaced beyond every radius."""
    if "place" not in rows:
        return to_cartesian(rows)
    spacing = 2 * _COLD_START_RADIUS_FACTOR * options.stay_metres
    return np.outer(rows["place"].factorize()[0], [spacing, 0, 0])


def _compute_gap_minutes(rows: pd.DataFrame) -> FloatArray:
    """Return the minutes since each row's predecessor, or infinity for a user's first row."""
    minutes = rows["start"].diff().dt.total_seconds() / 60
    return np.where(rows["user"] == rows["user"].shift(), minutes, np.inf)


def _compute_distances(points: FloatArray, lag: int) -> FloatArray:
    """Return the distance from each point to the point `lag` rows earlier, wrapping around."""
    return np.asarray(np.sqrt(sum((axis - np.roll(axis, lag)) ** 2 for axis in points.T)))
