"""The options of `finetune`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt

from llm_mob_local.importing.options import DatasetOptions
from llm_mob_local.llm.options import DEFAULT_MODEL, MODEL_HELP, DeviceType, Precision
from llm_mob_local.methods.language_model import TEMPLATE_HELP
from llm_mob_local.options import option, validate_options

ADAPTER_HELP = "A LoRA adapter's directory or Hub ID. Its model is then the default."
DEFAULT_MINUTES = 10
DEFAULT_LORA_RANK = 16
MAX_LORA_RANK = 256
PROMPT_OPTIONS = ("top_k", "history", "context", "guidance", "reason")
"""The options of `generate` that its adapter is trained with, and supplies as defaults."""

type TunedMethod = Literal["rank", "generate"]


class FinetuneOptions(DatasetOptions, frozen=True):
    method: TunedMethod = option("rank", "The method to tune. With --adapter, that adapter's.")
    model: Annotated[str, BeforeValidator(str)] = option(DEFAULT_MODEL, MODEL_HELP)
    adapter: Path | None = option(None, "Start from this adapter, and its model.", "DIRECTORY")
    minutes: Annotated[float, Field(gt=0)] | None = option(
        None, f"A time budget. {DEFAULT_MINUTES} if no budget is given."
    )
    steps: PositiveInt | None = option(None, "A budget in steps: the same adapter every time.")
    final: bool = option(False, "Learn from the validation split too.")
    learning_rate: Annotated[float, Field(gt=0, le=0.1)] | None = option(
        None, "The peak learning rate. By default, 0.048 / sqrt(hidden size)."
    )
    lora_rank: Annotated[int, Field(gt=0, le=MAX_LORA_RANK)] = option(
        DEFAULT_LORA_RANK, "The rank of each adapted layer's update."
    )
    template: Path | None = option(None, TEMPLATE_HELP, "FILE")
    top_k: PositiveInt = option(10, "Places in each answer. For generate.")
    history: NonNegativeInt = option(40, "Earlier stays that are shown. For generate.")
    context: NonNegativeInt = option(5, "Recent stays that are shown. For generate.")
    guidance: bool = option(True, "Tell the model what to weigh. For generate.")
    reason: bool = option(True, "Ask the model for a reason. For generate.")
    seed: int = option(0, "Seeds the order of the stays, the aliases and the initial weights.")
    device: DeviceType = option("auto", "auto takes a GPU where there is one.")
    dtype: Precision = option("auto", "auto follows the hardware.")

    def compute_spent_fraction(self, steps: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent: the larger, if there are two."""
        minutes = self.minutes or (None if self.steps else DEFAULT_MINUTES)
        return max(
            steps / self.steps if self.steps else 0, seconds / 60 / minutes if minutes else 0
        )


def apply_defaults[Options: BaseModel](options: Options, defaults: dict[str, Any]) -> Options:
    """Return a copy of `options` with `defaults` for the fields that the user did not set."""
    given = {name: getattr(options, name) for name in options.model_fields_set}
    return validate_options(type(options), **defaults | given)
