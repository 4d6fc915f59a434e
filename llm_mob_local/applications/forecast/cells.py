"""Partition arrivals into output cells that pass the rule in `privacy.py`.

An output cell is a place or an area, and a range of consecutive slots. The cells are disjoint, so
no sum or difference of cells isolates a part of one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llm_mob_local.applications.forecast.arrivals import WEEK_HOURS, Arrivals
from llm_mob_local.applications.forecast.mixture import WeekModel
from llm_mob_local.applications.privacy import find_public_groups
from llm_mob_local.methods.habit.city import Array

WITHHELD = -1
PERIOD_HOURS = (1, 3, 6, 12, 24)  # aligned to midnight
DECIMALS = 4


@dataclass(frozen=True)
class Cells:
    table: pd.DataFrame
    """One row per cell: its `level`, its area's `code` in that level, its first `slot`, and its
    length in `hours`."""
    indices: Array
    """[places, slots]: the row of `table` that contains each place and slot, or `WITHHELD`."""

    def get_indices(self, arrivals: Arrivals) -> Array:
        """Return each arrival's row in `table`, or `WITHHELD`."""
        return np.asarray(self.indices[arrivals.place, arrivals.slot])

    def count_arrivals(self, arrivals: Arrivals) -> Array:
        """Return the arrival count of each cell."""
        return np.bincount(self.get_indices(arrivals) + 1, minlength=len(self.table) + 1)[1:]

    def predict_arrivals(self, model: WeekModel, mixture: Array) -> Array:
        """Return the expected arrivals of each cell, rounded to `DECIMALS`."""
        sums = np.zeros(len(self.table))
        places = np.flatnonzero((self.indices != WITHHELD).any(axis=1) & (model.visit_counts > 0))
        for batch, expected in model.predict_batches(mixture, places):
            indices = self.indices[batch]
            is_shown = indices != WITHHELD
            np.add.at(sums, indices[is_shown], expected[is_shown].astype(float))
        return sums.round(DECIMALS)


@dataclass(frozen=True)
class CellPolicy:
    """The privacy threshold, and the areas and periods that may be merged to reach it."""

    min_people: int
    levels: Sequence[pd.Categorical[str]]
    """Each maps places to areas, from the place itself to the largest area."""
    period_hours: Sequence[int]

    def is_private(self, users: Array) -> bool:
        """Return whether a total over arrivals by `users`, one entry each, must be withheld."""
        group = np.zeros_like(users)
        return len(users) > 0 and not find_public_groups(group, users, 1, self.min_people)[0]

    def build_cells(self, history: Arrivals, boundaries: Sequence[int] = ()) -> Cells:
        """Assign arrivals to the finest public cell: longer periods first, then larger areas.

        No period crosses a slot in `boundaries`. A place or area that is private over the whole
        week has no cell, even in an hour in which many guests came.
        """
        indices = np.full((history.place_count, WEEK_HOURS), WITHHELD, np.int32)
        arrival_index = np.arange(len(history.user))
        unassigned = np.array([history.place, history.slot, history.user, arrival_index], np.int32)
        tables: list[pd.DataFrame] = []
        for level, areas in enumerate(self.levels):
            candidates = self._find_candidate_areas(areas, unassigned, history.minutes)
            place_row = pd.Index(candidates).get_indexer(pd.Index(areas.codes))  # -1 for no row
            is_candidate = place_row[unassigned[0]] >= 0
            place, slot, user, arrival_index = unassigned.compress(is_candidate, axis=1)
            level_indices = np.full((len(candidates), WEEK_HOURS), WITHHELD, np.int32)
            for hours in self.period_hours:
                is_start = _find_period_starts(level_indices != WITHHELD, hours, boundaries)
                starts = np.flatnonzero(is_start)
                slot_period = is_start.cumsum(dtype=np.int32).reshape(is_start.shape) - 1
                arrival_period = slot_period[place_row[place], slot]
                is_new_cell = find_public_groups(arrival_period, user, len(starts), self.min_people)
                is_new_cell &= level_indices.flat[starts] == WITHHELD
                new_indices = sum(map(len, tables)) + is_new_cell.cumsum(dtype=np.int32) - 1
                level_indices = np.where(
                    is_new_cell[slot_period], new_indices[slot_period], level_indices
                )
                columns = {
                    "level": level,
                    "code": candidates[starts[is_new_cell] // WEEK_HOURS],
                    "slot": starts[is_new_cell] % WEEK_HOURS,
                    "hours": np.diff(starts, append=is_start.size)[is_new_cell],
                }
                tables.append(pd.DataFrame(columns, dtype=np.int32))
                is_unassigned = ~is_new_cell[arrival_period]
                place, slot, user, arrival_index = (
                    array[is_unassigned] for array in (place, slot, user, arrival_index)
                )
            has_row = place_row >= 0
            finer = indices[has_row]
            indices[has_row] = np.where(finer == WITHHELD, level_indices[place_row[has_row]], finer)
            skipped = unassigned.compress(~is_candidate, axis=1)
            unassigned = np.hstack([skipped, [place, slot, user, arrival_index]])
        return Cells(pd.concat(tables, ignore_index=True), indices)

    def _find_candidate_areas(
        self, areas: pd.Categorical[str], unassigned: Array, minutes: Array | None
    ) -> Array:
        """Return the codes of the public areas with `min_people` arrivals in a longest period.

        Most areas have fewer, and so cannot have a cell.
        """
        place, slot, user, arrival_index = unassigned
        area = areas.codes[place]
        minutes = None if minutes is None else minutes[arrival_index]
        is_public = find_public_groups(area, user, len(areas.categories), self.min_people, minutes)
        keys = area.astype(np.int64) * WEEK_HOURS + slot // max(self.period_hours)
        keys, arrival_counts = np.unique(keys, return_counts=True)
        candidates: Array = np.unique(keys[arrival_counts >= self.min_people] // WEEK_HOURS)
        return candidates[is_public[candidates]]


def _find_period_starts(is_assigned: Array, hours: int, boundaries: Sequence[int]) -> Array:
    """Return an [areas, slots] mask of the slots at which a period starts.

    These are the multiples of `hours`, the `boundaries`, and each assigned slot and its successor.
    """
    slots = np.arange(WEEK_HOURS)
    is_fixed_start = (slots % hours == 0) | np.isin(slots, boundaries)
    return np.asarray(is_fixed_start | is_assigned | np.roll(is_assigned, 1, axis=1))
