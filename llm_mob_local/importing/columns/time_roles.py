"""Infer the columns of the time, the date and the end."""

import pandas as pd

from llm_mob_local.importing.columns.names import (
    has_word,
    is_entity_name,
    is_id_name,
    is_time_name,
    is_utc_name,
)
from llm_mob_local.importing.columns.search import RoleSearch, is_mostly_true, parse_sample_times
from llm_mob_local.importing.fields.values import Column
from llm_mob_local.importing.roles import MINUTES_PER_UNIT

_TIME_SAMPLE_ROW_COUNT = 200
_TIME_OF_DAY_PATTERN = r"(?i)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m|z|[+-][\d:]+)?"
_DATE_PATTERN = r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|(?:19|20)\d\d[01]\d[0-3]\d"
_TIMESTAMP_HINT_PATTERN = r"\d:\d\d|\d{10}|\d{8}T\d|\d[-/.]\d+[ T]\d"


def infer_times(search: RoleSearch) -> None:
    """Assign the `time`, `date` and `end` roles, if they are unassigned."""
    if search.is_unassigned("time"):
        _infer_start(search)
    if "time" not in search.assignment:
        if "date" in search.assignment and not search.ambiguities:
            search.assignment["time"] = search.assignment.pop("date")
        return
    time_index = search.assignment["time"]
    if (
        search.is_unassigned("date")
        and search.get_unassigned_columns()
        and search.matches_pattern(time_index, _TIME_OF_DAY_PATTERN)
    ):
        search.assign_if_unique([{"date": i} for i in _find_best_matches(search, _DATE_PATTERN)])
    has_start_name = has_word(search.names[time_index], "start")
    if has_start_name and search.is_unassigned("end", *MINUTES_PER_UNIT):
        _infer_end(search)


def _infer_start(search: RoleSearch) -> None:
    """Assign `time` to a column of timestamps, or of times of day if another column has dates."""
    date_index = search.assignment.get("date")
    if date_index is not None and not search.matches_pattern(date_index, _DATE_PATTERN):
        return  # the date column contains whole timestamps
    indices = _find_timestamp_columns(search)
    if not indices and (date_index is not None or _find_best_matches(search, _DATE_PATTERN)):
        indices = _find_best_matches(search, _TIME_OF_DAY_PATTERN)
    search.assign_if_unique([{"time": index} for index in indices])


def _infer_end(search: RoleSearch) -> None:
    candidates = []
    for index, name in search.get_unassigned_columns().items():
        if has_word(name, "end") and (
            search.matches_pattern(index, _TIME_OF_DAY_PATTERN)
            or _try_parse_timestamps(search, index) is not None
        ):
            candidates.append({"end": index})
    search.assign_if_unique(candidates, is_required=False)


def _find_best_matches(search: RoleSearch, pattern: str) -> list[int]:
    return _keep_best_time_names(search, search.find_matching_columns(pattern))


def _keep_best_time_names(search: RoleSearch, indices: list[int]) -> list[int]:
    """Return the `indices` whose column names are most like that of a start time."""

    def score_name(index: int) -> tuple[bool, ...]:
        name = search.names[index]
        is_secondary = any(
            has_word(name, category) for category in ("end", "processing", "indirect")
        )
        return not is_secondary, has_word(name, "start"), is_time_name(name)

    best_score = max(map(score_name, indices), default=None)
    return [index for index in indices if score_name(index) == best_score]


def _find_timestamp_columns(search: RoleSearch) -> list[int]:
    """Return candidate indices. Of the same instants in different zones, keep the local column."""
    times_by_index = {}
    for index in search.get_unassigned_columns():
        if (times := _try_parse_timestamps(search, index)) is not None:
            times_by_index[index] = times
    indices = _keep_best_time_names(search, [*times_by_index])
    text_indices = [index for index in indices if not search.matches_pattern(index, r"[\d.]+")]
    local_indices = [index for index in text_indices if not is_utc_name(search.names[index])]
    if len(local_indices) == 1:
        local_times = times_by_index[local_indices[0]]
        offsets = pd.concat([times_by_index[index] - local_times for index in indices])
        if is_mostly_true(offsets.dropna().dt.total_seconds() % (15 * 60) == 0):
            return local_indices
    return indices


def _try_parse_timestamps(search: RoleSearch, index: int) -> Column | None:
    """Return the first values of column `index` as times, or None if they are not timestamps."""
    name = search.names[index]
    text = search.get_text(index).dropna().head(_TIME_SAMPLE_ROW_COUNT)
    if not is_time_name(name) and (
        is_id_name(name)
        or is_entity_name(name, "person", "device")
        or not is_mostly_true(text.str.contains(_TIMESTAMP_HINT_PATTERN))
    ):
        return None
    times = parse_sample_times(text)
    has_time_of_day = (times.dropna() != times.dropna().dt.normalize()).any()
    is_plausible = times < pd.Timestamp.now() + pd.Timedelta(days=366)
    return times if has_time_of_day and is_mostly_true(is_plausible) else None
