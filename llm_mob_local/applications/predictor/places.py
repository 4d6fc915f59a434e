"""Answer a predictor's questions about places, and select the backtest's rows for them."""

from collections.abc import Iterable
from typing import NamedTuple

from llm_mob_local.applications.predictor.backtest import evaluate_cold_start
from llm_mob_local.applications.predictor.fits import (
    AnyScore,
    Fit,
    FitName,
    get_place_fit_name,
    update_backtest,
)
from llm_mob_local.applications.predictor.public_answers import predict_public_places
from llm_mob_local.applications.predictor.rows import Row, add_reasons, build_rows
from llm_mob_local.applications.predictor.state import Batch, State
from llm_mob_local.console.progress import show_progress
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import format_message
from llm_mob_local.methods.base import Answer, BaseMethod

_ADAPTER_HORIZON_REASON = (
    "an adapter learns the very next stay, and this time is over a day after their last "
    "(leave out --adapter)"
)


class _Query(NamedTuple):
    """A group of questions, recorded to select the backtest's rows."""

    state: State
    timed: bool
    horizons: set[str]


class PlacePredictor:
    """Not thread-safe. `timed` is whether questions have a target time."""

    def __init__(self, method: BaseMethod) -> None:
        self._method = method
        self._method_key: object = None
        """Identifies the examples that `_method` was last checked against and fitted on."""
        self._queries: list[_Query] = []
        self._cold_starts: list[tuple[State, bool]] = []

    def clear_queries(self) -> None:
        self._queries = []
        self._cold_starts = []

    def predict_batch(
        self, batch: Batch, is_target_time: bool, explain: bool, unserved: dict[Id, str]
    ) -> dict[Id, Row]:
        """Return the rows by user ID, and put the reason for each missing one in `unserved`.

        Unless `is_target_time`, the question is asked at `batch.time`, about the next stay.
        """
        method = self._method
        state, time, user_ids = batch
        target_time = time if is_target_time else None
        users = state.snapshot.get_users(user_ids)
        timed = target_time is not None and method.reads_target_time
        questions, horizons = [], set()
        for user in users.values():
            question = user.build_question(time, timed, method.window)
            horizon = state.examples[timed].get_horizon(question)
            horizons.add(horizon)
            if horizon == "later" and method.next_stay_only:
                unserved[user.id] = format_message(_ADAPTER_HORIZON_REASON)
            else:
                questions.append(question)
        self._queries.append(_Query(state, timed, horizons))

        answers = self._answer_questions(state, timed, questions) if questions else {}
        if unknown_ids := [user_id for user_id in user_ids if user_id not in users]:
            answer = state.cold_start.predict(target_time, method.settings.top_k)
            answers |= dict.fromkeys(unknown_ids, answer)
            self._cold_starts.append((state, target_time is not None))
        rows = build_rows(answers, users, state.snapshot, time, method.candidates == "everyone")
        if explain:
            add_reasons(rows, state.stateful_method or method, questions, state.snapshot)
        return rows

    def list_scores(self, current_state: State) -> list[AnyScore]:
        """Return the scores of the recorded queries' horizons, or with none, of every horizon."""
        queries = self._queries or [
            _Query(current_state, timed, {"next", "soon", "later"}) for timed in self._timed_modes
        ]
        scores = [
            score
            for state, timed, horizons in queries
            if horizons
            for score in self._get_scores(state, timed)
            if score.horizon in horizons
        ]
        for state, timed in dict.fromkeys(self._cold_starts):
            if score := evaluate_cold_start(state.snapshot.stays, timed, state.min_people):
                scores.append(score)
        return scores

    def ensure_fits(self, state: State) -> dict[FitName, Fit]:
        snapshot = state.snapshot
        (user,) = snapshot.get_users(snapshot.user_ids[:1]).values()
        question = user.build_question(None, False, self._method.window)
        self._method.check_inputs(state.examples[False], question)
        return {
            get_place_fit_name(timed): self._ensure_fit(state, timed) for timed in self._timed_modes
        }

    def close(self) -> None:
        self._method_key = None
        self._method.close()

    @property
    def _timed_modes(self) -> list[bool]:
        """The values of `timed` that the method has a fit for."""
        return [False, True] if self._method.reads_target_time else [False]

    def _answer_questions(
        self, state: State, timed: bool, questions: list[Question]
    ) -> dict[Id, Answer]:
        """Return the answers keyed by user ID."""
        method = self._prepare_method(state, timed, questions[0])
        answers: Iterable[Answer] = predict_public_places(method, questions, state.snapshot.privacy)
        if len(questions) > 1:
            answers = show_progress(answers, total=len(questions), unit=" users")
        answers_by_id = {answer.question_id: answer for answer in answers}
        return {question.user_id: answers_by_id[question.id] for question in questions}

    def _prepare_method(self, state: State, timed: bool, question: Question) -> BaseMethod:
        """Return a method that is fitted for `state` and checked against `question`."""
        examples = state.examples[timed]
        # A method that cannot be saved learns specific users and places. It is refitted for a
        # truncated state, but not after an update.
        depends_on_state = self._method.can_be_saved or state.is_truncated
        key = (timed, state if depends_on_state else None)
        if self._method_key != key:
            self._method_key = None
            self._method.check_inputs(examples, question)
            if not state.stateful_method:
                self._method.fit(examples)
            self._method_key = key
        if state.stateful_method:
            state.stateful_method.load_state(self._ensure_fit(state, timed).weights)
        return state.stateful_method or self._method

    def _ensure_fit(self, state: State, timed: bool) -> Fit:
        name = get_place_fit_name(timed)
        if name not in state.fits:
            self._method_key = None  # the backtest refits a custom method's shared object
        return state.ensure_fit(name, self._method)

    def _get_scores(self, state: State, timed: bool) -> list[AnyScore]:
        name = get_place_fit_name(timed)
        fit = self._ensure_fit(state, timed)
        fit = update_backtest(fit, self._method, state.snapshot.stays, name, state.min_people)
        state.fits[name] = fit
        return fit.record.backtest
