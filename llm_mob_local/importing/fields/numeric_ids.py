"""Match IDs of a numeric type to text IDs with the same value, such as 1 to `001`."""

from collections.abc import Iterable
from numbers import Number

import pandas as pd

from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, convert_to_text, map_unique

_INTEGER_PATTERN = r"^\s*(-?)0*(\d+)(?:[.,]0+)?\s*$"


def normalize_integers(ids: Column) -> Column:
    """Return `ids` with `007` and `7.0` written as `7`. Other IDs are unchanged."""
    return map_unique(
        ids, lambda unique_ids: unique_ids.str.replace(_INTEGER_PATTERN, r"\1\2", regex=True)
    )


def format_ids(column: Column, role: str, known_ids: Iterable[str] = ()) -> Column:
    """Return `column` as text. A number takes the spelling of the text ID with the same value.

    A number has lost its leading zeros, so 1 becomes `001` if `column` or `known_ids` has `001`.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype != "str":
        column = column.astype(object)
    if column.dtype.kind == "f":
        _check_float_precision(column, role)
    text = convert_to_text(column, role)
    if column.dtype == object:
        is_number = column.map(lambda value: isinstance(value, Number)) & column.notna()
    else:
        is_number = column.notna() & (column.dtype.kind in "fiu")
    if not is_number.any():
        return text
    text_ids = pd.Series([*{*text[~is_number].dropna().str.strip(), *known_ids}], dtype="str")
    numeric_ids = normalize_integers(text[is_number])
    return text.mask(is_number, match_numeric_ids(numeric_ids, text_ids, role))


def _check_float_precision(ids: Column, role: str) -> None:
    """Raise `UserError` if the float dtype cannot distinguish consecutive IDs."""
    largest_id = ids.abs().max()
    if ids.notna().any() and not largest_id + 1 > largest_id:
        raise UserError(
            f"The {role} ID {largest_id:g} is too large for {ids.dtype}, so its last digits are "
            "lost. Read the column as text, as in pandas.read_csv(..., dtype=str)."
        )


def match_numeric_ids(numeric_ids: Column, text_ids: Column, role: str) -> Column:
    """Replace each of `numeric_ids` that is not in `text_ids` by the text ID with its value."""
    values = normalize_integers(text_ids)
    candidates = text_ids[values.isin(numeric_ids) & ~values.isin(text_ids)].sort_values()
    matches = dict[str, str]()
    for value, text_id in zip(values[candidates.index], candidates, strict=True):
        first_match = matches.setdefault(value, text_id)
        if first_match.partition(".")[0] != text_id.partition(".")[0]:
            raise UserError(
                f"The {role} ID {value} is a number, and matches both {first_match!r} and "
                f"{text_id!r}. Give the ID as a string."
            )
    return numeric_ids.map(matches).astype("str").fillna(numeric_ids) if matches else numeric_ids
