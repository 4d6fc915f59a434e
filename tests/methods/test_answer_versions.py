"""Each method's answers are pinned together with the key that runs and cached fits depend on.

After incrementing an `answer_version` or `FIT_VERSION`, rewrite `pinned_answers.json` with:

    UPDATE_PINNED_ANSWERS=1 pytest tests/methods/test_answer_versions.py
"""

import json
import os
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pytest
import torch
from support.common import ROOT
from support.stay_files import make_commuters, make_diary, make_humob_rows
from support.timelines import make_random_dataset, make_split_questions

import llm_mob_local as mob
from llm_mob_local.applications.predictor.fits import FIT_VERSION
from llm_mob_local.data.examples import Examples
from llm_mob_local.methods.deep import training as deep_training
from llm_mob_local.methods.deep.method import DeepBaseline
from llm_mob_local.methods.habit import exploration
from llm_mob_local.methods.markov import Markov
from llm_mob_local.methods.registry import METHODS, METHODS_BY_TASK, create_method
from llm_mob_local.methods.start_time.answer import MEDIAN_INDEX

PINS_PATH = Path(__file__).with_name("pinned_answers.json")
DATASET = replace(make_random_dataset(user_count=3, count=50, place_count=20), rule="loose")
MODEL_OPTIONS = {"model": ROOT / "tests/formats/0.1.0/model", "dtype": "float32", "device": "cpu"}


def round_floats(values):
    return {name: round(v, 6) if isinstance(v, float) else v for name, v in values.items()}


def approximate_floats(values):
    """Add a tolerance, as training amplifies rounding differences between processors."""
    return {
        name: pytest.approx(value, rel=0.01, abs=2e-4) if isinstance(value, float) else value
        for name, value in values.items()
    }


def check_pin(name, key, values, version_name):
    """Fail unless `key` and the flat dict `values` match the pin `name`."""
    pins = json.loads(PINS_PATH.read_text())
    pin = pins.get(name, {"key": None})
    if pin["key"] == key:
        assert values == approximate_floats(pin["values"]), (
            f"The answers of {name} changed and its key did not, so an old run or cached fit would "
            f"be reused. Increment {version_name}, then run with UPDATE_PINNED_ANSWERS=1."
        )
    elif os.environ.get("UPDATE_PINNED_ANSWERS"):
        pins[name] = {"key": key, "values": round_floats(values)}
        lines = [f"  {json.dumps(name)}: {json.dumps(pin)}" for name, pin in sorted(pins.items())]
        PINS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        pytest.fail(f"The key of {name} has no pin. Run this file with UPDATE_PINNED_ANSWERS=1.")


@pytest.mark.parametrize("name", METHODS)
def test_answers_change_only_with_the_answer_version(name, monkeypatch):
    if issubclass(METHODS[name], DeepBaseline) and not torch.backends.mkl.is_available():
        pytest.skip("the pins need MKL's random stream for dropout")
    monkeypatch.setattr(deep_training, "MAX_EPOCHS", 1)
    monkeypatch.setattr(exploration, "MIN_EXAMPLES", 10)
    monkeypatch.setattr(exploration, "MAX_STEPS", 10)
    fields = METHODS[name].Settings.model_fields
    options = MODEL_OPTIONS | {"reason": False, "top_k": 3 if METHODS[name].generative else 99}
    method = create_method(name, {key: value for key, value in options.items() if key in fields})
    examples = Examples(DATASET, "test", method.window)
    all_questions = make_split_questions(DATASET, "test", method.window)
    questions = [all_questions[1], all_questions[-1]]
    method.fit(examples, questions)

    values = {}
    for answer in method.predict(questions):
        if answer.probabilities:  # keyed by place, as two nearly tied places may swap
            for place, probability in zip(answer.places, answer.probabilities, strict=True):
                values[f"{answer.question_id}/{place}"] = probability
        else:
            values[f"{answer.question_id}"] = f"{answer.places} {answer.reason}"
    if method.language_model:
        values["prompt"] = sha256(method.render_prompt(examples, questions[0]).encode()).hexdigest()
    check_pin(name, method.compute_hashes(), values, f"{type(method).__name__}.answer_version")


@pytest.mark.parametrize("name", ["habit", "median-gap"])
def test_start_times_change_only_with_the_answer_version(name):
    run = mob.run(make_diary(), name, task="start-time", limit=3)
    medians = run.predictions["quantiles"].str[MEDIAN_INDEX]
    values = {f"{index}": float(median) for index, median in medians.items()}
    hashes = run.finished_run.record.hashes
    check_pin(f"start-time {name}", hashes["code"], values, f"the answer_version of {name}")


@pytest.mark.parametrize("name", METHODS_BY_TASK["days"])
def test_days_change_only_with_the_answer_version(name):
    run = mob.run(make_humob_rows(), name, task="days")
    values = {"geo_bleu_3": run.result.scores()["geo_bleu_3"]}
    hashes = run.finished_run.record.hashes
    check_pin(f"days {name}", hashes["code"], values, f"the answer_version of {name}")


def test_predictor_fits_change_only_with_the_fit_version(monkeypatch):
    monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", "cache")
    predictor = mob.predictor(make_commuters(3, 21), "habit", top_k=1)
    rows = predictor.predict(at="Friday 9:00")
    values = {f"{r.user_id}/{r.prediction[0]}": r.probabilities[0] for r in rows.itertuples()}
    for score in predictor.backtest().itertuples():
        values[f"{score.horizon}/questions"] = f"{score.questions} from {score.hidden_from}"
        values[f"{score.horizon}/counting"] = score.counting
        values[f"{score.horizon}/claimed"] = score.claimed
    key = create_method("habit", {}).compute_hashes() | {"fit": FIT_VERSION}
    check_pin("predictor", key, values, "FIT_VERSION or Habit.answer_version")


def test_methods_with_equal_settings_have_distinct_hashes():
    names = ["frequency", "last-place", "tallies", "lstm", "mhsa"]
    assert len({create_method(name, {}).compute_hashes()["code"] for name in names}) == len(names)


def test_run_resumes_only_with_the_same_answer_version(monkeypatch):
    mob.run("demo", "markov", limit=5, out="run")
    assert len(mob.run("demo", "markov", limit=5, out="run").predictions) == 5
    monkeypatch.setattr(Markov, "answer_version", Markov.answer_version + 1)
    with pytest.raises(mob.UserError, match="another version of the code"):
        mob.run("demo", "markov", limit=5, out="run")
