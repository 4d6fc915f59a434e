"""A Poisson mixture model of the arrivals at each place in each hour of a week.

A user contributes their weekly arrival rate times their distribution over cells. A component of
the mixture combines:

- a weighting of past arrivals: a decay time for the rate, a decay time for the distribution, and
  either the places that the user returned to or those visited once;
- a kernel, which spreads a past arrival over similar hours of the week.

The mixture weights are fitted by maximum likelihood on earlier weeks, separately for each tier of
places by arrival count.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from llm_mob_local.applications.forecast.arrivals import WEEK_HOURS, Arrivals
from llm_mob_local.data.stays import SATURDAY
from llm_mob_local.methods.habit.city import Array

HISTORY_WEEKS = 52
RATE_DECAY_WEEKS = (1, 6)
DISTRIBUTION_DECAY_WEEKS = (2, 16)
TIER_THRESHOLDS = (5, 30, 200)  # arrivals at a place
PRIOR_ARRIVALS = 2.0  # the pseudo-count that shrinks each weight toward the uniform mixture

_TIER_COUNT = len(TIER_THRESHOLDS) + 1
_WEIGHTING_COUNT = len(RATE_DECAY_WEEKS) * len(DISTRIBUTION_DECAY_WEEKS) * 2
_KERNEL_COUNT = 4
_COMPONENT_SHAPE = (_WEIGHTING_COUNT, _KERNEL_COUNT)
_PLACE_BATCH_SIZE = 1000
_MAX_TRAINING_CELLS = 20_000  # per week; more are subsampled, and their counts scaled up
_EM_ITERATIONS = 100


class TrainingWeek(NamedTuple):
    """A week's arrival counts and each component's predictions, for the non-empty cells."""

    tier: Array
    actual: Array
    expected: Array
    """[cells, weightings, kernels]"""
    totals: Array
    """[tiers, weightings, 1]: the predictions summed over all cells, including the empty ones."""


class WeekModel:
    """The mixture components for the week that starts at the epoch hour `origin`."""

    def __init__(self, arrivals: Arrivals, origin: int) -> None:
        history = arrivals.select_hours(origin - HISTORY_WEEKS * WEEK_HOURS, origin)
        self.history = history
        self.visit_counts = np.bincount(history.place, minlength=history.place_count)
        self._tier = np.searchsorted(TIER_THRESHOLDS, self.visit_counts, "right")
        self._kernels = _build_kernels(np.bincount(history.slot, minlength=WEEK_HOURS))

        cell_count = len(history.cell_starts)
        cell_tier = self._tier[history.place[history.cell_starts]]
        # Row 0 of `_cell_weights` is zero, and is shared by all empty cells.
        self._cell_rows = history.to_matrix(np.arange(1, 1 + cell_count))
        self._cell_weights = np.zeros((1 + cell_count, _WEIGHTING_COUNT), np.float32)
        self._totals = np.zeros((_TIER_COUNT, _WEIGHTING_COUNT, 1))
        for index, weights in enumerate(_compute_weightings(history, origin)):
            cell_weights = history.sum_by_cell(weights)
            self._cell_weights[1:, index] = cell_weights
            self._totals[:, index, 0] = np.bincount(cell_tier, cell_weights, _TIER_COUNT)

    def predict_batches(self, mixture: Array, places: Array) -> Iterator[tuple[Array, Array]]:
        """Yield batches of `places`, each with its [places, slots] expected arrivals."""
        kernels = self._kernels.swapaxes(0, 1).reshape(-1, WEEK_HOURS)
        for batch, weights in self._iterate_dense_weights(places):
            mixed = weights @ mixture[self._tier[batch]]  # [places, slots, kernels]
            yield batch, mixed.reshape(len(batch), -1) @ kernels

    def build_training_week(self, actual: Arrivals) -> TrainingWeek:
        """Pair the week's `actual` arrivals with the components' predictions.

        Places with no earlier visit are skipped, because every component predicts 0 there.
        """
        cells = np.flatnonzero(self.visit_counts[actual.place[actual.cell_starts]])
        stride = len(cells) // _MAX_TRAINING_CELLS + 1
        cells = cells[::stride]
        place = actual.place[actual.cell_starts[cells]]
        slot = actual.slot[actual.cell_starts[cells]]
        expected = np.zeros((len(cells), *_COMPONENT_SHAPE), np.float32)
        kernels = self._kernels.T.copy()
        start = 0
        for batch, weights in self._iterate_dense_weights(place):
            rows = slice(start, start + len(batch))
            expected[rows] = weights.mT @ kernels[slot[rows]]
            start = rows.stop
        counts = stride * actual.count_by_cell()[cells]
        return TrainingWeek(self._tier[place], counts, expected, self._totals)

    def _iterate_dense_weights(self, places: Array) -> Iterator[tuple[Array, Array]]:
        """Yield batches of `places`, each with its [places, slots, weightings] cell weights."""
        for start in range(0, len(places), _PLACE_BATCH_SIZE):
            batch = places[start : start + _PLACE_BATCH_SIZE]
            yield batch, self._cell_weights.take(self._cell_rows[batch].toarray(), axis=0)


def _compute_weightings(history: Arrivals, origin: int) -> Iterator[Array]:
    """Yield, for each weighting, every arrival's contribution to the next week's count."""
    age = (origin - 1 - history.hour) // WEEK_HOURS
    week_ages, week_coverage = history.find_active_weeks(origin)
    user = history.user.astype(np.intp)

    def compute_decay(decay_weeks: float) -> Array:
        return np.asarray(np.exp(-np.arange(HISTORY_WEEKS) / decay_weeks).take(age))

    def compute_user_rate(decay_weeks: float) -> Array:
        exposure = week_coverage @ np.exp(-week_ages / decay_weeks)
        weekly_rate = np.bincount(user, compute_decay(decay_weeks)) / exposure
        return np.asarray(weekly_rate, np.float32).take(user)

    def compute_user_share(decay_weeks: float) -> Array:
        weights = compute_decay(decay_weeks)
        return np.asarray(weights / np.bincount(user, weights).take(user), np.float32)

    rates = map(compute_user_rate, RATE_DECAY_WEEKS)
    shares = map(compute_user_share, DISTRIBUTION_DECAY_WEEKS)
    is_revisited = (np.bincount(history.user_place) > 1).take(history.user_place)
    for rate, share, mask in product(rates, shares, (is_revisited, ~is_revisited)):
        yield rate * share * mask


def _build_kernels(slot_counts: Array) -> Array:
    """Return [kernels, source slot, target slot] smoothing weights. Each row sums to 1."""
    day, hour = np.divmod(np.arange(WEEK_HOURS), 24)
    hour_distance = (hour[:, None] - hour + 12) % 24 - 12
    is_same_day_type = np.equal.outer(day >= SATURDAY, day >= SATURDAY)
    popularity = slot_counts + 0.5
    kernels = np.array(
        [
            np.eye(WEEK_HOURS),
            is_same_day_type * np.exp(-(hour_distance**2) / 0.5),
            (is_same_day_type + 0.2) * np.exp(-(hour_distance**2) / 8) * popularity,
            np.ones((WEEK_HOURS, 1)) * popularity,
        ]
    )
    return np.asarray(kernels / kernels.sum(axis=2, keepdims=True), np.float32)


def fit_mixture(weeks: Sequence[TrainingWeek]) -> Array:
    """Return [tiers, weightings, kernels] mixture weights, fitted by expectation-maximization."""
    uniform = 2 / (_WEIGHTING_COUNT * _KERNEL_COUNT)  # each arrival is in half of the weightings
    mixture = np.full((_TIER_COUNT, *_COMPONENT_SHAPE), uniform, np.float32)
    if not weeks:
        return mixture
    for tier in range(_TIER_COUNT):
        actual = np.concatenate([week.actual[week.tier == tier] for week in weeks])
        expected = np.concatenate([week.expected[week.tier == tier] for week in weeks])
        expected = expected.reshape(len(actual), mixture[tier].size)
        totals = sum(week.totals[tier] for week in weeks) + PRIOR_ARRIVALS
        for _ in range(_EM_ITERATIONS):
            weights = mixture[tier].ravel()
            attributed = weights * ((actual / (expected @ weights + 1e-30)) @ expected)
            attributed = attributed.reshape(_COMPONENT_SHAPE)
            mixture[tier] = (attributed + PRIOR_ARRIVALS * uniform) / totals
    return mixture
