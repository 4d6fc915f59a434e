"""Resolve --dataset: the demo, a benchmark, an imported directory, or a source to import."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.day_protocol import build_day_dataset
from llm_mob_local.data.per_user_protocol import rebuild_dataset
from llm_mob_local.data.protocols import build_imported_dataset
from llm_mob_local.data.splits import TRAIL_RULES
from llm_mob_local.data.table import COLUMNS, UTC_START
from llm_mob_local.data.trajectory_benchmarks import load_trajectory_benchmark
from llm_mob_local.errors import UserError
from llm_mob_local.importing.options import (
    BUILT_IN_DATASETS,
    BUILT_IN_PREFIX,
    TRAJECTORY_BENCHMARKS,
    UNDATED_DATASETS,
    DatasetOptions,
    SourceOptions,
    find_built_in_name,
)
from llm_mob_local.importing.stays import RECORD_FILE, Stays, read_import_directory
from llm_mob_local.importing.times.zones import to_utc
from llm_mob_local.options import format_flag

log = logging.getLogger(__name__)

InMemorySource = pd.DataFrame | Stays | None
"""Data that is already in memory. If not None, it is used instead of the `dataset` option."""


def validate_dataset_name(name: str) -> str:
    """Return `name`. Raise `UserError` if it names both a built-in data set and local data."""
    path = Path(name)
    if find_built_in_name(name) and path.exists():
        file_names = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
        if file_names and not file_names & {"run.json", "adapter_card.json"}:
            raise UserError(
                f"{name} is the name of a built-in data set, and also of {path.absolute()}. "
                f"Give ./{name} for yours, or {BUILT_IN_PREFIX}{name.lower()} for the built-in one."
            )
    return name


def open_dataset(
    options: DatasetOptions,
    source: InMemorySource = None,
    log_summary: bool = True,
    stored_fingerprint: str | None = None,
) -> Dataset:
    """Return the stays of `source`, or else of `options.dataset`, with splits and targets.

    `stored_fingerprint` is a finished run's data hash, and selects that run's protocol.
    """
    is_user_data = source is not None or options.dataset not in BUILT_IN_DATASETS
    if is_user_data or (options.dataset, options.targets) == ("demo", "trajectories"):
        stays = open_stays(options, source, log_summary)
        dataset = _build_dataset(stays, options, stored_fingerprint)
        return dataset if is_user_data else replace(dataset, synthetic=True)
    unsupported = [*options.get_import_overrides()]
    if options.targets != DatasetOptions(dataset=options.dataset).targets:
        unsupported.append("targets")
    if unsupported:
        flag = format_flag(unsupported[0])
        raise UserError(f"{flag} is for your own data. Leave it out for {options.dataset}.")
    if options.dataset in TRAJECTORY_BENCHMARKS:
        return load_trajectory_benchmark(options.dataset)
    return load_dataset(options.dataset)


def open_start_dataset(
    options: DatasetOptions, source: InMemorySource = None, log_summary: bool = True
) -> Dataset:
    """Return the dataset of `--task start-time`, in which no stay is filtered out."""
    if source is None and options.dataset in UNDATED_DATASETS:
        dataset = open_dataset(options.model_copy(update={"targets": "paper"}))
    else:
        dataset = _build_dataset(open_stays(options, source, log_summary), options, None)
    return replace(dataset, rule="loose", task="start-time")


def open_day_dataset(
    options: SourceOptions, known_days: int | None, source: InMemorySource, log_summary: bool = True
) -> Dataset:
    """Return the dataset of `--task days`, whose places are cells."""
    from llm_mob_local.importing.grid import assign_cells  # slow to import

    stays = open_stays(options, source, log_summary)
    table = stays.table.assign(**{UTC_START: _compute_utc_starts(stays)})
    table, day_zero = assign_cells(stays.name, table)
    return build_day_dataset(stays.name, table, stays.fingerprint, day_zero, known_days)


def open_stays(
    options: SourceOptions, source: InMemorySource = None, log_summary: bool = True
) -> Stays:
    """Return the stays of `source`, or else of `options.dataset`, importing them if necessary."""
    if isinstance(source, Stays):
        _check_options_match(source, options)
        return source
    if source is not None:
        return _import_source(source, options, log_summary)
    if options.dataset == "demo":
        table = load_dataset("demo").stays[["user_id", "location_id", "duration", "started_at"]]
        return replace(_import_source(table, options, log_summary=False), name="demo")
    if options.dataset in TRAJECTORY_BENCHMARKS:
        table = load_trajectory_benchmark(options.dataset).stays.filter(COLUMNS)
        return replace(_import_source(table, options, log_summary=False), name=options.dataset)
    if options.dataset in BUILT_IN_DATASETS:
        raise UserError(
            f"{options.dataset} was published without dates. Give nyc, tokyo, demo or your "
            "own data."
        )
    path = Path(options.dataset)
    if not path.exists():
        raise UserError(
            f"There is no {path}. Give a file, a directory, or one of "
            f"{', '.join(BUILT_IN_DATASETS)}."
        )
    if not (path / RECORD_FILE).is_file():
        return _import_source(path, options, log_summary)
    stays = read_import_directory(path)
    _check_options_match(stays, options)
    return stays


def _build_dataset(
    stays: Stays, options: DatasetOptions, stored_fingerprint: str | None
) -> Dataset:
    if stored_fingerprint and options.targets not in TRAIL_RULES:
        stored_dataset = rebuild_dataset(
            stays.name, stays.table, stays.fingerprint, options.targets, stored_fingerprint
        )
        if stored_dataset:
            return stored_dataset
    table = stays.table.assign(**{UTC_START: _compute_utc_starts(stays)})
    dataset = build_imported_dataset(stays.name, table, stays.fingerprint, options.targets)
    if stored_fingerprint and stored_fingerprint != dataset.fingerprint:
        return replace(dataset, first_stays_are_known=True)
    return dataset


def _compute_utc_starts(stays: Stays) -> pd.Series[pd.Timestamp]:
    """Return start times in UTC, non-decreasing for each user. A naive time is unchanged."""
    table = stays.table
    starts = to_utc(table["started_at"], table["timezone"])
    ambiguous = table[table.index.isin(stays.summary.repeated_hour)]
    starts.update(to_utc(ambiguous["started_at"], ambiguous["timezone"], prefer_dst=False))
    return starts.groupby(table["user_id"]).cummax()


def _import_source(source: Path | pd.DataFrame, options: SourceOptions, log_summary: bool) -> Stays:
    # Imported lazily: opening an imported directory needs none of the format readers.
    from llm_mob_local.importing.importer import import_stays

    stays = import_stays(source, options.to_import_options())
    if log_summary:
        log.info(stays.report())
    return stays


def _check_options_match(stays: Stays, options: SourceOptions) -> None:
    """Raise `UserError` if a non-default option differs from the one `stays` was imported with."""
    stored_options = stays.options.model_dump()
    if len(timezones := stays.table["timezone"].unique()) == 1:
        stored_options["timezone"] = timezones[0]
    for name, value in options.get_import_overrides().items():
        if value != stored_options[name]:
            raise UserError(
                f"{stays.name} was imported with another {format_flag(name)}. Leave the option "
                "out, or import the source again with it."
            )
