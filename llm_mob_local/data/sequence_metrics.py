"""GEO-BLEU (Shimizu et al. 2022) and dynamic time warping, as the HuMob challenge defines them.

Each metric takes `distances`, [days, length, length]: the distance in cells from each predicted
point of a day to each true point. It returns one score for each day.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.slots import CELL_METRES

PROXIMITY_DECAY = 0.5
"""GEO-BLEU's beta, per cell."""

type Array = NDArray[Any]


def compute_distances(predicted: Array, truth: Array) -> Array:
    """Return the `distances` of two arrays of cells, each [days, length, 2]."""
    return np.asarray(np.linalg.norm(predicted[:, :, None] - truth[:, None], axis=-1))


def compute_geo_bleu(distances: Array, max_order: int) -> Array:
    """Return the geometric mean of the n-gram precisions, for n up to `max_order` or the length."""
    point_proximities = np.exp(-PROXIMITY_DECAY * distances)
    proximities = point_proximities
    precisions = [_compute_precision(proximities)]
    for offset in range(1, min(max_order, distances.shape[1])):
        proximities = proximities[:, :-1, :-1] * point_proximities[:, offset:, offset:]
        precisions.append(_compute_precision(proximities))
    return np.asarray(np.prod(np.power(precisions, 1 / len(precisions)), axis=0))


def compute_dtw(distances: Array) -> Array:
    """Return the total kilometres of the cheapest monotonic alignment of all the points."""
    day_count, length, _ = distances.shape
    totals = np.full((length + 1, length + 1, day_count), np.inf)
    totals[0, 0] = 0
    for row, column in np.ndindex(length, length):
        previous = totals[row, column], totals[row, column + 1], totals[row + 1, column]
        totals[row + 1, column + 1] = distances[:, row, column] + np.minimum.reduce(previous)
    return np.asarray(totals[-1, -1] * CELL_METRES / 1000)


def match_greedily(proximities: Array) -> Array:
    """Return `proximities` with zeros outside a one-to-one matching of the closest pairs first.

    A tie goes to the earlier row, and then to the earlier column.
    """
    day_count, length, _ = proximities.shape
    days = np.arange(day_count)
    unmatched = proximities.copy()
    is_matched = np.zeros(proximities.shape, bool)
    for _ in range(length):
        rows, columns = np.divmod(unmatched.reshape(day_count, -1).argmax(axis=1), length)
        is_matched[days, rows, columns] = True
        unmatched[days, rows] = unmatched[days, :, columns] = -1
    return np.asarray(proximities * is_matched)


def _compute_precision(proximities: Array) -> Array:
    return np.asarray(match_greedily(proximities).sum(axis=2).mean(axis=1))
