"""Build a page's offline basemap: land, rivers and locality labels around the data's positions."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from llm_mob_local.applications.gazetteer import load_gazetteer
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.reporting.maps.shorelines import load_cell, load_world_overview

TILE_URL = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"

_CELL_DEGREES = 0.5
# These bound the page's size. The cells with the most positions get their detail first.
_MAX_CELLS = 300
_MAX_DETAIL_VERTICES = 100_000
_MAX_DETAIL_LABELS = 6_000
_WORLD_LABEL_COUNT = 2_000
_DETAIL_UNITS_PER_DEGREE = 10_000
_OVERVIEW_UNITS_PER_DEGREE = 100


class MapResources(NamedTuple):
    """What a page with a map embeds."""

    script: str
    stylesheet: str
    basemap: dict[str, Any] | None
    """None if the coordinates are not degrees."""
    tile_origin: str
    """The server that the Content Security Policy must allow for street tiles, or ""."""


def build_map_resources(table: pd.DataFrame, in_degrees: bool = True) -> MapResources | None:
    """Return the resources for a map of the rows of `table`, or None if none has coordinates.

    The basemap's extent reveals roughly where the rows are, so pass only what the page shows.
    """
    positions = table.reindex(columns=COORDINATES).dropna().drop_duplicates()
    if positions.empty:
        return None
    script = _read_leaflet_file("leaflet.js").partition("//# sourceMappingURL")[0]
    stylesheet = _read_leaflet_file("leaflet.css")
    if not in_degrees:
        return MapResources(script, stylesheet, None, "")
    tile_url = urlsplit(TILE_URL)
    tile_origin = f"{tile_url.scheme}://{tile_url.netloc}"
    return MapResources(script, stylesheet, build_basemap(positions), tile_origin)


def build_basemap(positions: pd.DataFrame) -> dict[str, Any]:
    """Return the JSON data that `map.js` draws: a coarse world, and detail near `positions`."""
    cells: list[tuple[int, int]] = []
    polygons: list[Any] = []
    rivers: list[Any] = []
    vertex_count = 0
    for column, row in _rank_cells(positions)[:_MAX_CELLS]:
        west, south = column * _CELL_DEGREES, row * _CELL_DEGREES
        shapes = load_cell((west, south, west + _CELL_DEGREES, south + _CELL_DEGREES))
        cells.append((column, row))
        polygons.extend(shapes[0])
        rivers.extend(shapes[1])
        vertex_count += shapely.get_num_coordinates(np.concatenate(shapes)).sum()
        if vertex_count > _MAX_DETAIL_VERTICES:
            break
    return {
        "overview": _encode_overview(),
        "cellDegrees": _CELL_DEGREES,
        "cells": cells,
        "land": _encode_paths(shapely.get_rings(np.array(polygons, object))),
        "rivers": _encode_paths(rivers),
        "labels": _select_labels(cells),
        "tileUrl": TILE_URL,
    }


def _read_leaflet_file(name: str) -> str:
    path = distribution("xstatic-leaflet").locate_file(f"xstatic/pkg/leaflet/data/{name}")
    return Path(str(path)).read_text(encoding="utf-8")


def _to_cells(latitudes: NDArray[Any], longitudes: NDArray[Any]) -> pd.MultiIndex:
    """Return the (column, row) of the grid cell that contains each point."""
    columns = ((longitudes + 180) % 360 - 180) // _CELL_DEGREES
    return pd.MultiIndex.from_arrays(
        [columns.astype(int), (latitudes // _CELL_DEGREES).astype(int)]
    )


def _rank_cells(positions: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the cells that contain or adjoin a position, those with the most positions first."""
    latitudes, longitudes = positions[COORDINATES].to_numpy(float).T
    counts = _to_cells(latitudes, longitudes).value_counts()
    column_count = round(360 / _CELL_DEGREES)
    scores: dict[tuple[int, int], float] = {}
    for (column, row), count in zip(counts.index, counts, strict=True):
        for column_offset, row_offset in np.ndindex(3, 3):
            neighbour = column + column_offset - 1 + column_count // 2
            cell = int(neighbour % column_count - column_count // 2), int(row + row_offset - 1)
            weight = 1 if (column_offset, row_offset) == (1, 1) else 0.1
            scores[cell] = scores.get(cell, 0) + weight * count
    return sorted(scores, key=lambda cell: (-scores[cell], cell))


def _select_labels(cells: list[tuple[int, int]]) -> list[list[Any]]:
    """Return [name, longitude, latitude] for the localities to label, the most populous first."""
    localities = load_gazetteer().localities
    latitudes, longitudes = localities[COORDINATES].to_numpy().T
    ranks = pd.MultiIndex.from_tuples(cells).get_indexer(_to_cells(latitudes, longitudes))
    nearby = np.flatnonzero(ranks >= 0)
    nearby = nearby[np.argsort(ranks[nearby], kind="stable")][:_MAX_DETAIL_LABELS]
    largest = np.argsort(-localities["population"].to_numpy(), kind="stable")[:_WORLD_LABEL_COUNT]
    labels = localities.iloc[np.union1d(nearby, largest)]
    labels = labels.sort_values("population", ascending=False, kind="stable").round(4)
    return list(labels[["name", "longitude", "latitude"]].to_numpy().tolist())


@cache
def _encode_overview() -> dict[str, Any]:
    return _encode_paths(shapely.get_rings(load_world_overview()), _OVERVIEW_UNITS_PER_DEGREE)


def _encode_paths(
    paths: Iterable[Any], units_per_degree: int = _DETAIL_UNITS_PER_DEGREE
) -> dict[str, Any]:
    """Encode each path as [x, y, dx, dy, ...]: its first vertex and then offsets, as integers."""
    encoded = []
    for path in paths:
        vertices = np.round(shapely.get_coordinates(path) * units_per_degree).astype(int)
        encoded.append(np.diff(vertices, axis=0, prepend=0).ravel().tolist())
    return {"unitsPerDegree": units_per_degree, "paths": encoded}
