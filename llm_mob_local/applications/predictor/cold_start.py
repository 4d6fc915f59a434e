"""Predict for a user with no stay, from other users' visits and first stays.

The outcomes are the public places, and one more that stands for all other places. An outcome's
probability is its share of all first visits at that hour, times a factor for how often recent users
began there: new users begin at an airport far more often than its visits suggest. The smoothing of
both is chosen by its score on held-out stays, which calibrates the probabilities.
"""

from collections.abc import Set
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from llm_mob_local.applications.predictor.public_answers import NO_PUBLIC_PLACE
from llm_mob_local.console.text import format_count
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import Answer, floor_probability
from llm_mob_local.methods.habit.city import (
    TIME_SLOT_COUNT,
    TIME_SLOT_KERNELS,
    Array,
    compute_time_slot,
)

_DECAY_USERS = (np.inf, 1000, 300, 100)  # later users after which a first stay's weight is 1/e
_PSEUDO_COUNTS = (30, 10, 3, 1, 0.3, 0.1)  # each shrinks a ratio of observed to expected toward 1
_VALIDATION_USERS = 1000
_VALIDATION_BLOCKS = 5
_SCALING_STEPS = 8
_KERNELS = [
    TIME_SLOT_KERNELS["at this hour"]
    * np.maximum(TIME_SLOT_KERNELS["on this kind of day"], weight, dtype=float)
    for weight in (1, 0.3, 0.03)  # of a weekday's visit for a weekend, and the reverse
]


class ColdStart:
    def __init__(self, stays: pd.DataFrame, public_places: Set[Id]) -> None:
        """Fit on the table `stays`. Only `public_places` are predicted."""
        first_visits = stays.drop_duplicates(["user_id", "location_id"])
        first_visits = first_visits.sort_values("started_at", kind="stable")
        places = first_visits["location_id"]
        outcome, named_places = pd.factorize(places.where(places.isin(public_places)))
        self._places = named_places.tolist()
        outcome[outcome < 0] = len(self._places)
        self._visitor_counts = np.bincount(outcome)

        time = first_visits["started_at"].dt
        slot = compute_time_slot(60 * time.hour, time.day_of_week).to_numpy()
        start_rows = np.flatnonzero(~first_visits["user_id"].duplicated())
        models = [
            _HourModel(outcome, slot, len(self._places) + 1, kernel, smoothing)
            for kernel, smoothing in product(_KERNELS, _PSEUDO_COUNTS)
        ]
        model = max(models, key=_HourModel.compute_leave_one_out_likelihood)
        decay, smoothing = _choose_start_parameters(model, start_rows)
        weights = _compute_decay_weights(len(start_rows), decay)
        self._conditional = _adjust_to_starts(
            model.compute_shares(), outcome[start_rows], slot[start_rows], weights, smoothing
        )
        slot_weights = np.bincount(slot[start_rows], weights, TIME_SLOT_COUNT)
        self._marginal = self._conditional @ slot_weights / weights.sum()

    def predict(self, time: pd.Timestamp | None, top_k: int) -> Answer:
        """Return the `top_k` likeliest places at the local `time`, or at any time if None."""
        if not self._places:
            return Answer(0, [], NO_PUBLIC_PLACE)
        probabilities = self._marginal
        if time is not None:
            probabilities = self._conditional[:, compute_time_slot(60 * time.hour, time.weekday())]
        top_indices = np.argsort(-probabilities[:-1], kind="stable")[:top_k].tolist()
        places = [self._places[index] for index in top_indices]
        visitors = format_count(int(self._visitor_counts[top_indices[0]]), "other user")
        reason = f"Place {places[0]} had visits from {visitors}."
        return Answer(
            0, places, reason, [*map(floor_probability, probabilities[top_indices].tolist())]
        )


class _HourModel(NamedTuple):
    """The outcome of a visit given its slot. The rows are first visits to places, in time order."""

    outcome: Array
    slot: Array
    outcome_count: int
    kernel: Array
    smoothing: float

    def compute_shares(self, row_count: int | None = None) -> Array:
        """Return [outcomes, SLOTS], from the first `row_count` rows. Each column sums to 1."""
        totals, observed, slot_share = self._count_visits(row_count)
        expected = totals * slot_share
        weights = (totals + 0.5) * (observed + self.smoothing) / (expected + self.smoothing)
        return np.asarray(weights / weights.sum(axis=0))

    def compute_leave_one_out_likelihood(self) -> float:
        """Return the log-likelihood of the rows' outcomes, up to a constant."""
        outcome, slot = self.outcome, self.slot
        smoothing = self.smoothing
        totals, observed, slot_share = self._count_visits(None)
        weights = totals * (observed + smoothing) / (totals * slot_share + smoothing)
        expected = (totals[outcome, 0] - 1) * slot_share[slot]
        held_out = (observed[outcome, slot] - 1 + smoothing) / (expected + smoothing)
        return float(np.log(held_out / weights.sum(axis=0)[slot]).sum())

    def _count_visits(self, row_count: int | None) -> tuple[Array, Array, Array]:
        """Return visits by outcome, smoothed visits by outcome and slot, and each slot's share."""
        cells = self.outcome[:row_count] * TIME_SLOT_COUNT + self.slot[:row_count]
        counts = np.bincount(cells, minlength=self.outcome_count * TIME_SLOT_COUNT).reshape(
            -1, TIME_SLOT_COUNT
        )
        observed = counts @ self.kernel
        return counts.sum(axis=1, keepdims=True), observed, observed.sum(axis=0) / len(cells)


def _adjust_to_starts(
    shares: Array, outcome: Array, slot: Array, weights: Array, smoothing: float
) -> Array:
    """Scale `shares` by each outcome's ratio of observed to expected first stays.

    `outcome`, `slot` and `weights` have a row for each user's first stay.
    """
    observed = np.bincount(outcome, weights, len(shares))
    slot_weights = np.bincount(slot, weights, TIME_SLOT_COUNT)
    ratios = np.ones(len(shares))
    for _ in range(_SCALING_STEPS):  # iterative scaling, as each ratio changes the columns' sums
        expected = shares @ (slot_weights / (ratios @ shares))
        ratios = (observed + smoothing) / (expected + smoothing)
    adjusted = shares * ratios[:, None]
    return np.asarray(adjusted / adjusted.sum(axis=0))


def _choose_start_parameters(model: _HourModel, start_rows: Array) -> tuple[float, float]:
    """Return the decay and smoothing that best predict recent users from the visits before theirs.

    The Brier score, unlike the likelihood, is decided by the likeliest places, which answers list.
    """
    outcome, slot = model.outcome[start_rows], model.slot[start_rows]
    user_count = len(start_rows)
    first_user = max((user_count + 1) // 2, user_count - _VALIDATION_USERS)
    edges = np.unique(np.linspace(first_user, user_count, _VALIDATION_BLOCKS + 1).astype(int))
    candidates = [*product(_DECAY_USERS, _PSEUDO_COUNTS)]
    brier_scores = np.zeros(len(candidates))
    for start, end in pairwise(edges):
        shares = model.compute_shares(start_rows[start])
        held_out = slice(start, end)
        for index, (decay, smoothing) in enumerate(candidates):
            weights = _compute_decay_weights(start, decay)
            predicted = _adjust_to_starts(shares, outcome[:start], slot[:start], weights, smoothing)
            predicted[-1] = 0  # the other places are never named
            squares = np.square(predicted).sum(axis=0)[slot[held_out]]
            true_probabilities = predicted[outcome[held_out], slot[held_out]]
            brier_scores[index] += (squares - 2 * true_probabilities).sum()
    return candidates[brier_scores.argmin()]


def _compute_decay_weights(user_count: int, decay: float) -> Array:
    """Return a weight for each user in time order. The latest has weight 1."""
    return np.asarray(np.exp(-np.arange(user_count)[::-1] / decay))
