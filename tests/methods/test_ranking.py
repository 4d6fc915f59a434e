"""End-to-end tests of `rank`, `habit` and `blend`, and unit tests of their calibration."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.common import (
    DEVICES,
    load_test_scorer,
    make_small_vocabulary,
    open_checkpoint,
    read_prediction_lines,
    read_run_record,
    run_cli,
)
from support.timelines import (
    make_questions_at,
    make_random_dataset,
    make_random_stays,
    make_split_questions,
)
from support.tiny_models import build_model
from transformers import AutoModelForCausalLM

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Past, Window
from llm_mob_local.methods.calibration import NEW_PLACE, Calibration, Choice
from llm_mob_local.methods.rank.scorer import WindowEncoder
from llm_mob_local.methods.rank.timeline import TimelineEncoder
from llm_mob_local.methods.registry import create_method


def assert_valid_answer(answer, allowed_places, top_k=10):
    places = answer["prediction"]
    probabilities = answer["probabilities"]
    assert (
        len(places)
        == len(set(places))
        == len(probabilities)
        == min(top_k, len(set(allowed_places)))
    )
    assert set(places) <= set(allowed_places)
    assert probabilities == sorted(probabilities, reverse=True)
    assert 0 < sum(probabilities) < 1


def assert_valid_run(run, dataset, top_k=10, other_places=()):
    stays = dataset.stays
    for line in read_prediction_lines(run):
        earlier = stays[(stays["user_id"] == line["user_id"]) & (stays["id"] < line["sample_id"])]
        assert_valid_answer(line, [*earlier["location_id"], *other_places], top_k)


def read_scores(run):
    return json.loads(run_cli("evaluate", run, "--json"))


@pytest.mark.slow
def test_rank_with_pretrained_model_beats_frequency(smollm, demo, monkeypatch):
    monkeypatch.setattr("llm_mob_local.data.examples.MAX_HELD_OUT_EXAMPLES", 100)
    table = run_cli("run", "--method", "rank", "--limit", 100, "--out", "run")
    run_cli("run", "--method", "frequency", "--limit", 100, "--out", "counted")
    assert read_scores("run")["acc@1"] > read_scores("counted")["acc@1"] + 0.1
    assert_valid_run("run", demo)
    assert f"{read_scores('run')['calibration_error']:.3f}" in table
    assert run_cli("evaluate", "run") == table
    assert read_run_record("run")["config"]["whole_past"]


def test_language_model_added_equals_blend_minus_habit(tiny, demo):
    run_cli("run", "--method", "habit", "--out", "habit")
    table = run_cli("run", "--method", "blend", "--model", tiny, "--out", "blend")
    assert read_run_record("habit")["model"] is None
    assert read_scores("habit")["acc@1"] > 0.7
    assert read_scores("habit")["calibration_error"] < 0.05
    training_places = demo.stays.query("split != 'test'")["location_id"].unique()
    assert_valid_run("habit", demo, other_places=training_places)
    assert_valid_run("blend", demo, other_places=training_places)

    (difference,) = json.loads(run_cli("compare", "habit", "blend", "--json"))["differences"]
    added = read_scores("blend")["language_model_added"]
    for scope in difference, difference["known_places"], difference["new_places"]:
        del scope["p"]
    assert added == {key: difference[key] for key in added}
    assert abs(added["acc@1"]) < 0.02  # calibration gives a random model almost no weight
    assert re.search(r"The language model added.*\n.*\nall targets +[+-]\d\.\d \[", table)


def test_history_option_limits_candidates_to_the_window(tiny, demo):
    run_cli("run", "--method", "rank", "--model", tiny, "--history", 30, "--out", "run")
    tokens = read_run_record("run")["tokens"]
    assert tokens["cached"] > 0.75 * tokens["prompt"]  # each history is read once
    windows = {q.id: q.past for q in make_split_questions(demo, window=Window(history=30))}
    for line in read_prediction_lines("run"):
        assert_valid_answer(line, [stay.place for stay in windows[line["sample_id"]]])


def test_resumed_and_smaller_runs_give_the_same_answers(tiny, demo):
    arguments = ["run", "--method", "rank", "--model", tiny, "--no-target-time", "--top-k", 3]
    run_cli(*arguments, "--dtype", "float32", "--limit", 90, "--out", "run")
    expected_lines = read_prediction_lines("run")
    predictions = Path("run/predictions.jsonl")
    assert_valid_run("run", demo, 3)
    predictions.write_text(predictions.read_text()[:3000])
    run_cli(*arguments, "--dtype", "float32", "--limit", 90, "--out", "run")
    run_cli(*arguments, "--dtype", "float32", "--limit", 15, "--out", "part")
    by_id = {line["sample_id"]: line for line in expected_lines}
    for line in read_prediction_lines("run") + read_prediction_lines("part"):
        approximate = pytest.approx(line["probabilities"], abs=1e-4)
        assert by_id[line["sample_id"]] == line | {"probabilities": approximate}


def test_gpt_35_comparison_notes_training_and_whole_past(benchmarks, monkeypatch):
    monkeypatch.setattr("llm_mob_local.data.examples.MAX_TRAINING_STAYS", 500)
    table = run_cli(
        "run", "--method", "habit", "--dataset", "geolife", "--split", "test", "--limit", 5
    )
    (run,) = Path("runs").iterdir()
    for text in table, run_cli("compare", "gpt-3.5:geolife/top10", run):
        normalized = " ".join(text.split())
        assert "Unlike GPT-3.5, habit was trained" in normalized
        assert "habit could see all earlier stays" in normalized


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("whole_past", [True, False])
def test_single_pass_logits_match_transformers_per_target(
    tmp_path, architecture, whole_past, device
):
    checkpoint = open_checkpoint(build_model(tmp_path, architecture))
    stays = make_random_stays(120, 20)
    questions = make_questions_at(stays, range(45, 120, 4))
    if not whole_past:
        questions = [
            replace(q, past=Past(stays, range(30), range(q.id - 2, q.id))) for q in questions
        ]
    windows = WindowEncoder(
        TimelineEncoder(make_small_vocabulary(), checkpoint.tokenizer, 9999), None
    )
    encoded = [window for window, _ in windows.encode(questions)]
    scored = load_test_scorer(checkpoint, device=device).score([window.text for window in encoded])
    assert bool(scored.cached_tokens) != whole_past

    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    probes = [(window.text.tokens, probe) for window in encoded for probe in window.text.probes]
    for (tokens, probe), logits in zip(probes, scored.logits, strict=True):
        expected = model(torch.tensor([tokens[: probe.length]])).logits[0, -1, probe.tokens]
        assert logits == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.mark.parametrize("method", ["rank", "habit"])
def test_long_timeline_ranks_old_places_last(tiny, method):
    dataset = make_random_dataset(user_count=1, count=4000, place_count=700)
    instance = create_method(method, {"top_k": 999} | ({"model": tiny} if method == "rank" else {}))
    instance.fit(Examples(make_random_dataset(user_count=2, count=100, place_count=9)))
    stays = dataset.timelines[0]
    questions = [
        replace(question, user_id="new") for question in make_questions_at(stays, [3500, 3999])
    ]
    for question, answer in zip(questions, instance.predict(questions), strict=True):
        line = {"prediction": answer.places, "probabilities": answer.probabilities}
        assert_valid_answer(line, question.past.list_places(), 999)
        assert (
            answer.places[-50:] == question.past.list_places()[-50:]
        )  # older than the stays that it reads


def generate_choices(sharpness, count=3000):
    """Yield choices from two scorers: the true logits times `sharpness`, and random noise."""
    rng = np.random.default_rng(0)
    (question,) = make_questions_at(make_random_stays(60, 5), [59])
    choices = [*range(5), NEW_PLACE]
    for _ in range(count):
        true_values, noise = rng.normal(size=(2, 6)) * 1.5
        truth = choices[(true_values + rng.gumbel(size=6)).argmax()]
        scorers = [
            dict(zip(choices, logits, strict=True)) for logits in (true_values * sharpness, noise)
        ]
        yield (
            Choice.from_logits(question, scorers),
            truth,
            np.exp(true_values) / np.exp(true_values).sum(),
        )


@pytest.mark.parametrize("sharpness", [0.5, 1, 3])
def test_calibration_recovers_the_true_probabilities(sharpness):
    cases = list(generate_choices(sharpness))
    calibration = Calibration.fit(2, [(case, truth) for case, truth, _ in cases])
    errors = [
        calibration.predict_probabilities(case) - true_values[case.places]
        for case, _, true_values in cases
    ]
    assert np.abs(errors).mean() < 0.01


@given(st.lists(st.integers(-20, 20), min_size=6, max_size=6, unique=True), st.integers(0, 9))
def test_calibration_preserves_the_order_of_a_single_scorer(logits, truth):
    scorers = dict(zip([*range(5), NEW_PLACE], logits, strict=True))
    case = Choice.from_logits(*make_questions_at(make_random_stays(60, 5), [59]), [scorers])
    probabilities = Calibration.fit(1, [(case, truth)] * 50).predict_probabilities(case)
    by_logit = probabilities[np.argsort([scorers[place] for place in case.places])]
    assert (np.diff(by_logit) >= 0).all()
