"""The outcomes of the tasks whose metrics aggregate one number for each sample."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.stays import Id
from llm_mob_local.evaluation import bootstrap
from llm_mob_local.evaluation.metrics import DAY_METRICS, VALUE_METRICS
from llm_mob_local.methods.calibration import Floats

SHARE_METRICS = ("within_60_minutes", "coverage_80")
_MEDIAN_METRIC = "median_error"


@dataclass(frozen=True)
class SampleValues:
    """A `Scorable` in which a metric is the mean of its values, with two exceptions.

    `_MEDIAN_METRIC` is their median, and each of `DAY_METRICS` is the mean of the users' means.
    """

    users: pd.Categorical[Any]
    values: dict[str, NDArray[Any]]
    """By metric, [runs, targets]."""

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        values = {name: rows[name].to_numpy(float)[None] for name in VALUE_METRICS if name in rows}
        return cls(pd.Categorical(rows["user"]), values)

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self.values)

    def stack_runs(self, others: Sequence[Self]) -> Self:
        runs = [self, *others]
        values = {name: np.vstack([run.values[name] for run in runs]) for name in self.values}
        return replace(self, values=values)

    def compute_gains(self, metric: str) -> Floats | None:
        if metric not in self.values or metric == _MEDIAN_METRIC:
            return None
        gains: Floats = self.values[metric].mean(axis=0)
        if metric not in DAY_METRICS:
            return gains
        user_codes, users = pd.factorize(self.users)
        return np.asarray(gains * len(gains) / len(users) / np.bincount(user_codes)[user_codes])

    def resample_metrics(self) -> dict[str, Floats]:
        if not len(self.users):
            return {}
        user_codes, users = pd.factorize(self.users, sort=True)
        weights = bootstrap.draw_user_weights(len(users))
        target_counts = bootstrap.sum_resamples(None, user_codes, weights)
        resampled = {}
        for metric, runs in self.values.items():
            if (gains := self.compute_gains(metric)) is None:
                medians = [bootstrap.resample_median(run, user_codes, weights) for run in runs]
                resampled[metric] = np.mean(medians, axis=0)
            else:  # every resample has as many users as the original, but not as many targets
                counts = len(gains) if metric in DAY_METRICS else target_counts
                resampled[metric] = bootstrap.sum_resamples(gains, user_codes, weights) / counts
        return resampled

    def compute_interval(self, metric: str, resamples: Floats, is_difference: bool) -> list[float]:
        user_count = len(self.users.unique())
        if metric in SHARE_METRICS:
            return bootstrap.compute_interval(resamples, user_count, len(self.users), is_difference)
        interval = bootstrap.compute_percentiles(resamples, user_count)
        return interval if is_difference else [max(0.0, bound) for bound in interval]

    def is_comparable(self, other: Self, metric: str) -> bool:
        return True

    def select_targets(self, mask: NDArray[np.bool_]) -> Self:
        values = {metric: runs[:, mask] for metric, runs in self.values.items()}
        return replace(self, users=self.users[mask], values=values)

    def get_scope_masks(self, unknown_places: Collection[Id]) -> dict[str, NDArray[np.bool_]]:
        return {}
