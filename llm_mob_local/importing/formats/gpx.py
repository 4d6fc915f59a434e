"""Read the track points of a GPX file, or its waypoints if they represent visits."""

import numpy as np
import pandas as pd

from llm_mob_local.importing.formats.records import (
    DROP_REASON,
    build_table,
    parse_utc_times,
    resolve_name_column,
)
from llm_mob_local.importing.formats.xml_records import XmlRecord, iterate_xml_records
from llm_mob_local.importing.limits import SizeBudget

_COLUMNS = ["tag", "latitude", "longitude", "utc_time", "name"]
_TIME_TOLERANCE = pd.Timedelta(minutes=15)


def read_gpx(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    """Return the waypoints if they are visits, and the track points otherwise.

    Diary apps write visits as waypoints, and the journeys between them as tracks. A GPS logger's
    waypoints only mark points along its track.
    """
    records = iterate_xml_records(content, {"trkpt", "wpt"}, {"time", "name"}, budget)
    points = build_table(map(_get_fields, records), _COLUMNS)
    is_waypoint = points.pop("tag") == "wpt"
    waypoints = points[is_waypoint]
    fixes = points[~is_waypoint].drop(columns="name")
    if waypoints["utc_time"].notna().any() and _are_visits(waypoints, fixes):
        journeys = fixes.assign(**{DROP_REASON: "a track point between two waypoints"})
        return pd.concat([resolve_name_column(waypoints), journeys], ignore_index=True)
    return fixes


def _get_fields(point: XmlRecord) -> tuple[str | None, ...]:
    position = map(point.attributes.get, ("lat", "lon"))
    return point.tag, *position, point.get_text("time"), point.get_text("name")


def _are_visits(waypoints: pd.DataFrame, fixes: pd.DataFrame) -> bool:
    """Return whether no fix has a time, or at least half of two or more waypoints end a track.

    A waypoint ends a track if there is a fix within `_TIME_TOLERANCE` before it and none after it.
    """
    waypoint_times = parse_utc_times(waypoints["utc_time"]).dropna()
    fix_times = parse_utc_times(fixes["utc_time"]).dropna().sort_values()
    if fix_times.empty:
        return True
    fix_counts = fix_times.searchsorted(waypoint_times, "right")
    has_fix_before = fix_times.searchsorted(waypoint_times - _TIME_TOLERANCE, "right") < fix_counts
    has_fix_after = fix_times.searchsorted(waypoint_times + _TIME_TOLERANCE, "right") > fix_counts
    track_end_count = int(np.sum(has_fix_before & ~has_fix_after))
    return len(waypoint_times) > 1 and 2 * track_end_count >= len(waypoint_times)
