"""Parse the times given to `predict` and `forecast`, and convert them to local time.

dateparser's result is wrong for some base times, such as `15:00` on a month's last day. So a text
is parsed at fixed base times to find out what it means, and the calendar arithmetic is done here.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import pandas as pd

from llm_mob_local.data.stays import WEEKDAYS
from llm_mob_local.errors import UserError

TimeLike = str | date

_DATE_PATTERN = re.compile(r"\d{4}|\d[-/]\d|\d\.\d+\.\d")
_WEEKDAY_PATTERN = re.compile(rf"\b({'|'.join(name[:3] for name in WEEKDAYS)})", re.IGNORECASE)
# These differ in every field. Both are in a month of 31 days, and the next February has 29.
_BASE_TIMES = datetime(2024, 1, 10, 0, 0, 1, 1), datetime(2027, 7, 15, 0, 1, 2, 2)
_SHORT_MONTH_BASE_TIME = datetime(2025, 2, 11, 0, 2, 3, 3)


class RecurringTime(NamedTuple):
    """A time such as `Saturday 15:00`, `15:00` or `4 May 15:00`. None matches any value."""

    time_of_day: time
    weekday: int | None
    day: int | None
    month: int | None

    def find_next(self, start: pd.Timestamp) -> pd.Timestamp:
        """Return the first occurrence after `start`. Raise if `weekday` contradicts its date."""
        first = datetime.combine(start, self.time_of_day)
        candidates = (first + timedelta(days=day_count) for day_count in count())
        result = next(value for value in candidates if value > start and self._matches_date(value))
        weekday = self.weekday
        if weekday is not None and weekday != result.weekday():
            raise UserError(
                f"The time names a {WEEKDAYS[weekday]}, but its date, {result:%Y-%m-%d}, is a "
                f"{WEEKDAYS[result.weekday()]}. Leave out the weekday, or give the year."
            )
        return pd.Timestamp(result)

    def _matches_date(self, day: date) -> bool:
        if self.day is None:
            return self.weekday in (None, day.weekday())
        return self.day == day.day and self.month in (None, day.month)


class RelativeDay(NamedTuple):
    """A time such as `tomorrow 9:00` or `in 3 days 18:00`."""

    text: str


type ParsedTime = pd.Timestamp | timedelta | RecurringTime | RelativeDay
"""A naive timestamp is in each user's local time. A timedelta is an offset from now."""


@lru_cache(1024)
def _parse_text(text: str) -> ParsedTime | None:
    with suppress(ValueError):
        return pd.Timestamp(datetime.fromisoformat(text))
    if _DATE_PATTERN.search(text):
        return _parse_absolute_time(text)
    relative = _parse_relative_time(text)
    return _parse_recurring_time(text) if relative is None else relative


def _parse_relative_time(text: str) -> timedelta | RelativeDay | None:
    """Parse a fixed offset such as `in 2 hours`, or a relative day with a time of day."""
    bases = *_BASE_TIMES, _SHORT_MONTH_BASE_TIME
    if not (results := _parse_at_bases(text, "relative-time", bases)):
        return None
    offsets = {result - base for result, base in zip(results, bases, strict=True)}
    if len(offsets) == 1:
        return offsets.pop()
    return RelativeDay(text) if len({result.time() for result in results}) == 1 else None


def _parse_recurring_time(text: str) -> RecurringTime | None:
    """Parse `text` at two base times. It specifies the fields that are equal in both results."""
    if not (results := _parse_at_bases(text, "absolute-time", _BASE_TIMES)):
        return None
    first, second = results
    day = first.day if first.day == second.day else None
    month = first.month if first.month == second.month else None
    weekday = None
    if name := _WEEKDAY_PATTERN.search(text):
        weekday = [full_name[:3] for full_name in WEEKDAYS].index(name[1].title())
    is_backward = day is None and first.date() < _BASE_TIMES[0].date()  # `last Saturday 15:00`
    if is_backward or (month and not day):
        return None
    return RecurringTime(first.time(), weekday, day, month)


def parse_time(value: TimeLike) -> ParsedTime:
    """Parse a date, datetime or string. Raise `UserError` if it is invalid or ambiguous."""
    parsed = pd.Timestamp(value) if isinstance(value, date) else _parse_text(str(value).strip())
    if parsed is None or pd.isna(value):
        raise UserError(
            f'Cannot read the time {value!r}. Write "2024-05-04 15:00", "Saturday 15:00", '
            '"tomorrow 9:00" or "now".'
        )
    return parsed


def parse_day(value: TimeLike) -> ParsedTime:
    """Parse a date, or a string such as `Saturday`, as its midnight. A time of day is an error."""
    if isinstance(value, date):
        parsed: ParsedTime | None = pd.Timestamp(value).tz_localize(None)
    else:
        text = str(value).strip()
        has_day = text and ":" not in text and not text.isdigit()
        parsed = _parse_text(f"{text} 00:00") if has_day else None
    is_midnight = not isinstance(parsed, pd.Timestamp) or parsed == parsed.normalize()
    if parsed is None or pd.isna(value) or isinstance(parsed, timedelta) or not is_midnight:
        raise UserError(
            f'Cannot read the day {value!r}. Write "2024-05-04", "Saturday" or "tomorrow", with no '
            "time of day."
        )
    return parsed


def get_current_instant() -> datetime:
    return datetime.now(UTC)


def get_local_now(zone: str | None, offset: timedelta = timedelta()) -> pd.Timestamp:
    """Return the naive local time `offset` from now, in `zone` or else the system's zone."""
    instant = get_current_instant() + offset
    return pd.Timestamp(instant.astimezone(_get_tzinfo(zone)).replace(tzinfo=None))


def to_local_time(parsed: pd.Timestamp | timedelta | RelativeDay, zone: str | None) -> pd.Timestamp:
    """Return `parsed` as a naive timestamp in `zone`, or in the system's zone if that is None."""
    if isinstance(parsed, timedelta):
        return get_local_now(zone, parsed)
    if isinstance(parsed, RelativeDay):
        today = datetime.combine(get_local_now(zone), time())
        result: datetime = _run_dateparser(parsed.text, "relative-time", today).date_obj
        return pd.Timestamp(result)
    if parsed.tzinfo is None:
        return parsed
    local = parsed.tz_convert(zone) if zone else pd.Timestamp(parsed.to_pydatetime().astimezone())
    return local.tz_localize(None)


@lru_cache(1024)
def _get_tzinfo(name: str | None) -> tzinfo | None:
    return pd.Timestamp.now(name).tzinfo


def _parse_at_bases(text: str, parser: str, bases: tuple[datetime, ...]) -> list[datetime]:
    """Return one result per base, or an empty list if `text` has a zone or lacks a time of day.

    dateparser reads `tomorrow at 9` as this time tomorrow, with a period of "day".
    """
    results = [_run_dateparser(text, parser, base) for base in bases]
    is_valid = all(result.period == "time" and not result.date_obj.tzinfo for result in results)
    return [result.date_obj for result in results] if is_valid else []


@lru_cache(1024)
def _run_dateparser(text: str, parser: str, base: datetime) -> Any:
    """Return dateparser's `DateData`."""
    from dateparser.date import DateDataParser

    settings = {
        "PARSERS": [parser],
        "RELATIVE_BASE": base,
        "TIMEZONE": "UTC",  # otherwise the system's daylight saving time shifts the result
        "PREFER_DATES_FROM": "future",
        "RETURN_TIME_AS_PERIOD": True,
    }
    return DateDataParser(["en"], settings=settings).get_date_data(text)


def _parse_absolute_time(text: str) -> pd.Timestamp | None:
    """Parse with the importer, which unlike dateparser rejects an ambiguous day and month."""
    from llm_mob_local.importing.summary import Summary
    from llm_mob_local.importing.times import timestamps as times
    from llm_mob_local.importing.times.dates import parse_dates

    parts = times.split_timestamps(pd.Series([text], dtype="str"), includes_date=True)
    with suppress(UserError):
        days = parse_dates(parts["date"], pd.Series([""]), None, Summary())
        clock, zone = times.parse_timestamps(parts, days)[["clock", "zone"]].iloc[0]
        if isinstance(clock, pd.Timestamp):
            return clock.tz_localize(zone if pd.notna(zone) else None, True, "shift_forward")
    return None
