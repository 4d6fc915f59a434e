"""The metrics of start times and of days, on cases worked by hand."""

from itertools import product
from math import exp, sqrt

import numpy as np
import pandas as pd
import pytest

from llm_mob_local.data.sequence_metrics import compute_distances, compute_dtw, compute_geo_bleu
from llm_mob_local.evaluation.metrics import compute_scores
from llm_mob_local.evaluation.sample_values import SampleValues
from llm_mob_local.evaluation.tasks.start_time import StartPrediction, tabulate_start_errors
from llm_mob_local.methods.start_time.answer import StartAnswer


def get_distances(predicted_x, true_x):
    """Return the distances of one day whose cells are in one row of the grid."""
    predicted, truth = (np.array([[(x, 0) for x in xs]]) for xs in (predicted_x, true_x))
    return compute_distances(predicted, truth)


@pytest.mark.parametrize(
    ("predicted", "truth", "max_order", "expected"),
    [
        ([1, 5, 9, 2], [1, 5, 9, 2], 3, 1),
        ([0], [2], 3, exp(-1)),  # a day of one point has only unigrams
        ([0, 4], [4, 0], 1, 1),  # unigrams ignore the order
        ([0, 4], [4, 0], 3, sqrt(exp(-4))),
        ([0, 0], [0, 2], 3, sqrt((1 + exp(-1)) / 2 * exp(-1))),  # a point is matched once
        ([0, 3], [2, 5], 1, (exp(-0.5) + exp(-2.5)) / 2),  # greedy, though (0, 2), (3, 5) is better
        ([0, 0, 0, 0], [0, 0, 0, 900], 3, (3 / 4 * 2 / 3 * 1 / 2) ** (1 / 3)),
        ([0] * 6, [0] * 5 + [900], 5, (1 / 6) ** (1 / 5)),
        ([0, 0], [9000, 9000], 3, 0),
    ],
)
def test_geo_bleu(predicted, truth, max_order, expected):
    assert compute_geo_bleu(get_distances(predicted, truth), max_order) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("predicted", "truth", "kilometres"),
    [
        ([0], [3], 1.5),
        ([0, 0, 6], [0, 6, 6], 0),
        ([0, 0], [8, 0], 4),  # the path cannot skip the start of the truth
        ([0, 2, 4], [1, 3, 5], 1.5),
    ],
)
def test_dtw(predicted, truth, kilometres):
    assert compute_dtw(get_distances(predicted, truth)) == pytest.approx([kilometres])


def test_distances_are_euclidean():
    assert compute_distances(np.array([[(1, 1)]]), np.array([[(4, 5)]])).item() == 5


def test_batched_geo_bleu_equals_matching_one_day_at_a_time():
    def match_ngrams(distances, order):
        starts = range(len(distances) - order + 1)
        pairs = sorted(
            (sum(distances[row + step, column + step] for step in range(order)), row, column)
            for row, column in product(starts, starts)
        )
        proximities = []
        while pairs:
            distance, row, column = pairs[0]
            proximities.append(exp(-distance / 2))
            pairs = [pair for pair in pairs if pair[1] != row and pair[2] != column]
        return np.mean(proximities)

    days = compute_distances(*np.random.default_rng(0).uniform(0, 6, (2, 20, 7, 2)))
    expected = [np.prod([match_ngrams(day, n) for n in range(1, 6)]) ** 0.2 for day in days]
    assert compute_geo_bleu(days, 5) == pytest.approx(expected)


def test_day_metrics_weight_users_equally():
    rows = pd.DataFrame({"user": ["a", "a", "a", "b"], "dtw": [1.0, 2, 3, 10]})
    assert compute_scores(SampleValues.from_rows(rows), ())["dtw"] == pytest.approx(6)


def test_start_metrics():
    quantiles = [*range(10, 200, 10)]  # the median is 100, and the 80% interval is 20 to 180
    predictions = [
        StartPrediction(index, "a", truth, 40, quantiles)
        for index, truth in enumerate([100, 101, 19, 180])
    ]
    rows = tabulate_start_errors(predictions)
    assert rows["within_60_minutes"].tolist() == [True, False, True, False]
    assert rows["coverage_80"].tolist() == [True, True, False, True]
    # At the median, each side's losses sum to 10 * (9 * 1 + 8 * 2 + ... + 1 * 9) / 20 = 82.5.
    assert rows["crps"][0] == pytest.approx(2 * 165 / 19)
    scores = compute_scores(SampleValues.from_rows(rows), ())
    assert (scores["within_60_minutes"], scores["median_error"]) == (0.5, 40.5)


def test_crps_of_a_single_time_is_its_absolute_error():
    prediction = StartPrediction.from_answer("a", 500, StartAnswer.from_gaps(0, [380]))
    assert tabulate_start_errors([prediction])["crps"][0] == pytest.approx(120)


def test_likeliest_gap_is_the_center_of_the_fullest_two_hours():
    answer = StartAnswer.from_gaps(0, [10, 500, 530, 620, 2000], [2, 1, 1, 1, 2])
    assert (answer.likeliest, answer.median, answer.interval) == (560, 530, (10, 2000))


def test_interval_of_a_median_resamples_users():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(40), 25)
    rows = pd.DataFrame({"user": users, "median_error": 100 * users + rng.integers(9, size=1000)})
    scores = compute_scores(SampleValues.from_rows(rows), ())
    low, high = scores["intervals"]["median_error"]
    assert scores["median_error"] == rows["median_error"].median()
    assert 1200 < low < 1600 < 2300 < high < 2700
