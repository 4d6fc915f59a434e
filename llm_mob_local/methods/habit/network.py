"""A small network that scores each candidate place, conditioned on the other candidates.

PyTorch trains it and NumPy runs it, because importing PyTorch takes longer than inference.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ContextDecorator
from typing import Any, NamedTuple, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.calibration import Logits
from llm_mob_local.methods.habit.city import Array
from llm_mob_local.methods.habit.city_history import CityHistory
from llm_mob_local.methods.habit.features import CandidateBatch, encode_visited_places
from llm_mob_local.methods.weights import Weights

_EXCLUSION_PENALTY = 20  # subtracted from the logit of a place that cannot be a target

use_one_blas_thread: ContextDecorator = threadpool_limits.wrap(limits=1, user_api="blas")
"""Decorates a function whose matrices are so small that more threads only slow NumPy down."""


class Backend(Protocol):
    """Array operations on concatenated rows. A segment is the rows of one question."""

    def linear(self, rows: Any, weight: Any, bias: Any) -> Any: ...
    def silu(self, rows: Any) -> Any: ...
    def exp(self, rows: Any) -> Any: ...
    def log_softmax(self, logits: Any) -> Any:
        """Normalize `logits` within each segment."""

    def sum_segments(self, rows: Any) -> Any:
        """Reduce [rows, width] to [segments, width]."""

    def expand_segments(self, values: Any) -> Any:
        """Repeat [segments, width] to [rows, width]."""


def run_network(weights: Weights, features: Any, backend: Backend) -> Any:
    """Map `features` [rows, features] to log-probabilities [rows] within each segment."""

    def apply_layer(name: str, rows: Any) -> Any:
        return backend.linear(rows, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    # The layer names are keys in saved predictors.
    hidden = backend.silu(apply_layer("alone", (features - weights["mean"]) * weights["scale"]))
    first_logits = backend.log_softmax(apply_layer("first_guess", hidden))
    context = backend.sum_segments(backend.exp(first_logits) * hidden)
    combined = apply_layer("own", hidden) + backend.expand_segments(apply_layer("rivals", context))
    residual = apply_layer("second_guess", backend.silu(combined))
    return backend.log_softmax(first_logits + residual)[:, 0]


def fold_last_feature(weights: Weights, value: float) -> Weights:
    """Return the network without its last input feature, as if that always had `value`."""
    matrix, mean, scale = weights["alone.weight"], weights["mean"], weights["scale"]
    return weights | {
        "alone.bias": weights["alone.bias"] + matrix[:, -1] * (value - mean[-1]) * scale[-1],
        "alone.weight": matrix[:, :-1].copy(),
        "mean": mean[:-1],
        "scale": scale[:-1],
    }


class NumpyBackend:
    exp = staticmethod(np.exp)

    def __init__(self, row_counts: Array) -> None:
        self._row_counts = row_counts
        self._offsets = row_counts.cumsum() - row_counts

    def linear(self, rows: Array, weight: Array, bias: Array | None) -> Any:
        return rows @ weight.T + (0 if bias is None else bias)

    def silu(self, rows: Array) -> Any:
        return rows * (1 + np.tanh(rows / 2)) / 2

    def log_softmax(self, logits: Array) -> Any:
        return logits - self.expand_segments(np.logaddexp.reduceat(logits, self._offsets))

    def sum_segments(self, rows: Array) -> Any:
        return np.add.reduceat(rows, self._offsets)

    def expand_segments(self, values: Array) -> Any:
        return values.repeat(self._row_counts, axis=0)


def encode_habits(
    questions: Sequence[Question], pooled_place: int | None, cities: CityHistory
) -> Iterator[CandidateBatch]:
    """Compute the features of one user's `questions`, each from the city before its target."""
    return cities.encode_questions(
        lambda group, city: encode_visited_places(group, pooled_place, city), questions
    )


class HabitScorer(NamedTuple):
    """A `PlaceScorer` that runs the trained network. `excluded_places` rank last."""

    weights: Weights
    pooled_place: int | None
    cities: CityHistory
    excluded_places: frozenset[Id]

    def score(self, users: Iterable[Sequence[Question]]) -> Iterator[dict[Question, Logits]]:
        for questions in users:
            logits_by_question = {}
            for batch in encode_habits(questions, self.pooled_place, self.cities):
                backend = NumpyBackend(batch.row_counts)
                logits = run_network(self.weights, batch.features, backend).tolist()
                for question, rows in batch.iterate_row_slices():
                    logits_by_question[question] = {
                        place: logit - _EXCLUSION_PENALTY
                        if place in self.excluded_places
                        else logit
                        for place, logit in zip(batch.places[rows], logits[rows], strict=True)
                    }
            yield logits_by_question
