"""`compare` and `report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from llm_mob_local.api.arguments import to_list
from llm_mob_local.api.run_result import RunResult
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.errors import UserError
from llm_mob_local.experiments.references import Reference, open_runs_by_dataset
from llm_mob_local.experiments.study_designs import Diagnostic
from llm_mob_local.reporting.comparisons import ComparisonTables
from llm_mob_local.reporting.dataset_comparisons import DatasetComparisons
from llm_mob_local.reporting.diagnostics import check_diagnostics

Runs = PathLike | RunResult | Sequence[PathLike | RunResult | Sequence[RunResult]]


@expand_options()
def compare(
    runs: Runs, show: Diagnostic | Sequence[Diagnostic] = ()
) -> ComparisonTables | DatasetComparisons:
    """Score runs on the samples that they share, with paired differences from the first run.

    Runs that differ only in their seed are averaged in one row.

    Args:
        runs: What `run` returns, run directories, directories of seeds, or GPT-3.5's stored
            answers such as "gpt-3.5:geolife/top1".
        show: Extra columns: any of "faults", "first-shown", "tokens" and "speed".

    Returns:
        The comparison, with `scores`, `as_dict()`, `text()` and `save_figure()`. For runs on
        several data sets, its `comparisons` holds one for each.

    Example:
        >>> results = [mob.run("demo", name) for name in ("frequency", "markov")]
        >>> print(mob.compare(results).text())
    """
    references = _to_references(runs)
    if not references:
        raise UserError("`runs` is empty. Give what `run` returns, or a run directory.")
    check_diagnostics(to_list(show))
    comparisons = [
        ComparisonTables.from_runs(dataset_runs, to_list(show))
        for dataset_runs in open_runs_by_dataset(references)
    ]
    return comparisons[0] if len(comparisons) == 1 else DatasetComparisons(comparisons)


@expand_options()
def report(
    runs: Runs,
    out: PathLike,
    individuals: bool | None = None,
    figures: PathLike | None = None,
    figure_format: Literal["svg", "pdf", "png"] = "svg",
) -> None:
    """Write one self-contained HTML page of scores, figures and cases.

    Args:
        runs: As for `compare`. They must be on the same data and split.
        out: The page's path, ending in .html.
        individuals: Whether to include timelines, answers and coordinates. The default is True for
            built-in data sets, and False for imported data.
        figures: A directory in which to also save each figure.
        figure_format: The file format for `figures`.

    Example:
        >>> result = mob.run("demo", "markov")
        >>> mob.report(result, "report.html")
    """
    from llm_mob_local.reporting.page.report import write_report  # `compare` needs no Matplotlib

    figure_directory = Path(figures) if figures else None
    write_report(_to_references(runs), Path(out), individuals, figure_directory, figure_format)


def _to_references(runs: Runs) -> list[Reference]:
    """Flatten `runs`, in which a list of seeds' results may be nested."""
    if isinstance(runs, RunResult):
        return [runs.finished_run]
    if isinstance(runs, str | os.PathLike):
        return [os.fspath(runs)]
    return [reference for item in runs for reference in _to_references(item)]
