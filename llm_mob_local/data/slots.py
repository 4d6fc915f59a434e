"""Slots, the half hours of a timeline, and cells, the squares of the HuMob challenge's grid."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, Stay

SLOT_MINUTES = 30
SLOTS_PER_DAY = MINUTES_PER_DAY // SLOT_MINUTES
CELL_METRES = 500
CELL_PATTERN = r"-?[0-9]{1,9}_-?[0-9]{1,9}"


class RecordedSlots(NamedTuple):
    """The slots that one user's stays overlap, in chronological order."""

    indices: NDArray[np.int64]
    """Half hours since the start of day 0, so `divmod(indices, SLOTS_PER_DAY)` is (day, slot)."""
    place_codes: NDArray[np.int64]
    """For each slot, an index into `places`."""
    places: list[Id]
    """In the order of their first stay."""


def expand_to_slots(stays: Sequence[Stay], slot_minutes: int = SLOT_MINUTES) -> RecordedSlots:
    """Give each slot the place of the stay that overlaps it longest, or on a tie of the first."""
    codes_by_place: dict[Id, int] = {}
    codes = [codes_by_place.setdefault(stay.place, len(codes_by_place)) for stay in stays]
    starts = np.array([stay.start for stay in stays], int)
    ends = starts + np.array([stay.duration or 1 for stay in stays], int)

    first_slots = starts // slot_minutes
    slot_counts = (ends - 1) // slot_minutes - first_slots + 1
    stay_indices = np.repeat(np.arange(len(stays)), slot_counts)
    first_rows = slot_counts.cumsum() - slot_counts
    slots = np.arange(len(stay_indices)) + (first_slots - first_rows)[stay_indices]
    overlap_starts = np.maximum(starts[stay_indices], slots * slot_minutes)
    overlap_ends = np.minimum(ends[stay_indices], (slots + 1) * slot_minutes)

    order = np.lexsort([overlap_starts - overlap_ends, slots])
    indices, longest = np.unique(slots[order], return_index=True)
    place_codes = np.array(codes, int)[stay_indices[order[longest]]]
    return RecordedSlots(indices, place_codes, list(codes_by_place))


def format_cell(x: Any, y: Any) -> str:
    """Return the place ID of a cell, such as "79_84"."""
    return f"{x}_{y}"


def parse_cells(cells: Iterable[Id]) -> NDArray[np.int64]:
    """Return the x and y of each place ID of `cells`, as [cells, 2]."""
    return np.array([str(cell).split("_") for cell in cells], int).reshape(-1, 2)
