"""Train an adapter for `rank` or `generate`, or resume an interrupted training."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST, Window
from llm_mob_local.errors import UserError
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.loading import handle_out_of_memory
from llm_mob_local.llm.engines.torch.lora import LoraModel, plan_lora
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.llm.runtime import choose_runtime
from llm_mob_local.methods.finetuning import adapter
from llm_mob_local.methods.finetuning.adapter import (
    Adapter,
    AdapterCard,
    BaseModelRecord,
    DataRecord,
)
from llm_mob_local.methods.finetuning.loading import fetch_adapter
from llm_mob_local.methods.finetuning.model_card import MODEL_CARD_FILE, format_model_card
from llm_mob_local.methods.finetuning.options import PROMPT_OPTIONS, FinetuneOptions, apply_defaults
from llm_mob_local.methods.finetuning.trainer import Trainer, TrainingTask
from llm_mob_local.methods.generate.prompt import Template
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.generate.training import GenerateTask
from llm_mob_local.methods.rank.training import RankTask
from llm_mob_local.methods.rank.vocabulary import resolve_vocabulary
from llm_mob_local.options import format_flag, validate_options
from llm_mob_local.storage.directories import check_same_identity, lock_output_directory
from llm_mob_local.storage.files import compute_sha256, write_atomically

log = logging.getLogger(__name__)

TRAINER_VERSION = 1
"""Increment it when a code change alters the weights. Training does not resume across versions."""
STATE_FILE = "training_state.safetensors"
LEARNING_RATE_AT_UNIT_WIDTH = 0.048  # 0.002 for SmolLM2-135M; wider models get less


class _MethodSetup(NamedTuple):
    """The parts of a training that depend on --method."""

    window: Window
    create_task: Callable[[Examples, Checkpoint], TrainingTask]
    wording: dict[str, Any] | None
    files: dict[str, bytes]
    """The files to store beside the weights, by name."""


def finetune(
    config: FinetuneOptions, datasets: Sequence[Dataset], output_directory: Path
) -> AdapterCard:
    parent = Adapter(fetch_adapter(config.adapter)) if config.adapter else None
    if parent:
        config = _inherit_options(config, parent)
    setup = _set_up_rank(config, parent) if config.method == "rank" else _set_up_generate(config)
    scored_split = "test" if config.final else "valid"
    all_examples = [Examples(dataset, scored_split, setup.window) for dataset in datasets]
    _check_datasets(config, datasets, all_examples)

    checkpoint = Checkpoint(resolve_model(config.model))
    options = EngineOptions(backend="torch", dtype=config.dtype)
    runtime = choose_runtime(checkpoint, options, find_device(config.device), "train")
    tasks = [setup.create_task(examples, checkpoint) for examples in all_examples]
    max_tokens = max(task.max_tokens for task in tasks)
    plan = plan_lora(checkpoint, runtime, max_tokens, config.lora_rank)

    with lock_output_directory(output_directory / adapter.CARD_FILE, "adapter"):
        data = [_describe_training_data(dataset, scored_split) for dataset in datasets]
        card = _create_card(config, parent, setup, checkpoint, data)
        if (output_directory / adapter.CARD_FILE).exists():
            stored = adapter.read_card(output_directory)
            check_same_identity(output_directory, stored.get_identity(), card.get_identity())
            if stored.status == "complete":
                return Adapter(output_directory).card
        _write_card(card, output_directory)

        precision = runtime.precision if plan.pack else runtime.dtype
        log.info(f"{checkpoint.spec.source} in {precision} on {runtime.device.name}.")
        hidden_size = checkpoint.config.get_text_config().hidden_size
        learning_rate = config.learning_rate or LEARNING_RATE_AT_UNIT_WIDTH / math.sqrt(hidden_size)
        with handle_out_of_memory("choose a smaller model"):
            model = LoraModel(checkpoint, plan, config.seed)
            if parent:
                model.load_state(load_file(parent.directory / adapter.WEIGHTS_FILE), {})
            trainer = Trainer(config, model, tasks, learning_rate, output_directory / STATE_FILE)
            trainer.train()
        _save_adapter(card, trainer, setup.files, output_directory)
        return card


def _inherit_options(config: FinetuneOptions, parent: Adapter) -> FinetuneOptions:
    method, lora_rank = parent.card.config.method, parent.card.config.lora_rank
    defaults: dict[str, Any] = {
        "model": parent.base_model,
        "method": method,
        "lora_rank": lora_rank,
    }
    if method == "generate":
        defaults |= parent.get_prompt_options()
    config = apply_defaults(config, defaults)
    parent.check_method(config.method)
    if config.lora_rank != lora_rank:
        raise UserError(
            f"The adapter in {parent.directory} has rank {lora_rank}. Leave out --lora-rank."
        )
    return config


def _set_up_rank(config: FinetuneOptions, parent: Adapter | None) -> _MethodSetup:
    for name in PROMPT_OPTIONS:
        if name in config.model_fields_set:
            flag = format_flag(name, enabled=getattr(config, name) is not False)
            raise UserError(f"{flag} is for `finetune --method generate`. Leave it out.")
    vocabulary = resolve_vocabulary(parent, config.template)
    create_task = partial(RankTask, vocabulary=vocabulary, seed=config.seed)
    return _MethodSetup(WHOLE_PAST, create_task, vocabulary.model_dump(mode="json"), {})


def _set_up_generate(config: FinetuneOptions) -> _MethodSetup:
    options = config.model_dump(include={*PROMPT_OPTIONS, "template", "seed"})
    settings = validate_options(PromptSettings, **options)
    files = {adapter.TEMPLATE_FILE: Template(settings).source.encode()}
    window = Window(settings.history, settings.context)
    return _MethodSetup(window, partial(GenerateTask, settings=settings), None, files)


def _check_datasets(
    config: FinetuneOptions, datasets: Sequence[Dataset], all_examples: Sequence[Examples]
) -> None:
    if len({dataset.fingerprint for dataset in datasets}) < len(datasets):
        raise UserError("Two data sets have the same stays. Give each --dataset once.")
    if config.steps and config.steps < len(datasets):
        raise UserError(f"A step reads one data set. Give --steps {len(datasets)} or more.")
    for dataset, examples in zip(datasets, all_examples, strict=True):
        if config.final and "valid" not in dataset.get_fit_splits("test"):
            raise UserError(f"--targets {dataset.rule} fits on training only. Leave out --final.")
        timelines = examples.build_training_timelines()[0].values()
        if not (examples.build_held_out_examples() and any(stays[1:] for stays in timelines)):
            raise UserError(f"{dataset.name} has too few stays to learn from and to validate on.")


def _describe_training_data(dataset: Dataset, scored_split: str) -> DataRecord:
    splits = dataset.get_fit_splits(scored_split)
    fit_starts = Examples(dataset, scored_split).get_fit_starts()
    return DataRecord(
        name=dataset.name,
        hash=dataset.fingerprint,
        origin=dataset.origin,
        splits=[*splits],
        checkpoint_split=splits[-1],
        until=None if fit_starts is None else fit_starts.max(),
    )


def _create_card(
    config: FinetuneOptions,
    parent: Adapter | None,
    setup: _MethodSetup,
    checkpoint: Checkpoint,
    data: list[DataRecord],
) -> AdapterCard:
    if parent:
        parent.check_model(checkpoint)
    hashed_contents = {"code": f"finetune {TRAINER_VERSION}".encode()} | setup.files
    return AdapterCard(
        base_model=BaseModelRecord(
            source=checkpoint.spec.source,
            revision=checkpoint.revision,
            parameters=checkpoint.parameter_count,
            fingerprint=checkpoint.fingerprint,
        ),
        data=data[0],
        other_data=data[1:],
        earlier_data=parent.training_data if parent else [],
        started_from=parent.hash if parent else None,
        wording=setup.wording,
        config=config,
        hashes={name: compute_sha256(content) for name, content in hashed_contents.items()},
    )


def _save_adapter(
    card: AdapterCard, trainer: Trainer, method_files: dict[str, bytes], output_directory: Path
) -> None:
    lora = trainer.model.config.to_dict() | {"base_model_name_or_path": card.base_model.source}
    files = method_files | {
        adapter.CONFIG_FILE: json.dumps(lora, indent=2, default=sorted).encode(),
        adapter.WEIGHTS_FILE: save(trainer.best_weights, {"format": "pt"}),
    }
    for name, content in files.items():
        write_atomically(output_directory / name, content)
        card.hashes[name] = compute_sha256(content)
    card.status = "complete"
    card.progress = trainer.history
    write_atomically(output_directory / MODEL_CARD_FILE, format_model_card(card).encode())
    _write_card(card, output_directory)
    trainer.state.unlink(missing_ok=True)


def _write_card(card: AdapterCard, output_directory: Path) -> None:
    write_atomically(output_directory / adapter.CARD_FILE, card.model_dump_json(indent=2).encode())
