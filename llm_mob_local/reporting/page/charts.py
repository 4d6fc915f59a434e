"""Build the report's charts: each is a figure with its values as a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from llm_mob_local.evaluation.breakdowns import compute_accuracy_by_group, compute_target_attributes
from llm_mob_local.evaluation.metrics import compute_calibration_bins
from llm_mob_local.reporting import figures
from llm_mob_local.reporting.page.compared_runs import ComparedRuns
from llm_mob_local.reporting.page.glossary import explain_place_kinds
from llm_mob_local.reporting.tables import format_score

MAX_USERS_LISTED = 2000

# Target attribute -> (chart title, x-axis label, heading of the table's first column).
_BREAKDOWN_LABELS = {
    "hour": ("By hour", "Local hour at which the target starts", "Hour"),
    "weekday": ("By weekday", "Weekday of the target", "Weekday"),
    "history": ("By length of history", "The user's stays before the target", "Stays"),
    "kind": ("By kind of place", "The target's place", "Kind"),
}


class Chart(NamedTuple):
    name: str
    """The stem of the exported file's name, and the prefix of the element ID."""
    title: str
    caption: str
    figure: Figure
    table: Sequence[Sequence[object]] = ()
    """A header row, followed by the data rows."""


def get_line_styles(compared: ComparedRuns) -> figures.LineStyles:
    peers = [*compared.gpt35_results[:1], *compared.frequency_baselines]
    return figures.assign_line_styles(
        [run.name for run in compared.runs], [peer.name for peer in peers]
    )


def build_breakdown_charts(compared: ComparedRuns, list_users: bool) -> Iterator[Chart]:
    """Yield Acc@1 by each target attribute, and by user. Only `list_users` reveals user IDs."""
    styles = get_line_styles(compared)
    first_run = compared.runs[0]
    if compared.dataset:
        for attribute, groups in compute_target_attributes(
            compared.dataset, first_run.sample_ids
        ).items():
            title, x_label, heading = _BREAKDOWN_LABELS[str(attribute)]
            table = compute_accuracy_by_group(groups, compared.results)
            caption = explain_place_kinds(compared.dataset) if attribute == "kind" else ""
            figure = figures.plot_breakdown(table, styles, x_label)
            yield Chart(f"by-{attribute}", title, caption, figure, _format_rows(table, heading))

    table = compute_accuracy_by_group(first_run.outcomes.users, compared.results)
    rows = _format_rows(table, "User") if list_users and len(table) <= MAX_USERS_LISTED else []
    caption = (
        "Each run's users are sorted by its Acc@1 for them, so the middle of a line is its "
        "median user. Each user counts once, however many samples they have."
    )
    yield Chart("per-user", "Per user", caption, figures.plot_user_accuracies(table, styles), rows)


def build_calibration_charts(compared: ComparedRuns) -> Iterator[Chart]:
    """Yield a reliability diagram, if any plotted run has probabilities."""
    styles = get_line_styles(compared)
    rows = [("Run", "Calibration error")]
    bins = {}
    for run in compared.runs:
        error = run.scores().get("calibration_error")
        if error is None:
            continue
        rows.append((run.name, format_score(error, "calibration_error")))
        if run.name in styles:
            bins[run.name] = compute_calibration_bins(
                run.rows["probability"], run.rows["rank"] == 1
            )
    if bins:
        caption = (
            "On the diagonal, a run is right as often as it says. Calibration error is the mean "
            "gap between the two, so 0 is best. Only some methods give probabilities."
        )
        figure = figures.plot_calibration(bins, styles)
        yield Chart("calibration", "Calibration", caption, figure, rows)


def build_speed_charts(compared: ComparedRuns) -> Iterator[Chart]:
    """Yield a throughput chart, if any run recorded its prediction time."""
    rates = {}
    sample_counts = {}
    rows: list[Sequence[str]] = [
        ("Run", "Per second", "Loading (s)", "Fitting (s)", "Predicting (s)")
    ]
    for name, record in compared.records.items():
        if record.timing.predict_s:
            rates[name] = record.samples / record.timing.predict_s
            sample_counts[name] = record.samples
            values = [rates[name], *record.timing.model_dump().values()]
            rows.append((name, *(f"{value:,.1f}" for value in values)))
    if rates:
        caption = (
            "On each run's own samples and hardware, without the time to load a model or "
            "to fit it to the data."
        )
        figure = figures.plot_throughput(rates, sample_counts, get_line_styles(compared))
        yield Chart("speed", "Speed", caption, figure, rows)


def _format_rows(table: pd.DataFrame, heading: str) -> list[Sequence[object]]:
    """Return a header and a row per group: its name, sample count and accuracies in percent."""
    rows = [
        (group, f"{sample_count:,}", *(format_score(value, "acc@1") for value in accuracies))
        for group, sample_count, *accuracies in table.itertuples(name=None)
    ]
    return [(heading, *table.columns), *rows] if rows else []
