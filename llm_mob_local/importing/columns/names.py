"""Match columns to roles by their names: exactly, or by the words in them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from llm_mob_local.errors import UserError
from llm_mob_local.importing.roles import (
    NAMES_BY_ROLE,
    WORDS_BY_CATEGORY,
    normalize_column_name,
)

EXACT_NAMES = frozenset(name for names in NAMES_BY_ROLE.values() for name in names)
_WORD_BOUNDARY = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class NoTableError(UserError):
    """The content is not a table with a user, a time and a location."""

    def __init__(self, message: str, missing_roles: Collection[str] | None = None) -> None:
        super().__init__(message)
        self.missing_roles = missing_roles
        """None if the content has no times at all, such as an index or a lookup table."""


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split `name` into lowercase words: `devLat` and `DEV_LAT (2)` both give ("dev", "lat")."""
    return tuple(filter(None, map(normalize_column_name, _WORD_BOUNDARY.split(name))))


def has_word(name: str, category: str) -> bool:
    """Return whether `name` contains a word in `WORDS_BY_CATEGORY[category]`."""
    return not WORDS_BY_CATEGORY[category].isdisjoint(split_words(name))


def is_time_name(name: str) -> bool:
    return has_word(name, "time") or normalize_column_name(name) in NAMES_BY_ROLE["time"]


def is_utc_name(name: str) -> bool:
    """Return whether `name` denotes UTC. `UTCTimeOffset` does not: it is UTC plus the offset."""
    mentions_utc = has_word(name, "utc") or re.search(
        "^(utc|gmt)|(utc|gmt)$", normalize_column_name(name)
    )
    return bool(mentions_utc) and "offset" not in normalize_column_name(name)


def is_coordinate_name(name: str, axes: Sequence[str] = ("latitude", "longitude")) -> bool:
    """Return whether `name` denotes one of `axes`: `dev_lat` does, and `home_lat` does not."""
    is_axis = any(
        has_word(name, axis) or normalize_column_name(name).endswith(axis) for axis in axes
    )
    return is_axis and not has_word(name, "indirect")


def is_id_name(name: str) -> bool:
    id_words = WORDS_BY_CATEGORY["id"] | WORDS_BY_CATEGORY["serial"]
    return normalize_column_name(name).endswith("id") or not id_words.isdisjoint(
        split_words(name)[-1:]
    )


def is_user_name(name: str) -> bool:
    return normalize_column_name(name) in NAMES_BY_ROLE["user"] or is_entity_name(
        name, "person", "device"
    )


def is_place_name(name: str) -> bool:
    exact_names = NAMES_BY_ROLE["place"] + NAMES_BY_ROLE["name"]
    return normalize_column_name(name) in exact_names or is_entity_name(name, "place", "state")


def is_entity_name(name: str, *categories: str) -> bool:
    """Return whether `name` identifies an entity in `categories`.

    `vehicle_id` identifies a device, and `vehicle_type` does not.
    """
    ignored_words = WORDS_BY_CATEGORY["id"] | {"name"}
    words = [word for word in split_words(name) if word not in ignored_words]
    if not words or has_word(name, "indirect"):
        return False
    spellings = {words[-1], words[-1].removesuffix("id"), words[-1].removesuffix("name")}
    return any(spellings & WORDS_BY_CATEGORY[category] for category in categories)


def shorten_paths(paths: Sequence[str]) -> list[str]:
    """Shorten each dotted path that ends in an exact name, unless a path no deeper does too.

    `properties.timestamp` becomes `timestamp`, and `data.venue.id` becomes `venue.id`.
    """
    suffixes = {}
    for path in paths:
        endings = (".".join(path.split(".")[-length:]) for length in (2, 1))
        suffix = next(
            (ending for ending in endings if normalize_column_name(ending) in EXACT_NAMES), path
        )
        suffixes[path] = path if has_word(path, "indirect") else suffix
    counts = Counter((suffix, path.count(".")) for path, suffix in suffixes.items())
    short_paths = []
    for path, suffix in suffixes.items():
        is_unique = sum(counts[suffix, depth] for depth in range(path.count(".") + 1)) == 1
        short_paths.append(suffix if is_unique else path)
    return short_paths


def match_exact_names(
    names: list[str], explicit_columns: Mapping[str, str], names_by_role: Mapping[str, list[str]]
) -> dict[str, int]:
    """Return each role's index in `names`: from `explicit_columns`, else from `names_by_role`."""
    assignment = _resolve_explicit_columns(names, explicit_columns)
    unassigned: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if index not in assignment.values():
            unassigned.setdefault(normalize_column_name(name), []).append(index)
    for role, role_names in names_by_role.items():
        matches = [name for name in role_names if name in unassigned]
        if matches and role not in explicit_columns:
            assignment[role] = _choose_closest_spelling(unassigned[matches[0]], names, role)

    # A second place-like column is the place's name, as in `venue_id,venue`.
    if "place" in assignment and "name" not in {*assignment, *explicit_columns}:
        for name in "name", *NAMES_BY_ROLE["place"]:
            indices = unassigned.get(name)
            if indices and assignment["place"] not in indices and not name.endswith("id"):
                assignment["name"] = indices[0]
                break
    return assignment


def _resolve_explicit_columns(
    names: list[str], explicit_columns: Mapping[str, str]
) -> dict[str, int]:
    """Convert the names and 1-based numbers in `explicit_columns` to indices in `names`."""
    normalized_names = [normalize_column_name(name) for name in names]
    assignment = {}
    for role, name in explicit_columns.items():
        if name in names:
            assignment[role] = names.index(name)
        elif normalize_column_name(name) and normalize_column_name(name) in normalized_names:
            assignment[role] = normalized_names.index(normalize_column_name(name))
        elif name.isdecimal() and 1 <= int(name) <= len(names):
            assignment[role] = int(name) - 1
        elif name:
            raise NoTableError(
                f"--columns names {name!r}, but the columns are {', '.join(map(repr, names))}.",
                [role],
            )
    return assignment


def _choose_closest_spelling(indices: list[int], names: list[str], role: str) -> int:
    """Return the index of the undecorated name: `category`, not `category_` or `_category`."""
    undecorated = [i for i in indices if re.fullmatch(r"[^\W_](.*[^\W_])?", names[i].strip())]
    first, *others = undecorated or indices
    if others:
        raise UserError(
            f"Two columns are named {normalize_column_name(names[first])!r}: {names[first]!r} and "
            f"{names[others[0]]!r}. Give the number of one, counting from 1: --columns "
            f"{role}={first + 1} or --columns {role}={others[0] + 1}."
        )
    return first
