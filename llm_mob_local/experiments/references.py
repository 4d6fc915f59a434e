"""Resolving a RUN argument: a run directory, a directory of seeds or a GPT-3.5 reference."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llm_mob_local.data.bundled import BENCHMARK_NOTE, BENCHMARKS, load_dataset
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.splits import TRAJECTORY_RULES
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.comparison import can_be_paired
from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.experiments.finished_run import FinishedRun
from llm_mob_local.experiments.run_directory import RunDirectory, RunRecord, list_seed_directories
from llm_mob_local.importing.options import BUILT_IN_DATASETS, DATAFRAME_SOURCE_NAME, ImportOptions

log = logging.getLogger(__name__)

type Reference = str | FinishedRun

_PER_USER_SPLIT_NOTE = (
    "This run was made before all users were split at the same times. Its filters and its fit may "
    "have read stays from after a target, so its scores may be too high. Run it again."
)


class PublishedOnlyError(UserError):
    """The GPT-3.5 setting has published `scores`, but its predictions were never released."""

    def __init__(self, dataset_name: str, setting: str) -> None:
        alternatives = " or ".join(
            f"{gpt35.PREFIX}{dataset_name}/{name}"
            for name in gpt35.list_released_settings(dataset_name)
        )
        super().__init__(
            f"GPT-3.5's {setting} answers on {dataset_name} were never released. Use "
            f"{alternatives}, or see the published figures with `evaluate`."
        )
        self.name = f"GPT-3.5 {setting}"
        self.scores: Scores = gpt35.get_published_scores(dataset_name, setting)


def open_result(reference: Reference, load: Callable[[str], Dataset] = load_dataset) -> Result:
    """Open a run directory, or a GPT-3.5 reference, whose dataset is loaded with `load`."""
    if isinstance(reference, FinishedRun):
        return reference.result
    if not reference.startswith(gpt35.PREFIX):
        return _open_run(Path(reference))
    dataset_name, setting = gpt35.parse_reference(reference)
    if setting not in gpt35.list_released_settings(dataset_name):
        raise PublishedOnlyError(dataset_name, setting)
    return gpt35.load_released_result(load(dataset_name), setting)


def _open_run(path: Path) -> Result:
    """Read a run directory, and add the protocol notes that earlier versions did not store."""
    run_directory = RunDirectory(path)
    record = run_directory.read_record()
    setup = record.setup
    if setup.dataset in BENCHMARKS and BENCHMARK_NOTE not in record.notes:
        record.notes.append(BENCHMARK_NOTE)
    is_split_by_time = setup.targets in TRAJECTORY_RULES or record.config.get("split_by_time")
    if setup.dataset not in BUILT_IN_DATASETS and not is_split_by_time:
        record.notes.append(_PER_USER_SPLIT_NOTE)
    return run_directory.read_result(record)


def expand_seed_directories(references: Sequence[Reference]) -> list[Reference]:
    """Replace each directory of seeds in `references` with its `seed-N` subdirectories."""
    expanded: list[Reference] = []
    for reference in references:
        if isinstance(reference, FinishedRun):
            expanded.append(reference)
            continue
        seed_directories = list_seed_directories(Path(reference))
        expanded += [str(path) for path in seed_directories] or [reference]
    return expanded


class OpenedRun(NamedTuple):
    result: Result
    """Its name is unique among the rows of its dataset."""
    record: RunRecord | None
    name: str
    """The run's own name, which other runs may share."""


def open_runs_by_dataset(references: Sequence[Reference]) -> list[list[OpenedRun]]:
    """Open every reference, and group the runs that have the same dataset or the same samples."""
    references = expand_seed_directories(references)
    load_cached = cache(load_dataset)
    groups: list[list[tuple[Reference, Result]]] = []
    for reference in references:
        result = open_result(reference, load_cached)
        first = groups[0][0][1] if groups else result
        if result.setup.task != first.setup.task:
            raise UserError(
                f"{first.name} is a run of --task {first.setup.task}, but {result.name} of "
                f"--task {result.setup.task}. Compare runs of one task."
            )
        for group in groups:
            if any(_is_same_dataset(result, member) for _, member in group):
                group.append((reference, result))
                break
        else:
            groups.append([(reference, result)])
    return [_name_runs(*zip(*group, strict=True)) for group in groups]


def _is_same_dataset(result: Result, other: Result) -> bool:
    return (
        result.setup.dataset == other.setup.dataset != DATAFRAME_SOURCE_NAME
        or result.data_hash == other.data_hash
        or can_be_paired(result, other)
    )


def _name_runs(references: Sequence[Reference], results: Sequence[Result]) -> list[OpenedRun]:
    """If two table rows would share a name, use their references as names.

    Runs that differ only in their seed are one row, unless they also have the same seed.
    """
    seed_counts = Counter((result.seed_group, result.seed) for result in results)
    results = [
        replace(result, seed_group=None)
        if seed_counts[result.seed_group, result.seed] > 1
        else result
        for result in results
    ]
    groups = group_by_key(results, lambda result: result.seed_group or result)
    name_counts = Counter(runs[0].name for runs in groups.values())
    runs = []
    for index, (reference, result) in enumerate(zip(references, results, strict=True)):
        name = _get_unique_name(reference, index) if name_counts[result.name] > 1 else result.name
        runs.append(OpenedRun(replace(result, name=name), read_record(reference), result.name))
    return runs


def read_record(reference: Reference) -> RunRecord | None:
    if isinstance(reference, FinishedRun):
        return reference.record
    if reference.startswith(gpt35.PREFIX):
        return None
    return RunDirectory(Path(reference)).read_record()


def _get_unique_name(reference: Reference, index: int) -> str:
    """Return a run's reference or directory, or else its name with its 1-based position."""
    if isinstance(reference, str):
        return reference
    return str(reference.result.directory or f"{reference.result.name} ({index + 1})")


def reopen_dataset(setup: Setup, data_hash: str) -> Dataset | None:
    """Open the dataset of `setup`. Warn and return None if that fails or its hash has changed."""
    if setup.dataset in BUILT_IN_DATASETS:  # release 0.1.0 stored import options for these too
        setup = Setup(**setup.model_dump(exclude={*ImportOptions.model_fields}))
    try:
        dataset = setup.open(log_summary=False, stored_fingerprint=data_hash)
    except UserError as error:
        log.warning(error)
        return None
    if dataset.fingerprint == data_hash:
        return dataset
    log.warning(f"{dataset.name} has changed since this run.")
    return None
