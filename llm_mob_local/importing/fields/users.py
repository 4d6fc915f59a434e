"""User IDs: detect placeholders, and infer users from file and directory names."""

import calendar
import re
from collections.abc import Sequence

import pandas as pd

from llm_mob_local.console.text import format_truncated_list
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, map_unique
from llm_mob_local.importing.summary import Summary

type PathParts = tuple[str, ...]
"""A file's relative path: its parent directories, then its name without the suffix."""

_PLACEHOLDER_USER_PATTERN = (
    r"(?i:unknown|none|null|#?n/a|<na>|undefined|missing|__hive_default_partition__)"
    r"|nan|NaN|\\N|-1(?:\.0)?"
)
_YEAR_PATTERN = r"(?:19|20)\d\d"
_TIME_PATTERN = r"[-_T ]?\d\d(?:[-_.:]?\d\d){0,2}Z?"
_DATE = re.compile(
    rf"(?<!\d)(?:\d\d[-_.]\d\d[-_.]{_YEAR_PATTERN}"
    rf"|{_YEAR_PATTERN}(?:[-_. ]?[01]\d(?:[-_. ]?[0-3]\d(?:{_TIME_PATTERN})?)?)?)(?!\d)"
)
_MONTH_NAMES = {name.lower() for name in (*calendar.month_name, *calendar.month_abbr) if name}
_GENERIC_WORD = re.compile(
    "(?:trajector(?:y|ie)|track|trace|route|trip|log|gps|gpx|kml|csv|json|rec|data|raw|export|file"
    "|part|snappy|parquet|sheet|doc|day|week|month|year|date|location|history|timeline|semantic"
    "|record|takeout|checkin|stay|visit|activit(?:y|ie)|morning|lunch|afternoon|evening|night|run"
    "|ride|walk|hike|phone|watch|workout)s?"
)


def is_placeholder_user(users: Column, known_users: Column) -> Column:
    """Return a mask of the `users` that denote a missing value, such as `NULL` or `-1`.

    R writes `NA` for a missing value, but it can also be initials. It is a placeholder only if
    all other IDs, including `known_users`, contain a digit and are zero-padded consistently.
    """

    def match_placeholders(ids: Column) -> Column:
        is_placeholder = ids.str.fullmatch(_PLACEHOLDER_USER_PATTERN)
        is_na = ids == "NA"
        other_ids = pd.concat([ids[~is_placeholder & ~is_na], known_users.drop_duplicates()])
        has_equal_lengths = other_ids.str.len().nunique() == 1
        is_padding_consistent = has_equal_lengths or not other_ids.str.match(r"0\d").any()
        have_digits = len(other_ids) > 0 and other_ids.str.contains(r"\d").all()
        is_placeholder = is_placeholder | (is_na & bool(have_digits and is_padding_consistent))
        return is_placeholder.astype("boolean")

    return map_unique(users, match_placeholders).fillna(False).astype(bool)


def extract_user_name(name: str, has_dated_parent: bool = False) -> str | None:
    """Return `alice` for `alice_2024-06-03`, and None for `2024_JUNE` or `track 17`.

    If `name` or a parent directory contains a date, `03` and `May` are date parts and not users.
    """
    stem = _DATE.sub("", name).strip("-_. ")
    words = {*re.findall(r"[^\W\d_]+", re.sub(r"(?<=\d)[ap]m\b", "", stem.lower()))}
    has_date = has_dated_parent or stem != name
    if "=" in name or not stem or (has_date and len(stem) <= 2 and stem.isdigit()):
        return None
    specific_words = {word for word in words if not _GENERIC_WORD.fullmatch(word)}
    if has_date:
        specific_words -= _MONTH_NAMES
    return stem if specific_words or not words else None


def infer_users_from_paths(paths: Sequence[PathParts], default_user: str) -> list[str]:
    """Return each file's user: from its directories, else from its name, else `default_user`."""

    def select_user_parts(parts: PathParts) -> PathParts:
        *directory_users, file_user = (
            extract_user_name(part, has_dated_parent=any(map(_DATE.search, parts[:depth])))
            for depth, part in enumerate(parts)
        )
        return tuple(filter(None, directory_users)) or (file_user or default_user,)

    return _abbreviate_paths([select_user_parts(parts) for parts in paths])


def _abbreviate_paths(paths: Sequence[PathParts]) -> list[str]:
    """Return the last parts if they keep `paths` distinct, else the first, else whole paths."""
    for index in -1, 0:
        if len({parts[index] for parts in paths}) == len({*paths}):
            return [parts[index] for parts in paths]
    return ["/".join(parts) for parts in paths]


def split_users_by_file(rows: pd.DataFrame, paths: Sequence[PathParts], summary: Summary) -> Column:
    """Return the `user` column, with a user split into several if their files overlap in time."""
    keys = rows.columns.intersection(["user", "start", "place", "latitude"])
    files = (
        rows.drop_duplicates(keys)
        .groupby("file")
        .agg(user=("user", "first"), first=("start", "min"), last=("start", "max"))
    )
    files.index = files.index.astype(int)
    new_users = dict[int, PathParts]()
    for _, user_files in files.groupby("user"):
        # Find the shortest path prefix that separates the overlapping files.
        for depth in range(max(map(len, paths)) + 1):
            prefixes = pd.Series({file: paths[file][:depth] for file in user_files.index})
            if not any(has_time_overlap(group) for _, group in user_files.groupby(prefixes)):
                break
        if depth:
            new_users |= zip(user_files.index, prefixes, strict=True)
    if not new_users:
        return rows["user"]
    old_users = {file: (user,) for file, user in files["user"].items()}
    user_names = _abbreviate_paths([*(old_users | new_users).values()])
    user_by_file = dict(zip(old_users, user_names, strict=True))
    new_user_names = [*dict.fromkeys(user_by_file[file] for file in new_users)]
    summary.add_note(
        "Files that cover the same time are different users: "
        f"{format_truncated_list(new_user_names)}. If each directory is one person's, give "
        "--columns user="
    )
    return rows["file"].map(user_by_file).astype("str").fillna(rows["user"])


def has_time_overlap(periods: pd.DataFrame) -> bool:
    """Return whether the `first` to `last` periods overlap for over 1/4 of their total length."""
    periods = periods.sort_values("first")
    starts, ends = periods["first"], periods["last"]
    previous_ends = ends.cummax().shift().fillna(starts)
    overlaps = (ends.clip(upper=previous_ends) - starts)[starts < previous_ends]
    return bool(overlaps.sum() > (ends - starts).sum() / 4)


def check_users_move(rows: pd.DataFrame, unused_columns: Sequence[str]) -> None:
    """Raise `UserError` if every user has a single place, as a gate or a card reader does."""
    counts = rows.groupby("user", observed=True)["place"].agg(["nunique", "size"])
    if len(counts) > 1 and (counts["nunique"] == 1).all() and counts["size"].median() > 1:
        raise UserError(
            "Every user has only one place, so these IDs look like gates or other fixed "
            "devices. Give --columns user=NAME, with the column that identifies people. "
            f"The unused columns are: {format_truncated_list(unused_columns) or 'none'}."
        )
