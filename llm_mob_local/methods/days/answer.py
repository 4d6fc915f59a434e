"""The places of one day's half hours."""

from collections import Counter
from itertools import batched
from typing import NamedTuple

from llm_mob_local.data.stays import Id

MAX_LISTED_PLACES = 10
"""For each slot of `DayAnswer.probabilities`."""


class DayAnswer(NamedTuple):
    """The prediction for each of a question's `slots`, in their order.

    Attributes:
        question_id: The `id` of the question.
        places: One place for each slot.
        probabilities: For an itinerary, each slot's probability by place, given that the slot has
            a stay. The remainder belongs to places that are not listed.
    """

    question_id: int
    places: list[Id]
    probabilities: list[dict[Id, float]] | None = None

    def list_probabilities(self) -> list[dict[Id, float]]:
        """Return `probabilities`, or without them, 1 for each of `places`."""
        return self.probabilities or [{place: 1.0} for place in self.places]

    def rank_places_by_hour(self) -> list[list[tuple[Id, float]]]:
        """For a whole day, return each hour's places with their mean probability, best first."""
        rankings = []
        for first_half, second_half in batched(self.list_probabilities(), 2, strict=True):
            totals = Counter(first_half) + Counter(second_half)
            rankings.append([(place, total / 2) for place, total in totals.most_common()])
        return rankings
