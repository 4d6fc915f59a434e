"""Format the result of `compare` for runs on several data sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from llm_mob_local.data.questions import group_by_key
from llm_mob_local.experiments.study_designs import Format
from llm_mob_local.experiments.table_rows import DatasetTable, TableRow
from llm_mob_local.reporting.comparisons import ComparisonTables
from llm_mob_local.reporting.exports import to_csv
from llm_mob_local.reporting.joined_table import format_paper_table, format_summary_table
from llm_mob_local.reporting.markup import HTML, Markup, get_markup
from llm_mob_local.reporting.settings_columns import build_settings_columns


@dataclass(frozen=True, repr=False)
class DatasetComparisons:
    """The result of `compare` for several data sets. Jupyter displays it as tables.

    Attributes:
        comparisons: One per data set, in the order of their first runs.

    Example:
        >>> comparison = mob.compare(["geolife-habit", "geolife-rank", "fsq-habit", "fsq-rank"])
        >>> print(comparison.text("latex"))
    """

    comparisons: list[ComparisonTables]

    @property
    def scores(self) -> pd.DataFrame:
        """The `scores` of each comparison, indexed by data set and run."""
        frames = [comparison.scores for comparison in self.comparisons]
        return pd.concat(frames, keys=self._dataset_names, names=["dataset", "run"])

    def as_dict(self) -> dict[str, object]:
        """Return what `compare --json` prints: each comparison's dict, listed under `datasets`."""
        return {"datasets": [comparison.as_dict() for comparison in self.comparisons]}

    def text(self, format: Format = "text") -> str:
        """Format one table with a group of columns per data set, and then each comparison.

        Args:
            format: "text", "markdown", "latex" or "csv". LaTeX has only the first table. CSV has
                the rows of each comparison, with a column `dataset`.
        """
        if format == "csv":
            frames = [comparison.build_csv_table() for comparison in self.comparisons]
            table = pd.concat(frames, keys=self._dataset_names, names=["dataset"])
            return to_csv(table.reset_index("dataset")).decode().rstrip()
        if format == "latex":
            return format_paper_table(self._tables, self.comparisons[0].show)
        return self._render_tables(get_markup(format))

    def save_figure(self, path: str | Path) -> None:
        """Plot Acc@1 against the time per prediction, as .svg, .pdf or .png."""
        from llm_mob_local.reporting.figures import plot_accuracy_by_time, write_figure

        write_figure(plot_accuracy_by_time(self._tables), Path(path))

    def __repr__(self) -> str:
        return f"<DatasetComparisons on {', '.join(self._dataset_names)}>"

    def _repr_html_(self) -> str:
        return self._render_tables(HTML)

    @property
    def _dataset_names(self) -> list[str]:
        return [comparison.table.dataset_name for comparison in self.comparisons]

    @cached_property
    def _tables(self) -> list[DatasetTable]:
        return _relabel_rows([comparison.table for comparison in self.comparisons])

    def _render_tables(self, markup: Markup) -> str:
        details = [comparison.render_tables(markup) for comparison in self.comparisons]
        return "\n\n".join([format_summary_table(self._tables, markup), *details])


def _relabel_rows(tables: Sequence[DatasetTable]) -> list[DatasetTable]:
    """Label the rows so that those of one method and setting join across the data sets.

    A label is the run's name, with the settings in which the runs of that name differ on any data
    set. If that is not unique in a table, the row keeps its label.
    """
    rows = [row for table in tables for row in table.rows]
    labels: dict[int, str] = {}  # by the `id` of a row, which is not hashable
    for name, same_name_rows in group_by_key(rows, _get_name).items():
        differing = {
            heading
            for table in tables
            for heading in build_settings_columns(
                [row.config for row in table.rows if _get_name(row) == name]
            )
        }
        columns = build_settings_columns([row.config for row in same_name_rows])
        for index, row in enumerate(same_name_rows):
            details = [
                f"{heading.lower()}={cells[index]}"
                for heading, cells in columns.items()
                if heading in differing and cells[index] not in ("", "-")
            ]
            labels[id(row)] = ", ".join([name, *details])

    relabeled = []
    for table in tables:
        counts = Counter(labels[id(row)] for row in table.rows)
        rows = [
            row._replace(label=labels[id(row)]) if counts[labels[id(row)]] == 1 else row
            for row in table.rows
        ]
        relabeled.append(replace(table, rows=rows))
    return relabeled


def _get_name(row: TableRow) -> str:
    return row.name or row.label
