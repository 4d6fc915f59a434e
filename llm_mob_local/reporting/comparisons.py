"""Format the result of `compare` as text, Markdown, LaTeX, CSV or HTML."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.breakdowns import group_by_past_length
from llm_mob_local.evaluation.comparison import Comparison, mark_leaders
from llm_mob_local.evaluation.metrics import Scores, average_values
from llm_mob_local.evaluation.published import get_benchmark_scores
from llm_mob_local.evaluation.result import collect_notes
from llm_mob_local.experiments.references import OpenedRun
from llm_mob_local.experiments.study_designs import Diagnostic, Format
from llm_mob_local.experiments.table_rows import (
    DatasetTable,
    TableRow,
    compute_cost,
    get_run_config,
)
from llm_mob_local.reporting import tables
from llm_mob_local.reporting.diagnostics import format_diagnostics_table, select_columns
from llm_mob_local.reporting.exports import to_csv
from llm_mob_local.reporting.joined_table import format_paper_table
from llm_mob_local.reporting.markup import HTML, Markup, get_markup
from llm_mob_local.reporting.tables import SCOPE_TITLES, format_cell


@dataclass(frozen=True, repr=False)
class ComparisonTables(Comparison):
    """The result of `compare`: each run's scores, and paired differences from the first run.

    All scores are computed on the samples that the runs share. Runs that differ only in their
    seed form one row. Jupyter displays the object as tables.

    Attributes:
        scores: A DataFrame with a row per run and a column per metric, as fractions.
        results: The compared results, restricted to the shared samples.
        runs: The record and the original name of each of `results`. May be empty.
        show: The optional columns to include.

    Example:
        >>> for method in "frequency", "markov":
        ...     mob.run("demo", method, out=f"runs/{method}")
        >>> comparison = mob.compare(["runs/frequency", "runs/markov"])
        >>> comparison.scores["acc@1"]
        >>> comparison.as_dict()["differences"]  # with intervals and p-values
    """

    runs: Sequence[OpenedRun] = ()
    show: Sequence[Diagnostic] = ()

    @classmethod
    def from_runs(cls, runs: Sequence[OpenedRun], show: Sequence[Diagnostic] = ()) -> Self:
        comparison = cls.from_results([run.result for run in runs], by_seed=True)
        return replace(comparison, runs=runs, show=show)

    @cached_property
    def table(self) -> DatasetTable:
        """The rows with their settings and cost, followed by any published rows."""
        runs = self.runs or [OpenedRun(result, None, result.name) for result in self.results]
        runs_by_result = dict(zip(self.results, runs, strict=True))
        rows = []
        for (label, scores), results in zip(self.rows, self._seed_groups, strict=True):
            result, record, name = runs_by_result[results[0]]
            costs = [compute_cost(runs_by_result[member].record) for member in results]
            name += label.removeprefix(result.name)  # a suffix such as " (3 seeds)"
            row_scores = deepcopy(scores) | average_values(costs, costs[0])
            rows.append(TableRow(label, row_scores, {}, name, get_run_config(result, record)))
        if len(rows) > 1:
            mark_leaders([row.scores for row in rows], self)
        rows += [TableRow(label, scores) for label, scores in self._get_published_scores().items()]
        return DatasetTable(self.results[0], self._metrics, rows, self._collect_notes())

    def save_figure(self, path: str | Path) -> None:
        """Plot each run's Acc@1 against its time per prediction.

        Args:
            path: The output file. Its suffix selects the format: .svg, .pdf or .png.

        Example:
            >>> comparison.save_figure("time.pdf")
        """
        from llm_mob_local.reporting.figures import plot_accuracy_by_time, write_figure

        write_figure(plot_accuracy_by_time([self.table]), Path(path))

    def as_dict(self) -> dict[str, object]:
        """Return what `compare --json` prints.

        Returns:
            A dict with `dataset`, `split`, `samples`, `left_out`, `runs` (scores with intervals),
            `differences` (each later run minus the first, with p-values) and `by_length_of_past`.

        Example:
            >>> difference = mob.compare(["markov", "habit"]).as_dict()["differences"][0]
            >>> gain, p_value = difference["acc@1"], difference["p"]["acc@1"]
        """
        runs = [
            {"name": name} | scores | diagnostics
            for (name, scores), diagnostics in zip(self.rows, self._list_diagnostics(), strict=True)
        ]
        return super().as_dict() | {"runs": runs}

    def text(self, format: Format = "text") -> str:
        """Format the scores, the paired differences and their notes.

        Args:
            format: "text", "markdown", "latex" or "csv". CSV has a row per run, scope and
                metric, with unrounded fractions. The others give accuracies in percent.
                LaTeX is a single table of all targets.

        Returns:
            The formatted tables, without a trailing newline.

        Raises:
            UserError: If `format` is unknown.

        Example:
            >>> print(comparison.text("markdown"))
        """
        if format == "csv":
            return to_csv(self.build_csv_table()).decode().rstrip()
        if format == "latex":
            return format_paper_table([self.table], self.show)
        return self.render_tables(get_markup(format))

    def __repr__(self) -> str:
        return f"<ComparisonTables: {len(self.results)} runs on {self._title}>"

    def _repr_html_(self) -> str:
        return self.render_tables(HTML)

    @property
    def _metrics(self) -> tuple[str, ...]:
        return self.results[0].outcomes.metrics

    @property
    def _title(self) -> str:
        return tables.format_title(self.results[0])

    def render_tables(self, markup: Markup) -> str:
        parts = [markup.format_heading(self._title), *tables.format_score_tables(self.rows, markup)]
        parts += format_diagnostics_table(self._run_rows, self.show, markup)
        if published := self._get_published_scores():
            parts.append(tables.format_score_table("Published", published.items(), markup))
        if len(self.rows) > 1:
            parts.append(markup.format_heading(f"Paired differences from {self.rows[0][0]}"))
        parts += self._format_difference_tables(markup)
        parts += self._format_history_length_table(markup)
        parts.append(
            markup.format_paragraph(
                [tables.LEGENDS[self.results[0].setup.task], *self._collect_notes()]
            )
        )
        return "\n\n".join(parts)

    @property
    def _run_rows(self) -> list[TableRow]:
        return self.table.rows[: len(self.rows)]

    def _get_published_scores(self) -> dict[str, Scores]:
        return {} if self.unshared_count else get_benchmark_scores(self.results[0].benchmark)

    def _list_diagnostics(self) -> list[Scores]:
        """Return each row's values in the selected optional columns."""
        keys = [column.key for column in select_columns(self._run_rows, self.show)]
        return [{key: row.scores.get(key) for key in keys} for row in self._run_rows]

    def _format_difference_tables(self, markup: Markup) -> Iterator[str]:
        for (name, _), difference in zip(self.rows[1:], self.compute_differences(), strict=True):
            headings = tables.select_metric_headings(difference)
            columns = {name: list(headings.values())}
            for scope, scores in tables.split_by_scope(difference).items():
                columns[scope] = [_format_difference(scores, metric) for metric in headings]
            yield markup.format_columns(columns)

    def _format_history_length_table(self, markup: Markup) -> Iterator[str]:
        """Yield the table of Acc@1 by history length, unless all samples are in one bucket."""
        masks = group_by_past_length(self.results)
        if len(masks) < 2:
            return
        columns = {tables.HISTORY_LENGTH_HEADING: [name for name, _ in self.rows]}
        for bucket, mask in masks.items():
            heading = f"{bucket} ({mask.sum():,})"
            columns[heading] = [_format_accuracy(scores) for scores in self.score_subset(mask)]
        yield markup.format_columns(columns)

    def _collect_notes(self) -> list[str]:
        notes = collect_notes(self.results)
        first = self.results[0]
        if first.has_rankings and gpt35.list_released_settings(first.setup.dataset):
            notes += gpt35.describe_advantages((result.name, result) for result in self.results)
        if len(self.rows) < len(self.results):
            notes.append(
                "A row of several seeds has their mean ± standard deviation. Its differences are "
                "of that mean, and their intervals and p cover the choice of users, not of seeds."
            )
        if len({result.setup.top_k for result in self.results}) > 1:
            notes.append("MRR grows with --top-k, so it is compared only between runs of equal k.")
        if len({result.data_hash for result in self.results}) > 1:
            notes.append(
                "The runs read different data, with the same samples: the same IDs, users, true "
                "places and counts of earlier stays."
            )
        if len(self.rows) > 2:
            notes.append("Each p has Holm's correction over the rows. The intervals have none.")
        return notes + self.describe_excluded_samples()

    def build_csv_table(self) -> pd.DataFrame:
        """Return one record per row, scope and metric."""
        records = []
        differences = [{}, *self.compute_differences()]
        rows = zip(self.rows, differences, self._list_diagnostics(), strict=True)
        for (name, scores), difference, diagnostics in rows:
            for scope, title in SCOPE_TITLES.items():
                scope_scores = _select_scope(scores, scope)
                scope_difference = _select_scope(difference, scope)
                records += [
                    {
                        "run": name,
                        "targets": title.lower(),
                        "samples": scope_scores["samples"],
                        "metric": metric,
                        **tables.flatten_metric("score", scope_scores, metric),
                        **tables.flatten_metric("difference", scope_difference, metric),
                        "p_holm": scope_difference.get("p", {}).get(metric),
                        **({} if scope else diagnostics),
                    }
                    for metric in self._metrics
                    if scope_scores.get(metric) is not None
                ]
        return pd.DataFrame(records).drop(columns="difference_sd")


def _select_scope(scores: Scores, scope: str) -> Scores:
    """Return the scores of `scope`, or {} if it has none. The scope "" means all targets."""
    return (scores.get(scope) or {}) if scope else scores


def _format_difference(difference: Scores, metric: str) -> str:
    text = format_cell(difference, metric, sign="+", force_interval=True)
    p_value = difference["p"][metric]
    return text if p_value is None else f"{text} p {tables.format_p_value(p_value):>5}"


def _format_accuracy(scores: Scores) -> str:
    """Format Acc@1, followed by its paired difference if `scores` has one."""
    text = tables.format_score(scores["acc@1"], "acc@1")
    if "difference" not in scores:
        return text
    return f"{text}, {format_cell(scores['difference'], 'acc@1', sign='+')}"
