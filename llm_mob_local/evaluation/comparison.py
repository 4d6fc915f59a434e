"""Paired differences between results, on the samples that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.questions import group_by_key
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.answer_shares import FAULTS
from llm_mob_local.evaluation.breakdowns import group_by_past_length
from llm_mob_local.evaluation.metrics import (
    SCOPES,
    Scorable,
    Scores,
    average_scores,
    average_values,
    build_scores_frame,
    compute_scores,
    compute_subset_scores,
)
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.significance import SIGNIFICANCE_LEVEL, compute_p_values, find_leaders

_MARKED_METRICS = ("acc@1", "ndcg@10")
_PAST_COUNT_COLUMNS = ("earlier_stays", "earlier_visits")  # release 0.1.0 did not record these


@dataclass(frozen=True)
class Comparison:
    """Several results on the same samples. Differences are relative to the first row."""

    results: list[Result]
    """Restricted to the shared samples."""
    unshared_count: int
    """The number of samples excluded because some result lacks them."""
    conflicting_count: int
    """The number of samples excluded because the results record different true places."""
    by_seed: bool = False
    """Whether results that differ only in their seed are averaged into one row."""

    @classmethod
    def from_results(cls, results: Sequence[Result], by_seed: bool = False) -> Self:
        shared_ids, unshared_count = find_shared_samples(results)
        has_rankings = results[0].has_rankings
        conflicting_ids = find_conflicting_samples(results, shared_ids) if has_rankings else []
        sample_ids = shared_ids.difference(conflicting_ids)
        results = [result.select_samples(sample_ids) for result in results]
        if has_rankings:
            results = fill_past_counts(results)
        return cls(results, unshared_count, len(conflicting_ids), by_seed)

    @cached_property
    def rows(self) -> list[tuple[str, Scores]]:
        """The name and scores of each result, or the mean of each group of seeds."""
        return [_build_row(runs) for runs in self._seed_groups]

    @property
    def scores(self) -> pd.DataFrame:
        """A row per run or group of seeds, with `samples` and each metric as a fraction.

        Groups of seeds add `<metric>_sd` columns. `as_dict` has the intervals and the differences.
        """
        return build_scores_frame(self.rows)

    def compute_differences(self) -> list[Scores]:
        """Return each later row minus the first, with corrected p-values by metric under `p`."""
        baseline, *others = self._outcomes
        unknown_places = self.results[0].unknown_places
        rows = [compute_scores(other, unknown_places, baseline) for other in others]
        for scoped_rows, outcomes in self.iterate_scopes(rows):
            p_values = {metric: compute_p_values(outcomes, metric) for metric in baseline.metrics}
            for index, row in enumerate(scoped_rows):
                row["p"] = {metric: p_values[metric][index] for metric in baseline.metrics}
        return rows

    def score_subset(self, mask: NDArray[np.bool_]) -> list[Scores]:
        """Score each row on the targets in `mask`. Later rows get a `difference` from the first."""
        baseline, *others = self._outcomes
        rows = [compute_subset_scores(baseline, None, mask)]
        for other in others:
            rows.append(
                compute_subset_scores(other, None, mask)
                | {"difference": compute_subset_scores(other, baseline, mask)}
            )
        return rows

    def iterate_scopes(
        self, rows: Sequence[Scores]
    ) -> Iterator[tuple[Sequence[Scores], list[Scorable]]]:
        """Yield `rows` with the outcomes on all targets, then the parts of both for each scope."""
        for scope, outcomes in self.split_outcomes_by_scope().items():
            scoped_rows = [row.get(scope) or {} for row in rows] if scope else rows
            yield scoped_rows, outcomes

    def split_outcomes_by_scope(self) -> dict[str, list[Scorable]]:
        """Return the rows' outcomes in each scope. The first key, "", stands for all targets."""
        masks = self._outcomes[0].get_scope_masks(self.results[0].unknown_places)
        by_scope = {"": self._outcomes}
        for scope, mask in masks.items():
            by_scope[scope] = [outcomes.select_targets(mask) for outcomes in self._outcomes]
        return by_scope

    def describe_excluded_samples(self, excluded_from: str = "this comparison") -> list[str]:
        """Return a note for each reason why samples were excluded."""
        counts = {
            "not every run has them": self.unshared_count,
            "GPT-3.5's rows for them record another target's truth": self.conflicting_count,
        }
        return [
            f"{count:,} samples are left out of {excluded_from}: {reason}."
            for reason, count in counts.items()
            if count
        ]

    def as_dict(self) -> dict[str, object]:
        """Return the scores, the differences and the excluded counts, for JSON."""
        first = self.results[0]
        baseline_name, *other_names = (name for name, _ in self.rows)
        return {
            "dataset": first.setup.dataset,
            "split": first.setup.split,
            "samples": len(first),
            "left_out": {"unshared": self.unshared_count, "disputed": self.conflicting_count},
            "runs": [{"name": name} | scores for name, scores in self.rows],
            "differences": [
                {"name": name, "minus": baseline_name} | difference
                for name, difference in zip(other_names, self.compute_differences(), strict=True)
            ],
            "by_length_of_past": {
                label: self.score_subset(mask)
                for label, mask in group_by_past_length(self.results).items()
            },
        }

    @cached_property
    def _seed_groups(self) -> list[list[Result]]:
        groups = group_by_key(
            self.results, lambda result: (self.by_seed and result.seed_group) or result
        )
        return [*groups.values()]

    @cached_property
    def _outcomes(self) -> list[Scorable]:
        return [
            first.outcomes.stack_runs([run.outcomes for run in others])
            for first, *others in self._seed_groups
        ]


def _build_row(runs: Sequence[Result]) -> tuple[str, Scores]:
    if len(runs) == 1:
        return runs[0].name, runs[0].scores()
    scores = [run.scores() for run in runs]
    mean_scores = average_scores(scores) | average_values(scores, [*FAULTS, "first_shown"])
    return f"{runs[0].name} ({len(runs)} seeds)", mean_scores


def can_be_paired(first: Result, other: Result) -> bool:
    """Return whether the results are on the same split of the same data, or on the same samples.

    Data that differs only in its descriptions has another hash, but the same samples: those of one
    result are among the other's, with equal users, true places and counts of earlier stays.
    """
    if (first.setup.task, first.setup.split) != (other.setup.task, other.setup.split):
        return False
    if first.data_hash == other.data_hash or not first.has_rankings:
        return first.data_hash == other.data_hash
    if (first.setup.targets, first.unknown_places) != (other.setup.targets, other.unknown_places):
        return False
    smaller, larger = sorted([first, other], key=len)
    selected_rows = larger.select_samples(smaller.sample_ids).rows
    return all(
        smaller.rows[column].tolist() == selected_rows[column].tolist()
        for column in ("id", "user", "truth", *_PAST_COUNT_COLUMNS)
    )


def find_shared_samples(results: Sequence[Result]) -> tuple[pd.Index[int], int]:
    """Return the sample IDs that all `results` have, and the number that only some have."""
    first = results[0]
    for other in results[1:]:
        if not can_be_paired(first, other):
            raise UserError(
                f"{_describe_data(first)}, but {_describe_data(other)}. Compare runs on the same "
                "data and split, or use `evaluate` on each."
            )
    indexes = [result.sample_ids for result in results]
    shared_ids = reduce(lambda left, right: left.intersection(right), indexes)
    all_ids = reduce(pd.Index.union, indexes)
    return shared_ids, len(all_ids) - len(shared_ids)


def fill_past_counts(results: Sequence[Result]) -> list[Result]:
    """Fill in `earlier_stays` and `earlier_visits` where a result lacks them, from the others.

    `results` must cover the same samples.
    """
    counts = {
        column: np.max([result.rows[column] for result in results], axis=0)
        for column in _PAST_COUNT_COLUMNS
    }
    return [
        replace(result, rows=result.rows.assign(**counts))
        if result.rank_outcomes.is_new_place is None
        else result
        for result in results
    ]


def find_conflicting_samples(results: Sequence[Result], shared_ids: pd.Index[int]) -> list[int]:
    """Return those of `shared_ids` for which `results` record different true places."""
    first, *others = (
        result.select_samples(shared_ids).rows["truth"].to_numpy() for result in results
    )
    is_conflicting = np.zeros(len(first), bool)
    for truths in others:
        is_conflicting |= truths != first
    return shared_ids[is_conflicting].tolist()


def _describe_data(result: Result) -> str:
    setup = result.setup
    return (
        f"{result.name} is on the {setup.split} split of {setup.dataset} ({result.data_hash[:8]})"
    )


def mark_leaders(rows: Sequence[Scores], comparison: Comparison) -> list[str]:
    """Set `leads` in each row and scope to the metrics in which it is significantly best.

    Return the notes that explain the marks.
    """
    has_leader = False
    for scoped_rows, outcomes in comparison.iterate_scopes(rows):
        leaders = {metric: find_leaders(outcomes, metric) for metric in _MARKED_METRICS}
        for index, row in enumerate(scoped_rows):
            is_shown = bool(row)  # a row that lacks this scope has an empty placeholder
            row["leads"] = [metric for metric in _MARKED_METRICS if index in leaders[metric]]
            has_leader |= is_shown and bool(row["leads"])
    test = f"in a paired test, at {SIGNIFICANCE_LEVEL:.0%} with Holm's correction for all pairs"
    if has_leader:
        note = (
            f"In Acc@1 and nDCG@10, a marked method beats every unmarked one {test}. Two marked "
            "methods need not differ from each other."
        )
    else:
        note = f"No score is marked, as no method or group of methods beats all the others {test}."
    return [note, *comparison.describe_excluded_samples("the tests")]


def add_differences(rows: Sequence[Scores], comparison: Comparison) -> list[str]:
    """Set `difference` (from the first row) and its Acc@1 `p` in each later row and scope.

    Return the notes that explain them.
    """

    def set_difference(scores: Scores, difference: Scores) -> None:
        scores.update(difference=difference, p=difference["p"]["acc@1"])

    for row, difference in zip(rows[1:], comparison.compute_differences(), strict=True):
        for scope in SCOPES:
            scoped_difference = difference.pop(scope)
            if row[scope] and scoped_difference:
                set_difference(row[scope], scoped_difference)
        set_difference(row, difference)
    return [
        "Differences in Acc@1 from the first row are paired. Their p has Holm's correction for "
        "making them all; their intervals have none."
    ]
