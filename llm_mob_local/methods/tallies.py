"""`tallies`: visit counts for each place of the window, and a fixed rule that ranks by them.

`--template evidence` shows the same counts to a language model. The counts and their thresholds
were chosen on the validation splits of Geolife, FSQ and Gowalla.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from math import prod

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import MINUTES_PER_DAY, SATURDAY, Id, StartTime, Stay, get_place_label
from llm_mob_local.methods.base import Answer, BaseMethod

RECENT_STAY_COUNT = 5
SAME_TIME_MINUTES = 30
SIMILAR_TIME_MINUTES = 120
JUST_VISITED_MINUTES = 600
_GAP_SMOOTHING_MINUTES = 10


@dataclass(slots=True)
class Tally:
    """The visit counts of one place in a question's window, as a template's `tallies` has them.

    The four counts that need the target's time are None without it.

    Attributes:
        place: The place ID.
        description: The place's name or category, if the data has one.
        visits: All visits in the window.
        recent: Visits among the 5 latest stays.
        after_last: Visits directly after a stay at the user's last place.
        same_time: Visits that start within 30 minutes of the target's time of day.
        similar_time: Visits within 2 hours of it, on the same day type (weekday or weekend).
        after_last_similar_time: `after_last` visits within 2 hours of it.
        after_last_similar_gap: `after_last` visits whose gap is within a factor of 2 of the
            target's, after adding 10 minutes to both.
        just_visited: Whether a visit started under 10 hours before the target. Without the
            target's time, whether this is the last place.

    Example:
        >>> Tally(17, None, visits=3, recent=2, after_last=1).score
        24.0
    """

    place: Id
    description: str | None
    visits: int = 0
    recent: int = 0
    after_last: int = 0
    same_time: int | None = None
    similar_time: int | None = None
    after_last_similar_time: int | None = None
    after_last_similar_gap: int | None = None
    just_visited: bool = False

    @property
    def score(self) -> float:
        """The product of (count + 1), halved if `just_visited` as immediate returns are rare."""
        counts: list[int | None]
        if self.same_time is None:
            counts = [self.recent, self.visits, self.after_last]
        else:
            counts = [self.recent, self.same_time, self.similar_time]
            counts += self.after_last_similar_time, self.after_last_similar_gap
        return prod(1 + (count or 0) for count in counts) / (2 if self.just_visited else 1)


class Tallies(BaseMethod):
    name = "tallies"
    summary = "A fixed rule over counts of the user's visits."
    answer_version = 1

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        for question in questions:
            past = question.past
            tallies = compute_tallies(question)
            best = tallies[0]
            time_clause = f", {best.same_time} at about this time of day" if question.time else ""
            reason = (
                f"Place {get_place_label(best.place, past)} has {best.visits} of the {len(past)} "
                f"stays shown{time_clause}, and {best.after_last} straight after place "
                f"{past[-1].label}."
            )
            places = [entry.place for entry in tallies[: self.settings.top_k]]
            yield Answer(question.id, places, reason)


def compute_tallies(question: Question) -> list[Tally]:
    """Return a `Tally` for each place, by descending score. A tie goes to the later visit."""
    stays = [*question.past]
    last_stay = stays[-1]
    target = question.time
    visits_by_place: dict[Id, list[Stay]] = {}
    for stay in reversed(stays):
        visits_by_place.setdefault(stay.place, []).append(stay)
    # Hidden stays may lie between the history and the context, so no transition spans the two.
    transitions = chain(pairwise(question.past.history), pairwise(question.past.context))
    successors = [
        (stay, compute_gap_minutes(origin, stay))
        for origin, stay in transitions
        if origin.place == last_stay.place
    ]
    recent_places = [stay.place for stay in stays[-RECENT_STAY_COUNT:]]

    def count_visits(place: Id, visits: list[Stay]) -> Tally:
        after_last = [(stay, minutes) for stay, minutes in successors if stay.place == place]
        result = Tally(
            place, visits[0].description, len(visits), recent_places.count(place), len(after_last)
        )
        if target is None:
            result.just_visited = place == last_stay.place
            return result
        same_day_type = [stay for stay in visits if _is_weekend(stay) == _is_weekend(target)]
        result.same_time = sum(_is_near_time(stay, target, SAME_TIME_MINUTES) for stay in visits)
        result.similar_time = sum(
            _is_near_time(stay, target, SIMILAR_TIME_MINUTES) for stay in same_day_type
        )
        result.after_last_similar_time = sum(
            _is_near_time(stay, target, SIMILAR_TIME_MINUTES) for stay, _ in after_last
        )
        result.after_last_similar_gap = sum(
            _is_similar_gap(minutes, compute_gap_minutes(last_stay, target))
            for _, minutes in after_last
        )
        result.just_visited = target.start - visits[0].start < JUST_VISITED_MINUTES
        return result

    tallies = [count_visits(place, visits) for place, visits in visits_by_place.items()]
    return sorted(tallies, key=lambda entry: -entry.score)


def compute_gap_minutes(earlier: Stay, later: Stay | StartTime) -> int:
    """Return the minutes from the end of `earlier` to the start of `later`, or 0 on overlap."""
    return max(0, later.start - earlier.end)


def _is_similar_gap(first: int, second: int) -> bool:
    longer, shorter = max(first, second), min(first, second)
    return longer + _GAP_SMOOTHING_MINUTES <= 2 * (shorter + _GAP_SMOOTHING_MINUTES)


def _is_near_time(stay: Stay, target: StartTime, max_minutes: int) -> bool:
    """Return whether the times of day differ by at most `max_minutes`, wrapping at midnight."""
    minutes = abs(stay.minute - target.minute)
    return min(minutes, MINUTES_PER_DAY - minutes) <= max_minutes


def _is_weekend(stay: Stay | StartTime) -> bool:
    return stay.weekday >= SATURDAY
