"""The evaluator reproduces the paper's published scores."""

import json

import pytest
from support.common import run_cli, run_cli_expecting_error

from llm_mob_local.evaluation.gpt35 import get_published_scores
from llm_mob_local.evaluation.metrics import METRICS

pytestmark = pytest.mark.usefixtures("benchmarks")


def evaluate_as_json(run):
    return json.loads(run_cli("evaluate", run, "--json"))


def find_row(table, name):
    return next(line for line in table.splitlines() if line.startswith(f"{name}  "))


@pytest.mark.parametrize(
    "name", ["fsq/top1", "fsq/top10_wot", "geolife/top1", "geolife/top10", "geolife/top10_wot"]
)
def test_released_predictions_reproduce_published_scores(name):
    scores = evaluate_as_json(f"gpt-3.5:{name}")
    expected = get_published_scores(*name.split("/"))
    if name == "geolife/top10_wot":
        expected["acc@10"] = 0.874  # 87.37, which the paper prints as 87.3
    for metric in {*METRICS} - {"acc@20", "ndcg@5", "mrr"}:  # the paper reports none of these
        assert (scores[metric] and round(scores[metric], 3)) == expected[metric], metric


@pytest.mark.parametrize(
    ("name", "target_count", "accuracy"), [("geolife", 2669, 0.491), ("fsq", 11113, 0.269)]
)
def test_known_places_scope_has_expected_count_and_accuracy(name, target_count, accuracy):
    known_scores = evaluate_as_json(f"gpt-3.5:{name}/top1")["known_places"]
    assert (known_scores["samples"], round(known_scores["acc@1"], 3)) == (target_count, accuracy)


@pytest.mark.parametrize(
    ("name", "markov", "frequency", "chance", "ceiling"),
    [
        ("geolife", [0.249, 0.385, 0.401], "36.6", "84.2", "88.4"),
        ("fsq", [0.169, 0.346, 0.388], "24.4", "57.9", "80.9"),
    ],
)
def test_baselines_have_expected_scores_on_full_test_split(
    name, markov, frequency, chance, ceiling
):
    run_cli("run", "--dataset", name, "--method", "markov", "--out", "run")
    table = run_cli("run", "--dataset", name, "--method", "frequency")
    scores = evaluate_as_json("run")
    assert [round(scores[metric], 3) for metric in METRICS[:3]] == markov
    assert find_row(table, "frequency").split()[1] == frequency
    assert chance in find_row(table, "chance")
    assert ceiling in find_row(table, "ceiling")


def test_gpt35_is_scored_on_same_samples_as_run():
    table = run_cli(
        "run", "--dataset", "geolife", "--method", "markov", "--limit", 50, "--out", "run"
    )
    comparison = json.loads(run_cli("compare", "run", "gpt-3.5:geolife/top10", "--json"))
    assert (comparison["samples"], comparison["left_out"]["unshared"]) == (50, 3409)
    assert (
        find_row(table, "GPT-3.5 top10").split()[2] == f"{100 * comparison['runs'][1]['acc@1']:.1f}"
    )
    assert "top1 " not in table.partition("Accuracies")[0]


def test_fsq_top10_has_published_scores_only():
    table = run_cli("run", "--dataset", "fsq", "--method", "frequency", "--limit", 30)
    scored_section, _, published_section = table.partition("Published figures only")
    assert find_row(scored_section, "GPT-3.5 top1")
    assert find_row(scored_section, "GPT-3.5 top10_wot")
    assert "24.6" in find_row(published_section, "GPT-3.5 top10")
    assert evaluate_as_json("gpt-3.5:fsq/top10")["published_only"]
    assert "never released" in run_cli_expecting_error(
        "compare", "gpt-3.5:fsq/top1", "gpt-3.5:fsq/top10"
    )


def test_samples_with_conflicting_truths_are_excluded_from_paired_tests():
    references = "gpt-3.5:geolife/top1", "gpt-3.5:geolife/top10"
    assert json.loads(run_cli("compare", *references, "--json"))["samples"] == 3459 - 23
    assert "23 samples are left out" in run_cli("compare", *references)


def test_gpt35_fault_shares_match_counts_in_archive():
    scores = evaluate_as_json("gpt-3.5:fsq/top10_wot")
    assert scores["invalid_json"] == pytest.approx(29 / 12141)
    assert scores["repeated_place"] == pytest.approx(1901 / 12141)
    assert 0 < scores["unlisted_place"] < 1
