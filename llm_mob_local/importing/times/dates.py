"""Parse dates, and infer whether the day, the month or the year comes first."""

import re

import pandas as pd

from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column
from llm_mob_local.importing.options import DateOrder
from llm_mob_local.importing.summary import Summary

# Weekdays, ordinal suffixes and separators.
_IGNORED_TEXT_PATTERN = (
    r"(?i)\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|(?<=\d)(?:st|nd|rd|th|t)\b|(?<=sep)t\b"
    r"|[\W_年月日]"
)
_NUMERIC_TIME_PATTERN = r"\d{9,}|\d+[.,]\d*(?:[eE].*)?"
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%d %B %Y",
    "%B %d %Y",
    "%Y %b %d",
    "%d %b %y",
)
_FORMATS_BY_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
    "year-first": ("%y %m %d",),
}
_ORDER_REMEDY = "Give --date-order day-first or --date-order month-first"
_MIN_SPAN_RATIO = 3


def parse_dates(dates: Column, users: Column, order: DateOrder | None, summary: Summary) -> Column:
    """Parse date strings, with NaT for invalid ones.

    If `order` is None, use `summary.conventions.date_order`, or infer it from `dates` and `users`.
    """
    # Skip epoch times before factorizing: they are all distinct, and match no date format.
    codes, unique_dates = dates.mask(dates.str.fullmatch(_NUMERIC_TIME_PATTERN)).factorize()
    texts = pd.Series(unique_dates, dtype="str")
    normalized = texts.map(_normalize_date_text).astype("str")
    normalized = normalized.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)

    days = _parse_with_formats(normalized, _UNAMBIGUOUS_FORMATS)
    candidates = pd.DataFrame(
        {
            name: _parse_with_formats(normalized, formats)
            for name, formats in _FORMATS_BY_ORDER.items()
        }
    )
    candidates = candidates[days.isna()].dropna(how="all")
    if len(candidates):
        order = order or summary.conventions.date_order
        if not order:
            rows = pd.DataFrame({"user": users, "date": codes})
            order = _infer_date_order(texts, candidates, rows)
            summary.add_note(f"Dates such as {texts[candidates.index[0]]!r} were read {order}.")
            orders_differ = len(candidates[["day-first", "month-first"]].T.drop_duplicates()) > 1
            if orders_differ:
                summary.conventions.date_order = order
        days = days.fillna(candidates[order])
    return pd.Series(days.array.take(codes, allow_fill=True), dates.index)


def _normalize_date_text(text: str) -> str:
    return " ".join(re.sub(_IGNORED_TEXT_PATTERN, " ", text).split())


def _parse_with_formats(texts: Column, formats: tuple[str, ...]) -> Column:
    """Parse each of `texts` with the first of `formats` that matches it."""
    days = pd.Series(pd.NaT, texts.index, "M8[s]")
    for date_format in formats:
        days = days.fillna(pd.to_datetime(texts, format=date_format, errors="coerce"))
    return days


def _infer_date_order(texts: Column, candidates: pd.DataFrame, rows: pd.DataFrame) -> DateOrder:
    """Return the only order that is consistent with all dates, or raise `UserError`.

    `candidates` has one column of parsed `texts` for each order. `rows["date"]` indexes `texts`.
    """
    if _is_year_first(texts, candidates):
        return "year-first"
    day_first, month_first = candidates["day-first"], candidates["month-first"]
    day_first_only = candidates.index[day_first.notna() & month_first.isna()]
    month_first_only = candidates.index[month_first.notna() & day_first.isna()]
    ambiguous = candidates.index[day_first.notna() & month_first.notna()]
    if day_first_only.size and month_first_only.size:
        raise UserError(
            f"{texts[day_first_only[0]]!r} has the day first, but "
            f"{texts[month_first_only[0]]!r} the month. {_ORDER_REMEDY}."
        )
    unambiguous_indices = day_first_only.union(month_first_only)
    order: DateOrder = "day-first" if day_first_only.size else "month-first"
    if unambiguous_indices.empty:
        differing = ambiguous[day_first[ambiguous] != month_first[ambiguous]]
        if differing.size:
            raise UserError(
                f"Cannot infer whether {texts[differing[0]]!r} has the day or the month first. "
                f"{_ORDER_REMEDY}."
            )
    elif user := _find_user_with_other_order(
        rows, candidates[order][ambiguous], unambiguous_indices
    ):
        raise UserError(
            f"The order of day and month is ambiguous: {texts[unambiguous_indices[0]]!r} is "
            f"{order}, but user {user} would then appear on one day of each month. Write all dates "
            f"in one order, or if they already are, give --date-order {order}."
        )
    return order


def _is_year_first(texts: Column, candidates: pd.DataFrame) -> bool:
    """Return whether dates such as 24/03/04 span far fewer days when parsed year-first.

    Parsing the day as the year stretches one month to decades. Raise `UserError` if the spans
    differ by less than a factor of `_MIN_SPAN_RATIO`.
    """
    valid = candidates.loc[:, candidates.count() == candidates.count().max()]
    if "year-first" not in valid or valid["year-first"].max() > pd.Timestamp.now():
        return False
    spans = (valid.max() - valid.min()).dt.days + 1
    year_first_span = spans.pop("year-first")
    other_span = spans.min() if len(spans) else float("inf")
    if max(year_first_span, other_span) < _MIN_SPAN_RATIO * min(year_first_span, other_span):
        raise UserError(
            f"Cannot infer whether {texts[candidates.index[0]]!r} has the year first or last. "
            f"{_ORDER_REMEDY}, or --date-order year-first."
        )
    return bool(year_first_span < other_span)


def _find_user_with_other_order(
    rows: pd.DataFrame, ambiguous_dates: Column, unambiguous_indices: pd.Index[int]
) -> str | None:
    """Return a user whose `ambiguous_dates` all have the same day of the month, or None.

    Consecutive days look like that when they are parsed with the day and the month swapped.
    """
    rows = rows.drop_duplicates()
    days = rows["date"].map(ambiguous_dates.dt.day).groupby(rows["user"]).agg(["count", "nunique"])
    unambiguous_counts = rows["date"].isin(unambiguous_indices).groupby(rows["user"]).sum()
    # In a large file, three such dates can occur by chance.
    is_significant = (days["count"] >= 5) | (days["count"] > max(2, len(unambiguous_indices)))
    is_swapped = is_significant & (days["nunique"] == 1) & (days["count"] > unambiguous_counts)
    return next(iter(days.index[is_swapped]), None)
