"""Metrics and their bootstrap intervals, against hand computations and scikit-learn."""

import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from llm_mob_local.evaluation.metrics import (
    METRICS,
    Outcomes,
    compute_bound_outcomes,
    compute_calibration_error,
    compute_scores,
)
from llm_mob_local.evaluation.tasks.next_place import Prediction, tabulate_predictions


def make_outcomes(rows, top_k=10):
    """Build outcomes from (user, truth, places) tuples."""
    predictions = [
        Prediction(sample_id=index, user_id=user, truth=truth, prediction=places, reason="")
        for index, (user, truth, places) in enumerate(rows)
    ]
    return Outcomes.from_rows(tabulate_predictions(predictions), top_k)


def test_metrics_match_hand_computed_values():
    rows = [(1, 5, [5, 6]), (1, 6, [5, 5, 6, 6]), (2, 1, [2, 3, 4, 5, 6, 7, 1]), (2, 5, [])]
    scores = compute_scores(make_outcomes(rows), unknown_places={1})
    ndcg_scores = (1 + 1 / 2) / 4, (1 + 1 / 2 + 1 / 3) / 4
    assert [scores[metric] for metric in METRICS] == pytest.approx(
        [1 / 4, 2 / 4, 3 / 4, None, 2 / 4 * 0.5, *ndcg_scores, (1 + 1 / 3 + 1 / 7) / 4]
    )
    known_scores = scores["known_places"]
    assert (known_scores["samples"], known_scores["acc@1"]) == (3, pytest.approx(1 / 3))


@pytest.mark.parametrize(
    ("top_k", "expected_metrics"),
    [
        (1, {"acc@1", "f1", "mrr"}),
        (7, {"acc@1", "acc@5", "f1", "ndcg@5", "mrr"}),
        (20, set(METRICS)),
    ],
)
def test_metrics_with_cutoff_above_top_k_are_null(top_k, expected_metrics):
    scores = compute_scores(make_outcomes([(1, 5, [5]), (2, 5, [6])], top_k), ())
    assert {metric for metric in METRICS if scores[metric] is not None} == expected_metrics
    assert {metric for metric in METRICS if scores["intervals"][metric]} == expected_metrics


def test_single_user_has_no_interval_and_empty_scope_has_no_score():
    scores = compute_scores(make_outcomes([(1, 1, [1])]), {1})
    assert (scores["acc@1"], scores["intervals"]["acc@1"]) == (1, None)
    assert (scores["known_places"]["samples"], scores["known_places"]["acc@1"]) == (0, None)


SMALL_INT = st.integers(0, 5)


@given(
    st.lists(
        st.tuples(SMALL_INT, SMALL_INT, st.lists(SMALL_INT, max_size=3)), min_size=1, max_size=30
    )
)
def test_f1_matches_scikit_learn(rows):
    truths = [truth for _, truth, _ in rows]
    first_places = [places[0] if places else -1 for _, _, places in rows]
    expected = f1_score(truths, first_places, average="weighted", zero_division=0)
    assert compute_scores(make_outcomes(rows), ())["f1"] == pytest.approx(expected)


def test_intervals_resample_users_not_targets():
    """With 100 users whose accuracy is 0 or 1, the interval is that of 100 Bernoulli trials."""
    rows = [(user, 1, [user % 2]) for user in range(100) for _ in range(50)]
    low, high = compute_scores(make_outcomes(rows), ())["intervals"]["acc@1"]
    assert (low, high) == pytest.approx([0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05], abs=0.015)


def test_differences_are_paired():
    """Accuracy varies widely between users, but improves by exactly 0.1 for each."""
    worse, better = (
        make_outcomes([(user, 1, [int(n < user + gain)]) for user in range(9) for n in range(10)])
        for gain in (0, 1)
    )
    difference = compute_scores(better, (), baseline=worse)
    assert [difference["acc@1"], *difference["intervals"]["acc@1"]] == pytest.approx([0.1] * 3)


@pytest.mark.parametrize("truth", [3, 99])
def test_chance_and_ceiling_equal_mean_and_maximum_over_permutations(truth):
    rows = pd.DataFrame({"user": [1], "truth": [truth]})
    is_candidate = np.array([truth in range(1, 7)])
    chance, ceiling = (
        compute_scores(bound, ())
        for bound in compute_bound_outcomes(rows, is_candidate, np.array([6]), 10)
    )
    shuffled = compute_scores(
        make_outcomes([(1, truth, order) for order in permutations(range(1, 7))]), ()
    )
    for metric in ("acc@1", "acc@5", "acc@10", "ndcg@5", "ndcg@10", "mrr"):
        assert np.isclose(chance[metric], shuffled[metric])
        assert ceiling[metric] == math.ceil(shuffled[metric])


def test_calibration_error_matches_hand_computed_value():
    probabilities = [0.92, 1.0, 0.25, 0.25]
    hits = [True, False, False, True]
    assert compute_calibration_error(probabilities, hits) == pytest.approx((0.46 + 0.25) / 2)
