"""The deep baselines, and markov under the paper's protocol."""

import json

import pandas as pd
import pytest
import torch
from support.common import (
    DEVICES,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)
from support.stay_files import make_commuters, write_file
from support.timelines import TOY_DATASET, perturb_splits

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.evaluation.gpt35 import get_published_scores
from llm_mob_local.methods.deep import training
from llm_mob_local.methods.deep.encoding import Encoding
from llm_mob_local.methods.deep.networks import NETWORKS, MobTcast
from llm_mob_local.methods.deep.sizes import SIZES
from llm_mob_local.methods.registry import create_method

DEEP_METHODS = [*NETWORKS]


@pytest.fixture
def _one_epoch(monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", DEEP_METHODS)
def test_deep_baseline_beats_frequency_on_periodic_data(method, device, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 12)
    scoreboard = mob.run(make_commuters(day_count=100), method, device=device)
    assert scoreboard.scores["acc@1"][method] > scoreboard.scores["acc@1"]["frequency"] + 0.25
    for answer in scoreboard.result.predictions:
        assert len({*answer.prediction}) == 8  # every place that there is
        assert answer.probabilities == sorted(answer.probabilities, reverse=True)
        assert sum(answer.probabilities) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("split", "unread", "read"),
    [("test", ["test"], ["train"]), ("valid", ["valid", "test"], ["train"])],
)
def test_weights_do_not_depend_on_the_scored_split(split, unread, read):
    def fit_weights(dataset):
        method = create_method("lstm", {"device": "cpu"})
        method.fit(Examples(dataset, split, method.window))
        return torch.cat([value.flatten() for value in method.network.parameters()])

    assert torch.equal(fit_weights(TOY_DATASET), fit_weights(perturb_splits(TOY_DATASET, unread)))
    assert not torch.equal(fit_weights(TOY_DATASET), fit_weights(perturb_splits(TOY_DATASET, read)))


@pytest.mark.usefixtures("_one_epoch")
@pytest.mark.parametrize("method", DEEP_METHODS)
def test_runs_on_one_user_without_optional_columns(method):
    minimal = make_commuters(user_count=1)[["user", "time", "place"]]
    assert mob.run(minimal, method, targets="loose").scores["samples"][method] > 20


def test_mobtcast_uses_categories_coordinates_and_users_who_share_places():
    stays = pd.DataFrame({"user_id": [*"aabbc"], "location_id": [1, 2, 2, 3, 4], "id": range(5)})
    minimal = MobTcast(Encoding(stays), SIZES["small"])
    assert ("category" in minimal.stays.fields, minimal.where) == (False, None)
    assert [{*row} - {0} for row in minimal.similar.tolist()] == [set(), {1, 2}, {1, 2}, {3}]
    detailed_stays = stays.assign(category="Bar", latitude=1.0, longitude=2.0)
    full = MobTcast(Encoding(detailed_stays), SIZES["small"])
    assert "category" in full.stays.fields
    assert full.where


def test_rejects_small_dataset_and_unsupported_options():
    short_file = write_file(make_commuters(user_count=1, day_count=2).to_csv(index=False))
    assert "too few targets" in run_cli_expecting_error(
        "run", "--dataset", short_file, "--targets", "loose", "--method", "mhsa"
    )
    assert "--size is for --method lstm" in run_cli_expecting_error(
        "run", "--method", "habit", "--size", "large"
    )
    assert "--paper-protocol is for --method markov" in run_cli_expecting_error(
        "run", "--paper-protocol"
    )
    assert "--no-reason is for --method generate" in run_cli_expecting_error(
        "run", "--method", "rank", "--no-reason"
    )


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.slow
def test_lstm_reaches_its_published_row_on_geolife():
    accuracy = mob.run("geolife", "lstm").scores["acc@1"]["lstm"]
    assert accuracy > get_published_scores("geolife", "lstm")["acc@1"] - 0.025


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.parametrize(("name", "pairs"), [("geolife", 3414), ("fsq", 11606)])
def test_markov_reproduces_published_scores_with_paper_protocol(name, pairs):
    run_cli("run", "--dataset", name, "--method", "markov", "--paper-protocol", "--out", "run")
    scores, published = (
        json.loads(run_cli("evaluate", "run", "--json")),
        get_published_scores(name, "markov"),
    )
    assert len(read_prediction_lines("run")) == pairs
    for metric in "acc@1", "acc@5", "f1":
        assert round(scores[metric], 3) == published[metric]


def test_limit_selects_same_samples_with_paper_protocol():
    runs = [mob.run("demo", "markov", limit=50, paper_protocol=value) for value in (True, False)]
    assert runs[0].result.sample_ids.equals(runs[1].result.sample_ids)


@pytest.mark.usefixtures("_one_epoch")
def test_run_records_network_size_and_seed():
    arguments = ["run", "--method", "lstm", "--limit", 4, "--out", "run"]
    run_cli(*arguments)
    assert read_run_record("run")["network"] == SIZES["small"]._asdict()
    assert "seed 0 there, 1 now" in run_cli_expecting_error(*arguments, "--seed", 1)
