"""Count one user's recorded half hours by place, time of day and kind of day."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY, expand_to_slots
from llm_mob_local.data.stays import SATURDAY, Id, StartTime, Stay
from llm_mob_local.methods.days.answer import MAX_LISTED_PLACES

_PRIOR_DAYS = 3


class SlotCounts:
    def __init__(self, stays: Sequence[Stay]) -> None:
        indices, self._codes, self._places = expand_to_slots(stays)
        self._days, self._slots = np.divmod(indices, SLOTS_PER_DAY)
        self._weekdays = (self._days - stays[-1].day + stays[-1].weekday) % 7
        self._totals = np.bincount(self._codes, minlength=len(self._places))
        self._usual_shares: dict[tuple[bool, int], dict[Id, float]] = {}

    @cached_property
    def modal_place(self) -> Id:
        return self._places[self._totals.argmax()]

    def get_usual_shares(self, time: StartTime) -> dict[Id, float]:
        """Return the top places' shares of this half hour on this kind of day, the largest first.

        If it was never recorded there, use any day, and then the nearest half hour that was.
        """
        key = time.weekday >= SATURDAY, time.minute // SLOT_MINUTES
        if key not in self._usual_shares:
            self._usual_shares[key] = self._compute_usual_shares(*key)
        return self._usual_shares[key]

    def repeat_last_day(self, times: Sequence[StartTime]) -> list[Id]:
        """Return the places nearest to `times` on the last day with their weekday, or any day."""
        day = self._days[_prefer_rows(self._weekdays == times[0].weekday)].max()
        slots, codes = self._slots[self._days == day], self._codes[self._days == day]
        distances = abs(np.subtract.outer([time.minute // SLOT_MINUTES for time in times], slots))
        return [self._places[code] for code in codes[distances.argmin(axis=1)]]

    def compute_recorded_shares(self, weekday: int) -> NDArray[np.float64]:
        """Return each half hour's share of days with a stay, among the recorded days of `weekday`.

        The shares are smoothed toward those of its kind of day.
        """
        rows = _prefer_rows((self._weekdays >= SATURDAY) == (weekday >= SATURDAY))
        counts, day_count = self._count_slots(rows)
        prior_counts = _PRIOR_DAYS * counts / day_count
        counts, day_count = self._count_slots(self._weekdays == weekday)
        return np.asarray((counts + prior_counts) / (day_count + _PRIOR_DAYS))

    def _count_slots(self, rows: NDArray[Any]) -> tuple[NDArray[Any], int]:
        """Return the count of the masked `rows` in each half hour, and the count of their days."""
        counts = np.bincount(self._slots[rows], minlength=SLOTS_PER_DAY)
        return counts, len(np.unique(self._days[rows]))

    def _compute_usual_shares(self, is_weekend: bool, slot: int) -> dict[Id, float]:
        distances = abs(self._slots - slot)
        nearest = np.flatnonzero(distances == distances.min())
        rows = nearest[_prefer_rows((self._weekdays[nearest] >= SATURDAY) == is_weekend)]
        codes, counts = np.unique(self._codes[rows], return_counts=True)
        top = np.lexsort([-self._totals[codes], -counts])[:MAX_LISTED_PLACES]
        return {self._places[codes[index]]: float(counts[index] / len(rows)) for index in top}


def _prefer_rows(mask: NDArray[Any]) -> NDArray[Any]:
    """Return `mask`, or a mask of all rows if it selects none."""
    return mask if mask.any() else ~mask
