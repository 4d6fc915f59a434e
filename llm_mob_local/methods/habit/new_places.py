"""Features of the places that a user has not visited, computed from other users' stays."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from llm_mob_local.console.text import format_count
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import MINUTES_PER_DAY, SATURDAY, Id
from llm_mob_local.methods.calibration import NEW_PLACE
from llm_mob_local.methods.habit.city import (
    TIME_SLOT_KERNELS,
    Array,
    City,
    CityView,
    compute_time_slot,
    project_to_mercator,
    subtract_hours,
)
from llm_mob_local.methods.habit.features import CandidateBatch

# The number of new places that the network scores for one question.
SHORTLIST_SIZE = 250
MAX_PAST_STAYS = 200


class NewPlaceEncoder(NamedTuple):
    """Selects a shortlist of new places by a heuristic score, which is also the first feature."""

    city: City
    min_visitors: int

    def encode_questions(self, questions: Sequence[Question]) -> Iterator[CandidateBatch]:
        """Yield a batch per question of one user. `NEW_PLACE` means any place not shortlisted."""
        city_view = CityView(self.city, questions[0].user_id)
        is_allowed = city_view.visitors >= self.min_visitors
        for question in questions:
            codes, features = _compute_shortlist(question, city_view, is_allowed)
            columns = np.zeros((1 + len(features), 1 + len(codes)), np.float32)
            columns[-1, 0] = 1  # the indicator feature of the `NEW_PLACE` row
            for column, feature in zip(columns, features.values(), strict=False):
                column[1:] = feature
            places = np.array([NEW_PLACE, *self.city.place_ids[codes].tolist()], object)
            yield CandidateBatch([question], np.array([len(places)]), places, columns.T)

    def count_other_visitors(self, user_id: Id, place: Id) -> int:
        (code,) = self.city.encode_places([place])
        return int(CityView(self.city, user_id).visitors[code])

    def explain_place(self, question: Question, place: Id) -> str:
        """Return the reason for predicting the new place `place`."""
        stays = format_count(len(question.past), "stay")
        users = format_count(self.count_other_visitors(question.user_id, place), "other user")
        return f"Place {place} had none of the {stays} seen, and visits from {users}."


def _compute_shortlist(
    question: Question, city_view: CityView, is_allowed: Array
) -> tuple[Array, dict[str, Any]]:
    """Return the shortlisted place codes and their features, as arrays or scalars.

    The feature names are only labels. Saved weights depend on the order of the values.
    """
    city = city_view.city
    stays = question.past[-MAX_PAST_STAYS:]
    last_stay = stays[-1]
    visited_codes = city.encode_places(question.past.list_places())

    # The next three arrays have one entry for each distinct place of `stays`.
    last_visits = {stay.place: stay for stay in stays}
    index_by_place = {place: index for index, place in enumerate(last_visits)}
    place_indices = np.array([index_by_place[stay.place] for stay in stays])
    coordinates = [(stay.latitude, stay.longitude) for stay in last_visits.values()]
    recent_codes = city.encode_places(last_visits)
    visit_counts = np.bincount(place_indices)
    points = project_to_mercator(np.array(coordinates, float))

    last_code = recent_codes[place_indices[-1]]
    anchors = points[[place_indices[-1], visit_counts.argmax()], None]
    last_distances, home_distances = city.compute_distances(city.points, anchors)
    cooccurrences = city_view.count_cooccurrences(last_code)
    similar_visitors = city_view.count_similar_visitors(visited_codes)
    scores = 1 / (last_distances + 0.05) + 0.5 / (home_distances + 0.1)
    scores *= city_view.visitors + 100 * similar_visitors + 5 * cooccurrences.astype(np.float32)
    scores[visited_codes] = 0
    codes = np.flatnonzero(is_allowed & (scores > 0))
    if len(codes) > SHORTLIST_SIZE:
        codes = codes[np.argpartition(-scores[codes], SHORTLIST_SIZE)[:SHORTLIST_SIZE]]

    if time := question.time:
        minute, weekday = time.minute, time.weekday
    else:
        minute, weekday = last_stay.end % MINUTES_PER_DAY, last_stay.weekday
    slot = compute_time_slot(minute, weekday)
    slot_visits = city_view.count_slot_visits(codes)
    visits = city_view.visits[codes]
    visitors = city_view.visitors[codes]
    distances = city.compute_distances(city.points[codes], points[:, None])

    hour_differences = subtract_hours(np.array([stay.minute for stay in stays]) / 60, minute / 60)
    stay_weights = {
        "all": np.ones(len(stays), int),
        "recent": 0.8 ** np.arange(len(stays))[::-1],
        "same-hour": np.exp(-(hour_differences**2) / 8),
    }
    place_shares = np.array(
        [np.bincount(place_indices, w) / (w.sum() + 0.1) for w in stay_weights.values()], "f4"
    )
    last_three_codes = recent_codes[np.unique(place_indices[-3:])]
    categories = city.categories[codes]
    category_count = len(city.category_lift_by_previous)
    category_visits = np.bincount(city.categories[recent_codes], visit_counts, category_count)

    features: dict[str, Any] = {
        "heuristic score": np.log(scores[codes] / scores[codes].max(initial=0)),
        "distance from last place": np.log(last_distances[codes] + 0.005),
        "distance from second last place": np.log(distances[place_indices[-2:][0]] + 0.005),
        "distance from most visited place": np.log(home_distances[codes] + 0.005),
        "distance from nearest visited place": np.log(distances.min(axis=0) + 0.005),
    }
    for radius in 0.05, 0.3:
        densities = place_shares @ (1 / (1 + (distances / radius) ** 2))
        for name, density in zip(stay_weights, densities, strict=True):
            features[f"density of {name} stays within {radius}"] = np.log(density + 1e-3)
    features["visitors"] = np.log(visitors)
    features["visits per visitor"] = np.log(visits / visitors)
    for name, kernel in TIME_SLOT_KERNELS.items():
        smoothed_visits = slot_visits @ kernel[slot] + kernel[slot].mean()
        features[f"visit share {name}"] = np.log(smoothed_visits / (visits + 1))
    return codes, features | {
        "transitions from last place": np.log(city_view.count_transitions(last_code)[codes] + 0.2),
        "cooccurrences with last place": np.log(cooccurrences[codes] + 0.2),
        "cooccurrences with last three places": np.log(
            sum(city_view.count_cooccurrences(code)[codes] for code in last_three_codes) + 0.2
        ),
        "similar visitors": np.log(similar_visitors[codes] + 1e-3),
        "similar visitors, by last three places": np.log(
            city_view.count_similar_visitors(last_three_codes)[codes] + 1e-3
        ),
        "user's visits to the category": np.log1p(category_visits[categories]),
        "category lift by time slot": city.category_lift_by_slot[slot, categories],
        "category lift by last category": city.category_lift_by_previous[
            city.categories[last_code], categories
        ],
        "gap after last stay": np.log1p(max(0, time.start - last_stay.end) if time else 0),
        "place count": np.log1p(len(visited_codes)),
        "time of day, sine": np.sin(2 * np.pi * minute / MINUTES_PER_DAY),
        "time of day, cosine": np.cos(2 * np.pi * minute / MINUTES_PER_DAY),
        "is weekend": np.array(weekday >= SATURDAY),
    }
