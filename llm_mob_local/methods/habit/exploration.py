"""Train and run the network that distributes the probability of a new place over real places."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from random import Random

import numpy as np

from llm_mob_local.data.examples import Example
from llm_mob_local.data.questions import Question, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.habit.city import City
from llm_mob_local.methods.habit.city_history import CityHistory
from llm_mob_local.methods.habit.features import CandidateBatch
from llm_mob_local.methods.habit.network import NumpyBackend, run_network
from llm_mob_local.methods.habit.new_places import NewPlaceEncoder
from llm_mob_local.methods.weights import Weights

MIN_EXAMPLES = 200
MAX_EXAMPLES = 8000
MAX_STEPS = 900


def train_on_first_visits(
    timelines: Iterable[list[Example]], encoder: NewPlaceEncoder, cities: CityHistory, seed: int
) -> Weights:
    """Return the network's weights, or {} if there are fewer than `MIN_EXAMPLES` first visits."""
    first_visits = {
        example.stay.id: example
        for examples in timelines
        for example in examples
        if (place := example.stay.place) in encoder.city.place_codes
        and all(stay.place != place for stay in reversed(example.question.past))
    }
    if len(first_visits) < MIN_EXAMPLES:
        return {}
    from llm_mob_local.methods.habit.training import train_network

    def encode_in_city(questions: Sequence[Question], city: City) -> Iterator[CandidateBatch]:
        return encoder._replace(city=city).encode_questions(questions)

    sample = Random(seed).sample([*first_visits.values()], min(len(first_visits), MAX_EXAMPLES))
    examples_by_user = group_by_key(sample, lambda example: example.question.user_id)
    encode = partial(cities.encode_questions, encode_in_city)
    return train_network(examples_by_user.values(), encode, seed, MAX_STEPS)


def predict_new_place_shares(
    encoder: NewPlaceEncoder, weights: Weights, questions: Sequence[Question]
) -> Iterator[dict[Id, float]]:
    """For each question of one user, yield P(place | the target is a new place) by place.

    The remainder belongs to places outside the shortlist. Empty `weights` select the heuristic.
    """
    for batch in encoder.encode_questions(questions):
        if weights:
            log_shares = run_network(weights, batch.features, NumpyBackend(batch.row_counts))
        else:
            log_shares = batch.features[:, 0] - np.logaddexp.reduce(batch.features[:, 0])
        yield dict(zip(batch.places[1:], np.exp(log_shares[1:]).tolist(), strict=True))
