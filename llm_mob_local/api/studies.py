"""`study`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llm_mob_local.api.arguments import DataSource, configure_source, partition_options, to_list
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.study import run_study
from llm_mob_local.experiments.study_designs import (
    DEFAULT_STUDY_DATASETS,
    DEFAULT_STUDY_DIRECTORY,
    FIXED_OPTIONS,
    Diagnostic,
    StudyName,
)
from llm_mob_local.experiments.study_plan import plan_study
from llm_mob_local.importing.options import BUILT_IN_PREFIX
from llm_mob_local.methods.custom import UserMethod
from llm_mob_local.reporting.diagnostics import check_diagnostics
from llm_mob_local.reporting.studies import Study


@expand_options(RunOptions, method_options=True, unlisted=FIXED_OPTIONS)
def study(
    name: StudyName,
    data: DataSource | Sequence[DataSource] | None = None,
    *,
    method: str | UserMethod | Sequence[str | UserMethod] | None = None,
    model: PathLike | Sequence[PathLike] | None = None,
    template: PathLike | Sequence[PathLike] | None = None,
    setting: str | Sequence[str] | None = None,
    row: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    show: Diagnostic | Sequence[Diagnostic] = (),
    out: PathLike = DEFAULT_STUDY_DIRECTORY,
    **options: Any,
) -> Study:
    """Reproduce one of the paper's experiments, resuming any runs that are already in `out`.

    Args:
        name: The experiment.
        data: One or more data sets, as for `run`. The default is the paper's.
        method: For "table", the methods whose rows to include. The default is all of them, or
            none with `row`.
        model: The language model, as for `run`. "table" and "robustness" accept several.
        template: For "table", one or more prompt templates, as for `run`.
        setting: For "table", some of "top10_wot", "top10", "top1_wot" and "top1". The default is
            all four.
        row: For "table", one or more extra rows. Each is a dict of options, or text such as
            "model=smollm2-360m top-k=5 limit=100".
        show: Extra columns: any of "faults", "first-shown", "tokens" and "speed".
        out: The directory whose subdirectory `runs` stores the runs.

    Returns:
        The study, with `scores`, `failures`, `text()` and `save_figure()`.

    Example:
        >>> study = mob.study("table", "demo", method=["markov", "frequency"])
        >>> print(study.text("markdown"))
    """
    run_options, method_options = partition_options(RunOptions, options, exclude=FIXED_OPTIONS)
    check_diagnostics(to_list(show))
    axes = {"method": method, "model": model, "template": template, "setting": setting, "row": row}
    variants = plan_study(name, method_options | axes)
    if data is None:
        data = [BUILT_IN_PREFIX + dataset_name for dataset_name in DEFAULT_STUDY_DATASETS[name]]
    sources = [configure_source(RunOptions, source, run_options) for source in to_list(data)]
    datasets = [(config, config.open(in_memory_data)) for config, in_memory_data in sources]
    return Study(name, run_study(name, variants, datasets, Path(out)), to_list(show))
