"""`Question`: the input of a method, with a user's past and the start time of the next stay."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from llm_mob_local.data.stays import Id, StartTime, Stay

# The paper's rule: a target has at least MIN_RECENT_STAYS stays in the preceding RECENT_DAYS.
RECENT_DAYS = 7
MIN_RECENT_STAYS = 3


class Past(Sequence[Stay]):
    """A read-only sequence of a question's stays, oldest first: the history, then the context.

    It supports `len`, iteration, `reversed`, indexing and slicing. A slice is a list. It is a view
    of the user's timeline, so that a method can answer all of a user's questions in one pass.

    Args:
        timeline: All stays of the user, oldest first.
        history: The positions of the history's stays in `timeline`.
        context: The positions of the context's stays in `timeline`.
        context_start: The first position that a longer context could have, if the past is limited.

    Example:
        >>> last_place = question.past[-1].place
        >>> recent_places = [stay.place for stay in question.past[-5:]]
    """

    __slots__ = ("_context", "_context_start", "_history", "_timeline")

    def __init__(
        self,
        timeline: list[Stay],
        history: range,
        context: range = range(0),
        context_start: int | None = None,
    ) -> None:
        self._timeline = timeline
        self._history = history
        self._context = context
        self._context_start = context_start

    @property
    def history(self) -> list[Stay]:
        """The stays before the context. If the past is not limited, these are all of its stays."""
        return self._get_stays(self._history)

    @property
    def context(self) -> list[Stay]:
        """The most recent stays. It is empty if the past is not limited."""
        return self._get_stays(self._context)

    @property
    def positions(self) -> Sequence[int]:
        """The index of each stay in the user's timeline."""
        return [*self._history, *self._context] if self._context else self._history

    def list_places(self) -> list[Id]:
        """Return the distinct place IDs, the most recently visited first."""
        return list(dict.fromkeys(map(attrgetter("place"), reversed(self))))

    def expand(self) -> Past:
        """Return all the earlier stays that the protocol allows, without the window's limits."""
        if self._context_start is None:
            return self
        position, history_end = self._context.stop, self._history.stop
        return WHOLE_PAST.select_past(self._timeline, position, history_end, self._context_start)

    def hide_last_duration(self) -> Past:
        """Return this past as it is known at the start of its last stay."""
        return _OngoingPast(self._timeline, self._history, self._context, self._context_start)

    def __len__(self) -> int:
        return len(self._history) + len(self._context)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._get_stay, self.positions[index]))
        # `range` resolves a negative index, and raises IndexError for one that is out of bounds.
        offset = range(len(self))[index] - len(self._history)  # from the start of the context
        return self._get_stay(self._history[offset] if offset < 0 else self._context[offset])

    def __iter__(self) -> Iterator[Stay]:
        return chain(self.history, self.context)

    def __reversed__(self) -> Iterator[Stay]:
        return chain(reversed(self.context), reversed(self.history))

    def __repr__(self) -> str:
        return f"Past({list(self)})"

    def _get_stay(self, position: int) -> Stay:
        return self._timeline[position]

    def _get_stays(self, positions: range) -> list[Stay]:
        return self._timeline[positions.start : positions.stop]


class _OngoingPast(Past):
    """A past whose last stay has not ended, and so has no `duration`."""

    __slots__ = ()

    def expand(self) -> Past:
        return super().expand().hide_last_duration()

    def _get_stay(self, position: int) -> Stay:
        stay = self._timeline[position]
        is_last = position == (self._context or self._history)[-1]
        return stay._replace(duration=None) if is_last else stay

    def _get_stays(self, positions: range) -> list[Stay]:
        stays = super()._get_stays(positions)
        if stays:
            stays[-1] = self._get_stay(positions[-1])
        return stays


@dataclass(frozen=True, slots=True, eq=False)
class Question:
    """A request to predict a user's next stay, or a later day. It never contains the answer.

    Attributes:
        id: The `sample_id` of the prediction.
        user_id: The user's ID.
        past: The user's earlier stays, as a sequence of `Stay`, oldest first. Your own method
            gets all of them, unless you pass `history` or `context`.
        time: The start of the stay to predict, or None without the target's time. `day`, `minute`
            and `weekday` are shortcuts to its fields.
        elapsed: For a start time, the minutes after the start of the last stay in which no other
            stay is known to have begun. It is 0 in a run.
        slots: For a day, the start of each half hour to predict.

    Example:
        >>> def predict_same_hour(question):
        ...     stays = [stay for stay in question.past if abs(stay.minute - question.minute) <= 60]
        ...     counts = Counter(stay.place for stay in stays)
        ...     return [place for place, _ in counts.most_common()]
        >>> result = mob.run("demo", predict_same_hour)
    """

    id: int
    user_id: Id
    past: Past
    time: StartTime | None
    elapsed: int = 0
    slots: tuple[StartTime, ...] = ()

    @property
    def day(self) -> int | None:
        """Days since the user's first day, or None without the target's time."""
        return self.time.day if self.time else None

    @property
    def minute(self) -> int | None:
        """Minutes since midnight, or None without the target's time."""
        return self.time.minute if self.time else None

    @property
    def weekday(self) -> int | None:
        """0 for Monday to 6 for Sunday, or None without the target's time."""
        return self.time.weekday if self.time else None


class Window(NamedTuple):
    """Selects the earlier stays that a question contains. The defaults are the paper's."""

    history: int = 40
    """The maximum number of stays from before the target's split."""
    context: int = 5
    """The maximum number of recent stays from the target's split."""
    whole_past: bool = False
    """Select all earlier stays, ignoring `history` and `context`."""
    previous_target: bool = False
    """Select only the user's previous target, as the paper's 1-MMC baseline does."""

    def select_past(
        self,
        timeline: list[Stay],
        position: int,
        history_end: int,
        context_start: int,
        recent_days: int | None = None,
    ) -> Past:
        """Return the past of `timeline[position]`, without `timeline[history_end:context_start]`.

        `recent_days` is the maximum age of a context stay in days, or None for no limit.
        """
        if self.whole_past and history_end == context_start:
            return Past(timeline, range(position))
        if self.whole_past:
            return Past(timeline, range(history_end), range(context_start, position))
        recent_start = find_recent_start(timeline, position, recent_days, context_start)
        history = range(max(0, history_end - self.history), history_end)
        context = range(max(recent_start, position - self.context), position)
        return Past(timeline, history, context, context_start)

    def select_latest_past(self, timeline: list[Stay], count: int) -> Past:
        """Return the past of the stay that follows `timeline[:count]`, for data without splits."""
        context_start = max(0, count - self.context)
        return self.select_past(timeline, count, context_start, context_start)


WHOLE_PAST = Window(whole_past=True)


def to_start_question(question: Question, elapsed: int = 0) -> Question:
    """Ask when the next stay starts, without its time or the duration of the stay before it."""
    past = question.past.hide_last_duration()
    return Question(question.id, question.user_id, past, None, elapsed)


def find_recent_start(
    timeline: Sequence[Stay], position: int, recent_days: int | None, min_position: int = 0
) -> int:
    """Return the position of the first stay at most `recent_days` before `timeline[position]`.

    The result is at least `min_position`, and equals it if `recent_days` is None.
    """
    if recent_days is None:
        return min_position
    first_day = timeline[position].day - recent_days
    return bisect_left(timeline, first_day, min_position, position, key=attrgetter("day"))


def group_by_key[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Group `items` by `key`, preserving their order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def group_by_user(questions: Iterable[Question]) -> list[list[Question]]:
    return list(group_by_key(questions, attrgetter("user_id")).values())


def group_by_past(questions: Iterable[Question]) -> list[list[Question]]:
    """Group questions that show the same stays. Each must show its user's whole past."""
    groups = group_by_key(questions, lambda question: (question.user_id, len(question.past)))
    return list(groups.values())


def get_shared_timeline(questions: Iterable[Question]) -> list[Stay]:
    """Return the shortest prefix of one user's timeline that contains the pasts of `questions`."""
    past = max((question.past for question in questions), key=lambda past: past.positions[-1])
    return past._get_stays(range(past.positions[-1] + 1))
