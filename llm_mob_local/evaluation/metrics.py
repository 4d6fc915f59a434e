"""Scores with 95% bootstrap intervals, the ranking metrics, and the calibration error."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.stays import Id
from llm_mob_local.evaluation import bootstrap
from llm_mob_local.methods.calibration import Floats

Scores = dict[str, Any]
"""The keys are `samples`, the task's metrics and `intervals`. Any `SCOPES` nest the same."""

METRICS = ("acc@1", "acc@5", "acc@10", "acc@20", "f1", "ndcg@5", "ndcg@10", "mrr")
START_METRICS = ("within_60_minutes", "median_error", "crps", "coverage_80")
DAY_METRICS = ("geo_bleu_3", "geo_bleu_5", "dtw")
VALUE_METRICS = (*START_METRICS, *DAY_METRICS)
SCOPES = ("known_places", "new_places")
CALIBRATION_BINS = 10


class Scorable(Protocol):
    """What happened at each target of a task, in one run or in several that are averaged."""

    @property
    def users(self) -> pd.Categorical[Any]: ...

    @property
    def metrics(self) -> tuple[str, ...]: ...

    def stack_runs(self, others: Sequence[Self]) -> Self:
        """Combine these outcomes with `others`, which must cover the same targets."""

    def compute_gains(self, metric: str) -> Floats | None:
        """Return a value for each target whose mean is `metric`, or None if there is no such."""

    def resample_metrics(self) -> dict[str, Floats]:
        """Return each metric's point estimate at index 0, followed by its bootstrap resamples."""

    def compute_interval(self, metric: str, resamples: Floats, is_difference: bool) -> list[float]:
        """Return the 95% interval of one of `resample_metrics`, or of a difference of two."""

    def is_comparable(self, other: Self, metric: str) -> bool: ...

    def select_targets(self, mask: NDArray[np.bool_]) -> Self: ...

    def get_scope_masks(self, unknown_places: Collection[Id]) -> dict[str, NDArray[np.bool_]]: ...


class _RankMetric(NamedTuple):
    min_top_k: int
    compute_gain: Callable[[Any], Any]
    """Maps 1-based ranks to their contributions to the metric."""


_RANK_METRICS = {
    "acc@1": _RankMetric(1, lambda rank: rank <= 1),
    "acc@5": _RankMetric(5, lambda rank: rank <= 5),
    "acc@10": _RankMetric(10, lambda rank: rank <= 10),
    "acc@20": _RankMetric(20, lambda rank: rank <= 20),
    "ndcg@5": _RankMetric(5, lambda rank: (rank <= 5) / np.log2(rank + 1)),
    "ndcg@10": _RankMetric(10, lambda rank: (rank <= 10) / np.log2(rank + 1)),
    "mrr": _RankMetric(1, lambda rank: 1 / rank),
}


@dataclass(frozen=True)
class Outcomes:
    """A `Scorable` with the rank of each target's true place."""

    metrics: ClassVar[tuple[str, ...]] = METRICS
    users: pd.Categorical[Any]
    truths: pd.Categorical[Any]
    ranks: NDArray[Any]
    """[runs, targets]: the 1-based rank of the true place, or 0 for a miss."""
    top_k: int
    first_place_codes: NDArray[Any] | None = None
    """[runs, targets]: the top-ranked place's code in `truths`, or -1 if it has none."""
    is_new_place: NDArray[np.bool_] | None = None
    """Whether the user never visited the target's place before. None if that was not recorded."""
    is_shuffled: bool = False
    """Whether a value n in `ranks` stands for a rank that is uniformly distributed over 1..n."""

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, top_k: int) -> Outcomes:
        """Read the columns `user`, `truth`, `rank` and, if present, `first`, `earlier_visits`."""
        users = pd.Categorical(rows["user"])
        truths = pd.Categorical(rows["truth"])
        first_place_codes = is_new_place = None
        if "first" in rows:
            first_places = pd.Categorical(rows["first"]).set_categories(truths.categories)
            first_place_codes = first_places.codes[None]
        if "earlier_visits" in rows and (rows["earlier_visits"] >= 0).all():
            is_new_place = rows["earlier_visits"].to_numpy() == 0
        ranks = rows["rank"].to_numpy()[None]
        return cls(users, truths, ranks, top_k, first_place_codes, is_new_place)

    def stack_runs(self, others: Sequence[Outcomes]) -> Outcomes:
        runs = [self, *others]
        ranks = np.vstack([run.ranks for run in runs])
        codes = [run.first_place_codes for run in runs if run.first_place_codes is not None]
        return replace(self, ranks=ranks, first_place_codes=np.vstack(codes))

    def compute_gains(self, metric: str) -> Floats | None:
        """Return each target's contribution to `metric`, averaged over the runs.

        Return None for F1, which is no mean over targets, and if `top_k` is too small for `metric`.
        """
        definition = _RANK_METRICS.get(metric)
        if definition is None or definition.min_top_k > self.top_k:
            return None
        ranks = np.arange(1, self.ranks.max(initial=0) + 1)
        gain_by_rank = np.where(ranks <= self.top_k, definition.compute_gain(ranks), 0.0)
        if self.is_shuffled:
            gain_by_rank = gain_by_rank.cumsum() / ranks
        return np.asarray(np.append(0, gain_by_rank).take(self.ranks).mean(axis=0))

    def resample_metrics(self) -> dict[str, Floats]:
        if not len(self.users):
            return {}
        user_codes, users = pd.factorize(self.users, sort=True)
        weights = bootstrap.draw_user_weights(len(users))
        target_counts = bootstrap.sum_resamples(None, user_codes, weights)
        resampled = {
            metric: bootstrap.sum_resamples(target_gains, user_codes, weights) / target_counts
            for metric in METRICS
            if (target_gains := self.compute_gains(metric)) is not None
        }
        if self.first_place_codes is not None:
            f1_sums = [
                bootstrap.sum_weighted_f1(self.truths, codes, user_codes, weights)
                for codes in self.first_place_codes
            ]
            resampled["f1"] = np.mean(f1_sums, axis=0) / target_counts
        return resampled

    def compute_interval(self, metric: str, resamples: Floats, is_difference: bool) -> list[float]:
        user_count = len(self.users.unique())
        return bootstrap.compute_interval(resamples, user_count, len(self.users), is_difference)

    def is_comparable(self, other: Outcomes, metric: str) -> bool:
        """Return whether `metric` means the same for both. MRR has no cutoff but `top_k`."""
        return metric != "mrr" or self.top_k == other.top_k

    def select_targets(self, mask: NDArray[np.bool_]) -> Outcomes:
        codes = self.first_place_codes
        return replace(
            self,
            users=self.users[mask],
            truths=self.truths[mask],
            ranks=self.ranks[:, mask],
            first_place_codes=None if codes is None else codes[:, mask],
            is_new_place=None if self.is_new_place is None else self.is_new_place[mask],
        )

    def get_scope_masks(self, unknown_places: Collection[Id]) -> dict[str, NDArray[np.bool_]]:
        """Return a mask over the targets for each of `SCOPES` that can be determined."""
        masks = {"known_places": ~self.truths.isin([*unknown_places])}
        if self.is_new_place is not None:
            masks["new_places"] = self.is_new_place
        return masks


def compute_bound_outcomes(
    rows: pd.DataFrame, is_candidate: Any, candidate_counts: Any, top_k: int
) -> tuple[Outcomes, Outcomes]:
    """Return the outcomes of ranking the candidate places randomly (chance) and best (ceiling).

    For each target in `rows`, `is_candidate` says whether its true place is a candidate, and
    `candidate_counts` how many candidates it has.
    """
    ceiling = Outcomes.from_rows(rows.assign(rank=is_candidate.astype(int)), top_k)
    worst_ranks = np.where(is_candidate, candidate_counts, 0)[None]
    return replace(ceiling, ranks=worst_ranks, is_shuffled=True), ceiling


def compute_calibration_bins(probabilities: Any, hits: Any) -> pd.DataFrame:
    """Bin the top-ranked places' `probabilities` into equal widths, and omit empty bins.

    The columns are `claimed` (mean probability), `hit` (accuracy) and `samples`.
    """
    table = pd.DataFrame({"claimed": probabilities, "hit": hits}, dtype=float).dropna()
    bins = table.groupby((table["claimed"] * CALIBRATION_BINS).clip(0, CALIBRATION_BINS - 1) // 1)
    return bins.mean().assign(samples=bins.size())


def compute_calibration_error(probabilities: Any, hits: Any) -> float | None:
    """Return the expected calibration error, or None if all `probabilities` are NaN."""
    bins = compute_calibration_bins(probabilities, hits)
    gaps = (bins["claimed"] - bins["hit"]).abs()
    return None if bins.empty else float(np.average(gaps, weights=bins["samples"]))


def compute_scores(
    outcomes: Scorable, unknown_places: Collection[Id], baseline: Scorable | None = None
) -> Scores:
    """Score all targets and each of `SCOPES`.

    With a `baseline` on the same targets, return the paired differences from it instead.
    """
    masks = outcomes.get_scope_masks(unknown_places)
    score_subset = partial(compute_subset_scores, outcomes, baseline)
    with ThreadPoolExecutor(2) as executor:
        overall, *by_scope = executor.map(score_subset, [None, *masks.values()])
    missing_scopes = dict.fromkeys(SCOPES if masks else ())
    return overall | missing_scopes | dict(zip(masks, by_scope, strict=True))


def compute_subset_scores(
    outcomes: Scorable, baseline: Scorable | None, mask: NDArray[np.bool_] | None
) -> Scores:
    """Score the targets in `mask` (all if None), minus any `baseline`. The result has no scopes."""
    if mask is not None:
        outcomes = outcomes.select_targets(mask)
        baseline = baseline.select_targets(mask) if baseline else None
    resampled = outcomes.resample_metrics()
    if baseline:
        resampled_baseline = baseline.resample_metrics()
        resampled = {
            metric: values - resampled_baseline[metric]
            for metric, values in resampled.items()
            if metric in resampled_baseline and outcomes.is_comparable(baseline, metric)
        }
    sample_count = len(outcomes.users)
    user_count = len(outcomes.users.unique())
    estimates = {metric: float(values[0]) for metric, values in resampled.items()}
    intervals = {
        metric: outcomes.compute_interval(metric, values, baseline is not None)
        for metric, values in resampled.items()
        if user_count > 1
    }
    return {
        "samples": sample_count,
        **{metric: estimates.get(metric) for metric in outcomes.metrics},
        "intervals": {metric: intervals.get(metric) for metric in outcomes.metrics},
    }


def average_scores(runs: Sequence[Scores]) -> Scores:
    """Average each metric over `runs`, with its sample standard deviation under `deviations`."""
    first = runs[0]
    metrics = [metric for metric in (*METRICS, *VALUE_METRICS) if metric in first]
    values = {
        metric: [run[metric] for run in runs] for metric in metrics if first[metric] is not None
    }
    return {
        "samples": first["samples"],
        **dict.fromkeys(metrics),
        **{metric: fmean(values[metric]) for metric in values},
        "deviations": {metric: stdev(values[metric]) for metric in values},
        **{
            scope: average_scores([run[scope] for run in runs])
            for scope in SCOPES
            if first.get(scope)
        },
    }


def average_values(runs: Sequence[Scores], keys: Iterable[str]) -> dict[str, float]:
    """Return the mean over `runs` of each of `keys` that all of them have."""
    return {key: fmean(run[key] for run in runs) for key in keys if all(key in run for run in runs)}


def build_scores_frame(rows: Sequence[tuple[str, Scores]]) -> pd.DataFrame:
    """Tabulate (name, scores) pairs. Standard deviations become `<metric>_sd` columns."""
    names, scores = zip(*rows, strict=True)
    deviations = pd.DataFrame([row.get("deviations", {}) for row in scores], index=names)
    table = pd.DataFrame(scores, index=names).filter(["samples", *METRICS, *VALUE_METRICS])
    return table.assign(**{f"{metric}_sd": deviations[metric].to_numpy() for metric in deviations})
