"""The features that `--task days` adds: nearby cells, and which slots of the day are recorded.

A phone records more often when it moves, so days with similar recorded slots have similar routes.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from llm_mob_local.data.sequence_metrics import PROXIMITY_DECAY
from llm_mob_local.data.slots import SLOTS_PER_DAY, parse_cells
from llm_mob_local.methods.days.features import (
    SHARE_SMOOTHING,
    SLOT_DISTANCES,
    PlaceEncoder,
    Similarities,
)
from llm_mob_local.methods.days.records import Array, Records

_MAX_DISTANCE_CELLS = 30  # so that no proximity underflows
_MAX_LABEL_DISTANCE_CELLS = 1.5
_WINDOW_OFFSETS = np.arange(-6, 7)
_WINDOW_WEIGHTS = np.exp(-abs(_WINDOW_OFFSETS) / 6, dtype=np.float32)
_BLUR_KERNEL = np.exp(-SLOT_DISTANCES / 1.5)


class _Pattern(NamedTuple):
    """Describes which slots of some days are recorded."""

    profiles: Array
    """The blurred indicators of each day's slots, [days, 48]."""
    windows: Array
    """The indicators of the slots around each record, [records, offsets]."""
    positions: Array
    """The logarithms of each record's gaps to its neighbors, and of its ranks from the start and
    from the end of its day, [records, 4]."""

    @classmethod
    def from_slots(cls, day_indices: Array, slots: Array) -> _Pattern:
        is_recorded = np.zeros((day_indices[-1] + 1, SLOTS_PER_DAY), np.float32)
        is_recorded[day_indices, slots] = 1
        windows = is_recorded[
            day_indices[:, None], (slots[:, None] + _WINDOW_OFFSETS) % SLOTS_PER_DAY
        ]
        ranks = is_recorded.cumsum(axis=1)[day_indices, slots]
        reverse_ranks = is_recorded.sum(axis=1)[day_indices] - ranks + 1
        gaps = np.where(ranks == 1, SLOTS_PER_DAY, slots - np.roll(slots, 1))
        positions = np.log([gaps, np.roll(gaps, -1), ranks, reverse_ranks], dtype=np.float32).T
        return cls(np.sqrt(is_recorded @ _BLUR_KERNEL), windows * _WINDOW_WEIGHTS, positions)

    @classmethod
    def from_day(cls, slots: Array) -> _Pattern:
        return cls.from_slots(np.zeros_like(slots), slots)


class CellEncoder(PlaceEncoder):
    """Encodes days whose `slots` are all the recorded ones, from `records` of cells."""

    def __init__(self, records: Records) -> None:
        super().__init__(records)
        self._cells = parse_cells(self.places)
        distances = np.minimum(cdist(self._cells, self._cells), _MAX_DISTANCE_CELLS)
        self.proximities = np.exp(-PROXIMITY_DECAY * distances, dtype=np.float32)
        self._pattern = _Pattern.from_slots(self._day_indices, records.slots)

    def find_labels(self, codes: Array, true_places: Array) -> Array:
        """Return the row of the candidate at or next to each true cell, or else the last row."""
        distances = np.linalg.norm(self._cells[codes] - parse_cells(true_places)[:, None], axis=2)
        is_near = distances.min(axis=1) < _MAX_LABEL_DISTANCE_CELLS
        return np.where(is_near, distances.argmin(axis=1), codes.shape[1])

    def count_transitions(self) -> Array:
        """Return how often the record after one at each place is at each place."""
        return np.asarray((self._indicators[:, :-1] @ self._indicators[:, 1:].T).toarray())

    def _weigh_records(self, similar: Similarities, slots: Array) -> list[Array]:
        target, known = _Pattern.from_day(slots), self._pattern
        distances = np.square(known.profiles - target.profiles).sum(axis=1)
        day_weights = np.exp(-1.4 * (distances - distances.min()) / (distances.std() + 1e-3))
        same_profile = day_weights[self._day_indices]
        same_window = _compute_gaussian_kernel(target.windows, known.windows, 1.2)
        same_position = _compute_gaussian_kernel(target.positions, known.positions, 0.7)
        usual_hour = similar.same_hour * (similar.same_kind * similar.last_month)
        return [
            *super()._weigh_records(similar, slots),
            usual_hour * same_profile,
            usual_hour * same_window,
            usual_hour * same_profile * same_position,
            same_window,
            same_position,
        ]

    def _describe_candidates(self, shares: Array, codes: Array) -> list[Array]:
        nearby_shares = np.log(self.proximities[codes] @ shares + SHARE_SMOOTHING)
        return [*super()._describe_candidates(shares, codes), nearby_shares]

    def _describe_slots(self, day: int, slots: Array) -> list[Array]:
        return [*super()._describe_slots(day, slots), _Pattern.from_day(slots).positions]


def _compute_gaussian_kernel(first: Array, second: Array, decay: float) -> Array:
    distances = cdist(first, second, "sqeuclidean")
    return np.asarray(np.exp(-decay * distances, dtype=np.float32) + 1e-9)
