"""Convert the logits of one or more scorers to calibrated probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.weights import Weights, add_key_prefix, select_by_key_prefix

Floats = NDArray[np.float64]

NEW_PLACE = None
"""The key for any place that the user has not visited."""
Logits = dict[Id | None, float]
"""A logit for each place that the scorer saw, and for `NEW_PLACE`."""

PRIOR_STRENGTH = 2.0  # of the L2 penalty toward the unchanged first scorer, for small samples
_MIN_FIRST_WEIGHT = 0.05  # positive, so that calibration preserves a single scorer's order


class PlaceScorer(Protocol):
    def score(self, users: Iterable[Sequence[Question]]) -> Iterator[dict[Question, Logits]]:
        """Yield the logits of each user's questions, in the order of `users`."""


def compute_log_probabilities(logits: Logits, places: Sequence[Id]) -> Floats:
    """Return the log-softmax over `places` followed by `NEW_PLACE`.

    Places that are missing from `logits` rank last, in the order of `places`.
    """
    values = np.array([logits.get(place, np.nan) for place in (*places, NEW_PLACE)])
    is_missing = np.isnan(values)
    values[is_missing] = np.nanmin(values[:-1]) - 1 - np.log1p(np.arange(is_missing.sum()))
    return np.asarray(values - np.logaddexp.reduce(values))


class Choice(NamedTuple):
    """One question's features for a two-stage choice: new or visited, then which visited place."""

    places: list[Id]
    """The places in the question's past, the most recently visited first."""
    place_features: Floats
    """[places, 3 * scorers]: log-probabilities, probabilities and negative log-ranks."""
    novelty_features: Floats
    """[2, scorers + 1]: zeros for "visited"; each scorer's log-odds and a bias term for "new"."""

    @classmethod
    def from_logits(cls, question: Question, scorer_logits: Sequence[Logits]) -> Choice:
        places = question.past.list_places()
        columns = np.column_stack(
            [compute_log_probabilities(logits, places) for logits in scorer_logits]
        )
        columns -= np.logaddexp.reduce(columns[:-1])
        visited, new_log_odds = columns[:-1], columns[-1]
        ranks = (-visited).argsort(axis=0, kind="stable").argsort(axis=0)
        place_features = np.hstack([visited, np.exp(visited), -np.log1p(ranks)])
        return cls(places, place_features, np.outer([0, 1], [*new_log_odds, 1]))

    def select_first_scorer(self) -> Choice:
        """Return the choice with only the first scorer's features."""
        scorer_count = self.novelty_features.shape[1] - 1
        place_features = self.place_features[:, ::scorer_count]
        return Choice(self.places, place_features, self.novelty_features[:, [0, -1]])


def compute_choices(
    scorers: Sequence[PlaceScorer], users: Sequence[Sequence[Question]]
) -> Iterator[dict[Question, Choice]]:
    """Run every scorer, and yield the choices for each user's questions in the order of `users`."""
    streams = [scorer.score(users) for scorer in scorers]
    for questions, *results in zip(users, *streams, strict=True):
        yield {
            question: Choice.from_logits(question, [result[question] for result in results])
            for question in questions
        }


class Calibration(NamedTuple):
    """The coefficients of the two conditional logit models of a `Choice`.

    With one scorer, calibration preserves the order of the places. With two, it also blends them.
    The field names are keys in saved predictors.
    """

    which: Floats
    """The coefficients of `Choice.place_features`."""
    whether: Floats
    """The coefficients of `Choice.novelty_features`."""

    @classmethod
    def fit(cls, scorer_count: int, outcomes: Sequence[tuple[Choice, Id]]) -> Calibration:
        """Fit on held-out choices, each paired with its true place."""
        revisits = [(choice, truth) for choice, truth in outcomes if truth in choice.places]
        place_coefficients = _fit_conditional_logit(
            [(choice.place_features, choice.places.index(truth)) for choice, truth in revisits],
            lower_bounds=[_MIN_FIRST_WEIGHT, *[0] * (3 * scorer_count - 1)],
        )
        novelty_coefficients = _fit_conditional_logit(
            [
                (choice.novelty_features, int(truth not in choice.places))
                for choice, truth in outcomes
            ],
            lower_bounds=[*[0] * scorer_count, -np.inf],
        )
        return cls(place_coefficients, novelty_coefficients)

    def predict_probabilities(self, choice: Choice) -> Floats:
        """Return the probabilities of `choice.places`. The remainder is that of a new place."""
        revisit_probability: float = _compute_softmax(choice.novelty_features @ self.whether)[0]
        return revisit_probability * _compute_softmax(choice.place_features @ self.which)


class Calibrations(NamedTuple):
    """The calibrations of one horizon."""

    combined: Calibration
    first_scorer: Calibration | None
    """For the first scorer alone. None if it is the only scorer."""


class Calibrator:
    """A `Calibration` for each horizon. An unfitted horizon uses the first scorer unchanged."""

    def __init__(self, scorer_count: int) -> None:
        self._scorer_count = scorer_count
        self._state: Weights = {}  # rebound and never mutated, so a shallow copy is independent

    def fit(self, horizon: str, outcomes: Sequence[tuple[Choice, Id]]) -> None:
        """Fit `horizon` on held-out choices, each paired with its true place."""
        calibrations = {horizon: Calibration.fit(self._scorer_count, outcomes)}
        if self._scorer_count > 1:
            first_outcomes = [(choice.select_first_scorer(), truth) for choice, truth in outcomes]
            calibrations[f"{horizon} alone"] = Calibration.fit(1, first_outcomes)
        for prefix, calibration in calibrations.items():
            self._state = self._state | add_key_prefix(prefix, calibration._asdict())

    def get_calibrations(self, horizon: str) -> Calibrations:
        combined = self._get_calibration(horizon, self._scorer_count)
        if self._scorer_count == 1:
            return Calibrations(combined, None)
        return Calibrations(combined, self._get_calibration(f"{horizon} alone", 1))

    def get_state(self) -> Weights:
        return dict(self._state)

    def load_state(self, state: Weights) -> None:
        """Restore the calibrations in `state`, ignoring its other entries."""
        suffixes = tuple(f"/{field}" for field in Calibration._fields)
        self._state = {key: array for key, array in state.items() if key.endswith(suffixes)}

    def _get_calibration(self, prefix: str, scorer_count: int) -> Calibration:
        if fields := select_by_key_prefix(prefix, self._state):
            return Calibration(**fields)
        return Calibration.fit(scorer_count, [])


def _compute_softmax(logits: Floats) -> Floats:
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits)))


def _fit_conditional_logit(
    samples: Sequence[tuple[Floats, int]], lower_bounds: Sequence[float]
) -> Floats:
    """Return the coefficients for `samples`, each a feature matrix and its chosen row's index."""
    prior = np.eye(len(lower_bounds))[0]
    if not samples:
        return np.asarray(prior)
    from scipy.optimize import minimize  # slow to import, and a saved predictor does not need it

    rows = np.vstack([features for features, _ in samples])
    chosen_sum = np.sum([features[index] for features, index in samples], axis=0)
    row_counts = np.array([len(features) for features, _ in samples])

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = rows @ weights
        deviation = weights - prior
        log_normalizers = np.logaddexp.reduceat(logits, row_counts.cumsum() - row_counts)
        expected_sum = np.exp(logits - log_normalizers.repeat(row_counts)) @ rows
        penalty = PRIOR_STRENGTH * deviation @ deviation / 2
        loss = log_normalizers.sum() - chosen_sum @ weights + penalty
        return loss, expected_sum - chosen_sum + PRIOR_STRENGTH * deviation

    bounds = [(lower, np.inf) for lower in lower_bounds]
    result = minimize(
        compute_loss_and_gradient, prior, jac=True, bounds=bounds, options={"ftol": 1e-14}
    )
    return np.asarray(result.x.round(3))  # so that floating-point noise in the logits has no effect
