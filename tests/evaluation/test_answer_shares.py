"""The shares of faulty answers, against hand computations."""

from llm_mob_local.evaluation.answer_shares import compute_answer_shares
from llm_mob_local.evaluation.tasks.next_place import Prediction


def make_prediction(places, **fields):
    return Prediction(sample_id=0, user_id=0, truth=1, prediction=places, reason="", **fields)


def test_shares_match_hand_computed_values():
    predictions = [
        make_prediction([], first_shown=1),
        make_prediction([1, 1, 1], first_shown=1),
        make_prediction([9, 1, 9], first_shown=1, unlisted=[9, 9]),
        make_prediction([1, 2], first_shown=1),
    ]
    assert compute_answer_shares(predictions) == {
        "invalid_json": 1 / 4,
        "repeated_place": 2 / 4,
        "unlisted_place": 1 / 4,
        "first_shown": 2 / 4,
    }


def test_unrecorded_shares_are_omitted():
    assert "first_shown" not in compute_answer_shares([make_prediction([1])])
    assert compute_answer_shares([]) == {}
