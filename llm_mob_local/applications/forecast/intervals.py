"""Prediction intervals, from a negative binomial distribution around the expected arrivals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import nbinom

from llm_mob_local.methods.habit.city import Array

INTERVAL_LEVEL = 0.9
MIN_COVERAGE_ARRIVALS = 5
"""Coverage is measured on cells that expect at least this many arrivals. In smaller cells, one
count has so much probability that no integer interval is close to the nominal level."""
_MIN_DISPERSION = 1e-6  # effectively a Poisson distribution
_MAX_DISPERSION = 10.0
_MIN_MEAN = 1e-6
_MAX_CELLS_PER_WEEK = 10_000  # sufficient to fit two parameters


class Dispersion(NamedTuple):
    """`variance = mean * (1 + linear + quadratic * mean)`.

    The defaults are for a forecast with no earlier week to fit on. They were chosen on single weeks
    of Gowalla and Foursquare check-ins, where Poisson intervals held about 70% of the counts.
    """

    linear: float = 0.5
    quadratic: float = 0.15

    def compute_shape(self, mean: Array) -> tuple[Array, Array]:
        """Return SciPy's `n` and `p`."""
        excess = self.linear + self.quadratic * mean
        return mean / excess, 1 / (1 + excess)


def fit_dispersion(weeks: Sequence[tuple[Array, Array]]) -> Dispersion:
    """Return the maximum-likelihood dispersion, from each week's (expected, actual) by cell."""
    rng = np.random.default_rng(0)
    samples = [np.zeros((2, 0))]
    for expected, actual in weeks:
        cells = np.flatnonzero(expected)
        cells = rng.choice(cells, min(len(cells), _MAX_CELLS_PER_WEEK), replace=False)
        samples.append(np.array([expected[cells], actual[cells]]))
    expected, actual = np.concatenate(samples, axis=1)
    if not len(expected):
        return Dispersion()

    def compute_loss(parameters: Array) -> float:
        shape = Dispersion(*parameters).compute_shape(expected)
        return -float(nbinom.logpmf(actual, *shape).mean())

    options = {"eps": 1e-5, "ftol": 1e-6}  # a smaller step is lost in the rounding of `logpmf`
    bounds = [(_MIN_DISPERSION, _MAX_DISPERSION)] * 2
    result = minimize(compute_loss, Dispersion(), bounds=bounds, options=options)
    return Dispersion(*result.x.tolist())


def compute_intervals(expected: Array, dispersion: Dispersion) -> tuple[Array, Array]:
    """Return the inclusive bounds of the narrowest 90% interval for each mean in `expected`.

    The distribution is unimodal, so an interval grows from the mode toward the likelier neighbour.
    """
    mean_index, means = pd.factorize(expected)
    n, p = dispersion.compute_shape(means.astype(float).clip(_MIN_MEAN))
    lower = np.floor(np.maximum(n - 1, 0) * (1 - p) / p).astype(np.int64)
    upper = lower.copy()
    mass = nbinom.pmf(lower, n, p)
    lower_pmf, upper_pmf = mass.copy(), mass.copy()
    rows = np.arange(len(means))
    while len(rows := rows[mass[rows] < INTERVAL_LEVEL]):
        # pmf(k + 1) / pmf(k) = (k + n) * (1 - p) / (k + 1)
        low, high = lower[rows], upper[rows]
        q = 1 - p[rows]
        below = lower_pmf[rows] * low / ((np.maximum(low - 1, 0) + n[rows]) * q)
        above = upper_pmf[rows] * (high + n[rows]) * q / (high + 1)
        is_downward = below > above
        lower[rows] -= is_downward
        upper[rows] += ~is_downward
        lower_pmf[rows[is_downward]] = below[is_downward]
        upper_pmf[rows[~is_downward]] = above[~is_downward]
        mass[rows] += np.maximum(below, above)
    return lower[mean_index], upper[mean_index]
