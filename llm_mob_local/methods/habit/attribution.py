"""Measure which evidence raised a place's score, by ablating groups of the network's features."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from llm_mob_local.console.text import format_count
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.habit.features import CandidateBatch
from llm_mob_local.methods.habit.network import NumpyBackend, run_network
from llm_mob_local.methods.reasons import Attribution, Evidence
from llm_mob_local.methods.weights import Weights

# Matched against whole feature names. A feature that combines two conditions is in both groups.
_FEATURE_PATTERNS: dict[Evidence, str] = {
    "recency": r"(decay|recent), .*|same date|last visited .*|\w+ since last visit",
    "frequency": r"uniform",
    "transition": r"(recent, |second-order )?transition(, .*)?",
    "time of day": r"(.*, )?(minute|hour|period)(, .*)?",
    "time of week": r"(.*, )?weekday",
    "proximity": r"distance from .*",
    "popularity": r".*visitor.*|visit share in time slot|transitions from last place",
}
_NEARBY_SHARE = 0.25  # of the user's places, by distance from the last stay


def attribute_scores(
    weights: Weights, batch: CandidateBatch, places: Sequence[Id], visitor_counts: Mapping[Id, int]
) -> dict[Id, Attribution]:
    """Return an attribution for each of `places`, for the single question of `batch`.

    `visitor_counts` has the number of other visitors of those places for which it may be stated.
    """
    distances = batch.features[1:, batch.feature_names.index("distance from last stay")]
    # Without coordinates all distances are equal, and no place is nearby.
    nearby_places = set(batch.places[1:][distances < np.quantile(distances, _NEARBY_SHARE)])
    attributions = {}
    for place, gains in compute_evidence_gains(weights, batch, places).items():
        extra_facts: dict[Evidence, str] = {}
        if place in nearby_places and place != batch.questions[0].past[-1].place:
            extra_facts["proximity"] = "a position near the last stay"
        if count := visitor_counts.get(place):
            extra_facts["popularity"] = f"visits from {format_count(count, 'other user')}"
        attributions[place] = Attribution(gains, extra_facts)
    return attributions


def compute_evidence_gains(
    weights: Weights, batch: CandidateBatch, places: Sequence[Id]
) -> dict[Id, dict[Evidence, float]]:
    """Return the gains of each of `places`, for the single question of `batch`.

    A gain is the fall in the place's log-probability when one group of its features is replaced
    by the mean over the user's places. A place that has no row in `batch` has no gains.
    """
    features = batch.features
    row_by_place = {place: row for row, place in enumerate(batch.places.tolist())}
    groups = group_feature_columns(tuple(batch.feature_names))
    mean_features = features[1:].mean(axis=0)  # row 0 is not a place
    backend = NumpyBackend(np.full(1 + len(groups), len(features)))
    gains: dict[Id, dict[Evidence, float]] = {place: {} for place in places}
    for place in gains.keys() & row_by_place.keys():
        row = row_by_place[place]
        variants = np.repeat(features[None], 1 + len(groups), axis=0)  # the first stays unchanged
        for variant, columns in zip(variants[1:], groups.values(), strict=True):
            variant[row, columns] = mean_features[columns]
        scores = run_network(weights, variants.reshape(-1, features.shape[1]), backend)
        original, *ablated = scores.reshape(len(variants), -1)[:, row].tolist()
        gains[place] = {
            evidence: original - score for evidence, score in zip(groups, ablated, strict=True)
        }
    return gains


@cache
def group_feature_columns(feature_names: tuple[str, ...]) -> dict[Evidence, list[int]]:
    return {
        evidence: [index for index, name in enumerate(feature_names) if re.fullmatch(pattern, name)]
        for evidence, pattern in _FEATURE_PATTERNS.items()
    }
