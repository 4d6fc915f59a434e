"""A set of predictions, with the metadata that scoring needs."""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.stays import Id
from llm_mob_local.evaluation.answer_shares import compute_answer_shares
from llm_mob_local.evaluation.metrics import (
    Outcomes,
    Scorable,
    Scores,
    compute_calibration_error,
    compute_scores,
)
from llm_mob_local.evaluation.sample_values import SampleValues
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.registry import tabulate_samples
from llm_mob_local.methods.registry import MethodTraits


def collect_notes(results: Collection[Result]) -> list[str]:
    """Return the distinct notes. One that only some `results` have is prefixed with their names."""
    notes = []
    for note in dict.fromkeys(note for result in results for note in result.notes):
        names = [result.name for result in results if note in result.notes]
        prefix = "" if len(names) == len(results) else f"{', '.join(dict.fromkeys(names))}: "
        notes.append(prefix + note)
    return notes


@dataclass(frozen=True, eq=False)
class Result:
    """The predictions of one method or system on one split. `len` is the number of samples."""

    name: str
    setup: Setup
    traits: MethodTraits
    data_hash: str
    synthetic: bool
    unknown_places: frozenset[Id]
    """The places that the training split lacks."""
    rows: pd.DataFrame
    """The output of `tabulate_samples`. A next-place baseline has the columns up to `first`."""
    read_predictions: Callable[[], Iterable[Any]]
    """Returns the predictions of the task, which need not be held in memory."""
    notes: tuple[str, ...] = ()
    """Caveats that every table of these scores must print."""
    benchmark: str | None = None
    """The benchmark whose published scores cover exactly these samples."""
    seed: int | None = None
    seed_group: str | None = None
    """A key that is equal for runs that differ only in their seed."""
    directory: Path | None = None
    """The run directory that it was read from."""

    @classmethod
    def from_predictions(
        cls,
        name: str,
        setup: Setup,
        traits: MethodTraits,
        dataset: Dataset,
        read_predictions: Callable[[], Iterable[Any]],
        rows: pd.DataFrame | None = None,
    ) -> Result:
        """Build a result. If `rows` are passed, `read_predictions` is not called for scoring."""
        if rows is None:
            rows = tabulate_samples(setup.task, read_predictions(), traits)
        return cls(
            name,
            setup,
            traits,
            dataset.fingerprint,
            dataset.synthetic,
            dataset.unknown_places,
            rows,
            read_predictions,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_rankings(self) -> bool:
        """Whether each prediction is a ranked list of next places."""
        return self.setup.task == "next-place"

    @property
    def predictions(self) -> Iterable[Any]:
        return (
            prediction
            for prediction in self.read_predictions()
            if prediction.sample_id in self.sample_ids
        )

    @cached_property
    def sample_ids(self) -> pd.Index[int]:
        return pd.Index(self.rows["id"].to_numpy(), dtype=int)

    @cached_property
    def outcomes(self) -> Scorable:
        return self.rank_outcomes if self.has_rankings else SampleValues.from_rows(self.rows)

    @cached_property
    def rank_outcomes(self) -> Outcomes:
        """Requires `has_rankings`."""
        return Outcomes.from_rows(self.rows, self.setup.top_k)

    def select_samples(self, sample_ids: Collection[int]) -> Result:
        mask = self.sample_ids.isin(sample_ids)
        return self if mask.all() else replace(self, rows=self.rows[mask].reset_index(drop=True))

    def is_duplicate_of(self, other: Result) -> bool:
        """Return whether `other` has the same name and the same outcome for each sample."""
        if self.name != other.name:
            return False
        columns = ["rank", "first"] if self.has_rankings else [*self.outcomes.metrics]
        return self.rows[columns].astype(object).equals(other.rows[columns].astype(object))

    def scores(self) -> Scores:
        """Return every metric with its 95% interval, as in `metrics.json`.

        Returns:
            A new dict with `samples`, each metric as a fraction (None if `top_k` is too small for
            it) and `intervals`. `known_places` and `new_places` nest the same keys.

        Example:
            >>> scores = mob.run("demo", "markov").result.scores()
            >>> low, high = scores["intervals"]["acc@1"]
        """
        return deepcopy(self._scores)

    @cached_property
    def _scores(self) -> Scores:
        scores = compute_scores(self.outcomes, self.unknown_places) | {"synthetic": self.synthetic}
        if self.traits.generative or self.traits.has_generated_reasons:
            scores |= compute_answer_shares(self.predictions)
        optional_scores = {
            "calibration_error": self._compute_calibration_error(),
            "language_model_added": self._compute_language_model_gain(),
            "notes": [*self.notes] or None,
        }
        return scores | {key: value for key, value in optional_scores.items() if value is not None}

    def _compute_calibration_error(self) -> float | None:
        if "probability" not in self.rows:
            return None
        return compute_calibration_error(self.rows["probability"], self.rows["rank"] == 1)

    def _compute_language_model_gain(self) -> Scores | None:
        """Return the paired differences from the `without_model` rankings, if there are any."""
        rows = self.rows
        if "first_without_model" not in rows or rows["first_without_model"].isna().all():
            return None
        rows = rows.assign(rank=rows["rank_without_model"], first=rows["first_without_model"])
        return compute_scores(
            self.outcomes, self.unknown_places, Outcomes.from_rows(rows, self.setup.top_k)
        )
