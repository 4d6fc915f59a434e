"""`run --task start-time`."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from support.common import read_prediction_lines, run_cli
from support.stay_files import make_diary
from support.timelines import make_questions_at, make_random_stays

import llm_mob_local as mob
from llm_mob_local.data.questions import get_shared_timeline, to_start_question
from llm_mob_local.methods.registry import create_method
from llm_mob_local.methods.start_time.prompt import GAP_CHOICES

DIARY = make_diary()


def run_start_time(method, data=DIARY, **options):
    return mob.run(data, method, task="start-time", **options)


@pytest.mark.parametrize("window", [{}, {"history": 3, "context": 2}])
def test_question_hides_the_time_and_the_last_duration(window):
    def check_question(question):
        past = question.past
        assert question.time is None
        views = [*past], past[:], [*reversed(past)][::-1], past.history + past.context
        for stays in *views, past.expand(), get_shared_timeline([question]):
            assert [stay.duration is None for stay in stays][-2:] == [False, True]
        return 900 if past[-1].place == "home" else 510

    predictions = run_start_time(check_question, **window).predictions
    gaps = DIARY["time"].diff() // pd.Timedelta(minutes=1)
    assert predictions["truth"].tolist() == gaps[-len(predictions) :].tolist()


@pytest.mark.parametrize("method", ["habit", "median-gap"])
def test_answer_ignores_everything_after_the_last_start(method):
    changed = DIARY.copy()
    changed.loc[50:, "minutes"] = 31
    changed.loc[51:, "time"] += pd.Timedelta(minutes=200)
    changed.loc[51:, "place"] = "elsewhere"
    original, other = (run_start_time(method, data).predictions for data in (DIARY, changed))
    is_unaffected = original["sample_id"] <= 51
    assert is_unaffected.sum() > 3
    assert original["quantiles"][is_unaffected].equals(other["quantiles"][is_unaffected])
    assert not original["quantiles"].equals(other["quantiles"])


def test_median_gap_has_the_expected_scores_on_geolife(benchmarks):
    scores = run_start_time("median-gap", "geolife").result.scores()
    assert (scores["samples"], round(scores["within_60_minutes"], 2)) == (4163, 0.14)


@pytest.mark.parametrize("elapsed", [0, 700, 10**7])
def test_median_gap_is_later_than_the_elapsed_time(elapsed):
    questions = make_questions_at(make_random_stays(30, 4), [1, 2, 29])
    method = create_method("median-gap", {}, task="start-time")
    for answer in method.predict([to_start_question(question, elapsed) for question in questions]):
        assert answer.quantiles == sorted(answer.quantiles)
        assert min(answer.likeliest, *answer.quantiles) >= elapsed


@pytest.mark.parametrize(
    ("output", "likeliest", "interval"),
    [(90.4, 90, (90, 90)), ([30, 600, 620], 610, (30, 620)), ({30: 0.95, 600: 0.05}, 30, (30, 30))],
)
def test_own_method_gives_a_number_a_sample_or_probabilities(output, likeliest, interval):
    first = run_start_time(lambda question: output).predictions.iloc[0]
    assert first["prediction"] == likeliest
    assert (first["quantiles"][1], first["quantiles"][-2]) == interval


@pytest.mark.parametrize("output", [-5, float("nan"), [], {60: 0}, "soon", None])
def test_own_method_must_give_minutes(output):
    with pytest.raises(mob.UserError, match="must give the minutes"):
        run_start_time(lambda question: output)


def test_own_method_is_fitted_on_gaps():
    class LastGap:
        def fit(self, examples):
            self.gaps = {question.past[-1].place: gap for question, gap in examples}
            assert all(question.past[-1].duration is None for question, _ in examples)

        def predict(self, questions):
            return [self.gaps[question.past[-1].place] for question in questions]

    method = LastGap()
    run_start_time(method)
    assert (method.gaps["office"], method.gaps["gym"]) == (510, 150)


def test_generate_writes_a_listed_gap(tiny):
    options = "--task", "start-time", "--method", "generate", "--model", tiny, "--history", 4
    output = run_cli(
        "run", *options, "--top-k", 3, "--reason-tokens", 4, "--limit", 3, "--out", "run"
    )
    assert "median-gap" in output
    for line in read_prediction_lines("run"):
        gaps = json.loads(line["text"])["prediction"]
        assert len({*gaps} & {*GAP_CHOICES}) == 3
        assert line["prediction"] == gaps[0]
    assert "<current_stay>: (" in run_cli("prompt", "run")


def test_generate_offers_only_gaps_beyond_the_elapsed_time(tiny):
    method = create_method(
        "generate", {"model": tiny, "reason": False, "top_k": 2}, task="start-time"
    )
    (question,) = map(to_start_question, make_questions_at(make_random_stays(5, 3), [4]))
    questions = [replace(question, id=elapsed, elapsed=elapsed) for elapsed in (3000, 10**6)]
    for answer in method.predict(questions):
        assert min(answer.quantiles) > answer.question_id


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("habit", {"targets": "trajectories"}, "has its own protocol"),
        ("habit", {"known_days": 3}, "is for task=.days"),
        ("generate", {"template": "evidence"}, "takes no `template`"),
        ("generate", {"context": 0}, "needs the last stay"),
        ("rank", {}, "rank is for task=.next-place"),
    ],
)
def test_options_without_effect_are_refused(method, options, message):
    with pytest.raises(mob.UserError, match=message):
        run_start_time(method, **options)
