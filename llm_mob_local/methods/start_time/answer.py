"""A distribution of the gap: the minutes from the start of the last stay to that of the next."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

QUANTILE_LEVELS = tuple(percent / 100 for percent in range(5, 100, 5))
MEDIAN_INDEX = QUANTILE_LEVELS.index(0.5)
INTERVAL_INDICES = [QUANTILE_LEVELS.index(0.1), QUANTILE_LEVELS.index(0.9)]
TOLERANCE_MINUTES = 60
"""A predicted start is a hit if its absolute error is at most this."""


class StartAnswer(NamedTuple):
    """The predicted gap of one question, in minutes.

    Attributes:
        question_id: The `id` of the question.
        likeliest: The center of the two hours in which the next stay most likely starts.
        quantiles: The gap at each of `QUANTILE_LEVELS`.
        reason: A language model's explanation.
        text: A language model's raw output.
    """

    question_id: int
    likeliest: int
    quantiles: list[int]
    reason: str = ""
    text: str | None = None

    @classmethod
    def from_gaps(cls, question_id: int, gaps: Sequence[float], weights: Any = None) -> Self:
        """Summarize a sample of `gaps`. `weights` need not sum to 1, and default to uniform."""
        import numpy as np

        order = np.argsort(gaps, kind="stable")
        values = np.rint(gaps).astype(int)[order]
        masses = np.ones(len(values)) if weights is None else np.asarray(weights, float)[order]
        cumulative = np.concatenate([[0], masses.cumsum()])
        window_ends = values.searchsorted(values + 2 * TOLERANCE_MINUTES, "right")
        first = (cumulative[window_ends] - cumulative[:-1]).argmax()
        likeliest = (values[first] + values[window_ends[first] - 1]) // 2
        quantiles = np.quantile(values, QUANTILE_LEVELS, weights=masses, method="inverted_cdf")
        return cls(question_id, int(likeliest), [*map(int, quantiles)])

    @property
    def median(self) -> int:
        return self.quantiles[MEDIAN_INDEX]

    @property
    def interval(self) -> tuple[int, int]:
        """The central 80% interval."""
        low, high = (self.quantiles[index] for index in INTERVAL_INDICES)
        return low, high
