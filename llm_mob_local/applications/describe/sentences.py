"""Format a diary's stays and statistics as sentences. Every number comes from the data."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import pandas as pd

from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.applications.describe.home_and_work import DayCounts
from llm_mob_local.console.text import format_count
from llm_mob_local.data.stays import WEEKDAYS, Id

SUMMARY_PLACE_COUNT = 3


def format_latest_stays(diary: Diary, stay_count: int) -> list[str]:
    """Return one sentence for each of the last `stay_count` stays, oldest first."""
    return [_format_stay(diary, stay) for stay in diary.stays.tail(stay_count).itertuples()]


def format_summary(diary: Diary) -> Iterator[str]:
    """Yield sentences on the totals, the top places, the top weekday and the top transition."""
    stays = diary.stays
    starts = stays["start"]
    visit_counts = stays["place"].value_counts()
    yield (
        f"They have {_format_stay_count(diary, len(stays))} at "
        f"{format_count(len(visit_counts), 'named place')}, on "
        f"{format_count(starts.dt.normalize().nunique(), 'day')} from "
        f"{diary.format_date(starts.min())} to {diary.format_date(starts.max())}."
    )
    for place in visit_counts.index[:SUMMARY_PLACE_COUNT]:
        yield _format_place_statistics(diary, place)
    weekday, count = Counter(starts.dt.day_of_week).most_common(1)[0]
    yield f"Their busiest day is {WEEKDAYS[weekday]}, with {_format_stay_count(diary, count)}."
    transitions = Counter(
        (origin, destination)
        for origin, destination in pairwise(stays["place"])
        if origin != destination and pd.notna(origin) and pd.notna(destination)
    )
    if transitions:
        (origin, destination), count = transitions.most_common(1)[0]
        yield (
            f"Their commonest move is from {diary.format_place(origin)} to "
            f"{diary.format_place(destination)}, made {format_count(count, 'time')}."
        )


def format_evidence(diary: Diary, counts: DayCounts, place: Id | None) -> str:
    """Return the day counts of `place`, or if None of the top candidate, and of the runner-up."""
    candidates = counts.candidates
    if place is None:
        if not candidates:
            exception = " but a home" if counts.days_by_place else ""
            return f"At no place{exception} did they have {counts.criterion}."
        place = candidates[0]
    text = (
        f"At {diary.format_place(place)} they had {counts.criterion} on "
        f"{counts.get_day_count(place)} of {counts.observed_days} recorded {counts.unit}."
    )
    runner_up = next((candidate for candidate in candidates if candidate != place), None)
    if runner_up is not None:
        name = diary.format_place(runner_up)
        text += f" Its nearest rival is {name}, with {counts.get_day_count(runner_up)}."
    return text


def _format_stay(diary: Diary, stay: Any) -> str:
    date = diary.format_date(stay.start)
    place = diary.format_place(stay.place)
    if not diary.has_durations:
        return f"On {date} they checked in at {place} at {stay.start:%H:%M}."
    prefix = f"On {date} they were at {place} from {stay.start:%H:%M}"
    duration = _format_duration(stay.minutes)
    if stay.is_truncated:
        return f"{prefix}, for at least {duration}."
    end_date = f" on {diary.format_date(stay.end)}" if stay.end.date() != stay.start.date() else ""
    return f"{prefix} to {stay.end:%H:%M}{end_date}, for {duration}."


def _format_place_statistics(diary: Diary, place: Id) -> str:
    stays = diary.stays[diary.stays["place"] == place]
    text = f"At {diary.format_place(place)} they have {_format_stay_count(diary, len(stays))}"
    if diary.has_durations:
        text += f", with a median length of {_format_duration(stays['minutes'].median())}"
    hour, count = diary.find_modal_hour(place)
    return (
        f"{text}; the commonest hour to arrive is {hour:02}:00 to {hour + 1:02}:00 "
        f"({count:,} of them)."
    )


def _format_stay_count(diary: Diary, count: int) -> str:
    return format_count(count, "stay" if diary.has_durations else "check-in")


def _format_duration(total_minutes: float) -> str:
    hours, minutes = divmod(round(total_minutes), 60)
    if hours and minutes:
        return f"{hours} h {minutes} min"
    return f"{hours} h" if hours else f"{minutes} min"
