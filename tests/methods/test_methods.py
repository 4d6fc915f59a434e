"""The contract of every method, including a user-defined class."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from support.common import make_small_vocabulary, read_prediction_lines
from support.stay_files import make_commuters, make_companions, randomize_places_from
from support.timelines import (
    TOY_DATASET,
    add_trajectories,
    make_alternative_futures,
    make_random_dataset,
    make_split_questions,
)

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.table import UTC_START
from llm_mob_local.data.targets import list_targets
from llm_mob_local.evaluation.scoreboard import build_scoreboard
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.run import run_method
from llm_mob_local.llm.local_model import LocalModel
from llm_mob_local.methods.calibrated import CalibratedMethod
from llm_mob_local.methods.calibration import Calibrator
from llm_mob_local.methods.deep import training
from llm_mob_local.methods.registry import METHOD_OPTIONS, METHODS, create_method, get_method_class

RANDOM_DATASET = make_random_dataset(user_count=14, count=400, place_count=8)


class Popular:
    """Predicts every place with its share of the training examples."""

    def fit(self, examples):
        self.visits = Counter(place for _, place in examples)

    def predict(self, questions):
        shares = {place: count / self.visits.total() for place, count in self.visits.items()}
        return [shares for _ in questions]


@pytest.fixture(params=[*METHODS, "custom"])
def method(request, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 1)
    return request.param if request.param in METHODS else Popular()


@pytest.fixture
def options(method, tiny):
    """Return the method's tiny-model options. `rank` gets several windows and few aliases."""
    fields = get_method_class(method).Settings.model_fields
    defaults = {"model": tiny, "dtype": "float32", "device": "cpu", "reason": False}
    if method in ("rank", "blend"):
        Path("small.yaml").write_text(json.dumps(make_small_vocabulary().model_dump()))
        defaults["template"] = "small.yaml"
    return {name: value for name, value in defaults.items() if name in fields}


def fit_method(method, options, dataset=TOY_DATASET, timed=True):
    instance = create_method(method, options)
    instance.fit(Examples(dataset, "test", instance.window, timed))
    return instance, make_split_questions(dataset, "test", instance.window, timed)


def index_answers(answers):
    return {answer.question_id: answer for answer in answers}


def assert_same_answer(actual, expected):
    assert (actual.places, actual.reason) == (expected.places, expected.reason)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)


@pytest.mark.parametrize("timed", [True, False])
def test_answer_is_independent_of_target_and_later_stays(method, options, timed):
    target = list_targets(TOY_DATASET, "test")[9]

    def predict_target(dataset):
        instance, questions = fit_method(method, options, dataset, timed)
        nearby_questions = [question for question in questions if abs(question.id - target.id) < 4]
        return index_answers(instance.predict(nearby_questions))[target.id]

    expected = predict_target(TOY_DATASET)
    for future in make_alternative_futures(target, timed):
        assert_same_answer(predict_target(future), expected)


def test_answer_is_independent_of_other_users_later_stays(method, options):
    table = make_companions()
    run_options = RunOptions(dataset="DataFrame", targets="loose")
    dataset = run_options.open(table)
    targets = list_targets(dataset, "test")
    starts = dataset.stays[UTC_START][[target.id for target in targets]]
    cutoff = starts.sort_values().iloc[5]
    earlier_ids = {*starts.index[starts <= cutoff]}

    randomized = run_options.open(randomize_places_from(table, cutoff.tz_localize("UTC")))
    answers = []
    for variant in dataset, randomized:
        instance, questions = fit_method(method, options, variant)
        answers.append(
            index_answers(instance.predict([q for q in questions if q.id in earlier_ids]))
        )
    for question_id in earlier_ids:
        assert_same_answer(*(variant[question_id] for variant in answers))


def test_answer_is_independent_of_stays_hidden_by_past_training(method, options):
    dataset = add_trajectories(TOY_DATASET)
    target = list_targets(dataset, "test")[3]
    stays = dataset.stays.copy()
    is_hidden = (stays["split"] != "train") & (stays["trajectory_id"] != target.id // 7)
    stays.loc[is_hidden, ["location_id", "duration", "latitude"]] += 3
    answers = []
    for variant in dataset, replace(dataset, stays=stays):
        instance, questions = fit_method(method, options, variant)
        answers += instance.predict(
            [question for question in questions if question.id == target.id]
        )
    assert_same_answer(*answers)


def test_answer_is_independent_of_batch_and_order(method, options):
    instance, questions = fit_method(method, options)
    questions = questions[::5]
    batch_answers = index_answers(instance.predict(questions))
    assert [*sorted(batch_answers)] == [question.id for question in questions]
    for answer in instance.predict(Random(0).sample(questions, len(questions))):
        assert_same_answer(answer, batch_answers[answer.question_id])
    for question in questions[::7]:
        assert_same_answer(*instance.predict([question]), batch_answers[question.id])


def test_places_are_distinct_and_probabilities_sum_to_one(method, options):
    instance, questions = fit_method(method, options | {"top_k": 99})
    for answer in instance.predict(questions[::20]):
        assert len(answer.places) == len({*answer.places})
        if answer.probabilities:
            assert answer.probabilities == sorted(answer.probabilities, reverse=True)
            assert len(answer.probabilities) == len(answer.places)
            assert sum(answer.probabilities) + answer.new_place == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", ["habit", "rank", "blend"], indirect=True)
def test_loaded_state_reproduces_answers_without_fitting(method, options, monkeypatch):
    original, questions = fit_method(method, options)
    state = original.get_state()
    assert "next/which" in state
    monkeypatch.setattr(Calibrator, "fit", None)
    restored = create_method(method, options)
    restored.set_examples(Examples(TOY_DATASET, "test", restored.window))
    restored.load_state(state)
    restored.clone().load_state({})  # must not affect `restored`
    assert [*restored.predict(questions[:3])] == [*original.predict(questions[:3])]


@pytest.mark.parametrize("method", ["rank"], indirect=True)
def test_run_plans_the_model_once_and_a_finished_run_not_at_all(method, options, monkeypatch):
    workloads = []
    plan_workload = LocalModel.plan_workload

    def record_workload(model, workload):
        workloads.append(workload)
        return plan_workload(model, workload)

    monkeypatch.setattr(LocalModel, "plan_workload", record_workload)
    for _ in range(2):
        run_method(
            create_method(method, options),
            TOY_DATASET,
            RunOptions(limit=24),
            output_directory=Path("run"),
        )
    assert [workload.request_count for workload in workloads] == [24]


def test_resumed_run_matches_uninterrupted_run(method, options, monkeypatch):
    monkeypatch.setattr(
        "llm_mob_local.methods.custom.uuid4", lambda: type("Same", (), {"hex": "0"})
    )

    def run_and_read_lines():
        run_method(
            create_method(method, options),
            TOY_DATASET,
            RunOptions(limit=24),
            output_directory=Path("run"),
        )
        return read_prediction_lines("run")

    expected_lines = run_and_read_lines()
    file = Path("run/predictions.jsonl")
    file.write_text("".join(file.read_text().splitlines(True)[:13]))
    for actual, expected in zip(run_and_read_lines(), expected_lines, strict=True):
        expected_probabilities = pytest.approx(expected.pop("probabilities", 0), abs=1e-4)
        assert actual.pop("probabilities", 0) == expected_probabilities
        assert actual == expected


def test_accuracy_on_random_places_is_at_chance(method, options):
    instance = create_method(method, options | {"top_k": 1})
    scores = run_method(
        instance, RANDOM_DATASET, RunOptions(limit=600), output_directory=Path("run")
    ).scores()
    assert scores["acc@1"] == pytest.approx(1 / 8, abs=0.04)  # three standard errors
    if isinstance(instance, CalibratedMethod):
        assert scores["calibration_error"] < 0.05


def test_scores_do_not_exceed_their_ceilings(method, options):
    if "history" in get_method_class(method).Settings.model_fields:
        options |= {"history": 1, "context": 1}
    result = run_method(
        create_method(method, options),
        RANDOM_DATASET,
        RunOptions(limit=40),
        output_directory=Path("run"),
    )
    scores = build_scoreboard(result, RANDOM_DATASET).scores["acc@10"]
    assert scores[result.name] <= scores["ceiling"]
    assert scores["markov"] <= scores.get("ceiling for markov", scores["ceiling"])


def test_predictor_gives_same_answer_for_one_user_and_for_all(method, options):
    with mob.predictor(make_commuters(3, 21), method, **options) as predictor:
        for time in None, "Friday 9:00":
            all_users = predictor.predict(at=time)
            single_user = predictor.predict("001", time)
            assert all_users["user_id"].tolist() == ["000", "001", "002"]
            assert single_user["prediction"][0] == all_users["prediction"][1] != []


def test_unsupported_option_error_names_supporting_methods(method):
    for option in METHOD_OPTIONS.keys() - get_method_class(method).Settings.model_fields.keys():
        for call in mob.run, mob.predictor:
            with pytest.raises(mob.UserError, match=r"takes no .* is for method=\"\w"):
                call("demo", method, **{option: 1})
