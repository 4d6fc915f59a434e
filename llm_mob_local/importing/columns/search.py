"""The state of role inference for one table, with samples of its columns."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from llm_mob_local.data.table import COORDINATES
from llm_mob_local.importing.fields.values import (
    Column,
    convert_to_text,
    parse_numbers,
    strip_whitespace,
)
from llm_mob_local.importing.summary import Summary
from llm_mob_local.importing.times import timestamps
from llm_mob_local.importing.times.dates import parse_dates

type Assignment = dict[str, int]
"""A mapping from roles to column indices."""

_SAMPLE_ROW_COUNT = 2_000
_MIN_TRUE_FRACTION = 0.8
_MAX_PLACE_EXTENT = 0.003  # degrees, about 300 m
_LOCATION_ROLES = {"place", "name", "geometry"}


class RoleSearch:
    """Accumulate a table's roles in `assignment`. A role in `explicit_roles` is never inferred."""

    def __init__(
        self, table: pd.DataFrame, assignment: Assignment, explicit_roles: Collection[str]
    ) -> None:
        self.table = table
        self.names = [str(name) for name in table.columns]
        self.assignment = {**assignment}
        self.ambiguities: list[list[Assignment]] = []
        """The candidates of each required role that has more than one."""
        self._explicit_roles = explicit_roles

    def is_unassigned(self, *roles: str) -> bool:
        """Return whether none of `roles` is in `assignment` or `explicit_roles`."""
        return not any(role in self.assignment or role in self._explicit_roles for role in roles)

    def assign_if_unique(self, candidates: list[Assignment], is_required: bool = True) -> None:
        """Accept a single candidate. Record several as an ambiguity if `is_required`."""
        if len(candidates) == 1:
            self.assignment |= candidates[0]
        elif candidates and is_required:
            self.ambiguities.append(candidates)

    def get_unassigned_columns(self) -> dict[int, str]:
        """Return, by index, the non-empty names of the columns that have no role."""
        assigned = {*self.assignment.values()}
        return {i: name for i, name in enumerate(self.names) if name and i not in assigned}

    @cached_property
    def _sample(self) -> pd.DataFrame:
        """The first rows, which are consecutive, plus evenly spaced rows from the whole table."""
        row_count = len(self.table)
        first_indices = np.arange(min(row_count, _SAMPLE_ROW_COUNT))
        spaced_indices = np.arange(0, row_count, row_count // _SAMPLE_ROW_COUNT + 1)
        return self.table.iloc[np.union1d(first_indices, spaced_indices)]

    def get_text(self, index: int) -> Column:
        """Return the sampled values of column `index` as stripped strings."""
        return to_stripped_text(self._sample.iloc[:, index])

    def matches_pattern(self, index: int, pattern: str) -> bool:
        """Return whether most sampled values of column `index` match `pattern` in full."""
        return is_mostly_true(self.get_text(index).dropna().str.fullmatch(pattern))

    def find_matching_columns(self, pattern: str) -> list[int]:
        """Return the indices of the unassigned columns whose values match `pattern`."""
        return [i for i in self.get_unassigned_columns() if self.matches_pattern(i, pattern)]

    @cached_property
    def start_times(self) -> Column:
        """The parsed start times of the sampled rows."""
        text = self.get_text(self.assignment["time"])
        if "date" in self.assignment:
            text = self.get_text(self.assignment["date"]) + " " + text
        return parse_sample_times(text)

    def is_stationary(self, ids: Column) -> bool | None:
        """Return whether most repeated `ids` have one location, or None if no column has any."""
        is_repeated = ids.duplicated(keep=False) & ids.notna()
        if {*COORDINATES} <= {*self.assignment}:
            points = pd.DataFrame(
                {axis: parse_numbers(self.get_text(self.assignment[axis])) for axis in COORDINATES}
            )
            groups = points[is_repeated].groupby(ids)
            extents = (groups.max() - groups.min()).max(axis=1)
            moving_fraction = (extents > _MAX_PLACE_EXTENT).mean()
            return not moving_fraction > 0.2  # NaN, with no repeated ID, counts as stationary
        if location_roles := _LOCATION_ROLES & {*self.assignment}:
            locations = self.get_text(self.assignment[min(location_roles)])
            return is_mostly_true(locations[is_repeated].groupby(ids).nunique() == 1)
        return None


def has_location(roles: Collection[str]) -> bool:
    return bool(_LOCATION_ROLES & {*roles}) or {*COORDINATES} <= {*roles}


def is_mostly_true(mask: Column) -> bool:
    """Return whether `mask` is non-empty and at least `_MIN_TRUE_FRACTION` of it is true."""
    return len(mask) > 0 and bool(mask.mean() >= _MIN_TRUE_FRACTION)


def parse_sample_times(text: Column) -> Column:
    """Parse naive times for comparing columns, in the date order that parses more values."""
    parts = timestamps.split_timestamps(text, includes_date=True)
    candidates = (
        timestamps.parse_timestamps(parts, parse_dates(parts["date"], text, order, Summary()))[
            "clock"
        ]
        for order in ("day-first", "month-first")
    )
    return max(candidates, key=lambda times: times.count())


def to_stripped_text(column: Column) -> Column:
    """Convert a column of any dtype, including bytes, lists and shapes, to stripped strings."""
    if column.dtype.kind == "O" and column.dtype != "str":
        column = column.astype(object).map(str, na_action="ignore")
    return strip_whitespace(convert_to_text(column, "").astype("str"))
