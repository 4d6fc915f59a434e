"""Format the result of `study` as text, Markdown, LaTeX, CSV or HTML."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.experiments.study_designs import Diagnostic, Format, StudyName
from llm_mob_local.experiments.table_rows import DatasetTable, TableRow
from llm_mob_local.reporting.diagnostics import format_diagnostics_table, select_columns
from llm_mob_local.reporting.exports import to_csv
from llm_mob_local.reporting.joined_table import (
    format_paper_table,
    format_row_metric,
    format_summary_table,
)
from llm_mob_local.reporting.markup import HTML, Markup, get_markup
from llm_mob_local.reporting.tables import (
    LEGEND,
    METRIC_HEADINGS,
    SUBSET_TITLES,
    flatten_metric,
    format_cell,
    format_p_value,
    format_title,
)


@dataclass(frozen=True)
class Study:
    """The result of `study`: one table of scores per data set. Jupyter displays the tables.

    Attributes:
        name: "table", "ablation" or "robustness".
        tables: One table per data set, in the order of the `data` argument.
        show: The optional columns to include.

    Example:
        >>> study = mob.study("table", "demo", method=["markov", "frequency"])
        >>> study.scores[["targets", "row", "acc@1"]]
        >>> print(study.text("markdown"))
    """

    name: StudyName
    tables: list[DatasetTable]
    show: Sequence[Diagnostic] = ()

    @property
    def failures(self) -> list[str]:
        """One line for each run that failed, with its data set, its row and the error."""
        return [
            f"{table.dataset_name}, {row.label}: {row.error}."
            for table in self.tables
            for row in table.rows
            if row.error
        ]

    @property
    def scores(self) -> pd.DataFrame:
        """All scores as fractions, with one row per `dataset`, scope (`targets`) and table `row`.

        A metric's column is followed by its 95% interval (`_low`, `_high`), its standard
        deviation over seeds (`_sd`) and the paper's value (`_published`). Columns without any
        value are dropped.
        """
        records = []
        for table in self.tables:
            extra_keys = [column.key for column in select_columns(table.rows, self.show)]
            for scope, rows in _split_table_by_scope(table):
                keys = {"dataset": table.dataset_name, "targets": scope.lower()}
                records += [keys | _flatten_row(row, table.metrics, extra_keys) for row in rows]
        return pd.DataFrame(records).astype({"samples": "Int64"}).dropna(axis="columns", how="all")

    def text(self, format: Format = "text") -> str:
        """Format the tables and their notes.

        Args:
            format: "text", "markdown", "latex" or "csv". CSV has the columns of `scores`. The
                others give accuracies in percent. LaTeX is a single table of all targets.

        Returns:
            The formatted tables, without a trailing newline.

        Raises:
            UserError: If `format` is unknown.

        Example:
            >>> Path("table.tex").write_text(study.text("latex"))
        """
        if format == "csv":
            return to_csv(self.scores).decode().rstrip()
        if format == "latex":
            return format_paper_table(self.tables, self.show)
        return self._render_tables(get_markup(format))

    def save_figure(self, path: str | Path) -> None:
        """Plot Acc@1 against time for "table", and else each row's difference from the first.

        Args:
            path: The output file. Its suffix selects the format: .svg, .pdf or .png.

        Raises:
            UserError: If the suffix is unknown.

        Example:
            >>> mob.study("ablation", "demo").save_figure("ablation.pdf")
        """
        from llm_mob_local.reporting import figures

        plot = figures.plot_accuracy_by_time if self.name == "table" else figures.plot_differences
        figures.write_figure(plot(self.tables), Path(path))

    def __repr__(self) -> str:
        return f"<Study {self.name!r} on {', '.join(table.dataset_name for table in self.tables)}>"

    def _repr_html_(self) -> str:
        return self._render_tables(HTML)

    def _render_tables(self, markup: Markup) -> str:
        parts = [format_summary_table(self.tables, markup)] if len(self.tables) > 1 else []
        for table in self.tables:
            parts.append(markup.format_heading(format_title(table.reference)))
            for scope, rows in _split_table_by_scope(table):
                parts.append(markup.format_columns(_build_columns(scope, rows, table.metrics)))
            parts += format_diagnostics_table(table.rows, self.show, markup)
            parts.append(markup.format_paragraph([LEGEND, *table.notes]))
        return "\n\n".join(parts)


def _split_table_by_scope(table: DatasetTable) -> Iterator[tuple[str, list[TableRow]]]:
    """Yield (scope title, rows) for all targets, and then for each scope that has samples."""
    yield "All targets", table.rows
    for scope, title in SUBSET_TITLES.items():
        rows = [
            TableRow(row.label, row.scores[scope]) for row in table.rows if row.scores.get(scope)
        ]
        if rows and rows[0].scores["samples"]:
            yield title, rows


def _build_columns(
    scope: str, rows: Sequence[TableRow], metrics: Sequence[str]
) -> dict[str, list[str]]:
    """Return the formatted cells by heading, omitting the columns that are empty in every row."""
    row_scores = [row.scores for row in rows]
    columns = {
        scope: [row.label for row in rows],
        "Samples": [
            f"{scores['samples']:,}" if "samples" in scores else "-" for scores in row_scores
        ],
    }
    for metric, heading in METRIC_HEADINGS.items():
        if metric in metrics and any(scores.get(metric) is not None for scores in row_scores):
            columns[heading] = [format_row_metric(row, metric) for row in rows]
    columns["Difference"] = [
        format_cell(scores["difference"], "acc@1", sign="+") if "p" in scores else ""
        for scores in row_scores
    ]
    columns["p"] = [format_p_value(scores["p"]) if "p" in scores else "" for scores in row_scores]
    published_metrics = [
        metric for metric in metrics if any(metric in row.published for row in rows)
    ]
    columns["Published"] = [_format_published(row, published_metrics) for row in rows]
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _format_published(row: TableRow, metrics: Sequence[str]) -> str:
    if not row.published:
        return ""
    return " / ".join(format_cell({**row.published}, metric) for metric in metrics)


def _flatten_row(
    row: TableRow, metrics: Sequence[str], extra_keys: Sequence[str]
) -> dict[str, Any]:
    scores = row.scores
    record = {"row": row.label, "samples": scores.get("samples")}
    for metric in metrics:
        record |= flatten_metric(metric, scores, metric)
        record |= flatten_metric(f"{metric}_published", {**row.published}, metric)
    record |= flatten_metric("acc@1_difference", scores.get("difference", {}), "acc@1")
    record |= {"p_holm": scores.get("p"), "leads": " ".join(scores.get("leads", ())) or None}
    return record | {key: scores.get(key) for key in extra_keys} | {"error": row.error or None}
