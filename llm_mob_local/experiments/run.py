"""Running a method on a split, and resuming an interrupted run."""

import json
import logging
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from llm_mob_local.console.progress import show_progress
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.data.targets import Target, build_questions, require_targets, sample_targets
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.published import identify_benchmark
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import RunOptions, Setup
from llm_mob_local.evaluation.tasks.registry import build_prediction
from llm_mob_local.experiments.run_directory import RunDirectory, RunRecord, get_loaded_versions
from llm_mob_local.methods.registry import AnyMethod
from llm_mob_local.methods.usage import Timing, Usage
from llm_mob_local.storage.files import compute_sha256

log = logging.getLogger(__name__)


def run_method(
    method: AnyMethod,
    dataset: Dataset,
    options: RunOptions,
    name: str | None = None,
    output_directory: Path | None = None,
    base_directory: Path = Path(),
) -> Result:
    """Predict the targets that the directory `output_directory` still lacks, and score the run.

    By default the output goes to `base_directory`/runs, under a name made from the run's identity.
    """
    targets = _select_targets(method, dataset, options)
    window = method.window
    examples = Examples(dataset, options.split, window, options.target_time)
    (first_question,) = build_questions(dataset, targets[:1], window, options.target_time)
    notes = method.check_inputs(examples, first_question)
    config = _build_config(method, options)
    new_record = _build_record(
        name or method.label, config, dataset, len(targets), method.compute_hashes(), notes
    )
    template = None
    if method.language_model:
        new_record.model = method.language_model.model.record
        template = method.language_model.template_source

    directory = RunDirectory(
        output_directory or base_directory / "runs" / _make_directory_name(new_record)
    )
    with directory.lock_for_writing(new_record) as record:
        log.info("Run directory: %s", directory.path)
        completed_ids = directory.completed_ids
        if completed_ids:
            log.info("It already holds %d of %d predictions.", len(completed_ids), len(targets))
        remaining = {target.id: target for target in targets if target.id not in completed_ids}
        if remaining:
            questions = build_questions(dataset, remaining.values(), window, options.target_time)
            answers = _start_prediction(method, examples, questions, record)
            predictions = (
                build_prediction(dataset, remaining[answer.question_id], answer)
                for answer in _track_progress(answers, len(completed_ids), len(targets))
            )
            directory.append_predictions(record, predictions, template)
        return directory.finalize_run(record, [target.id for target in targets])


def save_external_run(
    result: Result, dataset: Dataset, seed: int | None, output_directory: Path
) -> None:
    """Write another system's predictions to `output_directory` as a run."""
    config = {"method": "external", **result.setup.model_dump(mode="json"), "seed": seed}
    hashes = {
        "answers": compute_sha256(b"".join(map(msgspec.json.encode, result.read_predictions())))
    }
    new_record = _build_record(result.name, config, dataset, len(result), hashes, [])
    directory = RunDirectory(output_directory)
    with directory.lock_for_writing(new_record) as record:
        missing_predictions = (
            prediction
            for prediction in result.read_predictions()
            if prediction.sample_id not in directory.completed_ids
        )
        directory.append_predictions(record, missing_predictions)
        record.timing = Timing()  # the predictions were not computed on this machine
        record.hardware = {}
        directory.finalize_run(
            record, [prediction.sample_id for prediction in result.read_predictions()]
        )


def _select_targets(method: AnyMethod, dataset: Dataset, options: RunOptions) -> list[Target]:
    split = options.split
    targets = require_targets(dataset, split)
    if options.limit and options.limit > len(targets):
        log.info("%s has only %d %s samples: taking all.", dataset.name, len(targets), split)
    # A limit selects the same samples for every method.
    if options.limit or not method.window.previous_target:
        return sample_targets(targets, options.limit)
    targets = [target for target in targets if target.previous >= 0]
    if not targets:
        raise UserError(f"No user has two {split} targets. Leave out --paper-protocol.")
    return targets


def _build_config(method: AnyMethod, options: RunOptions) -> dict[str, Any]:
    return {
        "method": method.name,
        **Setup().model_dump(),
        "whole_past": method.window.whole_past,
        **options.model_dump(mode="json"),
        **method.settings.model_dump(mode="json"),
    }


def _build_record(
    name: str,
    config: dict[str, Any],
    dataset: Dataset,
    sample_count: int,
    hashes: dict[str, str],
    notes: list[str],
) -> RunRecord:
    if dataset.has_dates and dataset.rule != "trajectories":
        config = config | {"split_by_time": True}
    record = RunRecord(
        name=name,
        config=config,
        samples=sample_count,
        synthetic=dataset.synthetic,
        unknown_places=sorted(dataset.unknown_places),
        hashes={"data": dataset.fingerprint} | hashes,
    )
    record.benchmark, protocol_notes = identify_benchmark(dataset, record.setup, sample_count)
    record.notes = notes + protocol_notes
    return record


def _start_prediction(
    method: AnyMethod, examples: Examples, questions: list[Question], record: RunRecord
) -> Iterable[Any]:
    """Fit `method` and return its answers, which may be lazy. Add the times to `record`.

    Fitting and loading happen here, so that most errors are raised before anything is written.
    """
    method.usage = record
    record.hardware = Usage().hardware
    timing = record.timing

    # The method records its time for loading and calibration itself, so that is subtracted.
    recorded_s = timing.load_s + timing.predict_s
    started_at = time.perf_counter()
    method.fit(examples, questions)
    elapsed_s = time.perf_counter() - started_at
    timing.fit_s += elapsed_s - (timing.load_s + timing.predict_s - recorded_s)

    recorded_s = timing.load_s
    started_at = time.perf_counter()
    answers = method.predict(questions)
    timing.predict_s += time.perf_counter() - started_at - (timing.load_s - recorded_s)
    record.versions = get_loaded_versions()
    return answers


def _make_directory_name(record: RunRecord) -> str:
    """Return `DATASET-NAME-HASH`. It is deterministic, so repeating a command resumes its run."""
    identity_hash = compute_sha256(json.dumps(record.get_identity(), sort_keys=True).encode())
    prefix = f"{Path(record.setup.dataset).name[:40]}-{record.name[:40]}"
    return re.sub(r"[^\w.-]+", "-", f"{prefix}-{identity_hash[:8]}")


def _track_progress(answers: Iterable[Any], completed_count: int, total: int) -> Iterator[Any]:
    """Yield `answers`. The bar starts at the first one, after any bars of the method itself."""
    answers = iter(answers)
    yield next(answers)
    yield from show_progress(answers, initial=completed_count + 1, total=total, unit=" samples")
