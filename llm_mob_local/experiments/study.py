"""Running a study's variants, with each model loaded once."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.run import run_method
from llm_mob_local.experiments.run_directory import RunDirectory
from llm_mob_local.experiments.study_designs import StudyName, Variant
from llm_mob_local.experiments.study_tables import VariantRun, build_study_table
from llm_mob_local.experiments.table_rows import DatasetTable
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.options import ModelRequest
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.registry import create_method

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    variant: Variant
    method: BaseMethod
    options: RunOptions
    dataset: Dataset

    @property
    def run_name(self) -> str:
        return f"{self.method.label} {self.variant.tag}".strip()


def run_study(
    name: StudyName,
    variants: Sequence[Variant],
    datasets: Sequence[tuple[RunOptions, Dataset]],
    base_directory: Path,
) -> list[DatasetTable]:
    """Run `variants` on each dataset in `base_directory`/runs, and return a table per dataset.

    Each model is loaded at most once, and only if a run is unfinished. In the study "table", a
    run of a language model that fails becomes a row with an `error`.
    """
    jobs = [
        _Job(variant, create_method(variant.method, variant.settings), options, dataset)
        for options, dataset in datasets
        for variant in variants
    ]
    jobs_by_request = group_by_key(jobs, _get_model_request)
    requests = [request for request in jobs_by_request if request]
    for model_options in (request.options for request in requests):
        if not model_options.url:
            resolve_model(model_options.model)  # rejects an unknown name before the first run
    runs: dict[BaseMethod, VariantRun] = {}
    for request, model_jobs in jobs_by_request.items():
        keep_going = name == "table" and request is not None
        runs |= _run_with_shared_model(model_jobs, base_directory, keep_going)

    model_names = [*dict.fromkeys(Path(request.options.model).name for request in requests)]
    if name == "table" and len(model_names) > 1:  # every row names its own
        model_names = []
    tables = []
    for dataset, dataset_jobs in group_by_key(jobs, lambda job: job.dataset).items():
        table = build_study_table(name, [runs[job.method] for job in dataset_jobs], dataset)
        if model_names:
            note = f"The language model is {model_names[0]}, unless a row names another."
            table.notes.insert(0, note)
        tables.append(table)
    return tables


def _run_with_shared_model(
    jobs: list[_Job], base_directory: Path, keep_going: bool
) -> Iterator[tuple[BaseMethod, VariantRun]]:
    """Run `jobs`, which request the same model, and release it after the last.

    With `keep_going`, a job's exception is recorded in its run instead of being raised.
    """
    shared = jobs[0].method.language_model
    with ExitStack() as stack:
        for job in jobs:
            method = job.method
            stack.callback(method.close)
            try:
                if shared and method.language_model:
                    method.language_model.model = shared.model
                run = _run_job(job, base_directory)
            except Exception as error:  # an engine can raise anything, as when memory runs out
                if not keep_going:
                    raise
                is_expected = isinstance(error, UserError)
                log.warning("%s failed: %s", job.run_name, error, exc_info=not is_expected)
                cause = str(error).rstrip(".") if is_expected else summarize_error(error)
                run = VariantRun(job.variant, method.label, error=cause)
                method.close()  # the engine may still hold the failed run's requests
            yield method, run


def _run_job(job: _Job, base_directory: Path) -> VariantRun:
    options = job.options.model_copy(update=job.variant.run_options)
    result = run_method(
        job.method, job.dataset, options, job.run_name, base_directory=base_directory
    )
    record = RunDirectory(result.directory).read_record() if result.directory else None
    return VariantRun(job.variant, job.method.label, result, record)


def _get_model_request(job: _Job) -> ModelRequest | None:
    return job.method.language_model.request if job.method.language_model else None
