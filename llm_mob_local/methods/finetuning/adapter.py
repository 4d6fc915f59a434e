"""An adapter directory: peft's config and weights, and a card with its provenance."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from llm_mob_local.data.examples import Provenance
from llm_mob_local.errors import UserError
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.methods.finetuning.options import PROMPT_OPTIONS, FinetuneOptions
from llm_mob_local.storage.directories import read_versioned_record
from llm_mob_local.storage.files import compute_sha256

FORMAT_VERSION = 2
CARD_FILE = "adapter_card.json"
CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
TEMPLATE_FILE = "prompt_template.jinja"
ADAPTER_FILES = (CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, TEMPLATE_FILE)
"""Every file that loading an adapter may read."""
CHECKPOINT_SELECTION_NOTE = (
    "The adapter's checkpoint was chosen on stays of this validation split, so its scores here "
    "may be too high. Run `finetune` again: it now chooses on held-out training stays."
)


class BaseModelRecord(BaseModel):
    source: str
    revision: str
    parameters: int
    fingerprint: str


class DataRecord(BaseModel):
    name: str
    hash: str
    origin: str | None = None
    splits: list[str]
    """The splits that were trained on."""
    checkpoint_split: str = "valid"
    """The split whose held-out stays chose the checkpoint."""
    until: datetime | None = None
    """With dates, the UTC start of the latest stay that training could read."""


class ValidationResult(BaseModel):
    """A checkpoint's scores on held-out stays."""

    step: int
    loss: float
    accuracy: float


class TrainingProgress(BaseModel):
    steps: int = 0
    stays: int = 0
    seconds: float = 0.0
    checks: list[ValidationResult] = []

    @property
    def best(self) -> ValidationResult:
        return min(self.checks, key=lambda check: check.loss)


class AdapterCard(BaseModel):
    format_version: int = FORMAT_VERSION
    status: Literal["incomplete", "complete"] = "incomplete"
    base_model: BaseModelRecord
    data: DataRecord
    other_data: list[DataRecord] = []
    """The data sets after the first, if there were several."""
    earlier_data: list[DataRecord] = []
    """The training data of the adapter that this one was initialized from."""
    started_from: str | None = None
    """The hash of that adapter's weights."""
    wording: dict[str, Any] | None = None
    """For `rank`, the timeline vocabulary. `generate` has `TEMPLATE_FILE` instead."""
    config: FinetuneOptions
    progress: TrainingProgress = TrainingProgress()
    hashes: dict[str, str] = {}
    """The hashes of the other files, and under `code` that of the trainer's version."""

    @property
    def training_data(self) -> list[DataRecord]:
        return [*self.earlier_data, self.data, *self.other_data]

    def get_identity(self) -> dict[str, Any]:
        """Return everything that determines the weights. Training resumes only if it is equal."""
        settings = {"method", "minutes", "steps", "final", "learning_rate", "lora_rank", "seed"}
        return self.config.model_dump(include={*settings, *PROMPT_OPTIONS}) | {
            "code hash": self.hashes.get("code"),
            "model": self.base_model.fingerprint,
            "adapter hash": self.started_from,
            "data hash": " ".join(record.hash for record in (self.data, *self.other_data)),
            "wording": compute_sha256(json.dumps(self.wording).encode()),
            "template": self.hashes.get(TEMPLATE_FILE),
        }


def read_card(directory: Path) -> AdapterCard:
    if not (directory / CARD_FILE).is_file():
        raise UserError(
            f"{directory} is not an adapter: it has no {CARD_FILE}. Give the directory that "
            "`finetune` wrote."
        )
    return read_versioned_record(directory / CARD_FILE, AdapterCard, FORMAT_VERSION)


class Adapter:
    """A finished adapter whose files match the hashes in its card."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.card = read_card(directory)
        if self.card.status != "complete":
            raise UserError(
                f"The adapter in {directory} is unfinished. Run the `finetune` command that "
                "started it again, and it will resume."
            )
        names = [CONFIG_FILE, WEIGHTS_FILE]
        if self.card.config.method == "generate":
            names.append(TEMPLATE_FILE)
        for name in names:
            path = directory / name
            if not path.is_file() or compute_sha256(path.read_bytes()) != self.card.hashes.get(
                name
            ):
                raise UserError(f"{path} is missing or changed. Restore it from a copy.")

    @property
    def hash(self) -> str:
        return self.card.hashes[WEIGHTS_FILE]

    @property
    def training_data(self) -> list[DataRecord]:
        return self.card.training_data

    @property
    def base_model(self) -> str:
        return self.card.base_model.source

    def get_prompt_options(self) -> dict[str, Any]:
        """Return the template and the prompt options that a `generate` adapter was trained with."""
        options = self.card.config.model_dump(include={*PROMPT_OPTIONS})
        return options | {"template": self.directory / TEMPLATE_FILE}

    def check_method(self, method: str) -> None:
        if (tuned_method := self.card.config.method) != method:
            raise UserError(
                f"The adapter in {self.directory} was made for --method {tuned_method}. Leave out "
                f"--method, or run `finetune --method {method}`."
            )

    def check_model(self, checkpoint: Checkpoint) -> None:
        """Raise unless `checkpoint` is the base model. Its size is compared before any download."""
        base = self.card.base_model
        if (
            checkpoint.parameter_count != base.parameters
            or checkpoint.fingerprint != base.fingerprint
        ):
            raise UserError(
                f"The adapter in {self.directory} was made for {base.source} "
                f"({base.revision[:8]}), and {checkpoint.spec.source} has other weights. Give "
                "--model that model, or run `finetune` for this one."
            )

    def check_no_leakage(self, data: Provenance) -> list[str]:
        """Raise if the adapter was trained on stays that `data` scores. Return any notes."""
        same_split = [record for record in self.training_data if record.hash == data.hash]
        same_stays = [
            record
            for record in self.training_data
            if record.origin and record.origin == data.origin
        ]
        if data.hidden is None:
            return []
        if data.hidden == "later":
            if same_split or same_stays:
                raise UserError(
                    "The adapter was trained on stays after that time. Ask for a later one."
                )
        elif any(data.hidden in record.splits for record in same_split):
            raise UserError(
                f"The adapter in {self.directory} was trained on the {data.hidden} split of "
                f"{data.name}. Score it on the test split, or make one without --final."
            )
        elif any(record not in same_split for record in same_stays):
            raise UserError(
                f"The adapter in {self.directory} was trained on another split of these stays: "
                "with other --targets, or by a version that split each user separately. Give the "
                "--targets that `finetune` had, or run `finetune` again."
            )
        for record in self.training_data:
            if record.until and data.hidden_from and record.until >= data.hidden_from:
                raise UserError(
                    f"The adapter in {self.directory} was trained on stays up to "
                    f"{record.until:%Y-%m-%d %H:%M}, and the scored split of {data.name} starts at "
                    f"{data.hidden_from:%Y-%m-%d %H:%M} (UTC). Run `finetune` on {data.name}, or "
                    "on data that ends before that time."
                )
        return (
            [CHECKPOINT_SELECTION_NOTE]
            if any(record.checkpoint_split == data.hidden for record in same_split)
            else []
        )
