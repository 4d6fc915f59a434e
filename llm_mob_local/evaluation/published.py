"""Detect a run on a published benchmark's samples, and list the scores of the same setting."""

from functools import cache

import numpy as np
from pydantic import BaseModel

from llm_mob_local.console.text import format_count
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.splits import RANDOM_SPLIT_RULES
from llm_mob_local.data.trails import count_trails
from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.storage.files import BUNDLED_DIRECTORY, compute_sha256, read_yaml


class _PublishedRow(BaseModel):
    method: str
    source: str = "second-hand, from later papers"
    scores: dict[str, float]


class _TrajectoryBenchmark(BaseModel):
    test_targets: str
    with_time: list[_PublishedRow]
    without_time: list[_PublishedRow]


class _DayBenchmark(BaseModel):
    test_targets: str
    rows: list[_PublishedRow]


class _Benchmarks(BaseModel):
    trajectory_benchmarks: dict[str, _TrajectoryBenchmark]
    day_benchmarks: dict[str, _DayBenchmark]


class _MassiveSteps(BaseModel):
    cities: dict[str, tuple[int, int]]
    """Each city's numbers of validation and test trails."""
    accuracies: dict[str, dict[str, list[float]]]
    """By target rule and method, Acc@1 in the order of `cities`."""


@cache
def _read_massive_steps() -> _MassiveSteps:
    content = read_yaml(BUNDLED_DIRECTORY / "data" / "massive_steps.yaml")
    return _MassiveSteps.model_validate(content)


@cache
def _read_benchmarks() -> _Benchmarks:
    return _Benchmarks.model_validate(read_yaml(BUNDLED_DIRECTORY / "data" / "published.yaml"))


def hash_test_targets(dataset: Dataset) -> str:
    """Hash the test targets' local times, which do not depend on how a file encodes its IDs."""
    starts = dataset.stays["started_at"][dataset.is_target & (dataset.stays["split"] == "test")]
    return compute_sha256(np.sort(starts.to_numpy("M8[s]")).astype("<i8").tobytes())


def identify_benchmark(
    dataset: Dataset, setup: Setup, sample_count: int
) -> tuple[str | None, list[str]]:
    """Return the published setting that a run reproduces, or None, and notes on its protocol.

    A setting is written as "DATASET/VARIANT", and is the argument of `get_benchmark_scores`.
    """
    notes = _describe_protocol(dataset, setup)
    target_count = dataset.is_target[dataset.stays["split"] == "test"].sum()
    if setup.split != "test" or sample_count != target_count:
        return None, notes
    name = _find_benchmark_name(dataset)
    if name is None:
        return None, notes
    if dataset.task == "days":
        return f"{name}/days", notes
    if remedy := _find_setting_mismatch(setup):
        return None, [*notes, f"The published figures are for another setting: {remedy}."]
    if dataset.rule in RANDOM_SPLIT_RULES:
        return f"{name}/{dataset.rule}", notes
    return f"{name}/{'with_time' if setup.target_time else 'without_time'}", notes


def _find_benchmark_name(dataset: Dataset) -> str | None:
    if dataset.rule == "trajectories" or dataset.task == "days":
        known = _read_benchmarks()
        benchmarks = known.day_benchmarks if dataset.task == "days" else known.trajectory_benchmarks
        names_by_hash = {benchmark.test_targets: name for name, benchmark in benchmarks.items()}
        return names_by_hash.get(hash_test_targets(dataset))
    if dataset.rule in RANDOM_SPLIT_RULES:
        cities_by_counts = {counts: city for city, counts in _read_massive_steps().cities.items()}
        counts = count_trails(dataset.stays, "valid"), count_trails(dataset.stays, "test")
        return cities_by_counts.get(counts)
    return None


def _find_setting_mismatch(setup: Setup) -> str | None:
    """Return how to change `setup` to the setting of the published figures, or None if it is."""
    if setup.past != "training":
        return "give --past training"
    if setup.targets == "trails" and setup.target_time:
        return "give --no-target-time, or --targets trails-sample for the language models'"
    if setup.targets == "trails-sample" and not setup.target_time:
        return "leave out --no-target-time"
    return None


def _describe_protocol(dataset: Dataset, setup: Setup) -> list[str]:
    notes = [*dataset.notes]
    if withheld_count := dataset.count_withheld_rows(setup.split):
        notes.append(
            f"The splits overlap in time, so {format_count(withheld_count, 'stay')} of the earlier "
            f"splits from the start of the {setup.split} split onward could not be fitted on."
        )
    if simultaneous_count := dataset.count_simultaneous_targets(setup.split):
        notes.append(
            f"The published samples include {format_count(simultaneous_count, 'target')} whose "
            "previous check-in, which the method sees, is not earlier."
        )
    if dataset.has_trajectories:
        visible_past = "all earlier check-ins"
        if setup.past == "training":
            visible_past = "the training split and the target's trajectory"
        notes.append(
            f"The method was {'given' if setup.target_time else 'not given'} the target's time, "
            f"and could see {visible_past}."
        )
    return notes


def get_benchmark_scores(benchmark: str | None) -> dict[str, Scores]:
    """Return the published scores in the setting `benchmark`, labeled with method and source."""
    name, _, variant = (benchmark or "").partition("/")
    if not variant:
        return {}
    if variant in RANDOM_SPLIT_RULES:
        city_index = list(_read_massive_steps().cities).index(name)
        return {
            f"{method} (Massive-STEPS' README)": {"acc@1": accuracies[city_index]}
            for method, accuracies in _read_massive_steps().accuracies[variant].items()
        }
    if variant == "days":
        rows = _read_benchmarks().day_benchmarks[name].rows
    else:
        rows = getattr(_read_benchmarks().trajectory_benchmarks[name], variant)
    return {f"{row.method} ({row.source})": {**row.scores} for row in rows}
