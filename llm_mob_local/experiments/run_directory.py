"""Run directories: written incrementally, and resumable after an interruption at any point."""

import json
import platform
import re
import sys
import time
from collections.abc import Iterable, Iterator, KeysView, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from pydantic import Field, model_validator

from llm_mob_local import __version__
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.registry import (
    PREDICTION_TYPES,
    AnyPrediction,
    tabulate_samples,
)
from llm_mob_local.importing.options import SourceOptions
from llm_mob_local.llm.model_record import ModelRecord
from llm_mob_local.llm.options import ModelOptions
from llm_mob_local.methods.registry import MethodTraits
from llm_mob_local.methods.usage import Usage
from llm_mob_local.storage.directories import (
    check_same_identity,
    lock_output_directory,
    read_versioned_record,
)
from llm_mob_local.storage.files import write_atomically

FORMAT_VERSION = 1

_RECORDED_PACKAGES = ("numpy", "pandas", "peft", "torch", "transformers", "vllm")
# These options enter a run's identity only through its `hashes` and `model`.
_INDIRECT_OPTIONS = {*SourceOptions.model_fields, *ModelOptions.model_fields, "adapter", "template"}
_INDIRECT_OPTIONS |= {"known_days", "system_prompt"}
_SAVE_INTERVAL_S = 2  # the maximum lag of the counters in run.json behind predictions.jsonl


class RunRecord(Usage):
    """The content of `run.json`: a run's configuration, provenance and status."""

    format_version: int = FORMAT_VERSION
    status: Literal["incomplete", "complete"] = "incomplete"
    name: str
    config: dict[str, Any]
    """The `method`, its settings, the `limit`, and the fields of the `setup`."""
    samples: int
    synthetic: bool
    unknown_places: list[Id]
    hashes: dict[str, str]
    model: ModelRecord | None = None
    notes: list[str] = Field(default_factory=list)
    benchmark: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)

    @property
    def setup(self) -> Setup:
        return Setup.model_validate(self.config, extra="ignore")

    @model_validator(mode="after")
    def _check_config(self) -> Self:
        if not (self.setup and "method" in self.config):  # reading `setup` validates its fields
            raise ValueError("its config has no method")
        return self

    def get_identity(self) -> dict[str, Any]:
        """Return the values that determine the answers. A run resumes only if all are unchanged."""
        model = asdict(self.model) if self.model else {}
        options = {key: value for key, value in self.config.items() if key not in _INDIRECT_OPTIONS}
        if options.get("task") == "next-place":  # runs that predate the option must still resume
            del options["task"]
        return {
            **options,
            **{f"model {key}": value for key, value in model.items() if key != "source"},
            **{f"{key} hash": value for key, value in self.hashes.items()},
        }

    def get_seed_group(self) -> str | None:
        """Return a key shared by the runs that differ only in their seed, or None without a seed.

        Custom methods and external predictions are identified by their name, not their hash.
        """
        fields = self.get_identity() | {"name": self.name, "function hash": "", "answers hash": ""}
        if fields.pop("seed", None) is None:
            return None
        return json.dumps(fields, sort_keys=True)


def get_loaded_versions() -> dict[str, str]:
    """Return the versions of this package, Python and the imported `_RECORDED_PACKAGES`."""
    versions = {"llm-mob-local": __version__, "python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        if name in sys.modules:  # not by metadata: a vLLM build may have another distribution name
            versions[name] = sys.modules[name].__version__
    return versions | {"outlines-core": version("outlines-core")}


@contextmanager
def reserve_seed_directories(parent: Path, seeds: Sequence[int]) -> Iterator[None]:
    """Create `seed-N` in `parent` for every seed, so that an unstarted one counts as unfinished.

    The new directories are removed on exit if none of `seeds` has a run.
    """
    if parent.is_file():
        raise UserError(f"{parent} is a file. Give --out a directory.")
    directories = [parent / f"seed-{seed}" for seed in seeds]
    created = [directory for directory in directories if not directory.exists()]
    for directory in created:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        yield
    finally:
        if not any((directory / "run.json").exists() for directory in directories):
            for directory in created:
                with suppress(OSError):
                    directory.rmdir()


def list_seed_directories(parent: Path) -> list[Path]:
    """Return the `seed-N` directories in `parent`. Raise if any has no `run.json` yet."""
    directories = sorted(
        path
        for path in parent.glob("seed-*/")
        if re.fullmatch(r"seed--?\d+", path.name) or (path / "run.json").is_file()
    )
    if unfinished := [str(path) for path in directories if not (path / "run.json").is_file()]:
        raise UserError(
            f"Unfinished, with no predictions: {', '.join(unfinished)}. Repeat the `run` command "
            "to finish every seed, or name the finished seed directories one by one."
        )
    return directories


class RunDirectory:
    """The files of one run. Writing requires `lock_for_writing`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.template_path = path / "template.jinja"
        self._record_path = path / "run.json"
        self._predictions_path = path.absolute() / "predictions.jsonl"
        self._line_offsets: dict[int, int] = {}
        """The byte offset of each stored prediction by sample ID. Set once locked."""

    @property
    def completed_ids(self) -> KeysView[int]:
        """The IDs of the samples that have a stored prediction. Set once locked."""
        return self._line_offsets.keys()

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        """Cached, so that a result stays readable after the working directory changes."""
        return msgspec.json.Decoder(PREDICTION_TYPES[self.read_record().setup.task])

    def read_record(self) -> RunRecord:
        if not self._record_path.is_file():
            raise UserError(
                f"{self.path} is not a run: it has no run.json. Give the directory that `run` "
                "wrote, or a name such as gpt-3.5:geolife/top1. `compare` takes a directory of "
                "seeds."
            )
        return read_versioned_record(self._record_path, RunRecord, FORMAT_VERSION)

    def read_result(self, record: RunRecord | None = None) -> Result:
        """Read a finished run. `record` replaces the stored `run.json`."""
        record = record or self.read_record()
        traits = MethodTraits.from_config(record.config)
        rows = tabulate_samples(record.setup.task, self.read_predictions(), traits)
        if len(rows) != record.samples:
            raise UserError(
                f"{self.path} holds {len(rows):,} of its {record.samples:,} predictions. "
                "Repeat the command that started it to resume."
            )
        return Result(
            name=record.name,
            setup=record.setup,
            traits=traits,
            data_hash=record.hashes["data"],
            synthetic=record.synthetic,
            unknown_places=frozenset(record.unknown_places),
            rows=rows,
            read_predictions=self.read_predictions,
            notes=tuple(record.notes),
            benchmark=record.benchmark,
            seed=record.config.get("seed"),
            seed_group=record.get_seed_group(),
            directory=self.path,
        )

    def read_predictions(self) -> Iterator[AnyPrediction]:
        return (prediction for _, prediction in self._read_lines())

    @contextmanager
    def lock_for_writing(self, record: RunRecord) -> Iterator[RunRecord]:
        """Lock the directory, and yield `record` with the usage counters of any stored run.

        Raise `UserError` if the stored run has a different identity.
        """
        with lock_output_directory(self._record_path, "run"):
            if self._record_path.exists():
                stored = self.read_record()
                check_same_identity(self.path, stored.get_identity(), record.get_identity())
                usage = {name: getattr(stored, name) for name in [*Usage.model_fields, "versions"]}
                record = record.model_copy(update=usage)
                self._line_offsets = {
                    prediction.sample_id: offset for offset, prediction in self._read_lines()
                }
            yield record

    def append_predictions(
        self, record: RunRecord, predictions: Iterable[AnyPrediction], template: str | None = None
    ) -> None:
        """Flush each prediction as it arrives, and add the elapsed time to `record.timing`."""
        self._save_record(record)
        if template:
            write_atomically(self.template_path, template.encode())
        self._rewrite_predictions([*self.completed_ids])  # drops a truncated last line
        saved_at = time.perf_counter()

        def save_progress() -> None:
            nonlocal saved_at
            record.timing.predict_s += time.perf_counter() - saved_at
            saved_at = time.perf_counter()
            self._save_record(record)

        try:
            with self._predictions_path.open("ab") as file:
                for prediction in predictions:
                    self._line_offsets[prediction.sample_id] = file.tell()
                    file.write(msgspec.json.encode(prediction) + b"\n")
                    file.flush()
                    if time.perf_counter() - saved_at > _SAVE_INTERVAL_S:
                        save_progress()
        finally:
            save_progress()

    def finalize_run(self, record: RunRecord, sample_ids: list[int]) -> Result:
        """Order the predictions by `sample_ids`, write `metrics.json` and mark the run complete."""
        self._rewrite_predictions(sample_ids)
        result = self.read_result(record)
        write_atomically(self.path / "metrics.json", json.dumps(result.scores(), indent=2).encode())
        record.status = "complete"
        self._save_record(record)
        return result

    def _save_record(self, record: RunRecord) -> None:
        write_atomically(self._record_path, record.model_dump_json(indent=2).encode())

    def _read_lines(self) -> Iterator[tuple[int, AnyPrediction]]:
        """Yield each prediction with its byte offset. Skip lines that a crash truncated."""
        offset = 0
        with suppress(FileNotFoundError), self._predictions_path.open("rb") as file:
            for line in file:
                try:  # noqa: SIM105 (suppress takes as long as the decoding)
                    yield offset, self._decoder.decode(line)
                except msgspec.DecodeError, UnicodeError:
                    pass
                offset += len(line)

    def _rewrite_predictions(self, sample_ids: list[int]) -> None:
        """Atomically replace `predictions.jsonl` with the lines of `sample_ids`, in that order."""

        def copy_lines() -> Iterator[bytes]:
            new_offset = 0
            with self._predictions_path.open("rb") as file:
                for sample_id in sample_ids:
                    file.seek(self._line_offsets[sample_id])
                    line = file.readline().rstrip() + b"\n"
                    yield line
                    self._line_offsets[sample_id] = new_offset
                    new_offset += len(line)

        write_atomically(self._predictions_path, copy_lines() if sample_ids else b"")
