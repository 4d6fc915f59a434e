"""Read Google's location history: a phone's Timeline export, and Takeout's two older formats."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from llm_mob_local.importing.formats.records import DROP_REASON, build_table, parse_utc_times

_VISIT_COLUMNS = ["time", "end", "place", "place_name", "category"]
_TIMELINE_COLUMNS = [*_VISIT_COLUMNS, "latitude", "longitude", DROP_REASON]
_TAKEOUT_COLUMNS = [*_VISIT_COLUMNS, "latitudeE7", "longitudeE7", DROP_REASON]
_JOURNEY_ROW = (*[None] * 7, "a journey, and no visit")
_NESTED_REASON = "a visit within another"
_CATEGORIES = {"home": "Home", "work": "Work"}


def read_records(locations: Iterable[Any]) -> pd.DataFrame:
    """Return the GPS fixes of Takeout's `Records.json`."""
    fixes = (
        (
            fix.get("timestamp") or fix.get("timestampMs"),
            fix.get("latitudeE7"),
            fix.get("longitudeE7"),
            fix.get("accuracy"),
        )
        for fix in locations
    )
    return build_table(fixes, ["time", "latitudeE7", "longitudeE7", "accuracy"])


def read_semantic_history(timeline_objects: Iterable[Any]) -> pd.DataFrame:
    """Return the visits in one monthly file of Takeout's Semantic Location History."""
    return build_table(map(_parse_timeline_object, timeline_objects), _TAKEOUT_COLUMNS)


def read_timeline(segments: Iterable[Any]) -> pd.DataFrame:
    """Return the visits in a Timeline export from Android or iOS."""
    table = build_table(map(_parse_segment, segments), _TIMELINE_COLUMNS)
    return _keep_unnested_visits(table.drop(columns="place_name"))


def _parse_timeline_object(timeline_object: Any) -> tuple[Any, ...]:
    if not (visit := timeline_object.get("placeVisit")):
        return _JOURNEY_ROW
    place = visit.get("location") or {}
    times = visit.get("duration") or {}
    return (
        times.get("startTimestamp") or times.get("startTimestampMs"),
        times.get("endTimestamp") or times.get("endTimestampMs"),
        place.get("placeId"),
        place.get("name"),
        _parse_category(place),
        place.get("latitudeE7") or visit.get("centerLatE7"),
        place.get("longitudeE7") or visit.get("centerLngE7"),
        None,
    )


def _parse_segment(segment: Any) -> tuple[Any, ...]:
    if not (visit := segment.get("visit")):
        return _JOURNEY_ROW
    place = visit.get("topCandidate") or {}
    # Android writes a position as `{"latLng": "51.3°, 12.3°"}`, and iOS as `geo:51.3,12.3`.
    degrees = re.findall(r"-?\d[\d.]*", str(place.get("placeLocation")))
    return (
        segment.get("startTime"),
        segment.get("endTime"),
        place.get("placeId") or place.get("placeID"),
        None,
        _parse_category(place),
        *(degrees if len(degrees) == 2 else (None, None)),
        _NESTED_REASON if int(visit.get("hierarchyLevel") or 0) else None,
    )


def _keep_unnested_visits(table: pd.DataFrame) -> pd.DataFrame:
    """Keep a visit with `hierarchyLevel` above 0 if no visit at level 0 overlaps it."""
    starts = parse_utc_times(table["time"])
    ends = parse_utc_times(table["end"])
    has_period = starts <= ends
    is_top_level = has_period & table[DROP_REASON].isna()
    is_nested = has_period & (table[DROP_REASON] == _NESTED_REASON)
    started_counts = starts[is_top_level].sort_values().searchsorted(ends[is_nested], "left")
    ended_counts = ends[is_top_level].sort_values().searchsorted(starts[is_nested], "right")
    table.loc[table.index[is_nested][started_counts <= ended_counts], DROP_REASON] = None
    return table


def _parse_category(place: Any) -> str | None:
    """Return "Home" or "Work" for a `semanticType` such as HOME, TYPE_HOME or "Inferred Home".

    The other values describe how Google found the place, so they are not categories.
    """
    last_word = re.split("[_ ]", place.get("semanticType") or "")[-1]
    return _CATEGORIES.get(last_word.lower())
