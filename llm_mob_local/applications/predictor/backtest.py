"""Hold out the latest stays, and score predictions of them against a visit-frequency baseline."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from statistics import fmean

import numpy as np
import pandas as pd
from pydantic import BaseModel

from llm_mob_local.applications.predictor.cold_start import ColdStart
from llm_mob_local.applications.predictor.examples import (
    sample_stays,
)
from llm_mob_local.applications.predictor.holdout import Holdout, compute_cutoff
from llm_mob_local.applications.predictor.public_answers import predict_public_places
from llm_mob_local.applications.privacy import PlacePrivacy
from llm_mob_local.data.examples import Example
from llm_mob_local.data.questions import Question, get_shared_timeline, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import Answer, BaseMethod
from llm_mob_local.methods.calibrated import subsample_examples
from llm_mob_local.methods.counting import VisitCounts, rank_visited_places

MAX_QUESTIONS = 2000  # per horizon
MAX_LANGUAGE_MODEL_QUESTIONS = 300
# Most users' stays are over a day apart, so only a small part of a sample has the horizon "soon".
_TIMED_OVERSAMPLING = 5


class Score(BaseModel):
    """One row of `Predictor.backtest`, which documents the fields."""

    horizon: str
    hidden_from: str
    questions: int
    users: int
    accuracy: float
    counting: float
    claimed: float | None


class Backtest:
    """A split of `stays` by time. It has no questions if no held-out stay has a past."""

    def __init__(self, stays: Stays, method: BaseMethod, timed: bool, min_people: int) -> None:
        self._holdout = Holdout(stays, method.window, timed)
        self._privacy = PlacePrivacy(stays.truncate_at(self._holdout.cutoff).table, min_people)
        self.examples = self._holdout.examples
        """The examples to fit on. Their held-out examples have the backtest's questions."""
        max_count = MAX_LANGUAGE_MODEL_QUESTIONS if method.language_model else MAX_QUESTIONS
        self.examples.backtest = self._sample_held_out_examples(max_count)
        self.questions = [example.question for example in self.examples.backtest]

    def evaluate_method(self, method: BaseMethod) -> list[Score]:
        """Return one score per horizon for a `method` that was fitted on `examples`."""
        if not self.questions:
            return []
        answers = predict_public_places(method, self.questions, self._privacy)
        answers_by_id = {answer.question_id: answer for answer in answers}
        scores = []
        for horizon, examples in self._group_by_horizon(self.examples.backtest).items():
            horizon_answers = [answers_by_id[example.question.id] for example in examples]
            scores.append(self._score_horizon(horizon, examples, horizon_answers, method.new_only))
        return scores

    def _sample_held_out_examples(self, max_count: int) -> list[Example]:
        """Sample up to `max_count` examples per horizon, with targets from the cutoff on."""
        timelines, positions = self._holdout.timelines, self._holdout.list_positions()
        rng = Random(0)
        pool_size = _TIMED_OVERSAMPLING * max_count if self.examples.target_time else max_count
        pool = self.examples.sample_examples(timelines, positions, pool_size, rng)
        held_out: list[Example] = []
        for examples in self._group_by_horizon(pool).values():
            sampled = sorted(rng.sample(range(len(examples)), min(max_count, len(examples))))
            held_out += subsample_examples([examples[index] for index in sampled])
        return held_out

    def _group_by_horizon(self, examples: Iterable[Example]) -> dict[str, list[Example]]:
        return group_by_key(examples, lambda example: self.examples.get_horizon(example.question))

    def _score_horizon(
        self, horizon: str, examples: list[Example], answers: list[Answer], new_only: bool
    ) -> Score:
        questions = [example.question for example in examples]
        users = [question.user_id for question in questions]
        truths = [example.stay.place for example in examples]
        probabilities = [answer.probabilities[0] for answer in answers if answer.probabilities]
        return Score(
            horizon=horizon,
            hidden_from=self._holdout.date,
            questions=len(questions),
            users=len(set(users)),
            accuracy=_compute_accuracy(users, truths, (answer.places for answer in answers)),
            counting=_compute_accuracy(users, truths, self._predict_baseline(questions, new_only)),
            claimed=sum(probabilities) / len(answers) if probabilities else None,
        )

    def _predict_baseline(self, questions: list[Question], new_only: bool) -> Iterator[list[Id]]:
        """Yield each user's most visited place, or if `new_only` the top unvisited public place."""
        pasts = (get_shared_timeline([question]) for question in questions)
        if not new_only:
            for places, _ in rank_visited_places(pasts, VisitCounts.score_by_frequency, top_k=1):
                yield places
            return
        popular = _rank_public_places(self.examples.sample_population_stays(), self._privacy)
        for past in pasts:
            visited = {stay.place for stay in past}
            yield [next((place for place in popular if place not in visited), "")]


def evaluate_cold_start(stays: Stays, timed: bool, min_people: int) -> Score | None:
    """Score the first stays of the latest fifth of the users, predicted from earlier stays.

    Return None if there is no earlier stay.
    """
    table = sample_stays(stays.table)
    first_stays = table.drop_duplicates("user_id")
    cutoff = compute_cutoff(first_stays)
    training_table = table[table["started_at"] < cutoff]
    if training_table.empty:
        return None
    privacy = PlacePrivacy(stays.truncate_at(cutoff).table, min_people)
    cold_start = ColdStart(training_table, privacy.public_places)
    held_out = first_stays[first_stays["started_at"] >= cutoff]
    held_out = held_out.sample(min(len(held_out), MAX_QUESTIONS), random_state=0)
    answers = [cold_start.predict(time if timed else None, 1) for time in held_out["started_at"]]
    users = held_out["user_id"].tolist()
    truths = held_out["location_id"].tolist()
    baseline = _rank_public_places(training_table, privacy)[:1]
    return Score(
        horizon="no stay",
        hidden_from=f"{cutoff:%Y-%m-%d}",
        questions=len(held_out),
        users=len(held_out),
        accuracy=_compute_accuracy(users, truths, (answer.places for answer in answers)),
        counting=_compute_accuracy(users, truths, [baseline] * len(truths)),
        claimed=fmean(sum(answer.probabilities or []) for answer in answers),
    )


def _compute_accuracy(
    users: Sequence[Id], truths: Sequence[Id], rankings: Iterable[list[Id]]
) -> float:
    """Return the evaluator's Acc@1. The arguments have one entry per target."""
    from llm_mob_local.evaluation.metrics import Outcomes  # scipy.special is slow to import

    ranks = [
        places.index(truth) + 1 if truth in places else 0
        for places, truth in zip(rankings, truths, strict=True)
    ]
    outcomes = Outcomes.from_rows(
        pd.DataFrame({"user": users, "truth": truths, "rank": ranks}), top_k=1
    )
    return float(np.asarray(outcomes.compute_gains("acc@1")).mean())


def _rank_public_places(table: pd.DataFrame, privacy: PlacePrivacy) -> list[Id]:
    """Return the public places of `table`, the most visited first."""
    visit_counts = Counter(table["location_id"]).most_common()
    return [place for place, _ in visit_counts if place in privacy.public_places]
