"""The bins over which `habit` predicts a gap, and the slots of a day. Times are in minutes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.slots import SLOT_MINUTES
from llm_mob_local.data.stays import MINUTES_PER_DAY

type Array = NDArray[Any]

CLOCK_HORIZON = 50 * 60
"""The bins below this gap are at most an hour wide, so each has a time of day."""
MAX_GAP = 365 * MINUTES_PER_DAY
"""A longer gap counts in the last bin."""

# Saved weights depend on the edges.
EDGES = np.concatenate(
    [
        [0, 1, 2, 3, 5, 9, 15],
        np.arange(30, 4 * 60, 15),
        np.arange(4 * 60, 26 * 60, 30),
        np.arange(26 * 60, CLOCK_HORIZON, 60),
        np.geomspace(CLOCK_HORIZON, MAX_GAP, 18).round(),
    ]
)
WIDTHS = np.diff(EDGES)
CENTERS = EDGES[:-1] + WIDTHS / 2


def find_bins(gaps: Array) -> Array:
    """Return the bin index of each gap. A negative gap is in the first bin."""
    return np.asarray(EDGES[1:-1].searchsorted(gaps, "right"))


def find_slots(times: Array) -> Array:
    """Return the slot of the day for each of `times`, in minutes since any midnight."""
    return np.asarray(times % MINUTES_PER_DAY // SLOT_MINUTES, dtype=int)
