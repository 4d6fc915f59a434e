"""`run`, `score` and `evaluate`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, overload

import pandas as pd

from llm_mob_local.api.arguments import DataSource, configure_source, partition_options, to_list
from llm_mob_local.api.run_result import RunResult
from llm_mob_local.api.signatures import PathLike, expand_options
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import RunOptions, Setup
from llm_mob_local.experiments import run as runner
from llm_mob_local.experiments.finished_run import FinishedRun
from llm_mob_local.experiments.references import open_result, reopen_dataset
from llm_mob_local.experiments.run_directory import (
    RunDirectory,
    RunRecord,
    reserve_seed_directories,
)
from llm_mob_local.methods.custom import UserMethod
from llm_mob_local.methods.registry import create_method


@overload
def run(
    data: DataSource = ...,
    method: str | UserMethod | None = ...,
    *,
    seed: int | None = ...,
    **options: Any,
) -> RunResult: ...
@overload
def run(
    data: DataSource = ...,
    method: str | UserMethod | None = ...,
    *,
    seed: Sequence[int],
    **options: Any,
) -> list[RunResult]: ...
@expand_options(RunOptions, method_options=True)
def run(
    data: DataSource = "demo",
    method: str | UserMethod | None = None,
    *,
    name: str | None = None,
    out: PathLike | Literal[True] | None = None,
    seed: int | Sequence[int] | None = None,
    **options: Any,
) -> RunResult | list[RunResult]:
    """Predict each sample of a split, and score the predictions.

    A sample is the next place, or with `task` the next start time or a later day.

    Args:
        data: "demo", "fsq", "geolife", a file, a directory, a DataFrame or `Stays`.
        method: A method's name, or your function or `Method`. The default is "generate", or
            "blend" with `adapter`, or "habit" for the other tasks.
        name: The run's label in tables.
        out: The run directory, from which an interrupted run resumes. True creates one in
            `runs/`. With None, nothing remains on disk.
        seed: The seed of a method that makes random choices; 0 if not set. A list gives one run
            per seed, which `out` stores in `seed-0`, `seed-1` and so on.

    Returns:
        The result, or a list of results if `seed` is a list.

    Example:
        >>> result = mob.run("demo", "markov")
        >>> print(result.scores)
    """
    run_options, method_options = partition_options(RunOptions, options)
    config, in_memory_data = configure_source(RunOptions, data, run_options)
    method_options = config.get_method_defaults(method) | method_options
    seeds = to_list(seed)
    if not seeds or len(set(seeds)) < len(seeds):
        raise UserError("Give each --seed once.")

    results = []
    dataset: Dataset | None = None
    for run_seed in seeds:
        with ExitStack() as stack:
            method_instance = create_method(
                method, method_options | {"seed": run_seed}, task=config.task
            )
            stack.enter_context(closing(method_instance))
            dataset = dataset or config.open(in_memory_data)  # after the options are validated
            directory = _enter_run_directory(stack, out, run_seed, seeds)
            result = runner.run_method(method_instance, dataset, config, name, directory)
            record = _read_record(result)
            if not out:  # the temporary directory is about to be deleted
                result = replace(
                    result, read_predictions=list(result.read_predictions()).copy, directory=None
                )
        results.append(RunResult.from_run(FinishedRun(result, dataset, record)))
    return results if isinstance(seed, Sequence) else results[0]


@expand_options(Setup, unlisted={"dataset", "whole_past"})
def score(
    predictions: PathLike | pd.DataFrame,
    data: DataSource,
    *,
    name: str | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    **options: Any,
) -> RunResult:
    """Score another system's predictions.

    `target_time`, `past`, `history` and `context` state what that system could see.

    Args:
        predictions: A file or a DataFrame with the columns `sample_id` and `prediction`. With
            `task="days"`, a HuMob submission.
        data: The data that was passed to `samples`.
        name: The run's label in tables.
        out: A run directory in which to save the predictions.
        seed: With `out`, the system's seed. `compare` averages runs that differ only in it.

    Returns:
        The result, as for `run`.

    Example:
        >>> stays = mob.samples("demo")
        >>> stays["prediction"] = [[place] for place in stays["location_id"].shift(fill_value=0)]
        >>> result = mob.score(stays.query("target"), "demo", name="previous place")
    """
    from llm_mob_local.evaluation.external import (
        load_external_result,  # `run` needs no file readers
    )

    if seed is not None and out is None:
        raise UserError("--seed labels a run for `compare`. Give --out too, or leave it out.")
    setup, in_memory_data = configure_source(Setup, data, options)
    dataset = setup.open(in_memory_data)
    source = predictions if isinstance(predictions, pd.DataFrame) else Path(predictions)
    result = load_external_result(source, dataset, setup, name)
    if out is None:
        return RunResult.from_run(FinishedRun(result, dataset))
    runner.save_external_run(result, dataset, seed, Path(out))
    record = RunDirectory(Path(out)).read_record()
    result = replace(result, seed=seed, seed_group=record.get_seed_group(), directory=Path(out))
    return RunResult.from_run(FinishedRun(result, dataset, record))


@overload
def evaluate(run: PathLike | RunResult) -> RunResult: ...  # type: ignore[overload-overlap]
@overload
def evaluate(run: Sequence[PathLike | RunResult]) -> list[RunResult]: ...
@expand_options()
def evaluate(
    run: PathLike | RunResult | Sequence[PathLike | RunResult],
) -> RunResult | list[RunResult]:
    """Score a finished run again, without loading its model.

    Args:
        run: A run directory, a `RunResult`, GPT-3.5's stored answers such as
            "gpt-3.5:geolife/top1", or a list of these.

    Returns:
        The result, or a list of results if `run` is a list.

    Example:
        >>> saved = mob.run("demo", "markov", out="runs/markov")
        >>> result = mob.evaluate("runs/markov")
    """
    if isinstance(run, RunResult):
        return RunResult.from_run(run.finished_run)
    if not isinstance(run, str | os.PathLike):
        return [evaluate(item) for item in run]
    result = open_result(os.fspath(run))
    dataset = reopen_dataset(result.setup, result.data_hash)
    return RunResult.from_run(FinishedRun(result, dataset, _read_record(result)))


def _enter_run_directory(
    stack: ExitStack, out: PathLike | Literal[True] | None, seed: int, seeds: list[int]
) -> Path | None:
    """Return the directory for `seed`: in `out`, a temporary one, or None for the default."""
    if out is True:
        return None
    if not out:
        return Path(stack.enter_context(TemporaryDirectory()))
    if len(seeds) == 1:
        return Path(out)
    stack.enter_context(reserve_seed_directories(Path(out), seeds))
    return Path(out, f"seed-{seed}")


def _read_record(result: Result) -> RunRecord | None:
    return RunDirectory(result.directory).read_record() if result.directory else None
