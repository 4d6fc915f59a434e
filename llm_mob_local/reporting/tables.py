"""Format scores as table cells, and build the tables that the terminal shows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from llm_mob_local.console.text import format_count
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.splits import SPLITS, Task
from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.sample_values import SHARE_METRICS
from llm_mob_local.evaluation.scoreboard import Scoreboard
from llm_mob_local.importing.options import BUILT_IN_DATASETS
from llm_mob_local.reporting.markup import TEXT, Markup

METRIC_HEADINGS = {
    "acc@1": "Acc@1",
    "acc@5": "Acc@5",
    "acc@10": "Acc@10",
    "acc@20": "Acc@20",
    "f1": "F1",
    "ndcg@10": "nDCG@10",
    "mrr": "MRR",
}
_SHORT_LIST_HEADINGS = {
    "acc@1": "Acc@1",
    "acc@5": "Acc@5",
    "f1": "F1",
    "ndcg@5": "nDCG@5",
    "mrr": "MRR",
}
ALL_METRIC_HEADINGS = METRIC_HEADINGS | _SHORT_LIST_HEADINGS
VALUE_HEADINGS = {
    "within_60_minutes": "Within 60 min",
    "median_error": "Median error",
    "crps": "CRPS",
    "coverage_80": "80% coverage",
    "geo_bleu_3": "GEO-BLEU-3",
    "geo_bleu_5": "GEO-BLEU-5",
    "dtw": "DTW",
}
ERROR_FORMATS = {"median_error": ",.0f", "crps": ",.0f", "dtw": ",.1f"}
"""The metrics in minutes or kilometres, for which lower is better."""
SUBSET_TITLES = {"known_places": "Known places", "new_places": "New places"}
SCOPE_TITLES = {"": "All targets"} | SUBSET_TITLES
PUBLISHED_HEADING = "Published figures only, for the whole test split: we do not have these answers"
HISTORY_LENGTH_HEADING = "Acc@1 by earlier stays"
_INTERVAL_LEGEND = "Brackets hold 95% intervals from resampling users."
LEGEND = (
    f"Accuracies are in percent. {_INTERVAL_LEGEND} "
    "MRR counts a place that is not listed as 0. Known places are those that the training split "
    "has, and new places those that the user had never visited."
)
LEGENDS: dict[Task, str] = {
    "next-place": LEGEND,
    "start-time": "Each start is predicted as the stay before it starts. Within 60 min is the "
    "percentage of likeliest times that were so close, and coverage that of starts inside the 80% "
    "interval. The error of the predicted median and CRPS are in minutes, and lower is better. "
    + _INTERVAL_LEGEND,
    "days": "A sample is one user's day. Scores are averaged over each user's days, and then over "
    "users. GEO-BLEU, with N = 3 and 5, is 1 at best. DTW is in kilometres, and lower is better. "
    + _INTERVAL_LEGEND,
}
# JSON and CSV have every interval.
_METRICS_WITH_INTERVALS = {
    "acc@1",
    "ndcg@5",
    "ndcg@10",
    "within_60_minutes",
    "crps",
    "geo_bleu_3",
    "dtw",
}

ScoreRows = Collection[tuple[str, Scores]]
"""(row label, scores) pairs."""


def format_score(value: float | None, metric: str, sign: str = "") -> str:
    """Format a share in percent ("45.1"), an error in its unit, others as ".451", None as "-".

    `sign` is the sign option of a format specification, such as "+".
    """
    if value is None:
        return "-"
    if _is_share(metric):
        return f"{100 * value:{sign}z.1f}"
    if metric in ERROR_FORMATS:
        return f"{value:{sign}z{ERROR_FORMATS[metric]}}"
    return f"{value:{sign}z.3f}".replace("0.", ".", 1)


def _is_share(metric: str) -> bool:
    return metric.startswith("acc") or metric in SHARE_METRICS


def format_uncertainty(
    scores: Scores, metric: str, sign: str = "", force_interval: bool = False
) -> str:
    """Format the standard deviation over seeds if there is one, else the 95% interval, else "".

    Unless `force_interval` is set, only `_METRICS_WITH_INTERVALS` get an interval.
    """
    deviation = scores.get("deviations", {}).get(metric)
    if deviation is not None:
        if _is_share(metric):
            return f"± {100 * deviation:.2f}"
        return f"± {format_score(deviation, metric)}"
    interval = scores.get("intervals", {}).get(metric)
    if interval and (force_interval or metric in _METRICS_WITH_INTERVALS):
        return f"[{', '.join(format_score(bound, metric, sign) for bound in interval)}]"
    return ""


def format_cell(scores: Scores, metric: str, sign: str = "", force_interval: bool = False) -> str:
    """Format a score followed by its uncertainty, such as "45.1 [41.0, 49.3]"."""
    value = format_score(scores.get(metric), metric, sign)
    return f"{value} {format_uncertainty(scores, metric, sign, force_interval)}".rstrip()


def format_p_value(value: float) -> str:
    return "<.001" if value < 0.001 else f"{value:.3f}".removeprefix("0")


def flatten_metric(column: str, scores: Scores, metric: str) -> dict[str, float | None]:
    """Return the score under `column`, and its interval and deviation under suffixed keys."""
    low, high = scores.get("intervals", {}).get(metric) or (None, None)
    return {
        column: scores.get(metric),
        f"{column}_low": low,
        f"{column}_high": high,
        f"{column}_sd": scores.get("deviations", {}).get(metric),
    }


def split_by_scope(scores: Scores) -> dict[str, Scores]:
    """Return the scores by scope title: all targets, and each subset that has samples."""
    scopes = {"All targets": scores}
    for scope, title in SUBSET_TITLES.items():
        if scores.get(scope) and scores[scope]["samples"]:
            scopes[title] = scores[scope]
    return scopes


def group_rows_by_scope(rows: ScoreRows) -> dict[str, ScoreRows]:
    """Return the rows by table heading, for each scope that the first row has."""
    split_rows = [(name, split_by_scope(scores)) for name, scores in rows]
    _, first_row_scopes = split_rows[0]
    groups: dict[str, ScoreRows] = {}
    for index, (title, scores) in enumerate(first_row_scopes.items()):
        heading = f"{title} ({scores['samples']:,})" if index else title
        groups[heading] = [(name, scopes.get(title, {})) for name, scopes in split_rows]
    return groups


def format_title(result: Result, anonymous: bool = False) -> str:
    """Format the data set's name, the split, and the sample and user counts.

    Imported data is named by its file name without the directory, or if `anonymous` not at all.
    """
    dataset = result.setup.dataset
    name = "Imported data" if anonymous and dataset not in BUILT_IN_DATASETS else Path(dataset).name
    if result.synthetic:
        name += " (synthetic data)"
    samples = format_count(len(result), "sample")
    users = format_count(len(result.outcomes.users.unique()), "user")
    return f"{name}, {result.setup.split} split: {samples}, {users}"


def format_scoreboard(scoreboard: Scoreboard) -> str:
    """Format the terminal output of `run` and `evaluate`."""
    result = scoreboard.result
    all_targets_table, *subset_tables = format_score_tables(scoreboard.rows)
    parts = [format_title(result), all_targets_table]
    if result.benchmark and scoreboard.published:
        rows = [scoreboard.rows[0], *scoreboard.published.items()]
        parts.append(format_score_table("Beside published figures", rows))
    elif scoreboard.published:
        parts.append(format_published_scores(scoreboard.published))
    parts += subset_tables
    parts += _format_diagnostics(scoreboard)
    parts.append(TEXT.format_paragraph([LEGENDS[result.setup.task], *scoreboard.notes]))
    return "\n\n".join(parts)


def _format_diagnostics(scoreboard: Scoreboard) -> Iterator[str]:
    """Yield Acc@1 by history length, the model's gains, calibration and ungrounded reasons."""
    _, scores = scoreboard.rows[0]
    if len(scoreboard.accuracy_by_past_length) > 1:
        (_, sample_counts), *accuracy_columns = scoreboard.accuracy_by_past_length.items()
        headings = [f"{bucket} ({count:,})" for bucket, count in sample_counts.items()]
        cells = [
            [str(name), *(format_score(accuracy, "acc@1") for accuracy in accuracies)]
            for name, accuracies in accuracy_columns
        ]
        yield TEXT.format_table([HISTORY_LENGTH_HEADING, *headings], cells)
    gains = {
        "The language model added": scores.get("language_model_added"),
        "The model minus tallies": scoreboard.gain_over_tallies,
    }
    for heading, gain in gains.items():
        if gain:
            rows = [(title.lower(), values) for title, values in split_by_scope(gain).items()]
            yield format_score_table(heading, rows, sign="+")
    if scoreboard.differences:
        yield format_score_table(
            f"{scoreboard.result.name} minus", scoreboard.differences, sign="+"
        )
    if (error := scores.get("calibration_error")) is not None:
        yield f"Calibration error of the first place's probability: {error:.3f}"
    if scoreboard.ungrounded_shares:
        shares = ", ".join(
            f"{name} {share:.1%}" for name, share in scoreboard.ungrounded_shares.items()
        )
        yield TEXT.format_paragraph(
            [f"Reasons that name a place the prompt never showed: {shares}."]
        )


def format_published_scores(rows: Mapping[str, Scores]) -> str:
    return f"{PUBLISHED_HEADING}\n{format_score_table('', rows.items())}"


def format_dataset_statistics(datasets: Sequence[Dataset]) -> str:
    """Format the paper's table of data set statistics, with a column per data set."""
    columns = [_compute_statistics(dataset) for dataset in datasets]
    names = [
        f"{dataset.name} (synthetic)" if dataset.synthetic else dataset.name for dataset in datasets
    ]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return TEXT.format_table(["", *names], rows)


def _compute_statistics(dataset: Dataset) -> dict[str, str]:
    users = dataset.stays.groupby("user_id")
    statistics = {"users": f"{users.ngroups:,}", "stays": f"{len(dataset.stays):,}"}
    target_splits = dataset.stays["split"][dataset.is_target]
    for split in SPLITS:
        statistics[f"{split} targets"] = f"{(target_splits == split).sum():,}"
    per_user = {
        "days from first to last": users["start_day"].max(),
        "days with a stay": users["start_day"].nunique(),
        "stays": users.size(),
        "places": users["location_id"].nunique(),
    }
    for label, values in per_user.items():
        statistics[f"per user: {label}"] = f"{values.mean():.0f} ± {values.std():.0f}"
    return statistics


def format_score_tables(rows: ScoreRows, markup: Markup = TEXT) -> list[str]:
    """Format one table per scope."""
    return [
        format_score_table(heading, scope_rows, markup)
        for heading, scope_rows in group_rows_by_scope(rows).items()
    ]


def select_metric_headings(scores: Scores) -> dict[str, str]:
    """Return a table's headings by metric. Lists too short for nDCG@10 are scored with nDCG@5."""
    if value_headings := {name: text for name, text in VALUE_HEADINGS.items() if name in scores}:
        return value_headings
    if scores.get("ndcg@10") is None and scores.get("ndcg@5") is not None:
        return _SHORT_LIST_HEADINGS
    return METRIC_HEADINGS


def format_score_table(heading: str, rows: ScoreRows, markup: Markup = TEXT, sign: str = "") -> str:
    _, first_scores = next(iter(rows))
    headings = select_metric_headings(first_scores)
    cells = [
        [name, *(format_cell(scores, metric, sign) for metric in headings)] for name, scores in rows
    ]
    return markup.format_table([heading, *headings.values()], cells)
