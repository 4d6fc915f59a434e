"""Explain ranked places with facts that are counted from the stays that the method saw.

The facts mirror the habits that the models score: recency, frequency, transitions and timing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from llm_mob_local.data.stays import (
    MINUTES_PER_DAY,
    WEEKDAYS,
    Id,
    StartTime,
    Stay,
    format_12_hour_time,
    get_place_label,
)

type Evidence = Literal[
    "recency", "frequency", "transition", "time of day", "time of week", "proximity", "popularity"
]

MIN_GAIN = 0.05
MAX_MATCHING_STAYS = 10
SHORT_GAP_MINUTES = 30
MAX_FACTS = 2
_RECENCY_DECAY = 0.8  # the weight of a stay, relative to the next later one
_PRIOR_STAYS = 1  # shrinks the shares of conditions that few stays match


class Attribution(NamedTuple):
    """What a model's score for one place is based on."""

    gains: Mapping[Evidence, float]
    """How much each type of evidence raised the log-probability."""
    extra_facts: Mapping[Evidence, str]
    """Facts that the user's stays do not show. Each completes "Place X had ..."."""


class _Fact(NamedTuple):
    evidence: Evidence
    strength: float
    """The place's share of the stays, weighted by recency."""
    is_above_average: bool
    """Whether the place has more of the stays than the user's average place would."""
    text: str
    """Completes the sentence "Place X had ..."."""


class _Condition(NamedTuple):
    evidence: Evidence
    places: list[Id]
    """The places of the latest stays that match the condition, latest first."""
    clause: str

    def find_fact(self, place: Id, place_count: int) -> _Fact | None:
        """Return None if `place` has none of the stays. The user has `place_count` places."""
        latest = self.places[:MAX_MATCHING_STAYS]
        places = latest if place in latest else self.places
        indices = [index for index, other in enumerate(places) if other == place]
        if not indices:
            return None
        stay_count = len(places)
        if stay_count == 1:
            text = "the only stay"
        elif len(indices) == 1 or (place not in latest and self.evidence == "recency"):
            text = f"the {_format_superlative(indices[0] + 1, 'latest')} stay"
        elif place not in latest:
            text = f"{len(indices):,} stays"
        else:
            text = f"{len(indices)} of the last {stay_count} stays"
        total_weight = (1 - _RECENCY_DECAY**stay_count) / (1 - _RECENCY_DECAY) + _PRIOR_STAYS
        strength = sum(_RECENCY_DECAY**index for index in indices) / total_weight
        is_above_average = len(indices) * place_count > stay_count or len(indices) == stay_count
        return _Fact(self.evidence, strength, is_above_average, text + self.clause)


def explain_places(
    stays: Sequence[Stay],
    target_time: StartTime | None,
    places: Iterable[Id],
    attributions: Mapping[Id, Attribution] | None = None,
) -> list[str]:
    """Return a sentence for each of `places`, with up to `MAX_FACTS` facts in its favour.

    `stays` must include each of `places`. `target_time` is None if the method was not given it.
    With a model's `attributions`, the facts are those that raised its score most. Without, they
    are those in which the place exceeds the user's average place most.
    """
    visit_counts = Counter(stay.place for stay in stays)
    # Older stays count as evidence only if a model has confirmed that they matter.
    max_stays = MAX_MATCHING_STAYS if attributions is None else None
    conditions = list(_match_conditions(stays, target_time, max_stays))
    sentences = []
    for place in places:
        candidates = [condition.find_fact(place, len(visit_counts)) for condition in conditions]
        candidates.append(_find_frequency_fact(place, visit_counts))
        gains = None
        if attributions is not None:
            gains, extra_facts = attributions[place]
            candidates += [_Fact(evidence, 0, True, text) for evidence, text in extra_facts.items()]
        facts = _select_facts(filter(None, candidates), gains)
        label = get_place_label(place, stays)
        if facts:
            sentences.append(f"Place {label} had {', and '.join(fact.text for fact in facts)}.")
        else:
            sentences.append(f"No count of this user's stays sets place {label} apart.")
    return sentences


def _select_facts(facts: Iterable[_Fact], gains: Mapping[Evidence, float] | None) -> list[_Fact]:
    """Return the best facts, each of a different type of evidence."""
    if gains is None:
        facts = (fact for fact in facts if fact.is_above_average)
    else:
        facts = (fact for fact in facts if gains.get(fact.evidence, 0) >= MIN_GAIN)
    strongest: dict[Evidence, _Fact] = {}
    for fact in sorted(facts, key=lambda fact: -fact.strength):
        strongest.setdefault(fact.evidence, fact)
    ranking = list(strongest.values())
    if gains is not None:
        ranking.sort(key=lambda fact: -gains[fact.evidence])
    return ranking[:MAX_FACTS]


def _find_frequency_fact(place: Id, visit_counts: Counter[Id]) -> _Fact | None:
    """Return None unless `place` has more stays than the user's average place."""
    count = visit_counts[place]
    stay_count = visit_counts.total()
    if count * len(visit_counts) <= stay_count:
        return None
    rank = 1 + sum(other > count for other in visit_counts.values())
    is_tied = sum(other == count for other in visit_counts.values()) > 1
    superlative = f"{'joint ' if is_tied else ''}{_format_superlative(rank, 'most')}"
    text = f"the {superlative} stays ({count:,}) of the user's {len(visit_counts):,} places"
    return _Fact("frequency", count / (stay_count + _PRIOR_STAYS), True, text)


def _format_superlative(rank: int, superlative: str) -> str:
    """Return, for example, "latest" for rank 1 and "2nd latest" for rank 2."""
    if rank == 1:
        return superlative
    suffix = "th" if 11 <= rank % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    return f"{rank:,}{suffix} {superlative}"


def _match_conditions(
    stays: Sequence[Stay], target_time: StartTime | None, max_stays: int | None
) -> Iterator[_Condition]:
    def take_latest(evidence: Evidence, matches: Iterable[Stay], clause: str) -> _Condition:
        return _Condition(evidence, [stay.place for stay in islice(matches, max_stays)], clause)

    latest_first = stays[::-1]
    last = latest_first[0]
    transitions = [
        (stay, origin) for stay, origin in pairwise(latest_first) if origin.place == last.place
    ]
    yield take_latest("recency", latest_first, "")
    yield take_latest(
        "transition", (stay for stay, _ in transitions), f" that followed place {last.label}"
    )
    if target_time is None:
        return

    def filter_by_time(tolerance_minutes: int) -> Iterator[Stay]:
        earliest = target_time.minute - tolerance_minutes
        return (
            stay
            for stay in latest_first
            if (stay.minute - earliest) % MINUTES_PER_DAY <= 2 * tolerance_minutes
        )

    time = format_12_hour_time(target_time.minute)
    yield take_latest("time of day", filter_by_time(60), f" that began within an hour of {time}")
    yield take_latest(
        "time of week",
        (stay for stay in filter_by_time(120) if stay.weekday == target_time.weekday),
        f" that began on a {WEEKDAYS[target_time.weekday]} within two hours of {time}",
    )
    if target_time.start - last.end <= SHORT_GAP_MINUTES:
        yield take_latest(
            "transition",
            (stay for stay, origin in transitions if stay.start - origin.end <= SHORT_GAP_MINUTES),
            f" that followed place {last.label} within {SHORT_GAP_MINUTES} minutes",
        )
