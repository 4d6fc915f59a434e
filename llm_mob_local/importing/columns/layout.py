"""Detect a table's header, and map its columns to roles."""

import re
from collections.abc import Mapping, Sequence
from statistics import mode

import pandas as pd

from llm_mob_local.console.text import format_alternatives
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.columns.id_roles import infer_ids, may_contain_ids
from llm_mob_local.importing.columns.location_roles import infer_location
from llm_mob_local.importing.columns.names import (
    EXACT_NAMES,
    NoTableError,
    is_entity_name,
    is_time_name,
    is_utc_name,
    match_exact_names,
)
from llm_mob_local.importing.columns.search import Assignment, RoleSearch, has_location
from llm_mob_local.importing.columns.time_roles import infer_times
from llm_mob_local.importing.fields.values import Column, parse_numbers
from llm_mob_local.importing.options import UTC, ImportOptions
from llm_mob_local.importing.roles import (
    HEADERLESS_LAYOUTS,
    MINUTES_PER_UNIT,
    NAMES_BY_ROLE,
    PROJECTED_NAMES,
    normalize_column_name,
)
from llm_mob_local.importing.summary import Summary
from llm_mob_local.importing.times.state_logs import has_presence_states

_TIME = re.compile(r"\d:\d\d|^\d{10,13}$|^[34]\d{4}\.\d+$")
_LAYOUT_TIME = re.compile(r"\d:\d\d(?:Z| \+0000 \d{4})$")
_DEGREES = re.compile(r"[-\u2212]?\d{1,3}([.,]\d+)?([eE][+-]?\d+)?")
_UTC_SUFFIX_PATTERN = r"(?:Z|\+00:?00)$"
_AM_PM_SAMPLE_ROW_COUNT = 100
_MAX_LISTED_CANDIDATES = 5


def find_header(
    rows: Sequence[Sequence[str]],
    explicit_columns: Mapping[str, str],
    summary: Summary,
) -> tuple[list[str], int]:
    """Return the column names and the index of the first data row.

    With no header, the names are those of a matching published layout, or else `1`, `2`, ...
    """
    explicit_names = {
        normalize_column_name(name)
        for name in explicit_columns.values()
        if name and not name.isdigit()
    }
    known_names = EXACT_NAMES | explicit_names
    match_counts = [len(known_names & set(map(normalize_column_name, row))) for row in rows]
    if max(match_counts) >= 2:
        header_index = match_counts.index(max(match_counts))
        return [*rows[header_index]], header_index + 1

    cell_counts = [sum(map(bool, row)) for row in rows]
    modal_cell_count = mode(count for count in cell_counts if count)
    has_time = [any(map(_TIME.search, row)) for row in rows]
    first_index = next(
        index
        for index, count in enumerate(cell_counts)
        if count >= modal_cell_count or (has_time[index] and count > 2)
    )
    first_row = rows[first_index]
    if not has_time[first_index]:
        return [*first_row], first_index + 1
    for layout, header in HEADERLESS_LAYOUTS.items():
        names = header.split()
        if 2 * sum(_matches_layout(row, names) for row in rows[first_index:]) >= sum(has_time):
            summary.add_note(f"There is no header, and the columns fit {layout}.")
            return names, first_index
    return [str(number) for number in range(1, len(first_row) + 1)], first_index


def _matches_layout(row: Sequence[str], names: list[str]) -> bool:
    cells = dict(zip(names, row, strict=False))
    numeric_names = {"latitude", "longitude", "timezone_offset"} & cells.keys()
    return (
        len(cells) == len(names)
        and not any(row[len(names) :])
        and bool(_LAYOUT_TIME.search(cells["utc_time"]))
        and all(_DEGREES.fullmatch(cells[name]) for name in numeric_names)
        and not re.fullmatch(r"-?\d+\.\d*[1-9]\d*", cells.get("location_id", ""))
    )


class ColumnMapper:
    """Map the columns of each table in a source to roles."""

    def __init__(self, options: ImportOptions, summary: Summary) -> None:
        self.explicit_columns = options.columns or {}
        """The value of `--columns`: a column name or number for each role."""
        self.unused_columns: list[str] = []
        """The names of the latest table's columns that have no role."""
        self.users_may_be_devices = False
        """Whether the latest table's user column was inferred, or is named like a device."""
        self._summary = summary
        self._names_by_role = {**NAMES_BY_ROLE}
        if options.crs:
            for role, names in PROJECTED_NAMES.items():
                self._names_by_role[role] = NAMES_BY_ROLE[role] + names

    def map_to_roles(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of `table` that have a role, each renamed to its role."""
        names = [str(name) for name in table.columns]
        assignment = self._assign_roles(table, names)
        name_by_role = {role: names[index] for role, index in assignment.items()}
        rows = pd.DataFrame({role: table.iloc[:, i] for role, i in assignment.items()}, copy=False)
        unassigned = {
            i: table.iloc[:, i] for i in range(len(names)) if i not in assignment.values()
        }
        _merge_am_pm_columns(rows, assignment, unassigned)
        self.unused_columns = [names[index] for index in unassigned if names[index]]

        conventions = self._summary.conventions
        self.users_may_be_devices = (
            "user" in assignment
            and "user" not in self.explicit_columns
            and (
                "device" in normalize_column_name(name_by_role["user"])
                or "user" in conventions.columns
            )
        )
        if _is_state_log(rows, name_by_role):
            conventions.has_state_changes = True

        mapping = ", ".join(f"{role} = {name}" for role, name in name_by_role.items())
        unused = f" Not used: {', '.join(self.unused_columns)}." if self.unused_columns else ""
        self._summary.add_note(f"Columns: {mapping}.{unused}")
        _convert_units(rows, name_by_role)
        self._apply_zone_in_name(rows, name_by_role["time"])
        return rows

    def _assign_roles(self, table: pd.DataFrame, names: list[str]) -> Assignment:
        """Return each role's column index: by exact name, as in an earlier table, or inferred."""
        exact = match_exact_names(names, self.explicit_columns, self._names_by_role)
        inferred_names = self._summary.conventions.columns
        reused = {
            role: names.index(name)
            for role, name in inferred_names.items()
            if name in names and names.index(name) not in exact.values()
        }
        search = RoleSearch(table, reused | exact, self.explicit_columns)
        infer_times(search)
        infer_location(search)
        infer_ids(search)
        assignment = search.assignment
        unassigned = (table.iloc[:, index] for index in search.get_unassigned_columns())
        is_user_resolved = "user" in {*assignment, *self.explicit_columns} or not any(
            may_contain_ids(column) and not _is_am_pm_column(column) for column in unassigned
        )
        _check_required_roles(search, {*exact}, is_user_resolved)
        _check_no_ambiguity(search)
        for role, index in assignment.items():
            if index not in exact.values():
                inferred_names[role] = names[index]
        return {role: assignment[role] for role in NAMES_BY_ROLE if role in assignment}

    def _apply_zone_in_name(self, rows: pd.DataFrame, time_name: str) -> None:
        """Mark the times in `rows` as UTC or as local, if the column's name says which."""
        if is_utc_name(time_name):
            rows["recorded_in"] = UTC
        elif "local" in normalize_column_name(time_name) and "zone" in rows:
            # GETNext's files add the offset to the UTC time, but keep the suffix +00:00.
            times = rows["time"].astype("str").str.strip()
            if times.dropna().str.contains(_UTC_SUFFIX_PATTERN).all():
                rows["time"] = times.str.replace(_UTC_SUFFIX_PATTERN, "", regex=True)
                self._summary.add_note(
                    "The local times are read as local, despite their UTC suffix."
                )


def _merge_am_pm_columns(
    rows: pd.DataFrame, assignment: Assignment, unassigned: dict[int, Column]
) -> None:
    """Append AM/PM columns to the `time` and `end` of `rows`, and remove them from `unassigned`."""

    def append_column(role: str, index: int) -> None:
        rows[role] = rows[role].astype("str") + " " + unassigned.pop(index).fillna("")

    for role in rows.columns.intersection(["time", "end"]):
        next_index = assignment[role] + 1
        if next_index in unassigned and _is_am_pm_column(unassigned[next_index]):
            append_column(role, next_index)
    indices = [index for index, column in unassigned.items() if _is_am_pm_column(column)]
    if "time" in rows and indices:
        append_column("time", indices[0])


def _is_am_pm_column(column: Column) -> bool:
    if column.dtype != "str":
        return False
    words = {*map(normalize_column_name, column.head(_AM_PM_SAMPLE_ROW_COUNT).dropna())} - {""}
    return bool(words) and words <= {"am", "pm"}


def _is_state_log(rows: pd.DataFrame, name_by_role: Mapping[str, str]) -> bool:
    """Return whether the place column contains presence states, and the rows have no end."""
    has_end = any(role in rows for role in ("end", *MINUTES_PER_UNIT))
    if has_end or "place" not in rows or rows["place"].dtype != "str":
        return False
    if (rows["place"] == "not_home").any():
        return True
    return is_entity_name(name_by_role["place"], "state") and has_presence_states(rows["place"])


def _convert_units(rows: pd.DataFrame, name_by_role: Mapping[str, str]) -> None:
    """Convert E7 coordinates to degrees, and an accuracy in millimetres to metres, in place."""
    for role in rows.columns.intersection(COORDINATES):
        if normalize_column_name(name_by_role[role]).endswith("e7"):
            rows[role] = _parse_e7_degrees(rows[role])
    if "accuracy" in rows and normalize_column_name(name_by_role["accuracy"]).endswith("mm"):
        rows["accuracy"] = parse_numbers(rows["accuracy"].astype("str")) / 1000


def _parse_e7_degrees(column: Column) -> Column:
    """Parse degrees times 1e7. Google Takeout writes some negative values as unsigned 32-bit."""
    integers = parse_numbers(column.astype("str").str.strip())
    return integers.mask(integers > 1.8e9, integers - 2**32) / 1e7


def _check_required_roles(
    search: RoleSearch, exact_roles: set[str], is_user_resolved: bool
) -> None:
    """Raise an error if the table has no candidate for the user, the time or the location."""
    names = search.names
    roles = {*search.assignment}.union(*(candidates[0] for candidates in search.ambiguities))
    normalized_names = {*map(normalize_column_name, names)}
    has_projected_axes = all(normalized_names & {*axis} for axis in PROJECTED_NAMES.values())
    if has_projected_axes and "time" in roles and not has_location(roles):
        raise UserError(
            "The coordinates are not named as degrees. Name their coordinate reference system "
            "(CRS), as in --crs EPSG:2056. For degrees it is EPSG:4326."
        )

    def find_missing_roles(present_roles: set[str]) -> list[str]:
        is_present = {
            "user": is_user_resolved or "user" in present_roles,
            "time": bool(present_roles & {"time", "date"}),
            "place": has_location(present_roles),
        }
        return [role for role in is_present if not is_present[role]]

    missing_roles = find_missing_roles(roles)
    if not missing_roles:
        return
    # Roles inferred from an incomplete table are uncertain, so the message asks for them too.
    requested = missing_roles if missing_roles == ["user"] else find_missing_roles(exact_roles)
    message = (
        f"No column is named like the {' or the '.join(requested)}. The columns are "
        f"{', '.join(map(repr, names))[:400]}. Name them, or number them from 1: "
        f"--columns {','.join(f'{role}=NAME' for role in requested)}."
    )
    if "user" in missing_roles:
        message += " If it is all one person's, give --columns user="
    has_times = len(search.table) > 0 and ("time" in roles or any(map(is_time_name, names)))
    raise NoTableError(message, missing_roles if has_times else None)


def _check_no_ambiguity(search: RoleSearch) -> None:
    """Raise `UserError` with a `--columns` value for each candidate of the first ambiguous role."""
    if not search.ambiguities:
        return
    candidates = search.ambiguities[0]
    choices = []
    for candidate in candidates[:_MAX_LISTED_CANDIDATES]:
        pairs = (f"{role}={search.names[index]}" for role, index in candidate.items())
        choices.append(f"--columns {','.join(pairs)}")
    raise UserError(
        f"The {' and '.join(candidates[0])} can be read in {len(candidates)} ways. Give "
        f"{format_alternatives(choices)}."
    )
