"""Score predicted start times on the held-out stays, beside the user's median gap."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.applications.predictor.holdout import Holdout
from llm_mob_local.data.questions import Past, Question, to_start_question
from llm_mob_local.data.stays import compute_start_gap
from llm_mob_local.evaluation.tasks.start_time import StartPrediction, tabulate_start_errors
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.start_time.answer import StartAnswer
from llm_mob_local.methods.start_time.median_gap import MedianGap

MAX_QUESTIONS = 1000  # per horizon

type _Example = tuple[Question, int]
"""A question and its true gap."""


class StartScore(BaseModel):
    """One row of `Predictor.backtest("start-time")`, which documents the fields."""

    horizon: str
    hidden_from: str
    questions: int
    users: int
    within_60_minutes: float
    median_gap: float
    median_error: float
    coverage_80: float


def predict_within_interval(
    method: BaseMethod[StartAnswer], questions: Sequence[Question]
) -> Iterator[StartAnswer]:
    """Yield the answers as a predictor shows them: the likeliest gap is clipped to the interval."""
    for answer in method.predict(questions):
        low, high = answer.interval
        yield answer._replace(likeliest=min(max(low, answer.likeliest), high))


class StartBacktest:
    questions: Sequence[Question] = ()

    def __init__(self, stays: Stays) -> None:
        self._holdout = Holdout(stays)
        self.examples = self._holdout.examples

    def evaluate_method(self, method: BaseMethod[StartAnswer]) -> list[StartScore]:
        """Ask as each last stay starts, and then at moments that are uniform in time."""
        examples = self._build_examples()
        rng = Random(0)
        samples = {
            "arrival": rng.sample(examples, min(len(examples), MAX_QUESTIONS)),
            "any moment": _sample_moments(examples, rng),
        }
        return [
            self._score_horizon(horizon, sample, method)
            for horizon, sample in samples.items()
            if sample
        ]

    def _build_examples(self) -> list[_Example]:
        examples = []
        for user_id, index in self._holdout.list_positions():
            timeline = self._holdout.timelines[user_id]
            question = Question(timeline[index].id, user_id, Past(timeline, range(index)), None)
            gap = compute_start_gap(timeline[index - 1], timeline[index])
            examples.append((to_start_question(question), gap))
        return examples

    def _score_horizon(
        self, horizon: str, examples: list[_Example], method: BaseMethod[StartAnswer]
    ) -> StartScore:
        errors = _compute_errors(method, examples)
        baseline_errors = _compute_errors(MedianGap(MedianGap.Settings()), examples)
        return StartScore(
            horizon=horizon,
            hidden_from=self._holdout.date,
            questions=len(errors),
            users=errors["user"].nunique(),
            within_60_minutes=errors["within_60_minutes"].mean(),
            median_gap=baseline_errors["within_60_minutes"].mean(),
            median_error=errors["median_error"].median(),
            coverage_80=errors["coverage_80"].mean(),
        )


def _sample_moments(examples: list[_Example], rng: Random) -> list[_Example]:
    """Draw minutes uniformly from all the gaps, and ask at each with its `elapsed`."""
    total_gaps = [*accumulate(gap for _, gap in examples)]
    if not any(total_gaps):
        return []
    draws = rng.choices(examples, cum_weights=total_gaps, k=min(len(examples), MAX_QUESTIONS))
    return [
        (replace(question, id=index, elapsed=rng.randrange(gap)), gap)
        for index, (question, gap) in enumerate(draws)
    ]


def _compute_errors(method: BaseMethod[StartAnswer], examples: list[_Example]) -> pd.DataFrame:
    answers = predict_within_interval(method, [question for question, _ in examples])
    answers_by_id = {answer.question_id: answer for answer in answers}
    return tabulate_start_errors(
        StartPrediction.from_answer(question.user_id, gap, answers_by_id[question.id])
        for question, gap in examples
    )
