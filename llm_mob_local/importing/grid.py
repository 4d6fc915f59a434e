"""Replace the places of stays with cells of a grid, on which `--task days` is scored."""

import logging

import numpy as np
import pandas as pd

from llm_mob_local.console.text import format_count
from llm_mob_local.data.slots import CELL_METRES, format_cell
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.formats import yjmob
from llm_mob_local.importing.locations.coordinates import EARTH_RADIUS_METRES

log = logging.getLogger(__name__)

_BAND_DEGREES = 2


def assign_cells(name: str, stays: pd.DataFrame) -> tuple[pd.DataFrame, pd.Timestamp]:
    """Return the stays that have a position, each with its cell as its place, and their day 0."""
    table = stays.drop(columns=[*COORDINATES, "name", "category"], errors="ignore")
    if yjmob.is_converted_table(stays):
        return table, yjmob.DAY_ZERO
    positions = stays.reindex(columns=COORDINATES).dropna()
    if positions.empty:
        raise UserError(
            f"--task days scores distances, and {name} has no positions. Give data with latitudes "
            "and longitudes, or a HuMob file. `predict --day` needs no positions."
        )
    if missing_count := len(stays) - len(positions):
        log.warning(f"Left out, for lack of a position: {format_count(missing_count, 'stay')}.")
    table = table.loc[positions.index]
    x, y = _project_to_cells(positions, table["user_id"])
    cells = pd.Categorical([*map(format_cell, x.tolist(), y.tolist(), strict=True)])
    return table.assign(location_id=cells), table["started_at"].min().normalize()


def _project_to_cells(
    positions: pd.DataFrame, users: pd.Series[str]
) -> tuple[pd.Series[int], pd.Series[int]]:
    """Project equirectangularly, with cell (0, 0) near the users' first positions.

    Users who start in one band of latitude share a grid, whose cells are square in that band.
    """
    first_positions = positions.groupby(users).first()
    center_latitude, center_longitude = first_positions.quantile(0.5, interpolation="lower")
    user_offsets = positions["latitude"].groupby(users).transform("first") - center_latitude
    band_latitudes = center_latitude + (user_offsets / _BAND_DEGREES).round() * _BAND_DEGREES
    east = (positions["longitude"] - center_longitude + 180) % 360 - 180
    north = positions["latitude"] - center_latitude
    cells_per_degree = np.radians(EARTH_RADIUS_METRES) / CELL_METRES
    x = east * np.cos(np.radians(band_latitudes)) * cells_per_degree
    return x.round().astype(int), (north * cells_per_degree).round().astype(int)
