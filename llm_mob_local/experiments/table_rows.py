"""The rows of the tables that `study` and `compare` print, with each run's settings and cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.evaluation.result import Result
from llm_mob_local.experiments.run_directory import RunRecord
from llm_mob_local.storage.files import compute_sha256


class TableRow(NamedTuple):
    label: str
    """Unique in its table. Rows of several datasets are joined on it."""
    scores: Scores
    """May also have `leads`, or `difference` and `p`, or `deviations`. So may each scope."""
    published: Mapping[str, Any] = {}
    name: str = ""
    """`label` without the settings, for a table that has columns for them. Empty if equal."""
    config: Mapping[str, Any] = {}
    """The run's options, as in `run.json`."""
    error: str = ""
    """Why the run failed. `scores` is then empty."""


@dataclass(frozen=True)
class DatasetTable:
    """The rows for one dataset."""

    reference: Result
    """The result that defines the table's samples."""
    metrics: tuple[str, ...]
    rows: list[TableRow]
    notes: list[str]

    @property
    def dataset_name(self) -> str:
        return Path(self.reference.setup.dataset).name


def get_run_config(result: Result, record: RunRecord | None) -> Mapping[str, Any]:
    """Return the options in `record`, or without one, those of the result's setup."""
    return record.config if record else result.setup.model_dump(mode="json")


def format_option_value(value: object) -> str:
    """Format `value` for a label: a path as its last component, and a template's text as a hash."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = str(value)
    if "{" in text or "\n" in text:
        return f"text-{compute_sha256(text.encode())[:6]}"
    return Path(text).name.removesuffix(".jinja") or text


def compute_cost(record: RunRecord | None) -> dict[str, float]:
    """Return the tokens per prediction and `predictions_per_second`, if `record` has them."""
    if record is None:
        return {}
    cost = {
        f"{kind}_tokens": record.tokens[kind] / record.samples
        for kind in ("prompt", "written")
        if record.tokens[kind]
    }
    if record.timing.predict_s:
        cost["predictions_per_second"] = record.samples / record.timing.predict_s
    return cost
