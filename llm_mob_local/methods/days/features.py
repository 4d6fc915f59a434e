"""The features of each slot's candidate places.

Most are the candidate's share of the user's records, under a weighting of those records by their
similarity to the slot: in time of day, weekday and age.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from llm_mob_local.data.slots import SLOTS_PER_DAY
from llm_mob_local.data.stays import SATURDAY
from llm_mob_local.methods.days.records import Array, Records

MAX_CANDIDATES = 20
SHARE_SMOOTHING = 0.003  # added to a share before its logarithm
_BACKOFF_LEVELS = 4  # the number of weightings in the prior
_BACKOFF_WEIGHT = 3  # in records
_MIN_COUNT = 1e-30  # so that no total is 0
_MAX_AGE_DAYS = 200  # older records have the same weight, which therefore never underflows
_MAX_LEAD_SLOTS = 28 * SLOTS_PER_DAY

_SLOTS = np.arange(SLOTS_PER_DAY, dtype=np.float32)
_OFFSETS = abs(_SLOTS[:, None] - _SLOTS)
SLOT_DISTANCES = np.minimum(_OFFSETS, SLOTS_PER_DAY - _OFFSETS)
"""Between each two half hours, around the clock."""


class Candidates(NamedTuple):
    """Each slot's likeliest places. `features` and `prior` end with a row for all other places."""

    codes: Array
    """Indices into the encoder's `places`, [slots, candidates]."""
    features: Array
    """[slots, candidates + 1, features]"""
    prior: Array
    """The probabilities without training, [slots, candidates + 1]."""


class Similarities(NamedTuple):
    """Weights of a user's records for a target day: [slots, records], or [records] for all."""

    same_slot: Array
    same_hour: Array
    same_period: Array
    """Within a few hours."""
    same_weekday: Array
    same_kind: Array
    """Both on a weekend, or both not."""
    last_month: Array
    """An exponential decay from the last record. So is `last_week`."""
    last_week: Array


class PlaceEncoder:
    """Encodes days from one user's `records`. Each slot is encoded independently."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.places = np.array([*dict.fromkeys(records.places)], object)
        self._codes_by_place = {place: code for code, place in enumerate(self.places)}
        self._codes = self._find_codes(records.places)
        ones = np.ones(len(self._codes), np.float32)
        self._indicators = csc_array((ones, self._codes, np.arange(len(ones) + 1)))
        self._time_kernels = [
            np.exp(-SLOT_DISTANCES / width)[:, records.slots].copy() for width in (0.5, 1.5, 5)
        ]

        days, self._day_indices = np.unique(records.days, return_inverse=True)
        is_visited = np.zeros((len(days), len(self.places)), bool)
        is_visited[self._day_indices, self._codes] = True
        day_counts = is_visited.sum(axis=0)
        # A smoothed Good-Turing estimate of the probability of a new place.
        singleton_count = np.sum(day_counts == 1) + 1
        self._new_share = singleton_count / (len(ones) + singleton_count + 1)
        self._place_features = np.column_stack(
            [
                np.log(day_counts),
                np.log(np.bincount(self._codes) / day_counts),
                day_counts / len(days),
                np.arange(len(self.places)) == self._codes[-1],
            ]
        )

    def encode_day(self, day: int, slots: Array) -> Candidates:
        counts = self._count_records(self._weigh_records(self._compare_records(day, slots), slots))
        totals = counts.sum(axis=1, keepdims=True)
        shares = counts / totals
        prior = shares[:, :, 0]
        for level in range(1, _BACKOFF_LEVELS):
            prior = counts[:, :, level] + _BACKOFF_WEIGHT * prior
            prior /= totals[:, :, level] + _BACKOFF_WEIGHT

        codes = np.argsort(-prior, axis=1, kind="stable")[:, :MAX_CANDIDATES]
        shares = np.dstack([shares, prior])
        features = _join_features(
            np.dstack(self._describe_candidates(shares, codes)),
            np.column_stack(self._describe_slots(day, slots)),
        )
        prior = np.take_along_axis(prior, codes, axis=1) * (1 - self._new_share)
        return Candidates(codes, features, np.column_stack([prior, 1 - prior.sum(axis=1)]))

    def find_labels(self, codes: Array, true_places: Array) -> Array:
        """Return the row of each slot's true place, or the last row if it is no candidate."""
        is_true = codes == self._find_codes(true_places)[:, None]
        return np.where(is_true.any(axis=1), is_true.argmax(axis=1), codes.shape[1])

    def _find_codes(self, places: Array) -> Array:
        return np.array([self._codes_by_place.get(place, -1) for place in places])

    def _compare_records(self, day: int, slots: Array) -> Similarities:
        days = self._records.days
        ages = np.minimum(days[-1] - days, _MAX_AGE_DAYS, dtype=np.float32)
        is_same_kind = (days % 7 >= SATURDAY) == (day % 7 >= SATURDAY)
        same_slot, same_hour, same_period = (kernel[slots] for kernel in self._time_kernels)
        return Similarities(
            same_slot,
            same_hour,
            same_period,
            same_weekday=np.where(days % 7 == day % 7, 1, np.float32(0.02)),
            same_kind=np.where(is_same_kind, 1, np.float32(0.15)),
            last_month=np.exp(-ages / 30),
            last_week=np.exp(-ages / 5) + 1e-6,
        )

    def _weigh_records(self, similar: Similarities, slots: Array) -> list[Array]:
        """Return weightings of the records. Each of the prior's backs off to the one before it."""
        usual_day = similar.same_kind * similar.last_month
        usual_weekday = similar.same_weekday * similar.last_month
        return [
            similar.last_month,
            similar.same_period * usual_day,
            similar.same_hour * usual_day,
            similar.same_slot * usual_weekday,
            similar.same_slot * usual_day,
            similar.same_hour * usual_weekday,
            similar.same_hour * (similar.same_kind * similar.last_week),
            similar.same_hour,
            usual_weekday,
            similar.last_week,
        ]

    def _count_records(self, weightings: list[Array]) -> Array:
        """Return the sum of each weighting by place, as [slots, places, weightings]."""
        counts = [(self._indicators @ weights.T).T for weights in weightings]
        return np.asarray(np.stack(np.broadcast_arrays(*counts), axis=2) + _MIN_COUNT)

    def _describe_candidates(self, shares: Array, codes: Array) -> list[Array]:
        own_shares = shares[np.arange(len(codes))[:, None], codes]
        return [
            np.log(own_shares + SHARE_SMOOTHING),
            own_shares[:, :, -1],
            self._place_features[codes],
        ]

    def _describe_slots(self, day: int, slots: Array) -> list[Array]:
        angles = slots * 2 * np.pi / SLOTS_PER_DAY
        lead_days = day - self._records.days[-1]
        lead_slots = lead_days * SLOTS_PER_DAY + slots - self._records.slots[-1]
        return [
            np.sin(angles),
            np.cos(angles),
            np.full(len(slots), day % 7 >= SATURDAY),
            np.log(lead_slots.clip(1, _MAX_LEAD_SLOTS)),
        ]


def _join_features(candidate_features: Array, slot_features: Array) -> Array:
    """Give each candidate its slot's features, and append a flagged row for all other places."""
    slot_count, candidate_count, width = candidate_features.shape
    shape = slot_count, candidate_count + 1, width + slot_features.shape[1] + 1
    features = np.zeros(shape, np.float32)
    features[:, :-1, :width] = candidate_features
    features[:, :, width:-1] = slot_features[:, None]
    features[:, -1, -1] = 1
    return features
