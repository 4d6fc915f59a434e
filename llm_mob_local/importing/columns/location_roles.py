"""Infer the columns of the coordinates, or else the place column from its name."""

from itertools import pairwise, product, starmap

import pandas as pd

from llm_mob_local.data.table import COORDINATES
from llm_mob_local.importing.columns.names import has_word, is_coordinate_name, is_entity_name
from llm_mob_local.importing.columns.search import (
    Assignment,
    RoleSearch,
    has_location,
    is_mostly_true,
)
from llm_mob_local.importing.fields.values import Column, parse_numbers
from llm_mob_local.importing.locations.coordinates import is_on_land
from llm_mob_local.importing.roles import (
    PROJECTED_NAMES,
    SENSOR_NAME,
    normalize_column_name,
)
from llm_mob_local.importing.times.state_logs import has_presence_states

_LAND_SAMPLE_ROW_COUNT = 50
_MAX_CITY_SPREAD = 2  # degrees of interquartile range
_NUMERIC_PATTERN = r".?\d[\d.,eE+-]*"
_WKT_POINT_PATTERN = r"(?i).*POINT ?Z? ?\(.*"


def infer_location(search: RoleSearch) -> None:
    """Assign the coordinate roles, or else `geometry`, `place` or `name`."""
    if search.is_unassigned("geometry"):
        _infer_coordinates_by_name(search)
    if has_location(search.assignment):
        return
    candidates: list[Assignment] = []
    if search.is_unassigned(*COORDINATES, "geometry"):
        candidates = _find_coordinates_by_values(search)
    if not candidates and search.is_unassigned("geometry"):
        candidates = [{"geometry": i} for i in search.find_matching_columns(_WKT_POINT_PATTERN)]
    if len(candidates) != 1 and search.is_unassigned("place", "name"):
        candidates = _find_places_by_name(search) or candidates
    search.assign_if_unique(candidates)


def _infer_coordinates_by_name(search: RoleSearch) -> None:
    latitudes = _find_axis_by_name(search, "latitude")
    longitudes = _find_axis_by_name(search, "longitude")
    is_paired = len(latitudes) == len(longitudes)
    pairs = zip(latitudes, longitudes, strict=True) if is_paired else product(latitudes, longitudes)
    candidates = [dict(zip(COORDINATES, pair, strict=True)) for pair in pairs]
    search.assign_if_unique(candidates, is_required=not has_location(search.assignment))


def _find_axis_by_name(search: RoleSearch, axis: str) -> list[int]:
    """Return the index assigned to `axis`, or else those of numeric columns named like it."""
    if axis in search.assignment:
        return [search.assignment[axis]]
    if not search.is_unassigned(axis):  # --columns says that there is no such column
        return []
    return [
        index
        for index, name in search.get_unassigned_columns().items()
        if is_coordinate_name(name, [axis]) and search.matches_pattern(index, _NUMERIC_PATTERN)
    ]


def _find_coordinates_by_values(search: RoleSearch) -> list[Assignment]:
    """Find adjacent columns of degrees, preferring the axis order that gives positions on land."""
    degrees = _parse_degree_columns(search)
    ordered_pairs = []
    for left, right in pairwise(degrees):
        if right == left + 1:
            ordered_pairs += [(left, right), (right, left)]

    in_range, on_land = [], []
    for latitude_index, longitude_index in ordered_pairs:
        points = pd.DataFrame({"x": degrees[longitude_index], "y": degrees[latitude_index]})
        points = points.dropna()
        longitude_name = normalize_column_name(search.names[longitude_index])
        may_be_projected = longitude_name in PROJECTED_NAMES["longitude"]
        spread = (points.quantile(0.75) - points.quantile(0.25)).max()
        if longitude_name in PROJECTED_NAMES["latitude"]:
            continue  # a column named y is never the longitude
        if may_be_projected and spread > _MAX_CITY_SPREAD:
            continue  # columns named x and y may be in metres
        if not is_mostly_true(points["y"].abs() <= 90):
            continue
        candidate = {"latitude": latitude_index, "longitude": longitude_index}
        if not may_be_projected:
            in_range.append(candidate)
        sample = points[:: len(points) // _LAND_SAMPLE_ROW_COUNT + 1]
        if is_mostly_true(pd.Series([*starmap(is_on_land, sample.to_numpy())])):
            on_land.append(candidate)
    return on_land or in_range


def _parse_degree_columns(search: RoleSearch) -> dict[int, Column]:
    """Return, by index, a sample of each unassigned column of precise values within ±180."""
    degrees = {}
    for index, name in search.get_unassigned_columns().items():
        text = search.get_text(index).dropna()
        min_decimals = 2 if 2 * text.nunique() <= len(text) else 4
        is_precise = text.str.fullmatch(rf"-?\d{{1,3}}[.,]\d{{{min_decimals},}}").mean() >= 1 / 3
        is_excluded = SENSOR_NAME.match(normalize_column_name(name)) or has_word(name, "indirect")
        if is_precise and not is_excluded and is_mostly_true(parse_numbers(text).abs() <= 180):
            degrees[index] = parse_numbers(text)
    return degrees


def _find_places_by_name(search: RoleSearch) -> list[Assignment]:
    indices = [
        index
        for index, name in search.get_unassigned_columns().items()
        if is_entity_name(name, "place")
        or (is_entity_name(name, "state") and has_presence_states(search.get_text(index)))
    ]
    name_indices = [
        index for index in indices if normalize_column_name(search.names[index]).endswith("name")
    ]
    id_indices = [index for index in indices if index not in name_indices]
    if len(id_indices) == len(name_indices) == 1:
        return [{"place": id_indices[0], "name": name_indices[0]}]
    return [{"place": index} for index in id_indices] or [{"name": index} for index in name_indices]
