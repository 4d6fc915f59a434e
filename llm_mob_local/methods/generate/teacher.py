"""Soft labels for fine-tuning: `habit`'s probabilities for the places that a prompt shows."""

import logging
from collections.abc import Sequence
from random import Random

import numpy as np

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.habit.city_history import CityHistory
from llm_mob_local.methods.habit.network import HabitScorer
from llm_mob_local.methods.habit.training import train_on_habits

log = logging.getLogger(__name__)

MAX_EXAMPLES = 12_000
TEMPERATURE = 0.7  # greedy decoding sums the places that share a first digit, so sharpen the best


class Teacher:
    """`habit`'s network, fitted on the training stays of `examples` and within their window."""

    def __init__(self, examples: Examples, seed: int) -> None:
        log.info("Fitting habits, for the training labels.")
        timelines, rng = examples.build_training_examples(seed), Random(seed)
        rate = MAX_EXAMPLES / sum(map(len, timelines))
        samples = [[example for example in group if rng.random() < rate] for group in timelines]
        cities = CityHistory(examples.sample_population_stays(), examples.get_fit_starts())
        weights = train_on_habits([*filter(None, samples)], examples.pooled_place, cities, seed)
        self._scorer = HabitScorer(weights, examples.pooled_place, cities, frozenset())

    def predict_probabilities(
        self, questions: Sequence[Question]
    ) -> dict[Question, dict[Id, float]]:
        """Return a distribution over the places in each question's past. All are of one user."""
        (logits,) = self._scorer.score([questions])
        distributions = {}
        for question in questions:
            places = question.past.list_places()
            scores = np.array([logits[question].get(place, -np.inf) for place in places])
            scores /= TEMPERATURE
            probabilities = np.exp(scores - np.logaddexp.reduce(scores))
            distributions[question] = dict(zip(places, probabilities.tolist(), strict=True))
        return distributions
