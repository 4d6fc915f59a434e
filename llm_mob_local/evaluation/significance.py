"""Paired t-tests between outcomes on the same targets, with Holm's correction."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtr

from llm_mob_local.evaluation.metrics import Scorable
from llm_mob_local.methods.calibration import Floats

SIGNIFICANCE_LEVEL = 0.05


def compute_p_values(outcomes: Sequence[Scorable], metric: str = "acc@1") -> list[float | None]:
    """Test each of `outcomes[1:]` against `outcomes[0]`, and return the corrected p-values.

    An entry is None if `metric` cannot compare that pair.
    """
    baseline, *others = outcomes
    baseline_gains = baseline.compute_gains(metric)
    user_codes, _ = pd.factorize(baseline.users)
    if baseline_gains is None or not len(user_codes):
        return [None] * len(others)
    uncorrected = {}
    for index, other in enumerate(others):
        other_gains = other.compute_gains(metric)
        if other_gains is not None and baseline.is_comparable(other, metric):
            uncorrected[index] = run_paired_t_test(other_gains - baseline_gains, user_codes)
    corrected = dict(zip(uncorrected, apply_holm_correction([*uncorrected.values()]), strict=True))
    return [corrected.get(index) for index in range(len(others))]


class Leaderboard(NamedTuple):
    """Outcomes ranked by one metric, with pairwise tests. Keys are indices into the outcomes."""

    means: dict[int, float]
    """The metric's values, in descending order."""
    p_values: dict[tuple[int, int], float]
    """By (better, worse) pair. The same scores select the leaders, so all pairs are corrected."""
    user_count: int

    @classmethod
    def from_outcomes(
        cls, outcomes: Sequence[Scorable], metric: str, scores: Sequence[float | None] = ()
    ) -> Self:
        """Rank `outcomes` by `metric`, and test every pair.

        `scores` override the means, for a table that covers more samples than the tests do.
        """
        target_gains = {
            index: values
            for index, outcome in enumerate(outcomes)
            if (values := outcome.compute_gains(metric)) is not None
        }
        means = {
            index: float(values.mean()) for index, values in target_gains.items() if len(values)
        }
        means |= {index: score for index, score in enumerate(scores) if score is not None}
        ranking = sorted(means, key=lambda index: -means[index])
        user_codes, user_ids = pd.factorize(outcomes[0].users)
        pairs = list(combinations(ranking, 2))
        uncorrected = [
            run_paired_t_test(target_gains[better] - target_gains[worse], user_codes)
            for better, worse in pairs
        ]
        corrected = dict(zip(pairs, apply_holm_correction(uncorrected), strict=True))
        return cls({index: means[index] for index in ranking}, corrected, len(user_ids))

    @property
    def leaders(self) -> list[int]:
        """The shortest prefix of the ranking that significantly beats every later entry.

        Empty if no prefix of at most half the entries does.
        """
        ranking = [*self.means]
        for size in range(1, len(ranking) // 2 + 1):
            if all(
                self.p_values[pair] < SIGNIFICANCE_LEVEL
                for pair in product(ranking[:size], ranking[size:])
            ):
                return ranking[:size]
        return []


def find_leaders(outcomes: Sequence[Scorable], metric: str) -> set[int]:
    return {*Leaderboard.from_outcomes(outcomes, metric).leaders}


def run_paired_t_test(differences: Floats, user_codes: np.ndarray) -> float:
    """Return the two-sided p-value for a mean of 0, with errors clustered by 0-based `user_codes`.

    A few users can agree by chance, so the variance is at least that of independent targets.
    """
    user_count = user_codes.max(initial=0) + 1
    if user_count < 2 or not differences.any():
        return 1.0
    residuals = np.bincount(user_codes, differences - differences.mean())
    variance = max((residuals**2).sum() * user_count / (user_count - 1), (differences**2).sum())
    return float(2 * stdtr(user_count - 1, -abs(differences.sum()) / variance**0.5))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    multipliers = np.arange(len(p_values), 0, -1)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * multipliers)
    return list(corrected.clip(max=1).tolist())
