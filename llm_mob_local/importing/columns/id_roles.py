"""Infer the columns of user IDs and place IDs, once the time and the coordinates are known."""

import numpy as np
import pandas as pd

from llm_mob_local.importing.columns.names import is_entity_name, is_id_name
from llm_mob_local.importing.columns.search import (
    Assignment,
    RoleSearch,
    has_location,
    to_stripped_text,
)
from llm_mob_local.importing.fields.users import has_time_overlap
from llm_mob_local.importing.fields.values import Column
from llm_mob_local.importing.roles import (
    MINUTES_PER_UNIT,
    SENSOR_NAME,
    normalize_column_name,
)

_SAMPLE_ID_COUNT = 50
_SPARSITY_ROW_COUNT = 2_000  # only the start of the sample has consecutive rows
_MIN_SERIAL_ROW_COUNT = 50
_MEASUREMENT_PATTERN = r"^-?\d*[.,]\d*[1-9]\d*$|\d:\d\d"


def infer_ids(search: RoleSearch) -> None:
    """Assign the `user` and `place` roles, if they are unassigned."""
    if search.is_unassigned("user"):
        search.assign_if_unique(_find_users_by_name(search) or _find_users_by_values(search))
    if search.is_unassigned("place", "name") and "time" in search.assignment:
        search.assign_if_unique(_find_places_by_values(search), is_required=False)


def may_contain_ids(column: Column) -> bool:
    """Return False for a sensor or attribute column, and for constant, serial or float values."""
    name = str(column.name)
    if SENSOR_NAME.match(normalize_column_name(name)) or is_entity_name(name, "attribute"):
        return False
    values = to_stripped_text(column).dropna().drop_duplicates()
    is_serial = len(values) == len(column) > _MIN_SERIAL_ROW_COUNT
    return len(values) > 1 and not is_serial and not values.str.contains(_MEASUREMENT_PATTERN).all()


def _find_users_by_name(search: RoleSearch) -> list[Assignment]:
    """Find columns named like a person, else like a device.

    A column with several devices is also a candidate if the person columns are constant.
    """
    person_indices, device_indices = [], []
    for index, name in search.get_unassigned_columns().items():
        if not is_entity_name(name, "person", "device"):
            continue
        ids = search.get_text(index)
        is_id = ids.notna().any() and is_id_name(name)
        if is_entity_name(name, "person"):
            if is_id or 1 < ids.nunique() <= len(ids) / 2:
                person_indices.append(index)
        elif is_id:  # a bare `tag` or `phone` is left to `_find_users_by_values`
            device_indices.append(index)
    if all(search.get_text(index).nunique() == 1 for index in person_indices):
        person_indices += [i for i in device_indices if search.get_text(i).nunique() > 1]
    return _get_distinct_assignments(search, "user", person_indices or device_indices)


def _find_users_by_values(search: RoleSearch) -> list[Assignment]:
    if "time" not in search.assignment:
        return []
    indices = [i for i in search.get_unassigned_columns() if _has_user_values(search, i)]
    return _get_distinct_assignments(search, "user", indices)


def _has_user_values(search: RoleSearch, index: int) -> bool:
    """Return whether the column's IDs repeat, change location, and overlap in time."""
    name = search.names[index]
    column = search.table.iloc[:, index]
    if is_entity_name(name, "place", "trip") or not may_contain_ids(column):
        return False
    codes, unique_ids = to_stripped_text(column).factorize()
    if 2 * len(unique_ids) > len(codes):
        return False
    # Sample by ID, because a row sample of a large table has too few rows of any one ID.
    subset = RoleSearch(search.table[codes < _SAMPLE_ID_COUNT], search.assignment, ())
    ids = subset.get_text(index)
    starts = subset.start_times
    if subset.is_stationary(ids):
        return False
    is_first_headerless_column = index == 0 and name == "1"
    if is_first_headerless_column and has_location(search.assignment):
        return True
    has_id_name = is_id_name(name) or is_entity_name(name, "device")
    is_grouped = np.count_nonzero(np.diff(codes)) < len(unique_ids)
    is_simultaneous = (
        starts.duplicated().mean() > 0.1
        and pd.concat([ids, starts], axis=1).duplicated().mean() < 0.01
    )
    groups = starts.groupby(ids)
    periods = pd.DataFrame({"first": groups.min(), "last": groups.max()}).dropna()
    return (has_id_name or is_grouped or is_simultaneous) and has_time_overlap(periods)


def _find_places_by_values(search: RoleSearch) -> list[Assignment]:
    """Find columns of repeated IDs that each have one position, if positions are known."""
    indices = []
    for index, name in _get_possible_place_columns(search).items():
        ids = search.get_text(index)
        max_id_count = len(ids) if is_entity_name(name, "place") else len(ids) / 2
        has_repeats = 1 < ids.nunique() <= max_id_count
        is_excluded = is_entity_name(name, "trip") or not may_contain_ids(ids.rename(name))
        if has_repeats and not is_excluded and search.is_stationary(ids) is not False:
            indices.append(index)
    named_indices = [index for index in indices if is_entity_name(search.names[index], "place")]
    return _get_distinct_assignments(search, "place", named_indices or indices)


def _get_possible_place_columns(search: RoleSearch) -> dict[int, str]:
    """Return the unassigned columns of check-ins with positions, or else the unassigned IDs."""
    columns = search.get_unassigned_columns()
    if has_location(search.assignment):
        may_be_check_ins = search.is_unassigned("end", "geometry", *MINUTES_PER_UNIT)
        return columns if columns and may_be_check_ins and _is_sparse(search) else {}
    if "user" not in search.assignment or search.ambiguities:
        return {}
    return {index: name for index, name in columns.items() if name.isdigit() or is_id_name(name)}


def _get_distinct_assignments(
    search: RoleSearch, role: str, indices: list[int]
) -> list[Assignment]:
    """Return one assignment for each distinct grouping of the rows. Names like `x_id` win."""
    indices = [index for index in indices if is_id_name(search.names[index])] or indices
    index_by_grouping = dict[bytes, int]()
    for index in indices:
        codes, _ = search.get_text(index).factorize()
        index_by_grouping.setdefault(codes.tobytes(), index)
    return [{role: index} for index in sorted(index_by_grouping.values())]


def _is_sparse(search: RoleSearch) -> bool:
    """Return whether the median gap between a user's consecutive rows exceeds one hour."""
    users = search.get_text(search.assignment["user"]) if "user" in search.assignment else 0
    rows = pd.DataFrame({"user": users, "start": search.start_times}).head(_SPARSITY_ROW_COUNT)
    gaps = rows.sort_values("start").groupby("user")["start"].diff()
    return bool(gaps.dt.total_seconds().median() > 3600)
