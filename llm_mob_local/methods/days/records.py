"""`Records`: one user's recorded slots, as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY, expand_to_slots
from llm_mob_local.data.stays import StartTime, Stay

MAX_RECORDS = 4500
"""Only the latest are read. They span three months if every slot is recorded."""

type Array = NDArray[Any]


class Records(NamedTuple):
    """Slots in chronological order. Day 0 is a Monday, so a day's weekday is `day % 7`."""

    days: Array
    slots: Array
    """The half hour of the day, from 0 to 47."""
    places: Array

    @classmethod
    def from_stays(cls, stays: Sequence[Stay]) -> Records:
        recorded = expand_to_slots(stays[-MAX_RECORDS:])
        days, slots = np.divmod(recorded.indices, SLOTS_PER_DAY)
        places = np.array(recorded.places, object)[recorded.place_codes]
        records = cls(days + _get_day_offset(stays[-1].time), slots, places)
        return records.select_rows(slice(-MAX_RECORDS, None))

    def select_rows(self, rows: Array | slice) -> Records:
        return Records(self.days[rows], self.slots[rows], self.places[rows])


def convert_times(times: Sequence[StartTime]) -> tuple[int, Array]:
    """Return the day and the slots of one day's `times`, numbered as in `Records`."""
    slots = np.array([time.minute // SLOT_MINUTES for time in times])
    return times[0].day + _get_day_offset(times[0]), slots


def _get_day_offset(time: StartTime) -> int:
    return (time.weekday - time.day) % 7
