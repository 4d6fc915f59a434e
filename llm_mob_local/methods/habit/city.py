"""Population statistics: visit and transition counts by place, over all users.

`CityView` subtracts one user's stays from the counts. Otherwise a training example's true place
would always have one more visitor than it has for a real question.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from llm_mob_local.data.stays import SATURDAY, Id
from llm_mob_local.data.table import COORDINATES

Array = NDArray[Any]

# 24 weekday hours, then 24 weekend hours.
TIME_SLOT_COUNT = 48
_MAX_TRIP_MINUTES = 6 * 60
_MAX_TRIP_STEPS = 3


def compute_time_slot(minute: Any, weekday: Any) -> Any:
    """Return the time slot of a minute of the day and a weekday, for scalars or arrays."""
    return minute // 60 + 24 * (weekday >= SATURDAY)


def subtract_hours(left: Array, right: Array | float) -> Array:
    """Return `left - right` on a 24-hour clock, in the range [-12, 12)."""
    return np.asarray((left - right + 12) % 24 - 12)


def project_to_mercator(coordinates: Array) -> Array:
    """Convert (latitude, longitude) rows to complex points. Short distances are isotropic."""
    latitude, longitude = np.radians(coordinates).T
    return np.asarray(longitude + 1j * np.arcsinh(np.tan(latitude)), np.complex64)


_slots = np.arange(TIME_SLOT_COUNT)
_hour_differences = subtract_hours(_slots[:, None], _slots)
TIME_SLOT_KERNELS = {
    "at this hour": np.exp(-(_hour_differences**2) / 2, dtype=np.float32),
    "in this part of the day": np.exp(-(_hour_differences**2) / 18, dtype=np.float32),
    "on this kind of day": (_slots[:, None] // 24 == _slots // 24).astype(np.float32),
}
"""Similarity matrices [slots, slots] between time slots."""


class City:
    """The counts of all users, indexed by place code. The last code means any unknown place."""

    def __init__(self, stays: pd.DataFrame) -> None:
        """`stays` are rows of the table of stays, sorted by user and then by time."""
        users, user_ids = pd.factorize(stays["user_id"])
        places, place_ids = pd.factorize(stays["location_id"])
        self.user_codes = {user_id: code for code, user_id in enumerate(user_ids.tolist())}
        self.place_codes = {place_id: code for code, place_id in enumerate(place_ids.tolist())}
        self.place_ids = np.array([*self.place_codes], object)
        self.code_count = len(place_ids) + 1
        start_times = stays["started_at"]
        slots = compute_time_slot(60 * start_times.dt.hour, start_times.dt.day_of_week).to_numpy()
        self._count_visits(users, places, slots)

        start_minutes = start_times.to_numpy("M8[m]").astype(int)
        pairs = [
            _find_trip_pairs(users, places, start_minutes, steps)
            for steps in range(1, _MAX_TRIP_STEPS + 1)
        ]
        reversed_pairs = [forward[[1, 0, 2]] for forward in pairs]
        self.transitions = _PlacePairs(pairs[0], self.code_count)
        self.cooccurrences = _PlacePairs(np.hstack([*pairs, *reversed_pairs]), self.code_count)

        attributes = stays.reindex(columns=[*COORDINATES, "category"]).groupby(places).last()
        attributes = attributes.reindex(range(self.code_count))
        self.points = project_to_mercator(attributes[COORDINATES].to_numpy(float))
        step_lengths = np.abs(np.diff(self.points[places]))[np.diff(users) == 0]
        step_lengths = step_lengths[step_lengths > 0]
        self.median_step = float(np.median(step_lengths)) if len(step_lengths) else 1

        self.categories, names = pd.factorize(attributes["category"], use_na_sentinel=False)
        categories, category_count = self.categories[places], len(names)
        self.category_lift_by_previous = _compute_log_lift(
            categories[:-1], categories[1:], category_count, category_count
        )
        self.category_lift_by_slot = _compute_log_lift(
            slots, categories, TIME_SLOT_COUNT, category_count
        )

    def encode_places(self, place_ids: Iterable[Any]) -> Array:
        codes = map(self.place_codes.get, place_ids, repeat(self.code_count - 1), strict=False)
        return np.fromiter(codes, int)

    def compute_distances(self, points: Array, other_points: Array) -> Array:
        """Return distances divided by `median_step`; 1.0 where a coordinate is NaN."""
        distances = np.abs(points - other_points) * (1 / self.median_step)
        distances[np.isnan(distances)] = 1
        return np.asarray(distances)

    def _count_visits(self, users: Array, places: Array, slots: Array) -> None:
        """Set the visit matrices. Their last user row is empty, and serves any unknown user."""
        row_count = len(self.user_codes) + 1
        ones = np.ones(len(users), np.float32)
        self.user_slot_visits = csr_array(
            (ones, (users, places * TIME_SLOT_COUNT + slots)),
            (row_count, self.code_count * TIME_SLOT_COUNT),
        )
        self.slot_visits = self.user_slot_visits.sum(axis=0).reshape(-1, TIME_SLOT_COUNT)
        indices = users.astype(np.int32), places.astype(np.int32)  # int32 products are faster
        visits = csr_array((ones, indices), (row_count, self.code_count))
        self.user_place_matrix = visits.sign()
        # COO, because CSR would have many short rows.
        self.place_user_matrix = self.user_place_matrix.tocoo().T
        self.user_norms = np.sqrt(self.user_place_matrix.sum(axis=1).clip(1))
        matrices = visits, self.user_place_matrix, visits > 1
        self.totals = np.array([matrix.sum(axis=0) for matrix in matrices], "f4")
        """[3, places]: visits, visitors and repeat visitors."""


class CityView:
    """The counts of `city` without the stays of one user."""

    def __init__(self, city: City, excluded_user_id: Id) -> None:
        self.city = city
        self._user_code = city.user_codes.get(excluded_user_id, len(city.user_codes))
        entries = slice(*city.user_slot_visits.indptr[self._user_code : self._user_code + 2])
        entry_places, entry_slots = np.divmod(
            city.user_slot_visits.indices[entries], TIME_SLOT_COUNT
        )
        places, place_indices = np.unique(entry_places, return_inverse=True)
        # Row 0 stays zero, and serves every place that the user has not visited.
        self._excluded_visits = np.zeros((len(places) + 1, TIME_SLOT_COUNT), np.float32)
        self._excluded_visits[place_indices + 1, entry_slots] = city.user_slot_visits.data[entries]
        self._excluded_rows = np.zeros(city.code_count, np.int32)
        self._excluded_rows[places] = np.arange(len(places)) + 1

        visits = self._excluded_visits[1:].sum(axis=1)
        totals = city.totals.copy()
        totals[:, places] -= np.array([visits, visits > 0, visits > 1])
        self.visits, self.visitors, self.repeat_visitors = totals

    def count_slot_visits(self, places: Array) -> Array:
        """Return the visit counts [places, slots] of the place codes `places`."""
        excluded_visits = self._excluded_visits[self._excluded_rows[places]]
        return np.asarray(self.city.slot_visits[places] - excluded_visits)

    def count_transitions(self, origin: int) -> Array:
        """For each place, count the users who went there directly from `origin`."""
        return self.city.transitions.count_users(origin, self._user_code)

    def count_cooccurrences(self, origin: int) -> Array:
        """For each place, count the users who visited it and `origin` on one trip."""
        return self.city.cooccurrences.count_users(origin, self._user_code)

    def count_similar_visitors(self, places: Array) -> Array:
        """For each place, sum its visitors' squared cosine similarity to a visitor of `places`."""
        city = self.city
        weights = 1 / np.log(2 + self.visitors[places])  # a rarely visited place weighs more
        query = np.zeros(city.code_count, np.float32)
        query[places] = weights
        projections = city.user_place_matrix @ query / city.user_norms
        similarities = projections**2 / (weights @ weights + 1e-6)
        similarities[self._user_code] = 0
        # The product is a scalar if the city is empty.
        return np.asarray(city.place_user_matrix @ similarities).reshape(-1)


def _find_trip_pairs(users: Array, places: Array, start_minutes: Array, steps: int) -> Array:
    """Return [3, pairs]: origin, destination and user of the stays `steps` apart on one trip."""
    earlier, later = slice(None, -steps), slice(steps, None)
    is_close = start_minutes[later] - start_minutes[earlier] <= _MAX_TRIP_MINUTES
    is_pair = (users[earlier] == users[later]) & is_close
    return np.array([places[earlier][is_pair], places[later][is_pair], users[earlier][is_pair]])


class _PlacePairs:
    """Distinct (origin, destination, user) triples, indexed by origin."""

    def __init__(self, triples: Array, place_count: int) -> None:
        origins, destinations, users = triples
        user_count = users.max(initial=0) + 1
        keys = np.sort(pd.unique((origins * place_count + destinations) * user_count + users))
        pair_keys, self._users = np.divmod(keys, user_count)
        origins, self._destinations = np.divmod(pair_keys, place_count)
        self._offsets = origins.searchsorted(np.arange(place_count + 1))

    def count_users(self, origin: int, excluded_user: int) -> Array:
        """Return the number of users for each destination from `origin`."""
        entries = slice(*self._offsets[origin : origin + 2])
        destinations = self._destinations[entries][self._users[entries] != excluded_user]
        return np.bincount(destinations, minlength=len(self._offsets) - 1)


def _compute_log_lift(
    conditions: Array, categories: Array, condition_count: int, category_count: int
) -> Array:
    """Return the smoothed log(P(category | condition) / P(category)), [conditions, categories]."""
    shape = condition_count, category_count
    keys = conditions * category_count + categories
    counts = np.bincount(keys, minlength=condition_count * category_count).reshape(shape)
    prior = (counts.sum(axis=0) + 1) / (counts.sum() + category_count)
    return np.asarray(np.log((counts + 2) / (counts.sum(axis=1, keepdims=True) * prior + 2)))
