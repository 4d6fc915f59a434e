"""The base of `rank`, `habit` and `blend`: scoring models and a calibrator produce answers."""

import time
from collections.abc import Container, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from llm_mob_local.data.examples import Example, Examples
from llm_mob_local.data.questions import Question, group_by_key, group_by_user
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import Answer, BaseMethod, floor_probability
from llm_mob_local.methods.scoring_model import ScoringModel
from llm_mob_local.methods.weights import Weights

if TYPE_CHECKING:
    from llm_mob_local.methods.calibration import Calibrations, Choice, Floats, PlaceScorer

MAX_CANDIDATES_PER_USER = 150_000  # held-out examples times visited places


def subsample_examples(examples: list[Example]) -> Iterator[Example]:
    """Yield every nth example of each user, with n chosen to meet `MAX_CANDIDATES_PER_USER`."""
    for user_examples in group_by_key(examples, lambda example: example.question.user_id).values():
        place_count = len(user_examples[-1].question.past.list_places())
        step = len(user_examples) * place_count // MAX_CANDIDATES_PER_USER + 1
        yield from user_examples[::step]


class _ScoringJob(NamedTuple):
    """The scorers planned for `questions`, and the choices that are already computed."""

    questions: list[Question]
    scorers: list[PlaceScorer]
    choices: dict[Question, Choice]


class CalibratedMethod(BaseMethod):
    """A method whose calibrator combines the logits of `models` into probabilities.

    The first model also supplies new places and reasons. Only the last may be a language model.
    """

    reads_whole_past = True
    has_state = True

    def __init__(self, settings: Any, models: Sequence[ScoringModel]) -> None:
        from llm_mob_local.methods.calibration import Calibrator

        super().__init__(settings)
        self._models = models
        self._calibrator = Calibrator(len(models))
        self._upcoming_job: _ScoringJob | None = None
        self.language_model = models[-1].language_model
        if models[-1].has_adapter:
            self.label += "-tuned"
            self.next_stay_only = True

    def compute_hashes(self) -> dict[str, str]:
        hashes = super().compute_hashes()
        for model in self._models:
            hashes |= model.compute_hashes()
        return hashes

    def check_inputs(self, examples: Examples, question: Question) -> list[str]:
        return [note for model in self._models for note in model.check_inputs(examples)]

    def explain_places(
        self, question: Question, places: list[Id], public_places: Container[Id]
    ) -> list[str]:
        return self._models[0].explain_places(question, places, public_places)

    def render_prompt(self, examples: Examples, question: Question) -> str:
        return self._models[-1].render_prompt(examples, question)

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        """Train the models, then fit the calibrator on the held-out examples."""
        self.set_examples(examples)
        self.load_state({})
        for model in self._models:
            model.fit()
        self._fit_calibrator(examples, upcoming_questions)

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        job = self._upcoming_job
        if job is None or job.questions != [*questions]:
            job = _ScoringJob([*questions], self._create_scorers(questions, len(questions)), {})
        return self._generate_answers(job)

    def get_state(self) -> Weights:
        state = self._calibrator.get_state()
        for model in self._models:
            state |= model.get_state()
        return state

    def load_state(self, state: Weights) -> None:
        self._upcoming_job = None
        self._calibrator.load_state(state)
        for model in self._models:
            model.load_state(state)

    def set_examples(self, examples: Examples) -> None:
        self._upcoming_job = None
        self._examples = examples
        for model in self._models:
            model.set_examples(examples)

    def clone(self) -> Self:
        clone = super().clone()
        clone._models = [copy(model) for model in self._models]
        clone._calibrator = copy(self._calibrator)
        return clone

    def close(self) -> None:
        super().close()
        self._upcoming_job = None
        for model in self._models:
            model.close()

    def _create_scorers(
        self, questions: Sequence[Question], answer_count: int
    ) -> list[PlaceScorer]:
        return [model.create_scorer(questions, answer_count, self.usage) for model in self._models]

    def _fit_calibrator(self, examples: Examples, upcoming_questions: Sequence[Question]) -> None:
        """Fit the "next" horizon and those of `upcoming_questions`, and set `_upcoming_job`.

        The language model is planned once, for the held-out and the upcoming questions together.
        """
        upcoming: dict[str, list[Question]] = {"next": []}
        upcoming |= group_by_key(upcoming_questions, examples.get_horizon)
        held_out = {
            horizon: [*subsample_examples(examples.build_held_out_examples(horizon))]
            for horizon in upcoming
        }
        held_out_questions = [example.question for example in chain(*held_out.values())]
        if not held_out_questions:
            return
        all_questions = [*dict.fromkeys([*upcoming_questions, *held_out_questions])]
        scorers = self._create_scorers(all_questions, len(upcoming_questions or all_questions))
        start_time = time.perf_counter()
        choices: dict[Question, Choice] = {}
        for horizon, questions in upcoming.items():
            if held_out[horizon]:
                choices |= self._fit_horizon(horizon, scorers, held_out[horizon], questions)
        self.usage.timing.predict_s += time.perf_counter() - start_time
        self._upcoming_job = _ScoringJob([*upcoming_questions], scorers, choices)

    def _fit_horizon(
        self,
        horizon: str,
        scorers: list[PlaceScorer],
        held_out: list[Example],
        upcoming_questions: list[Question],
    ) -> dict[Question, Choice]:
        """Calibrate `horizon`, and return the choices for the held-out users' upcoming questions.

        Scoring those in the same pass lets the language model read each timeline only once.
        """
        from llm_mob_local.console.progress import show_progress
        from llm_mob_local.methods.calibration import compute_choices

        held_out_questions = [example.question for example in held_out]
        user_ids = {question.user_id for question in held_out_questions}
        prefetched = [question for question in upcoming_questions if question.user_id in user_ids]
        users = group_by_user(dict.fromkeys([*held_out_questions, *prefetched]))
        choices: dict[Question, Choice] = {}
        for user_choices in show_progress(
            compute_choices(scorers, users), desc="Calibrating", total=len(users), unit=" users"
        ):
            choices |= user_choices
        outcomes = [(choices[question], stay.place) for question, stay in held_out]
        self._calibrator.fit(horizon, outcomes)
        return {question: choices[question] for question in prefetched}

    def _generate_answers(self, job: _ScoringJob) -> Iterator[Answer]:
        from llm_mob_local.methods.calibration import compute_choices

        for horizon, questions in group_by_key(job.questions, self._examples.get_horizon).items():
            calibrations = self._calibrator.get_calibrations(horizon)
            prefetched = {q: job.choices[q] for q in questions if q in job.choices}
            remaining = group_by_user(
                question for question in questions if question not in prefetched
            )
            for choices in chain([prefetched], compute_choices(job.scorers, remaining)):
                for user_questions in group_by_user(choices):
                    new_places = self._models[0].predict_new_places(user_questions)
                    for question, shares in zip(user_questions, new_places, strict=False):
                        yield self._build_answer(question, choices[question], calibrations, shares)

    def _build_answer(
        self,
        question: Question,
        choice: Choice,
        calibrations: Calibrations,
        new_place_shares: Mapping[Id, float],
    ) -> Answer:
        top_k = self.settings.top_k

        def rank_places(probabilities: Floats) -> list[tuple[Id, float]]:
            new_probability = 1 - float(probabilities.sum())
            ranking: list[tuple[Id, float]] = []
            if not self.new_only:
                ranking += zip(choice.places, probabilities.tolist(), strict=True)
            ranking += [(place, new_probability * s) for place, s in new_place_shares.items()]
            return sorted(ranking, key=itemgetter(1), reverse=True)

        probabilities = calibrations.combined.predict_probabilities(choice)
        ranking = rank_places(probabilities)
        places = [place for place, _ in ranking]
        listed = ranking[:top_k]
        listed_new_probability = sum(p for place, p in listed if place in new_place_shares)
        without_model = None
        if calibrations.first_scorer:
            first_choice = choice.select_first_scorer()
            first_probabilities = calibrations.first_scorer.predict_probabilities(first_choice)
            without_model = [place for place, _ in rank_places(first_probabilities)[:top_k]]
        return Answer(
            question.id,
            places[:top_k],
            self._models[0].explain_ranking(question, places),
            probabilities=[floor_probability(probability) for _, probability in listed],
            new_place=1 - float(probabilities.sum()) - listed_new_probability,
            without_model=without_model,
        )
