"""The predictions and the errors of `--task start-time`. All values are in minutes."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from msgspec import Struct

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.stays import Id, compute_start_gap
from llm_mob_local.data.targets import Target
from llm_mob_local.methods.start_time.answer import (
    INTERVAL_INDICES,
    MEDIAN_INDEX,
    QUANTILE_LEVELS,
    TOLERANCE_MINUTES,
    StartAnswer,
)


class StartPrediction(Struct, frozen=True, omit_defaults=True, gc=False):
    sample_id: int
    user_id: Id
    truth: int
    """The gap from the start of the previous stay to that of the target."""
    prediction: int
    """The likeliest gap."""
    quantiles: list[int]
    """The gap at each of `QUANTILE_LEVELS`."""
    reason: str = ""
    text: str | None = None

    @classmethod
    def from_target(cls, dataset: Dataset, target: Target, answer: StartAnswer) -> Self:
        timeline = dataset.timelines[target.user_id]
        gap = compute_start_gap(timeline[target.position - 1], timeline[target.position])
        return cls.from_answer(target.user_id, gap, answer)

    @classmethod
    def from_answer(cls, user_id: Id, true_gap: int, answer: StartAnswer) -> Self:
        sample_id, likeliest, quantiles, reason, text = answer
        return cls(sample_id, user_id, true_gap, likeliest, quantiles, reason, text)


def tabulate_start_errors(predictions: Iterable[StartPrediction]) -> pd.DataFrame:
    """Return a row for each prediction, with its `id`, its `user` and its value of each metric.

    CRPS is approximated by twice the mean pinball loss of the quantiles.
    """
    records = list(predictions)
    truths = np.array([record.truth for record in records])
    likeliest = np.array([record.prediction for record in records])
    quantiles = np.reshape([record.quantiles for record in records], (-1, len(QUANTILE_LEVELS)))
    errors = truths[:, None] - quantiles
    pinball_losses = errors * (np.array(QUANTILE_LEVELS) - (errors < 0))
    low, high = quantiles[:, INTERVAL_INDICES].T
    columns = {
        "id": [record.sample_id for record in records],
        "user": pd.Series([record.user_id for record in records], dtype=object),
        "within_60_minutes": abs(truths - likeliest) <= TOLERANCE_MINUTES,
        "median_error": abs(errors[:, MEDIAN_INDEX]),
        "crps": 2 * pinball_losses.mean(axis=1),
        "coverage_80": (low <= truths) & (truths <= high),
    }
    return pd.DataFrame(columns)
