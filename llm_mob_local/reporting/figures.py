"""Plot results with Matplotlib in one style. Runs are coloured, and their peers are grey."""

import io
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from llm_mob_local.console.text import escape_control_characters, format_count
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.experiments.table_rows import DatasetTable
from llm_mob_local.storage.outputs import write_output

# The Okabe-Ito palette, which is safe for colour-blind readers, without its yellow.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
GREY = "#6b7280"
WIDTH_INCHES = 4.4  # legible on a phone, and in one column of a paper

# Omitting the creation date makes the output reproducible.
_METADATA_BY_FORMAT: dict[str, Any] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
_RC_PARAMS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.axisbelow": True,
    "font.size": 9,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
}
# Legend label -> (vertical offset, marker, colour).
_SCOPE_STYLES = {"All targets": (-0.15, "o", COLOURS[0]), "Known places": (0.15, "s", COLOURS[1])}

LineStyles = Mapping[str, dict[str, Any]]
"""Keyword arguments of `Axes.plot`, by result name."""


@contextmanager
def _apply_style() -> Iterator[None]:
    """Override the user's Matplotlib configuration with `_RC_PARAMS`."""
    with style.context(["default", _RC_PARAMS]):
        yield


@_apply_style()
def add_title(figure: Figure, lines: Sequence[str]) -> None:
    """Add `lines` above the plot, so that an exported figure still identifies its data."""
    wrapped_lines = [
        part for line in lines for part in textwrap.wrap(escape_control_characters(line, ""), 70)
    ]
    figure.set_figheight(figure.get_figheight() + 0.13 * len(wrapped_lines))
    figure.suptitle("\n".join(wrapped_lines), x=0.01, ha="left", fontsize=7.5, color=GREY)


def render_figure(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    with _apply_style(), warnings.catch_warnings():
        if format == "svg":  # the viewer's fonts render SVG text, so ours need not have the glyphs
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format=format, metadata=_METADATA_BY_FORMAT[format])
    return buffer.getvalue()


def get_figure_format(path: Path) -> str:
    """Return "svg", "pdf" or "png" from the suffix of `path`, or raise `UserError`."""
    format = path.suffix.lower().removeprefix(".")
    if format not in _METADATA_BY_FORMAT:
        raise UserError(f"Cannot tell what to write to {path}. End it in .svg, .pdf or .png.")
    return format


def write_figure(figure: Figure, path: Path) -> None:
    write_output(path, render_figure(figure, get_figure_format(path)))


def assign_line_styles(run_names: Collection[str], peer_names: Collection[str]) -> LineStyles:
    """Return styles for the first `len(COLOURS)` runs and the first two peers."""
    styles = {}
    for name, colour, marker in zip(run_names, COLOURS, "os^Dvp*", strict=False):
        styles[name] = {"color": colour, "marker": marker}
    for name, dashes, marker in zip(peer_names, ("--", ":"), "+x", strict=False):
        styles[name] = {"color": GREY, "linestyle": dashes, "marker": marker}
    return styles


@_apply_style()
def plot_accuracies(rows: Sequence[tuple[str, Scores]]) -> Figure:
    """Plot each row's Acc@1 with its 95% interval, on all targets and on known places."""
    figure, axes = _create_axes(1 + 0.3 * len(rows))
    _draw_intervals(axes, [(name, scores, scores["known_places"]) for name, scores in rows])
    axes.set(xlabel="Acc@1 (%), with 95% intervals", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@_apply_style()
def plot_differences(tables: Sequence[DatasetTable]) -> Figure:
    """Plot each row's paired Acc@1 difference from the first row, with a subplot per table."""
    subplot_height = 1.2 + 0.3 * len(tables[0].rows)
    figure = Figure((WIDTH_INCHES, subplot_height * len(tables)), layout="constrained")
    for index, table in enumerate(tables):
        axes = figure.add_subplot(len(tables), 1, index + 1)
        rows = [
            (row.label, row.scores["difference"], row.scores["known_places"]["difference"])
            for row in table.rows
            if "difference" in row.scores
        ]
        _draw_intervals(axes, rows)
        axes.axvline(0, color=GREY, linewidth=1)
        _set_dataset_title(axes, table)
        axes.set_xlabel(
            f"Acc@1 minus that of the {table.rows[0].label.lower()},\nin points, with 95% intervals"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@_apply_style()
def plot_accuracy_by_time(tables: Sequence[DatasetTable]) -> Figure:
    """Plot each row's Acc@1 against its seconds per prediction, with a subplot per table.

    A row with no recorded time, such as GPT-3.5's, is a horizontal line.
    """
    if not tables[0].reference.has_rankings:
        raise UserError("--figure plots Acc@1, which only --task next-place has. Leave it out.")
    rows_by_table = [[row for row in table.rows if row.scores.get("samples")] for table in tables]
    labels = dict.fromkeys(row.label for rows in rows_by_table for row in rows)
    styles = dict(zip(labels, cycle(product("os^DvP*X", COLOURS)), strict=False))
    figure = Figure((WIDTH_INCHES, 2.6 * len(tables) + 0.19 * len(labels)), layout="constrained")
    handles = {}
    for index, table in enumerate(tables):
        axes = figure.add_subplot(len(tables), 1, index + 1, xscale="log")
        for row in rows_by_table[index]:
            marker, colour = styles[row.label]
            accuracy = 100 * row.scores["acc@1"]
            if rate := row.scores.get("predictions_per_second"):
                (line,) = axes.plot(1 / rate, accuracy, marker, color=colour, markersize=5)
            else:
                line = axes.axhline(accuracy, color=colour, linestyle="--", linewidth=0.9)
            handles[row.label] = line
        _set_dataset_title(axes, table)
        axes.set(xlabel="Seconds per prediction (logarithmic)", ylabel="Acc@1 (%)")
        axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        low, high = np.log10(axes.get_xlim())
        axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))  # at least two labelled ticks
        axes.grid()
    legend_labels = [_wrap_label(label, width=70) for label in handles]
    figure.legend([*handles.values()], legend_labels, loc="outside lower left", fontsize=7.5)
    return figure


@_apply_style()
def plot_breakdown(table: pd.DataFrame, styles: LineStyles, x_label: str) -> Figure:
    """Plot Acc@1 by group. The first column of `table` holds the group sizes, drawn as bars."""
    figure, axes = _create_line_axes(len(styles), x_label, "Acc@1")
    groups = cast(pd.CategoricalIndex, table.index)
    table = table.reindex(groups.categories)  # so that a line breaks at a group with no targets
    positions = np.arange(len(table))
    group_sizes = table.iloc[:, 0]
    heights = 0.25 * group_sizes / group_sizes.max()
    axes.bar(positions, heights, 0.8, color="#e2e6ec", zorder=0, label="Samples (relative number)")
    for index, (name, accuracies) in enumerate(_iterate_accuracies(table, styles)):
        line_style = styles[name]
        offset = 0.0
        if not groups.ordered:  # a line between unordered groups would suggest a trend
            line_style = line_style | {"linestyle": "", "markersize": 5}
            offset = 0.6 * ((index + 0.5) / len(styles) - 0.5)
        axes.plot(positions + offset, accuracies, clip_on=False, **line_style)
    tick_step = 3 if len(table) > 12 else 1
    axes.set_xticks(positions[::tick_step], table.index[::tick_step])
    _add_legend(figure, axes, styles)
    return figure


@_apply_style()
def plot_user_accuracies(table: pd.DataFrame, styles: LineStyles) -> Figure:
    """Plot the quantile function of per-user Acc@1 for each result."""
    x_label = "Users, from each run's hardest to its easiest"
    figure, axes = _create_line_axes(len(styles), x_label, "Acc@1")
    levels = np.linspace(0, 1, 201)
    for name, accuracies in _iterate_accuracies(table, styles):
        quantiles = np.quantile(accuracies, levels, method="inverted_cdf")
        axes.plot(levels, quantiles, markevery=25, clip_on=False, **styles[name])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes, styles)
    return figure


@_apply_style()
def plot_calibration(bins: Mapping[str, pd.DataFrame], styles: LineStyles) -> Figure:
    """Plot a reliability diagram from each run's calibration bins."""
    figure, axes = _create_line_axes(
        len(bins), "Probability of the first place", "How often it was right"
    )
    for name, table in bins.items():
        axes.plot(table["claimed"], table["hit"], clip_on=False, **styles[name])
    axes.axline((0, 0), slope=1, color="#9ca3af", linewidth=0.8, marker="", zorder=1)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes, bins)
    return figure


@_apply_style()
def plot_throughput(
    rates: Mapping[str, float], sample_counts: Mapping[str, int], styles: LineStyles
) -> Figure:
    """Plot `rates`, in predictions per second, as bars on a logarithmic axis."""
    figure, axes = _create_axes(0.8 + 0.42 * len(rates))
    colours = [styles.get(name, {}).get("color", GREY) for name in rates]
    bars = axes.barh(range(len(rates)), list(rates.values()), 0.55, color=colours, log=True)
    bar_labels = [f"{rate:,.1f}" if rate < 100 else f"{rate:,.0f}" for rate in rates.values()]
    axes.bar_label(bars, bar_labels, padding=3)
    labels = [
        f"{_wrap_label(name)}\n({format_count(sample_counts[name], 'sample')})" for name in rates
    ]
    axes.set_yticks(range(len(rates)), labels)
    axes.set_xlim(min(rates.values()) / 10, 8 * max(rates.values()))
    axes.set_ylim(len(rates) - 0.5, -0.5)
    axes.set_xlabel("Predictions a second (logarithmic)")
    axes.xaxis.set_major_formatter(lambda rate, _: f"{rate:,g}")
    axes.minorticks_off()
    return figure


def _set_dataset_title(axes: Axes, table: DatasetTable) -> None:
    samples = format_count(len(table.reference), "sample")
    axes.set_title(f"{_wrap_label(table.dataset_name)}, {samples}", loc="left")


def _create_axes(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH_INCHES, height_inches), layout="constrained")
    return figure, figure.add_subplot()


def _create_line_axes(line_count: int, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Create axes with a 0-100% y-axis, and space for a legend of `line_count` entries."""
    figure, axes = _create_axes(2.7 + 0.2 * (line_count // 2 + 1))
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    return figure, axes


def _draw_intervals(axes: Axes, rows: Sequence[tuple[str, Scores, Scores]]) -> None:
    """Draw Acc@1 with its interval. A row is (name, scores on all targets, on known places)."""
    names, *scopes = zip(*rows, strict=True)
    for (title, (offset, marker, colour)), scope in zip(_SCOPE_STYLES.items(), scopes, strict=True):
        values = np.array([scores["acc@1"] for scores in scope], float)
        bounds = np.array([scores["intervals"]["acc@1"] or [None] * 2 for scores in scope], float)
        positions = np.arange(len(rows)) + offset
        axes.hlines(positions, *(100 * bounds.T), color=colour, linewidth=1.2)
        axes.plot(100 * values, positions, linestyle="", marker=marker, color=colour, label=title)
    axes.set_yticks(range(len(rows)), map(_wrap_label, names))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x")


def _iterate_accuracies(
    table: pd.DataFrame, names: Collection[str]
) -> Iterator[tuple[str, pd.Series[float]]]:
    accuracies = table.iloc[:, 1:]  # a run may have the same name as the column of group sizes
    return ((name, accuracies[name]) for name in names)


def _add_legend(figure: Figure, axes: Axes, names: Collection[str]) -> None:
    bars, bar_labels = axes.get_legend_handles_labels()
    lines = axes.get_lines()[: len(names)]
    labels = [*map(_wrap_label, names), *bar_labels]
    figure.legend([*lines, *bars], labels, loc="outside lower center", ncols=2)


def _wrap_label(name: str, width: int = 28) -> str:
    """Wrap and truncate `name` to two lines, which leaves space for the plot."""
    return textwrap.fill(escape_control_characters(name, ""), width, max_lines=2, placeholder="…")
