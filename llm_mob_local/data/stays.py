"""`Stay`: one row of the table of stays, in the form that methods receive."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

Id = int | str
"""A user ID or a place ID: an integer in the benchmarks, and as written in imported data."""

MINUTES_PER_DAY = 24 * 60
# Literals, because strftime depends on the locale.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SATURDAY = WEEKDAYS.index("Saturday")
SYNTHETIC_EPOCH = datetime(2024, 1, 1)
"""The Monday on which data without dates starts."""


class StartTime(NamedTuple):
    """The start of a stay, in local time.

    Attributes:
        day: Days since the user's first day.
        minute: Minutes since midnight.
        weekday: 0 for Monday to 6 for Sunday.
    """

    day: int
    minute: int
    weekday: int

    @property
    def start(self) -> int:
        """Minutes since the start of the user's first day."""
        return self.day * MINUTES_PER_DAY + self.minute


class Stay(NamedTuple):
    """One visit of a user to a place. The optional fields are None if the data has no such column.

    Attributes:
        id: The stay's ID, which is its `sample_id` if it is a target.
        place: The place ID.
        day: The start, in days since the user's first day.
        minute: The start, in minutes since midnight.
        weekday: 0 for Monday to 6 for Sunday.
        duration: In minutes. Check-ins have none.
        latitude: In degrees, except in `fsq`, whose coordinates are scaled. NaN if it is missing.
        longitude: In the same unit as `latitude`.
        description: The place's name and category, as "Name, Category".
        category: The place's category.

    Example:
        >>> stay = Stay(id=0, place="office", day=2, minute=540, weekday=2, duration=480)
        >>> stay.start, stay.end
        (3420, 3900)
    """

    id: int
    place: Id
    day: int
    minute: int
    weekday: int
    duration: int | None = None
    latitude: float | None = None
    longitude: float | None = None
    description: str | None = None
    category: str | None = None

    @property
    def time(self) -> StartTime:
        """The start as `(day, minute, weekday)`."""
        return StartTime(self.day, self.minute, self.weekday)

    @property
    def start(self) -> int:
        """The start, in minutes since the start of the user's first day."""
        return self.day * MINUTES_PER_DAY + self.minute

    @property
    def end(self) -> int:
        """`start` plus `duration`. For a check-in, it equals `start`."""
        return self.start + (self.duration or 0)

    @property
    def label(self) -> str:
        """The place ID with any description, as it is written in the reason for an answer."""
        return f"{self.place} ({self.description})" if self.description else str(self.place)


def compute_start_gap(stay: Stay, next_stay: Stay) -> int:
    """Return the minutes from the start of `stay` to that of `next_stay`.

    Local time can decrease when the time zone changes. The gap is then 0.
    """
    return max(0, next_stay.start - stay.start)


def truncate_timeline(stays: Sequence[Stay], end: int) -> list[Stay]:
    """Return `stays` as they were known at the minute `end`, so that none lasts beyond it."""
    return [
        stay._replace(duration=end - stay.start) if stay.end > end else stay
        for stay in stays
        if stay.start < end
    ]


def get_place_label(place: Id, stays: Sequence[Stay]) -> str:
    """Return the `label` of the last of `stays` at `place`."""
    return next(stay.label for stay in reversed(stays) if stay.place == place)


def format_12_hour_time(minute: int) -> str:
    """Format minutes since midnight: 785 becomes "01:05 PM"."""
    hour, minute = divmod(minute, 60)
    return f"{hour % 12 or 12:02}:{minute:02} {'AM' if hour < 12 else 'PM'}"
