"""Join the tables of several data sets into one, with a group of columns for each."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from llm_mob_local.data.splits import Task
from llm_mob_local.experiments.table_rows import DatasetTable, TableRow
from llm_mob_local.reporting.diagnostics import select_columns
from llm_mob_local.reporting.markup import Columns, Highlighted, Markup, format_latex_float
from llm_mob_local.reporting.settings_columns import build_settings_columns
from llm_mob_local.reporting.tables import (
    ERROR_FORMATS,
    METRIC_HEADINGS,
    VALUE_HEADINGS,
    format_cell,
    format_p_value,
    format_score,
    format_title,
    format_uncertainty,
)

_FAILED = "failed"
_HEADINGS = METRIC_HEADINGS | VALUE_HEADINGS
_SUMMARY_METRICS = ("acc@1", "ndcg@10", "within_60_minutes", "crps", "geo_bleu_3", "dtw")
_CAPTIONS: dict[Task, tuple[str, str]] = {
    "next-place": ("Next-place prediction", "Accuracies are in percent."),
    "start-time": ("Start-time prediction", "Shares are in percent, and errors in minutes."),
    "days": ("Prediction of whole days", "DTW is in kilometres."),
}
"""Each task's name and units."""


def format_summary_table(tables: Sequence[DatasetTable], markup: Markup) -> str:
    """Format each row's `_SUMMARY_METRICS` on every data set, with their uncertainty."""
    labels = _list_labels(tables)
    columns = {"All targets": labels}
    for name, table in zip(_name_datasets(tables), tables, strict=True):
        rows = _align_rows(table, labels)
        columns |= {
            f"{name} {_HEADINGS[metric]}": [format_row_metric(row, metric) for row in rows]
            for metric in _list_metrics(table)
            if metric in _SUMMARY_METRICS
        }
    return markup.format_columns(columns)


def format_row_metric(row: TableRow, metric: str) -> str:
    """Format a score with its uncertainty, highlighted if it is significantly best."""
    if row.error and metric == "acc@1":
        return _FAILED
    text = format_cell(row.scores, metric)
    return Highlighted(text) if metric in row.scores.get("leads", ()) else text


def format_paper_table(tables: Sequence[DatasetTable], show: Collection[str]) -> str:
    """Format one LaTeX float, with a caption and with the best score of each column in bold."""
    labels = _list_labels(tables)
    aligned_rows = [_align_rows(table, labels) for table in tables]
    groups = {
        name: _build_score_columns(table, rows, show)
        for name, table, rows in zip(_name_datasets(tables), tables, aligned_rows, strict=True)
    }
    notes = [note for table in tables for note in table.notes]
    label_columns = _build_label_columns([*zip(*aligned_rows, strict=True)])
    return format_latex_float(
        label_columns, groups, _build_caption(tables), [*dict.fromkeys(notes)]
    )


def _list_labels(tables: Sequence[DatasetTable]) -> list[str]:
    return [*dict.fromkeys(row.label for table in tables for row in table.rows)]


def _name_datasets(tables: Sequence[DatasetTable]) -> list[str]:
    """Return each table's data set name, with its 1-based index if another has the same name."""
    counts = Counter(table.dataset_name for table in tables)
    return [
        table.dataset_name + (f" ({number})" if counts[table.dataset_name] > 1 else "")
        for number, table in enumerate(tables, start=1)
    ]


def _align_rows(table: DatasetTable, labels: Sequence[str]) -> list[TableRow]:
    """Return the table's row for each of `labels`, or an empty row where it has none."""
    rows = {row.label: row for row in table.rows}
    return [rows.get(label, TableRow(label, {})) for label in labels]


def _list_metrics(table: DatasetTable) -> list[str]:
    """Return the metrics that some row has. With k = 1, MRR would repeat Acc@1."""
    has_rankings = any(row.config.get("top_k", 1) > 1 for row in table.rows)
    return [
        metric
        for metric in _HEADINGS
        if metric in table.metrics
        and (has_rankings or metric != "mrr")
        and any(row.scores.get(metric) is not None for row in table.rows)
    ]


def _build_label_columns(joined_rows: Sequence[Sequence[TableRow]]) -> Columns:
    """Return the column of names, then one for each setting in which the rows differ.

    An element of `joined_rows` has one row per data set. If their values differ, a cell lists all.
    """
    dataset_count = len(joined_rows[0])
    all_settings = build_settings_columns([row.config for row in chain(*joined_rows)])
    settings = {
        heading: [
            " / ".join(dict.fromkeys(filter(None, cells[start : start + dataset_count])))
            for start in range(0, len(cells), dataset_count)
        ]
        for heading, cells in all_settings.items()
    }
    names = [next((row.name for row in rows if row.name), rows[0].label) for rows in joined_rows]
    if "Model" in settings and all(
        model in name for model, name in zip(settings["Model"], names, strict=True)
    ):
        del settings["Model"]

    # Rows with equal names, settings and sample counts keep their whole label.
    sample_counts = [tuple(row.scores.get("samples") for row in rows) for rows in joined_rows]
    keys = [*zip(names, sample_counts, *settings.values(), strict=True)]
    counts = Counter(keys)
    names = [
        name if counts[key] == 1 else rows[0].label
        for name, key, rows in zip(names, keys, joined_rows, strict=True)
    ]
    return {"Method": names} | settings


def _build_score_columns(
    table: DatasetTable, rows: Sequence[TableRow], show: Collection[str]
) -> Columns:
    columns = {}
    sample_counts = [row.scores.get("samples") for row in rows]
    if {*sample_counts} - {None, len(table.reference)}:
        columns["Samples"] = [f"{count:,}" if count else "-" for count in sample_counts]
    for metric in _list_metrics(table):
        columns[_HEADINGS[metric]] = _format_paper_scores(rows, metric, len(table.reference))
    if any("p" in row.scores for row in rows):
        columns["Difference"] = [
            format_score(row.scores.get("difference", {}).get("acc@1"), "acc@1", "+")
            for row in rows
        ]
        columns["p"] = [
            format_p_value(row.scores["p"]) if "p" in row.scores else "-" for row in rows
        ]
    for column in select_columns(rows, show):
        columns[column.heading] = [column.format_cell(row) for row in rows]
    return columns


def _format_paper_scores(rows: Sequence[TableRow], metric: str, sample_count: int) -> list[str]:
    """Format a column. Only a row with `sample_count` samples can be highlighted as the best."""
    is_comparable = [
        row.scores.get("samples") == sample_count and row.scores.get(metric) is not None
        for row in rows
    ]
    values = [row.scores[metric] for row, flag in zip(rows, is_comparable, strict=True) if flag]
    select_best = min if metric in ERROR_FORMATS else max
    has_best = len(values) > 1 and metric != "coverage_80"
    best_text = format_score(select_best(values), metric) if has_best else None
    if metric == "mrr" and len({row.config["top_k"] for row in rows if row.config}) > 1:
        best_text = None  # MRR grows with k
    cells = []
    for row, can_be_best in zip(rows, is_comparable, strict=True):
        text = format_score(row.scores.get(metric), metric)
        if row.error and metric == "acc@1":
            text = _FAILED
        is_best = can_be_best and text == best_text
        if "deviations" in row.scores:
            text = f"{text} {format_uncertainty(row.scores, metric)}".rstrip()
        if metric in row.scores.get("leads", ()):
            text += "†"
        cells.append(Highlighted(text) if is_best else text)
    return cells


def _build_caption(tables: Sequence[DatasetTable]) -> list[str]:
    rows = [row for table in tables for row in table.rows]
    task_name, units = _CAPTIONS[tables[0].reference.setup.task]
    sentences = [
        f"{task_name} on {'; '.join(format_title(table.reference) for table in tables)}.",
        f"{units} Bold is the best score on those samples.",
    ]
    models = {Path(row.config["model"]).name for row in rows if "model" in row.config}
    if len(models) == 1:
        sentences.append(f"The local language model is {models.pop()}.")
    if any(row.scores.get("leads") for row in rows):
        sentences.append(
            "† beats every unmarked row (paired t-test, p < 0.05 with Holm's correction)."
        )
    if any("deviations" in row.scores for row in rows):
        sentences.append("± is the standard deviation over runs.")
    if any("p" in row.scores for row in rows):
        sentences.append(
            "Difference is in Acc@1, from the first row (paired t-test with Holm's correction)."
        )
    return sentences
