"""Answer the questions that share one past, with the weights that `training.py` returns."""

from collections.abc import Sequence

import numpy as np

from llm_mob_local.data.questions import Question
from llm_mob_local.methods.base import floor_probability
from llm_mob_local.methods.days.answer import MAX_LISTED_PLACES, DayAnswer
from llm_mob_local.methods.days.cell_features import CellEncoder
from llm_mob_local.methods.days.decoding import compute_affinities, decode_day
from llm_mob_local.methods.days.features import PlaceEncoder
from llm_mob_local.methods.days.records import Array, Records, convert_times
from llm_mob_local.methods.habit.network import NumpyBackend, run_network, use_one_blas_thread
from llm_mob_local.methods.weights import Weights


@use_one_blas_thread
def predict_cells(weights: Weights, questions: Sequence[Question], seed: int) -> list[DayAnswer]:
    encoder = CellEncoder(Records.from_stays(questions[0].past))
    affinities = compute_affinities(encoder.count_transitions(), encoder.proximities)
    answers = []
    for question in questions:
        probabilities = _compute_probabilities(weights, encoder, question)
        rng = np.random.default_rng([abs(seed), abs(question.slots[0].day)])
        codes = decode_day(probabilities, encoder.proximities, affinities, rng)
        answers.append(DayAnswer(question.id, encoder.places[codes].tolist()))
    return answers


@use_one_blas_thread
def predict_itineraries(weights: Weights, questions: Sequence[Question]) -> list[DayAnswer]:
    encoder = PlaceEncoder(Records.from_stays(questions[0].past))
    answers = []
    for question in questions:
        probabilities = _compute_probabilities(weights, encoder, question)
        codes = np.argsort(-probabilities, axis=1, kind="stable")[:, :MAX_LISTED_PLACES]
        places = encoder.places[codes]
        shares = np.take_along_axis(probabilities, codes, axis=1)
        listed = [
            dict(zip(slot_places, map(floor_probability, slot_shares), strict=True))
            for slot_places, slot_shares in zip(places.tolist(), shares.tolist(), strict=True)
        ]
        answers.append(DayAnswer(question.id, places[:, 0].tolist(), listed))
    return answers


def _compute_probabilities(weights: Weights, encoder: PlaceEncoder, question: Question) -> Array:
    """Return [slots, places]. A place that is not one of a slot's candidates has 0."""
    codes, features, shares = encoder.encode_day(*convert_times(question.slots))
    slot_count, row_count, width = features.shape
    if weights:
        backend = NumpyBackend(np.full(slot_count, row_count))
        logits = run_network(weights, features.reshape(-1, width), backend)
        shares += weights["network_share"] * (np.exp(logits).reshape(shares.shape) - shares)
    probabilities = np.zeros((slot_count, len(encoder.places)))
    np.put_along_axis(probabilities, codes, shares[:, :-1], axis=1)
    return probabilities
