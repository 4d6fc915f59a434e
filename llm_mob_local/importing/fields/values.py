"""Parse text columns into IDs, numbers and names."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llm_mob_local.console.text import CONTROL_CHARACTERS, format_truncated_list
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.importing.roles import MINUTES_PER_UNIT

type Column = "pd.Series[Any]"

NUMBER_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_INTEGRAL_FLOAT_PATTERN = r"^(-?\d+)[.,]0+$"
_SCIENTIFIC_NOTATION_PATTERN = r"\d[.,]\d+E\+\d\d"
_CONTROL_SEQUENCE = re.compile(rf"\x1b\[[\d;]*m|{CONTROL_CHARACTERS.pattern}")


def convert_to_text(column: Column, role: str) -> Column:
    """Convert a column of any dtype to the strings that a CSV file would contain for `role`."""
    if column.dtype == object and role not in ("user", "place"):
        column = column.infer_objects()
    if column.dtype == "str":
        return column
    if role == "geometry" and not isinstance(next(iter(column.dropna()), ""), str):
        import shapely

        shapes = column if column.dtype.name == "geometry" else shapely.from_wkb(column)
        return pd.Series(shapely.to_wkt(shapely.centroid(shapes), -1), column.index, "str")
    if column.dtype.kind == "f" and role in ("user", "place") and not (column % 1).any():
        column = column.astype("Int64")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / (60 * MINUTES_PER_UNIT.get(role, 1))
    if column.dtype.kind in "Mfiu":  # Arrow's cast is several times faster than `astype`
        return pd.Series(pa.array(column).cast(pa.string()), column.index, "str")
    return column.astype("str").where(column.notna())


@contextmanager
def handle_invalid_unicode() -> Iterator[None]:
    """Raise a `UserError` for a Python string that has no UTF-8 encoding."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise UserError(
            f"The text {error.object[:80]!a} contains a lone surrogate, so it is not valid "
            "Unicode. Decode its source with the correct encoding, or remove the character."
        ) from error


def has_numeric_values(column: Column) -> bool:
    """Return whether the values, or the categories, of `column` are integers or floats."""
    inferred_dtype = pd.api.types.infer_dtype(getattr(column.dtype, "categories", column))
    return inferred_dtype in ("integer", "floating", "mixed-integer-float")


def strip_whitespace(column: Column) -> Column:
    """Strip each string, and replace empty strings by NaN."""
    column = column.str.strip()
    return column.mask(column == "")


def map_unique(column: Column, convert: Callable[[Column], Column]) -> Column:
    """Apply `convert` to the unique values of `column`, and broadcast the result to its rows."""
    codes, unique_values = column.factorize()
    converted = convert(pd.Series(unique_values, dtype=column.dtype))
    return pd.Series(converted.array.take(codes, allow_fill=True), column.index)


def to_categorical(column: Column, sort_by_length: bool = False) -> Column:
    """Return `column.astype("category")`, faster. `sort_by_length` orders `9` before `10`."""
    codes, unique_values = column.factorize(sort=True)
    categories = pd.Index(unique_values)
    if sort_by_length:
        order = np.argsort(categories.str.len(), kind="stable")
        codes = np.argsort(order)[codes]
        categories = categories[order]
    return pd.Series(pd.Categorical.from_codes(codes, categories), column.index)


def parse_ids(column: Column, role: str) -> Column:
    """Return the IDs unchanged, except that `17.0` becomes `17` if `column` has both.

    Two Unicode normal forms of one ID are merged in the same way, into the shorter one.
    """

    def merge_spellings(ids: Column) -> Column:
        if (rounded_ids := ids[ids.str.fullmatch(_SCIENTIFIC_NOTATION_PATTERN)]).size:
            raise UserError(
                f"A spreadsheet has rounded the {role} IDs, as in {rounded_ids.iloc[0]!r}, so they "
                "are no longer unique. Export the file again with that column as text."
            )
        keys = ids.str.replace(_INTEGRAL_FLOAT_PATTERN, r"\1", regex=True).str.normalize("NFD")
        order = ids.str.len().sort_values(kind="stable").index
        return ids[order].groupby(keys[order], sort=False).transform("first").sort_index()

    return map_unique(column, merge_spellings)


def normalize_id(value: object) -> str:
    """Return a comparison key for an ID: `17`, `"17"` and `"17.0"` all give `"17"`."""
    if isinstance(value, np.floating) and value % 1 == 0:  # float32 prints a million as 1e+06
        return str(int(value))
    return re.sub(_INTEGRAL_FLOAT_PATTERN, r"\1", str(value).strip())


def clean_text(column: Column) -> Column:
    """Normalize strings to NFC, and replace control characters and whitespace runs by a space."""

    def clean_value(text: str) -> str | None:
        visible_text = _CONTROL_SEQUENCE.sub(" ", unicodedata.normalize("NFC", text))
        return " ".join(visible_text.split()) or None

    return map_unique(column, lambda texts: texts.map(clean_value).astype("str"))


def parse_numbers(column: Column) -> Column:
    """Parse strings as floats, with NaN for invalid ones. A comma is a decimal separator."""
    is_standard = column.str.fullmatch(NUMBER_PATTERN) | column.isna()
    if not is_standard.all():
        normalized = column[~is_standard].str.normalize("NFKC")
        normalized = normalized.str.replace(",", ".").str.replace("\u2212", "-")
        is_valid = normalized.str.fullmatch(NUMBER_PATTERN)
        column = column.mask(~is_standard, normalized.where(is_valid))
    return pd.Series(np.asarray(pa.array(column).cast(pa.float64())), column.index)


def parse_durations(column: Column) -> Column:
    """Parse durations as floats. Raise `UserError` for `1,250`, which is either 1250 or 1.25."""
    durations = parse_numbers(column)
    separator = "[.,]" if column.str.contains(",").any() else ","
    is_ambiguous = column.str.fullmatch(rf"[1-9]\d{{0,2}}{separator}\d{{3}}")
    is_ambiguous |= durations.isna() & column.str.contains(r"\d")
    if is_ambiguous.any():
        raise UserError(
            f"The duration {column[is_ambiguous].iloc[0]!r} is unclear. Write durations as plain "
            "numbers, such as 1250 or 45.5."
        )
    return durations


def find_user(users: Sequence[Id], user: Id | None) -> Id:
    """Return the ID in `users` that matches `user`, or the only ID if `user` is None."""
    if user is None and len(users) > 1:
        raise UserError(
            f"There are {len(users):,} users. Give --user one of {format_truncated_list(users)}."
        )
    for candidate in users:
        if user is None or normalize_id(candidate) == normalize_id(user):
            return candidate
    raise UserError(
        f"There is no user {normalize_id(user)!r}. The users are {format_truncated_list(users)}."
    )
