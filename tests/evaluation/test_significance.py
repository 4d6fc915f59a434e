"""Paired t-tests, Holm's correction and the coverage of small-sample intervals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_1samp

import llm_mob_local as mob
from llm_mob_local.evaluation.metrics import Outcomes, compute_subset_scores
from llm_mob_local.evaluation.significance import (
    apply_holm_correction,
    compute_p_values,
    find_leaders,
    run_paired_t_test,
)

USERS = np.arange(40).repeat(25)


def make_outcomes(accuracy, rng, top_k=10):
    return Outcomes(USERS, USERS, (rng.random((1, len(USERS))) < accuracy).astype(int), top_k)


def test_holm_correction_matches_hand_computed_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert apply_holm_correction([]) == []


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_correction_is_monotonic_and_bounded_by_bonferroni(p_values):
    pairs = sorted(zip(p_values, apply_holm_correction(p_values), strict=True))
    assert all(raw <= corrected <= min(1, raw * len(pairs)) for raw, corrected in pairs)
    ordered = [corrected for _, corrected in pairs]
    assert ordered == sorted(ordered)


def test_constant_differences_per_user_reduce_to_t_test_on_users():
    user_differences = np.random.default_rng(0).normal(0.3, 1, 40)
    assert run_paired_t_test(user_differences[USERS], USERS) == pytest.approx(
        ttest_1samp(user_differences, 0).pvalue
    )


def test_single_user_or_two_targets_are_not_significant():
    assert run_paired_t_test(np.ones(500), np.zeros(500, int)) == 1
    assert run_paired_t_test(np.ones(2), np.arange(2)) > 0.3
    assert run_paired_t_test(np.zeros(0), np.zeros(0, int)) == 1


def test_family_wise_error_rate_is_controlled():
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(200):  # all 8 methods have the same mean, but their accuracy varies by user
        outcomes = [make_outcomes(rng.uniform(0.2, 0.6, 40)[USERS], rng) for _ in range(8)]
        false_positive_count += min(compute_p_values(outcomes)) < 0.05
    assert false_positive_count <= 14


def test_leaders_significantly_outperform_all_other_rows():
    rng = np.random.default_rng(0)
    rows = [
        make_outcomes(0.2, rng),
        make_outcomes(0.6, rng),
        make_outcomes(0.3, rng),
        make_outcomes(0.6, rng, top_k=1),
    ]
    assert find_leaders(rows, "acc@1") == {1, 3}
    assert find_leaders(rows, "ndcg@10") == {1}
    assert find_leaders(rows[1:], "acc@1") == set()
    # Only the extremes differ significantly.
    close_rows = [make_outcomes(0.4 + step / 50, rng) for step in range(10)]
    assert find_leaders(close_rows, "acc@1") == set()


@pytest.mark.parametrize(
    ("top_ks", "expected_metrics"),
    [
        ((1, 20), {"acc@1"}),
        ((20, 1), {"acc@1"}),
        ((10, 20), {"acc@1", "acc@5", "acc@10", "ndcg@5", "ndcg@10"}),
        ((5, 5), {"acc@1", "acc@5", "ndcg@5", "mrr"}),
    ],
)
def test_only_metrics_defined_for_both_top_ks_are_compared(top_ks, expected_metrics):
    for method, top_k in zip(("frequency", "markov"), top_ks, strict=True):
        mob.run("demo", method, top_k=top_k, limit=40, out=method)
    comparison = mob.compare(["frequency", "markov"])
    (difference,) = comparison.as_dict()["differences"]
    for scores in difference, difference["known_places"]:
        assert {metric for metric, p in scores["p"].items() if p is not None} == expected_metrics
        compared_metrics = {metric for metric in scores["p"] if scores[metric] is not None}
        assert compared_metrics == expected_metrics | {"f1"}
    assert ("MRR grows" in comparison.text()) == ("mrr" not in expected_metrics)


@pytest.mark.parametrize("user_count", [3, 5, 10])
def test_small_sample_intervals_have_nominal_coverage(user_count):
    rng = np.random.default_rng(0)
    users = pd.Categorical(np.arange(user_count).repeat(10))
    covered = []
    for _ in range(400):
        accuracies = rng.beta(4, 6, user_count).repeat(10)  # their mean is 0.4
        ranks = (rng.random((1, len(users))) < accuracies).astype(int)
        low, high = compute_subset_scores(Outcomes(users, users, ranks, 1), None, None)[
            "intervals"
        ]["acc@1"]
        assert 0 <= low <= high <= 1
        covered.append(low <= 0.4 <= high)
    assert 0.925 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("hits_per_user", [0, 4, 10])
def test_two_users_with_equal_scores_get_wilson_interval(hits_per_user):
    users, sample_indices = np.divmod(np.arange(20), 10)
    ranks = (sample_indices[None] < hits_per_user).astype(int)
    scores = compute_subset_scores(Outcomes(pd.Categorical(users), users, ranks, 1), None, None)
    expected = binomtest(2 * hits_per_user, 20).proportion_ci(method="wilson")
    assert scores["intervals"]["acc@1"] == pytest.approx([*expected])
