"""A finished run that is already in memory."""

from dataclasses import dataclass

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.evaluation.result import Result
from llm_mob_local.experiments.run_directory import RunRecord


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """Everything that a comparison or a report would otherwise read from a run directory."""

    result: Result
    dataset: Dataset | None
    """None if the data has changed since the run, or cannot be opened."""
    record: RunRecord | None = None
    """None for GPT-3.5's answers, and for another system's predictions that were not saved."""
