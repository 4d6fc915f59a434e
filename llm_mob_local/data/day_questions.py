"""Build the question about one recorded day of a timeline, with its true places."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from llm_mob_local.data.questions import Past, Question
from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY, expand_to_slots
from llm_mob_local.data.stays import Id, StartTime, Stay

_EXAMPLE_BLOCK_DAYS = 15
_get_day = attrgetter("day")


class DayExample(NamedTuple):
    question: Question
    places: list[Id]
    """The true place of each of the question's `slots`."""


def build_day_example(user_id: Id, timeline: list[Stay], position: int, past: Past) -> DayExample:
    """Ask about the day that begins with `timeline[position]`. No stay may cross midnight."""
    first = timeline[position]
    recorded = expand_to_slots(timeline[position : bisect_right(timeline, first.day, key=_get_day)])
    slots = list_slot_times(first.day, first.weekday, (recorded.indices % SLOTS_PER_DAY).tolist())
    places = [recorded.places[code] for code in recorded.place_codes.tolist()]
    return DayExample(Question(first.id, user_id, past, None, slots=slots), places)


def iterate_day_examples(user_id: Id, timeline: list[Stay]) -> Iterator[DayExample]:
    """Yield each day that has a past: the days before its block of `_EXAMPLE_BLOCK_DAYS`."""
    for day in dict.fromkeys(map(_get_day, timeline)):
        if past := select_days_before(timeline, day - day % _EXAMPLE_BLOCK_DAYS):
            position = bisect_left(timeline, day, key=_get_day)
            yield build_day_example(user_id, timeline, position, past)


def select_days_before(timeline: list[Stay], day: int) -> Past:
    return Past(timeline, range(bisect_left(timeline, day, key=_get_day)))


def list_slot_times(day: int, weekday: int, slots: Iterable[int]) -> tuple[StartTime, ...]:
    """Return the start of each of `slots`, which count the half hours of `day` from 0."""
    return tuple(StartTime(day, slot * SLOT_MINUTES, weekday) for slot in slots)
