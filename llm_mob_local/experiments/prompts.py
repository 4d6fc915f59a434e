"""Rendering the prompt of one sample, from options or from a stored run."""

import logging
from pathlib import Path

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.targets import (
    Target,
    build_questions,
    build_target_table,
    require_targets,
    to_targets,
)
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import SettingOptions
from llm_mob_local.experiments.references import reopen_dataset
from llm_mob_local.experiments.run_directory import RunDirectory, RunRecord
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.methods.registry import AnyMethod, create_method, get_method_class

log = logging.getLogger(__name__)


def render_sample_prompt(
    method: AnyMethod, dataset: Dataset, options: SettingOptions, sample_id: int | None
) -> str:
    """Render the prompt of `sample_id`, or if it is None of the first target of `options.split`."""
    if method.language_model is None:
        raise UserError(f"{method.name} uses no model. Give --method generate, rank or blend.")
    split: str
    if sample_id is None:
        split, target = options.split, require_targets(dataset, options.split)[0]
        log.info("This is sample %d, the first of the %s split.", target.id, split)
    else:
        split, target = _find_target(dataset, options, sample_id)
    (question,) = build_questions(dataset, [target], method.window, options.target_time)
    examples = Examples(dataset, split, method.window, options.target_time)
    return method.render_prompt(examples, question)


def reconstruct_run_prompt(path: Path, sample_id: int | None) -> str:
    """Render the prompt that the run in `path` used. Its data and inputs must be unchanged.

    If `sample_id` is None, the sample is the run's first.
    """
    directory = RunDirectory(path)
    record = directory.read_record()
    if record.model is None:
        raise UserError(f"{path} is a run of {record.config['method']}, which uses no model.")
    sample_ids = [prediction.sample_id for prediction in directory.read_predictions()]
    if not sample_ids:
        raise UserError(f"{path} has no predictions yet. Repeat its `run` command to finish it.")
    if sample_id is None:
        sample_id = sample_ids[0]
        log.info("This is sample %d, the first of the run.", sample_id)
    elif sample_id not in sample_ids:
        first_ids = ", ".join(map(str, sample_ids[:3]))
        raise UserError(f"{path} has no sample {sample_id}. Its first are {first_ids}.")
    dataset = reopen_dataset(record.setup, record.hashes["data"])
    if dataset is None:
        raise UserError(f"The prompt is rendered from the data of {path}. Restore that data.")

    options = _get_prompt_options(record, directory)
    method = create_method(record.config["method"], options, task=record.setup.task)
    changed = {
        name for name, value in method.compute_hashes().items() if value != record.hashes.get(name)
    }
    if (
        method.language_model
        and "model" in method.settings.model_fields_set
        and method.language_model.model.record.revision != record.model.revision
    ):
        changed.add("model")
    if changed_inputs := sorted(changed - {"code"}):
        raise UserError(
            f"The {' and the '.join(changed_inputs)} of {path} has changed since it ran, so its "
            "prompt cannot be reconstructed. Restore the original."
        )
    if changed:
        log.warning("This run was made by another version of the code, whose prompt may differ.")
    return render_sample_prompt(method, dataset, record.setup, sample_id)


def _find_target(dataset: Dataset, options: SettingOptions, sample_id: int) -> tuple[str, Target]:
    """Return the split and the target of `sample_id`. An explicit `options.split` must match."""
    for split in "valid", "test":
        table = build_target_table(dataset, split)
        if targets := to_targets(table[table["id"] == sample_id]):
            if "split" in options.model_fields_set and split != options.split:
                raise UserError(
                    f"Sample {sample_id} is in the {split} split. Leave out --split or --sample."
                )
            return split, targets[0]
    first_ids = ", ".join(str(target.id) for target in require_targets(dataset, options.split)[:3])
    raise UserError(
        f"{dataset.name} has no sample {sample_id}. Give a `sample_id` from a run's "
        f"predictions.jsonl; the first are {first_ids}."
    )


def _get_prompt_options(record: RunRecord, directory: RunDirectory) -> dict[str, object]:
    """Return the run's method options without the engine's, so that no server is contacted."""
    method_type = get_method_class(record.config["method"], record.setup.task)
    names = method_type.Settings.model_fields.keys() & record.config.keys()
    names -= EngineOptions.model_fields.keys() | method_type.unused_options
    if record.setup.whole_past:
        names -= {"history", "context"}
    options = {name: record.config[name] for name in names}
    if "template" in names and directory.template_path.is_file():
        options["template"] = directory.template_path
    server = record.hardware.get("server", "vLLM")
    if server != "vLLM":
        log.info(f"This is the message that {server} was given, inside its model's chat template.")
        options["model"] = None
    elif record.model:
        options["model"] = record.model.source
    return options
