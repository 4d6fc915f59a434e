"""A peft LoRA adapter, validated against a model so that none of its tensors is ignored."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.checkpoint import Checkpoint

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"

_KEY_PREFIX = "base_model.model."
_FACTOR_KEY = re.compile(r"(?P<module>.+)\.lora_(?:embedding_)?(?P<factor>[AB])(?:\.weight)?")
# With any of these, a layer's weight is not its base weight plus scale * B @ A.
_UNSUPPORTED_SETTINGS = (
    "alora_invocation_tokens",
    "arrow_config",
    "ensure_weight_tying",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
# Other initializations, such as PiSSA, modify the base weights when peft loads the adapter.
_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal", "mica", "lora_ga")
_VLLM_MAX_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class _Config(BaseModel):
    r: PositiveInt
    lora_alpha: float
    use_rslora: bool = False
    rank_pattern: dict[str, PositiveInt] | None = None
    alpha_pattern: dict[str, float] | None = None


class _Update(NamedTuple):
    down: Tensor
    up: Tensor
    scale: float
    is_transposed: bool
    """Whether the base weight is [inputs, outputs], as in an embedding or GPT-2's layers."""


class LoraAdapter:
    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        """Raise `UserError` unless every tensor fits `checkpoint`, whose weights are not read."""
        self.directory = directory
        self._checkpoint = checkpoint
        self._config, tensors = self._read_files()
        self._parameters = dict(checkpoint.meta_model.named_parameters(remove_duplicate=False))
        self._replacements: dict[str, Tensor] = {}
        """Whole parameters: `modules_to_save`, trained biases and saved embeddings."""
        factors_by_module: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            name = key.removeprefix(_KEY_PREFIX)
            if match := _FACTOR_KEY.fullmatch(name):
                factors_by_module.setdefault(match["module"], {})[match["factor"]] = tensor
            else:
                name = name.replace(".base_layer.", ".")
                self._check_shape(name, tuple(tensor.shape))
                self._replacements[name] = tensor
        self._updates = {
            f"{module_name}.weight": self._build_update(module_name, factors)
            for module_name, factors in factors_by_module.items()
        }
        if not self._updates:
            raise self._build_error(f"{WEIGHTS_FILE} has no LoRA weights")

    @property
    def parameter_names(self) -> set[str]:
        """The model's parameters that the adapter changes."""
        return {*self._updates, *self._replacements}

    def merge_weight(self, name: str, weight: Tensor) -> Tensor:
        """Return the adapted value of the parameter `name`: in float32 if it has a LoRA update."""
        weight = self._replacements.get(name, weight)
        if name not in self._updates:
            return weight
        down, up, scale, is_transposed = self._updates[name]
        delta = scale * up.float() @ down.float()
        return weight + (delta.T if is_transposed else delta)

    def merge_into_model(self, model: Any) -> None:
        """Replace the parameters of a transformers model on the CPU, untying any that are tied."""
        for name in self.parameter_names:
            weight = model.get_parameter(name).data
            module_name, _, attribute = name.rpartition(".")
            merged = self.merge_weight(name, weight).to(weight.dtype)
            parameter = nn.Parameter(merged, requires_grad=False)
            setattr(model.get_submodule(module_name), attribute, parameter)

    def get_vllm_rank(self) -> int:
        """Return vLLM's `max_lora_rank`. Raise `UserError` if vLLM cannot apply every tensor."""
        model = self._checkpoint.meta_model
        embeddings = model.get_input_embeddings(), model.get_output_embeddings()
        unsupported_names = [*self._replacements] + [
            name
            for name in self._updates
            if model.get_submodule(name.removesuffix(".weight")) in embeddings
        ]
        if unsupported_names:
            raise UserError(
                f"The adapter in {self.directory} changes {unsupported_names[0]}. With vLLM, it "
                "may only add LoRA weights to the decoder layers. Use --backend torch."
            )
        rank = max(self._config.r, *(len(update.down) for update in self._updates.values()))
        if rank > _VLLM_MAX_RANKS[-1]:
            raise UserError(
                f"The adapter in {self.directory} has rank {rank}, and vLLM's limit is "
                f"{_VLLM_MAX_RANKS[-1]}. Use --backend torch."
            )
        return min(limit for limit in _VLLM_MAX_RANKS if limit >= rank)

    def _read_files(self) -> tuple[_Config, dict[str, Tensor]]:
        try:
            settings = dict(json.loads((self.directory / CONFIG_FILE).read_bytes()))
            self._check_settings(settings)
            return _Config.model_validate(settings), load_file(self.directory / WEIGHTS_FILE)
        except (OSError, TypeError, ValueError, ValidationError, SafetensorError) as error:
            raise UserError(
                f"Cannot read the adapter in {self.directory} ({summarize_error(error)}). It needs "
                f"peft's {CONFIG_FILE} and {WEIGHTS_FILE}."
            ) from error

    def _check_settings(self, settings: Mapping[str, Any]) -> None:
        names = [name for name in _UNSUPPORTED_SETTINGS if settings.get(name)]
        if settings.get("peft_type") != "LORA":
            names.append("peft_type")
        if settings.get("init_lora_weights", True) not in _PLAIN_INITIALIZATIONS:
            names.append("init_lora_weights")
        if names:
            raise UserError(
                f"The adapter in {self.directory} is not plain LoRA: it has {names[0]}="
                f"{settings.get(names[0])!r}. Merge it with peft's `merge_and_unload`, and give "
                "the saved directory as --model."
            )

    def _build_update(self, module_name: str, factors: Mapping[str, Tensor]) -> _Update:
        if len(factors) < 2 or any(factor.ndim != 2 for factor in factors.values()):
            raise self._build_error(f"{module_name} needs two matrices, lora_A and lora_B")
        config = self._config
        down, up = factors["A"], factors["B"]
        rank = _match_pattern(config.rank_pattern, module_name, config.r)
        if not len(down) == up.shape[1] == rank:
            raise self._build_error(f"{module_name} does not have rank {rank}, as configured")
        if f"{module_name}.weight" not in self._parameters:
            raise self._build_error(f"the model has no layer {module_name}")
        module = self._checkpoint.meta_model.get_submodule(module_name)
        is_transposed = isinstance(module, nn.Embedding | Conv1D)
        shape = len(up), down.shape[1]
        self._check_shape(f"{module_name}.weight", shape[::-1] if is_transposed else shape)
        alpha = _match_pattern(config.alpha_pattern, module_name, config.lora_alpha)
        scale = alpha / (math.sqrt(rank) if config.use_rslora else rank)
        return _Update(down, up, scale, is_transposed)

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self._parameters:
            raise self._build_error(f"the model has no parameter {name}")
        if shape != (expected := tuple(self._parameters[name].shape)):
            raise self._build_error(f"{name} has shape {expected}, and the adapter's is {shape}")

    def _build_error(self, cause: str) -> UserError:
        return UserError(
            f"Cannot apply the adapter in {self.directory} to {self._checkpoint.spec.source}: "
            f"{cause}. Check the adapter's files, and set --model to its base model."
        )


def hash_adapter(directory: Path) -> str:
    """Return the SHA-256 of the two files that determine an adapter's effect."""
    digest = hashlib.sha256()
    for name in CONFIG_FILE, WEIGHTS_FILE:
        digest.update((directory / name).read_bytes())
    return digest.hexdigest()


def _match_pattern[Value](
    values: Mapping[str, Value] | None, module_name: str, default: Value
) -> Value:
    """Return the value of the first regex that matches a suffix of `module_name`, as in peft."""
    for pattern, value in (values or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module_name):
            return value
    return default
