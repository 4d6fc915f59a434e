"""What `run`, `score` and `evaluate` return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from llm_mob_local.errors import format_message
from llm_mob_local.evaluation.scoreboard import Scoreboard, build_scoreboard
from llm_mob_local.experiments.finished_run import FinishedRun
from llm_mob_local.experiments.table_rows import TableRow, get_run_config
from llm_mob_local.reporting.diagnostics import format_diagnostics_table
from llm_mob_local.reporting.markup import HTML, TEXT
from llm_mob_local.reporting.tables import (
    LEGENDS,
    format_score,
    format_score_tables,
    format_scoreboard,
    format_title,
    select_metric_headings,
)


@dataclass(kw_only=True, repr=False, eq=False)
class RunResult(Scoreboard):
    """A run's scores, predictions and cost. `compare`, `report` and `evaluate` accept it.

    Jupyter displays it as a table.

    Example:
        >>> result = mob.run("demo", "markov")
        >>> print(result.scores, result.timing)
    """

    finished_run: FinishedRun

    @classmethod
    def from_run(cls, finished_run: FinishedRun) -> Self:
        """Score `finished_run` and its baselines."""
        board = build_scoreboard(finished_run.result, finished_run.dataset)
        board.notes = [format_message(note) for note in board.notes]
        return cls(**vars(board), finished_run=finished_run)

    @property
    def directory(self) -> Path | None:
        """The run directory, or None if the run was not saved."""
        return self.result.directory

    @property
    def tokens(self) -> dict[str, int]:
        """The token counts of `run.json`. Empty if no language model ran."""
        record = self.finished_run.record
        return dict(record.tokens) if record else {}

    @property
    def timing(self) -> dict[str, float]:
        """`load_s`, `fit_s` and `predict_s`, in seconds. Empty if they were not measured."""
        record = self.finished_run.record
        return record.timing.model_dump() if record and record.timing.predict_s else {}

    def text(self) -> str:
        """Return the tables and notes that the `run` command prints."""
        config = get_run_config(self.result, self.finished_run.record)
        rows = [
            TableRow(name, scores, config=config)
            for name, scores in self.rows
            if "invalid_json" in scores
        ]
        return "\n\n".join([format_scoreboard(self), *format_diagnostics_table(rows, (), TEXT)])

    def __repr__(self) -> str:
        name, scores = self.rows[0]
        metric, heading = next(iter(select_metric_headings(scores).items()))
        score = format_score(scores[metric], metric)
        return f"<RunResult {name!r} on {format_title(self.result)}, {heading} {score}>"

    def _repr_html_(self) -> str:
        parts = [
            HTML.format_heading(format_title(self.result)),
            *format_score_tables(self.rows, HTML),
            HTML.format_paragraph([LEGENDS[self.result.setup.task], *self.notes]),
        ]
        return "\n".join(parts)
