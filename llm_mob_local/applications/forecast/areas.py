"""Aggregation of stays into the hexagons of the H3 grid."""

import logging
import math
from dataclasses import replace
from numbers import Real

import h3
import numpy as np
import pandas as pd

from llm_mob_local.console.text import format_count
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.stays import Stays

log = logging.getLogger(__name__)

MIN_METRES = 10
MAX_METRES = 1_000_000
HEXAGON_WIDTHS = [
    round(math.sqrt(3) * h3.average_hexagon_edge_length(resolution, "m"))
    for resolution in range(16)
]
"""The mean distance in metres between a hexagon's opposite sides, indexed by H3 resolution."""


def find_nearest_resolution(metres: float) -> int:
    """Return the H3 resolution whose hexagon width is nearest to `metres` on a log scale."""
    if not (isinstance(metres, Real) and MIN_METRES <= metres <= MAX_METRES):
        raise UserError(
            f"--area-metres is {metres!r}. Give a width from {MIN_METRES} to {MAX_METRES:,} metres."
        )
    return int(np.argmin(abs(np.log(np.divide(HEXAGON_WIDTHS, metres)))))


def assign_areas(stays: Stays, resolution: int) -> Stays:
    """Return the stays that have coordinates, with their H3 index as `location_id`."""
    table = stays.table.filter(["user_id", "started_at", "timezone", "duration"])
    table = table.join(stays.table.reindex(columns=COORDINATES))
    has_coordinates = table[COORDINATES].notna().all(axis=1)
    if not has_coordinates.any():
        raise UserError(
            "--area-metres needs coordinates, and this data has none. Leave it out to forecast by "
            "place, or import the data with its latitude and longitude."
        )
    if missing_count := int((~has_coordinates).sum()):
        log.warning(f"Left out {format_count(missing_count, 'stay')} with no coordinates.")
        table = table[has_coordinates]
    # As complex numbers, the coordinate pairs are deduplicated in one pass.
    codes, points = pd.factorize((table["latitude"] + 1j * table["longitude"]).to_numpy())
    areas = [h3.latlng_to_cell(point.real, point.imag, resolution) for point in points.tolist()]
    return replace(stays, table=table.assign(location_id=pd.Categorical(areas).take(codes)))


def build_area_hierarchy(areas: list[str], resolution: int) -> list[pd.Categorical[str]]:
    """Return the ancestors of `areas` at each resolution from `resolution` down to 0."""
    levels: list[pd.Categorical[str]] = [pd.Categorical(areas)]
    for parent_resolution in reversed(range(resolution)):
        parents = [h3.cell_to_parent(area, parent_resolution) for area in levels[-1].categories]
        levels.append(pd.Categorical(parents).take(levels[-1].codes))
    return levels


def compute_area_details(areas: list[str]) -> pd.DataFrame:
    """Return each area's width in metres and its centre's coordinates, indexed by area."""
    rows = [(HEXAGON_WIDTHS[h3.get_resolution(area)], *h3.cell_to_latlng(area)) for area in areas]
    return pd.DataFrame(rows, pd.Index(areas), ["area_metres", *COORDINATES]).round(5)


def compute_area_boundary(area: str) -> list[tuple[float, float]]:
    """Return the (longitude, latitude) vertices of `area`, anticlockwise.

    Longitudes are unwrapped at the antimeridian, so their magnitude can exceed 180.
    """
    _, centre = h3.cell_to_latlng(area)
    return [
        (round(centre + (longitude - centre + 180) % 360 - 180, 6), round(latitude, 6))
        for latitude, longitude in h3.cell_to_boundary(area)
    ]
