"""A LoRA adapter that another program trained: peft's files, with no record of its data."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from llm_mob_local.data.examples import Provenance
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.methods.finetuning.adapter import CONFIG_FILE, WEIGHTS_FILE
from llm_mob_local.storage.files import compute_sha256

UNKNOWN_DATA_NOTE = (
    "The adapter has no record of its training data, so it may have been trained on the scored "
    "stays."
)


class _PeftConfig(BaseModel):
    base_model_name_or_path: str | None = None


class PeftAdapter:
    """It has the members of `Adapter` that `generate` uses."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if not (directory / WEIGHTS_FILE).is_file():
            raise UserError(
                f"{directory} has no {WEIGHTS_FILE}. Pickled weights can run code, so they are "
                "not loaded: save the adapter in the safetensors format."
            )
        config = (directory / CONFIG_FILE).read_bytes()
        try:
            self.base_model = _PeftConfig.model_validate_json(config).base_model_name_or_path or ""
        except ValidationError as error:
            raise UserError(
                f"{directory / CONFIG_FILE} is damaged ({summarize_error(error)}). Restore it from "
                "a copy."
            ) from error
        self.hash = compute_sha256(config + (directory / WEIGHTS_FILE).read_bytes())

    def get_prompt_options(self) -> dict[str, Any]:
        return {}

    def check_method(self, method: str) -> None:
        """Accept `method`, because the adapter records none."""

    def check_model(self, checkpoint: Checkpoint) -> None:
        """Accept `checkpoint`. Opening the model checks that the adapter's shapes fit it."""

    def check_no_leakage(self, data: Provenance) -> list[str]:
        return [UNKNOWN_DATA_NOTE]
