"""`--candidates`: the places that `habit` ranks highest, in an order that hides their ranks."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id, Stay
from llm_mob_local.importing.locations.coordinates import EARTH_RADIUS_METRES
from llm_mob_local.methods.habit.method import Habit, HabitSettings
from llm_mob_local.storage.files import compute_sha256

_RANKING_MARGIN = 250  # extra places to rank, which replace the private ones


@dataclass(frozen=True, slots=True)
class Candidate:
    """One entry of a template's `candidates`. A value that the data lacks is None."""

    place: Id
    is_new: bool
    """Whether none of the user's earlier stays is at `place`."""
    description: str | None
    name: str | None
    category: str | None
    latitude: float | None
    longitude: float | None
    distance: float | None
    """Kilometres from the user's last stay."""


class CandidateSelector:
    """Selects `count` places for each question. `habit` reads the whole past, not the window."""

    def __init__(self, count: int, seed: int) -> None:
        self._count = count
        self._seed = seed
        self._habit = Habit(HabitSettings(top_k=count + _RANKING_MARGIN, seed=seed))

    def compute_hash(self) -> str:
        return self._habit.compute_hashes()["code"]

    def fit(self, examples: Examples) -> None:
        self._examples = copy(examples)
        self._examples.window = self._habit.window
        self._habit.fit(self._examples)

    def select_candidates(self, questions: Sequence[Question]) -> dict[Question, list[Candidate]]:
        """Return each question's candidates, without the places that the examples withhold."""
        expanded = [replace(question, past=question.past.expand()) for question in questions]
        rankings = {answer.question_id: answer.places for answer in self._habit.predict(expanded)}
        details = self._examples.get_place_details(set[Id]().union(*rankings.values()))
        return {
            question: self._build_candidates(expanded_question, rankings[question.id], details)
            for question, expanded_question in zip(questions, expanded, strict=True)
        }

    def make_placeholders(self, question: Question) -> list[Candidate]:
        """Return `count` dummy candidates that have every field. It does not need a fit."""
        place = question.past[-1].place
        return [Candidate(place, False, "?", "?", "?", 0.0, 0.0, 0.0)] * self._count

    def _build_candidates(
        self,
        question: Question,
        ranking: list[Id],
        details: Mapping[Id, Mapping[str, Any] | None],
    ) -> list[Candidate]:
        def compute_shuffle_key(place: Id) -> str:
            return compute_sha256(f"{self._seed} {question.id} {place}".encode())

        last_visits = {stay.place: stay for stay in question.past}
        allowed = (place for place in ranking if place in last_visits or details[place] is not None)
        # Only the paper's benchmarks have a pooled place, and their coordinates are not degrees.
        origin = question.past[-1] if self._examples.pooled_place is None else None
        candidates = []
        for place in sorted(islice(allowed, self._count), key=compute_shuffle_key):
            is_new = place not in last_visits
            fields = details[place] if is_new else last_visits[place]._asdict()
            candidates.append(_build_candidate(place, is_new, fields or {}, origin))
        return candidates


def replace_nan[Value](value: Value) -> Value | None:
    """Return None for NaN, which marks a missing value in the table of stays."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _build_candidate(
    place: Id, is_new: bool, fields: Mapping[str, Any], origin: Stay | None
) -> Candidate:
    """`fields` are named as in `Stay`. The distance is measured from `origin`, if there is one."""
    description, category, latitude, longitude = (
        replace_nan(fields.get(field))
        for field in ("description", "category", "latitude", "longitude")
    )
    name = (description or "").removesuffix(category or "").removesuffix(", ")
    distance = _compute_distance_km(origin, latitude, longitude) if origin else None
    return Candidate(
        place, is_new, description or None, name or None, category, latitude, longitude, distance
    )


def _compute_distance_km(
    origin: Stay, latitude: float | None, longitude: float | None
) -> float | None:
    """Return the haversine distance rounded to 10 metres, or None if a coordinate is missing."""
    if origin.latitude is None or origin.longitude is None or latitude is None or longitude is None:
        return None
    start, end = math.radians(origin.latitude), math.radians(latitude)
    longitude_difference = math.radians(longitude - origin.longitude)
    haversine = math.sin((end - start) / 2) ** 2
    haversine += math.cos(start) * math.cos(end) * math.sin(longitude_difference / 2) ** 2
    if math.isnan(haversine):
        return None
    return round(2 * EARTH_RADIUS_METRES / 1000 * math.asin(math.sqrt(min(haversine, 1))), 2)
