"""The start times of stays as integer arrays, indexed by place and hour of the week.

A slot is an hour of the week, from 0 (Monday 00:00) to 167. A cell is a (place, slot) pair.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from llm_mob_local.applications.privacy import get_minutes
from llm_mob_local.methods.habit.city import Array

WEEK_HOURS = 7 * 24
_EPOCH = pd.Timestamp("1970-01-05")  # a Monday


def to_epoch_hours(times: Any) -> Any:
    """Return the whole hours from `_EPOCH` to `times`. Modulo 168, that is the slot."""
    return (times - _EPOCH) // pd.Timedelta(hours=1)


@dataclass(frozen=True)
class Arrivals:
    """Arrays with one entry per stay, sorted by cell and then by user.

    A cell's entries are contiguous, so a sum over a cell needs no sorting.
    """

    user: Array
    place: Array
    hour: Array
    """In epoch hours."""
    slot: Array
    user_place: Array
    """A code for each distinct (user, place) pair."""
    place_count: int
    minutes: Array | None
    """The duration of each stay, or None for check-ins."""

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Arrivals:
        user = table["user_id"].cat.codes.to_numpy(np.int64)
        place = table["location_id"].cat.codes.to_numpy(np.int64)
        place_count = len(table["location_id"].cat.categories)
        hour = to_epoch_hours(table["started_at"]).to_numpy()
        slot = hour % WEEK_HOURS
        user_place, _ = pd.factorize(user * place_count + place)
        order = np.argsort((place * WEEK_HOURS + slot) * len(table) + np.arange(len(table)))
        minutes = get_minutes(table)
        return cls(
            user=user.astype(np.int32)[order],
            place=place.astype(np.int32)[order],
            hour=hour.astype(np.int32)[order],
            slot=slot.astype(np.int32)[order],
            user_place=user_place.astype(np.int32)[order],
            place_count=place_count,
            minutes=None if minutes is None else minutes[order],
        )

    def select_hours(self, start: int, end: int) -> Arrivals:
        """Return the arrivals with `start <= hour < end`."""
        rows = np.flatnonzero((start <= self.hour) & (self.hour < end))
        return Arrivals(
            user=self.user.take(rows),
            place=self.place.take(rows),
            hour=self.hour.take(rows),
            slot=self.slot.take(rows),
            user_place=self.user_place.take(rows),
            place_count=self.place_count,
            minutes=None if self.minutes is None else self.minutes.take(rows),
        )

    @cached_property
    def cell_starts(self) -> Array:
        """The index of the first arrival of each non-empty cell."""
        return np.flatnonzero(np.diff(self.place, prepend=-1) | np.diff(self.slot, prepend=-1))

    def count_by_cell(self) -> Array:
        """Return the arrival count of each non-empty cell."""
        return np.diff(self.cell_starts, append=len(self.slot)).astype(np.float32)

    def sum_by_cell(self, weights: Array) -> Array:
        """Sum `weights`, which has one entry per arrival, over each non-empty cell."""
        return np.add.reduceat(weights, self.cell_starts, dtype=np.float32)

    def to_matrix(self, cell_values: Array) -> Any:
        """Return a sparse [places, slots] matrix with `cell_values` in the non-empty cells."""
        row_sizes = np.bincount(self.place[self.cell_starts] + 1, minlength=self.place_count + 1)
        columns = self.slot[self.cell_starts]
        return csr_array((cell_values, columns, row_sizes.cumsum()), (self.place_count, WEEK_HOURS))

    def to_count_matrix(self) -> Any:
        return self.to_matrix(self.count_by_cell())

    def find_active_weeks(self, origin: int) -> tuple[Array, Array]:
        """Return the ages of the non-empty weeks, and the fraction of each that the data covers.

        The week that ends at the epoch hour `origin` has age 0.
        """
        ages = np.flatnonzero(np.bincount((origin - 1 - self.hour) // WEEK_HOURS))
        return ages, np.minimum(1, (origin - self.hour.min()) / WEEK_HOURS - ages)
