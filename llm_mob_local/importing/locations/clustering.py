"""Cluster positions into places, in time and memory about linear in their number."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.console.text import format_count, format_truncated_list
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, map_unique
from llm_mob_local.importing.locations.coordinates import to_cartesian
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.summary import Summary

type Labels = NDArray[np.intp]

MAX_POSITIONS = 2_000_000
PLACE_RADIUS_METRES = 100
SPLIT_RADIUS_METRES = 200
_CELLS_PER_RADIUS = 4


def cluster_places(stays: pd.DataFrame, options: ImportOptions, summary: Summary) -> Column:
    """Return a place ID such as `spot-1` for each stay, by clustering all users' positions.

    A stay that the paper's DBSCAN would drop as noise becomes a place with one stay.
    """
    if len(stays) > MAX_POSITIONS:
        raise UserError(
            f"Places are found for {MAX_POSITIONS:,} stays at most, and these are {len(stays):,}. "
            "Add a column of place IDs, or split the file by region."
        )
    points = to_cartesian(stays)
    if radius := options.place_metres:
        labels = _cluster_with_dbscan(points, radius)
        criterion = f"{radius:g} m of each other"
    else:
        labels = _cluster_with_leaders(points, PLACE_RADIUS_METRES)
        criterion = f"{PLACE_RADIUS_METRES} m of one spot"
    codes, clusters = pd.factorize(labels)
    summary.conventions.has_clustered_places = True
    summary.add_note(
        f"{format_count(len(stays), 'stay')} with no place ID made "
        f"{format_count(len(clusters), 'place')}, named spot-1 and so on: stays within {criterion} "
        "are at one place (see --place-metres)."
    )
    return "spot-" + pd.Series(codes + 1, stays.index).astype("str")


def split_places_by_position(
    rows: pd.DataFrame, places_are_names: bool, summary: Summary
) -> Column:
    """Return the `place` column, with `Home (1)` and `Home (2)` for one name at distant positions.

    An ID that contains a digit is split only if `places_are_names` or if IDs are user-specific.
    """
    summary.conventions.split_places = []
    positions = rows.groupby("place", observed=True)[["latitude", "longitude"]]
    minima, maxima = positions.min(), positions.max()
    diagonals = np.linalg.norm(to_cartesian(maxima) - to_cartesian(minima), axis=1)
    is_dispersed = rows["place"].isin(minima.index[diagonals > SPLIT_RADIUS_METRES])
    candidates = rows.loc[is_dispersed, ["user", "place", "latitude", "longitude"]].dropna()
    if candidates.empty:
        return rows["place"]
    # A fourth coordinate keeps different places out of each other's radius.
    place_offsets = 2.0 * SPLIT_RADIUS_METRES * candidates["place"].factorize()[0]
    points = np.column_stack([to_cartesian(candidates), place_offsets])
    labels = _cluster_with_leaders(points, SPLIT_RADIUS_METRES)
    candidates = candidates.assign(cluster=pd.factorize(labels)[0])
    if not places_are_names and not _has_user_specific_ids(rows, candidates):
        has_no_digit = map_unique(
            candidates["place"], lambda ids: ~ids.astype("str").str.contains(r"\d")
        )
        candidates = candidates[has_no_digit]
    cluster_counts = candidates.groupby("place", observed=True)["cluster"].transform("nunique")
    candidates = candidates[cluster_counts > 1]
    if candidates.empty:
        return rows["place"]

    names = candidates["place"].unique().tolist()
    summary.conventions.split_places = names
    summary.add_note(
        "These names occur at distant positions, and were numbered: "
        f"{format_truncated_list(names)}."
    )
    split_rows = rows[rows["place"].isin(names)].assign(
        number=candidates.groupby("place", observed=True)["cluster"].rank("dense")
    )
    # A row with no position takes the number of its user's previous, or else next, such row.
    user_numbers = split_rows.groupby(["user", "place"], observed=True)["number"]
    suffixes = user_numbers.ffill().fillna(user_numbers.bfill()).astype("Int64").astype("str")
    new_ids = split_rows["place"].astype("str") + " (" + suffixes + ")"
    return new_ids.reindex(rows.index).fillna(rows["place"].astype("str"))


def merge_split_places(places: Column, split_places: list[str] | None) -> Column:
    """Undo `split_places_by_position`. If `split_places` is None, infer it from `NAME (2)` IDs."""

    def strip_suffixes(ids: Column) -> Column:
        stems = ids.str.replace(r" \(\d+\)$", "", regex=True)
        names = stems[ids.str.endswith(" (2)")] if split_places is None else split_places
        return ids.mask(stems.isin(names), stems)

    return places if split_places == [] else map_unique(places, strip_suffixes)


def _has_user_specific_ids(rows: pd.DataFrame, candidates: pd.DataFrame) -> bool:
    """Return whether most shared place IDs have several clusters, but only one for each user."""
    is_shared = rows.groupby("place", observed=True)["user"].nunique() > 1
    has_several_clusters = candidates.groupby("place", observed=True)["cluster"].nunique() > 1
    user_cluster_counts = candidates.groupby(["user", "place"], observed=True)["cluster"].nunique()
    return bool(
        has_several_clusters.sum() > is_shared.sum() / 2 > 0
        and (user_cluster_counts == 1).mean() > 0.9
    )


def _build_cell_graph(points: NDArray[np.float64], radius: float) -> tuple[Labels, Any]:
    """Return each point's grid cell, and the sparse adjacency matrix of cells within `radius`.

    The grid bounds the number of edges, however many points are at one location.
    """
    from scipy.sparse import coo_array
    from scipy.spatial import KDTree

    cells = pd.DataFrame(points).groupby([*np.floor(points.T * _CELLS_PER_RADIUS / radius)])
    pairs = KDTree(cells.mean()).query_pairs(radius, output_type="ndarray").astype(np.int32)
    shape = cells.ngroups, cells.ngroups
    upper_triangle = coo_array((np.ones(len(pairs), bool), pairs.T), shape).tocsr()
    return np.asarray(cells.ngroup(), np.intp), upper_triangle + upper_triangle.T


def _cluster_with_dbscan(points: NDArray[np.float64], radius: float) -> Labels:
    """Return the labels of DBSCAN with `min_samples=1`, which are the connected components."""
    from scipy.sparse.csgraph import connected_components

    cell_indices, adjacency = _build_cell_graph(points, radius)
    _, labels = connected_components(adjacency, directed=False)
    return np.asarray(labels[cell_indices])


def _cluster_with_leaders(points: NDArray[np.float64], radius: float) -> Labels:
    """Return the labels of leader clustering, which unlike DBSCAN cannot chain along a street.

    Cells are visited by descending number of points within `radius`. An unassigned cell becomes a
    leader, and its cluster is all unassigned cells within `radius`.
    """
    cell_indices, adjacency = _build_cell_graph(points, radius)
    point_counts = np.bincount(cell_indices)
    densities = point_counts + adjacency @ point_counts
    order = np.lexsort([-point_counts, -densities])
    labels = np.arange(len(point_counts))
    is_isolated = np.diff(adjacency.indptr) == 0
    is_assigned = is_isolated.copy()
    for leader in order[~is_isolated[order]].tolist():
        if not is_assigned[leader]:
            neighbours = adjacency.indices[adjacency.indptr[leader] : adjacency.indptr[leader + 1]]
            labels[neighbours[~is_assigned[neighbours]]] = leader
            is_assigned[neighbours] = True
            is_assigned[leader] = True
    return labels[cell_indices]
