"""A Llama-like model's forward pass, for inference only.

transformers supplies the layers' settings and the rotary embedding. Linear layers that share an
input are fused, and the last layer's MLP runs only for the tokens whose output is needed.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from llm_mob_local.errors import UserError
from llm_mob_local.llm.adapter import LoraAdapter
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.attention.base import Attention
from llm_mob_local.llm.engines.torch.linear import Linear, build_linear
from llm_mob_local.llm.runtime import Runtime

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Weights:
    """Lazy access to a checkpoint's tensors, so that the model is never in memory twice."""

    def __init__(self, checkpoint: Checkpoint, adapter: Path | None = None) -> None:
        self._checkpoint = checkpoint
        self._files = {
            name.removeprefix("model."): (path, name)  # headless checkpoints omit the prefix
            for path in checkpoint.fetch_weight_files()
            for name in safe_open(path, "pt").keys()  # noqa: SIM118 (it is not a dict)
        }
        self._adapter = LoraAdapter(adapter, checkpoint) if adapter else None
        self._omits_head = checkpoint.config.tie_word_embeddings and _HEAD not in self
        adapted_names = self._adapter.parameter_names if self._adapter else set()
        self.has_tied_head = self._omits_head and not adapted_names & {_EMBEDDING, _HEAD}
        """Whether the output layer's weight equals the embedding, after any adapter is merged."""

    def __contains__(self, name: str) -> bool:
        return name.removeprefix("model.") in self._files

    def __getitem__(self, name: str) -> Tensor:
        """Return the tensor memory-mapped in its stored dtype, or merged with the adapter."""
        weight = self._read_tensor(_EMBEDDING if name == _HEAD and self._omits_head else name)
        return self._adapter.merge_weight(name, weight) if self._adapter else weight

    def _read_tensor(self, name: str) -> Tensor:
        source = self._checkpoint.spec.source
        if name not in self:
            raise UserError(f"The weights of {source} lack {name}. Download the model again.")
        path, stored_name = self._files[name.removeprefix("model.")]
        weight: Tensor = safe_open(path, "pt").get_tensor(stored_name)
        if weight.shape != self._checkpoint.meta_model.get_parameter(name).shape:
            raise UserError(f"{name} does not match the config of {source}. Download it again.")
        return weight


class _Loader:
    """Builds callables from the modules of a meta-device model and the stored weights."""

    def __init__(self, checkpoint: Checkpoint, weights: Weights, runtime: Runtime) -> None:
        self._names = {module: name for name, module in checkpoint.meta_model.named_modules()}
        self._weights = weights
        self._runtime = runtime

    def load_linear(self, parent: Any, *names: str) -> Linear:
        """Fuse the linear layers `names` of `parent`, concatenating their outputs."""
        linears = [getattr(parent, name) for name in names]
        bias = None if linears[0].bias is None else self._concatenate_tensors(linears, "bias")
        return build_linear(self._concatenate_tensors(linears, "weight"), bias, self._runtime)

    def load_norm(self, module: Any) -> Linear:
        weight = self._concatenate_tensors([module], "weight").to(*self._runtime.device_and_dtype)
        return partial(
            rms_norm, normalized_shape=weight.shape, weight=weight, eps=module.variance_epsilon
        )

    def _concatenate_tensors(self, modules: list[Any], parameter: str) -> Tensor:
        return torch.cat(
            [self._weights[f"{self._names[module]}.{parameter}"] for module in modules]
        )


class _Layer:
    def __init__(self, layer: Any, loader: _Loader) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.head_dim = attention.head_dim
        self.scaling = attention.scaling
        self.kv_head_count = attention.k_proj.out_features // self.head_dim
        self.uses_rope = getattr(attention, "use_rope", True)  # False in some SmolLM3 layers
        self.attention_norm = loader.load_norm(layer.input_layernorm)
        self.mlp_norm = loader.load_norm(layer.post_attention_layernorm)
        norms = [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []
        self.head_norms = [loader.load_norm(norm) for norm in norms]  # Qwen3
        self.qkv = loader.load_linear(attention, "q_proj", "k_proj", "v_proj")
        self.out = loader.load_linear(attention, "o_proj")
        self.gate_up = loader.load_linear(mlp, "gate_proj", "up_proj")
        self.down = loader.load_linear(mlp, "down_proj")

    def attend(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, attention: Attention, layer_index: int
    ) -> Tensor:
        """Map `hidden` [tokens, width] to the attention output [tokens, query heads * head_dim]."""
        heads = self.qkv(self.attention_norm(hidden)).unflatten(1, (-1, self.head_dim))
        query, key, _ = heads.tensor_split([-2 * self.kv_head_count, -self.kv_head_count], dim=1)
        for part, norm in zip((query, key), self.head_norms, strict=False):
            part.copy_(norm(part))
        if self.uses_rope:
            rotated = heads[:, : -self.kv_head_count]  # queries and keys
            swapped = rotated.roll(self.head_dim // 2, dims=2)
            rotated.mul_(cos).addcmul_(swapped, sin)
        grouped = query.mul_(self.scaling).unflatten(1, (self.kv_head_count, -1))
        key_value = heads[:, -2 * self.kv_head_count :].unflatten(1, (2, -1))
        return attention.attend(layer_index, grouped, key_value).flatten(1)

    def compute_output(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = self.out(attended).add_(hidden)
        gate, up = self.gate_up(self.mlp_norm(hidden)).chunk(2, dim=1)
        return self.down(silu(gate, inplace=True).mul_(up)).add_(hidden)


class Llama:
    def __init__(
        self, checkpoint: Checkpoint, weights: Weights, runtime: Runtime, all_logits: bool
    ) -> None:
        """With `all_logits`, define `compute_logits`. Otherwise define `head`, its weight."""
        body = checkpoint.meta_model.model
        device, self._dtype = runtime.device_and_dtype
        tied = weights.has_tied_head
        # On a CPU this stays memory-mapped, so only the rows that are looked up use memory.
        self._embedding = weights[_EMBEDDING].to(device)
        if all_logits:  # quantize the largest weight first, while most memory is free
            head_weight = self._embedding if tied and device != "cpu" else weights[_HEAD]
            self.compute_logits = build_linear(head_weight, None, runtime)
            del head_weight
        else:
            self.head = self._embedding if tied else weights[_HEAD].to(device)
        loader = _Loader(checkpoint, weights, runtime)
        self._rotary = type(body.rotary_emb)(checkpoint.config).to(device)
        self._layers = [_Layer(layer, loader) for layer in body.layers]
        self._norm = loader.load_norm(body.norm)
        self.group_size: int = body.layers[0].self_attn.num_key_value_groups
        """The number of query heads per key-value head."""

    def __call__(
        self, tokens: Tensor, positions: Tensor, attention: Attention, output_rows: Tensor
    ) -> Tensor:
        """Return the last hidden states [output_rows, width] of the packed `tokens`."""
        hidden = self._embedding[tokens].to(self._dtype)
        cos, sin = (angle[0, :, None] for angle in self._rotary(hidden, positions[None]))
        sin[..., : sin.shape[2] // 2] *= -1
        for layer_index, layer in enumerate(self._layers):
            attended = layer.attend(hidden, cos, sin, attention, layer_index)
            if layer is self._layers[-1]:
                hidden, attended = hidden[output_rows], attended[output_rows]
            hidden = layer.compute_output(hidden, attended)
        return self._norm(hidden)
