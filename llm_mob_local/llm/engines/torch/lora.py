"""LoRA training on probes or token trees: the memory plan, and a model with its optimizer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers.pytorch_utils import Conv1D

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.linear import pack_frozen_layers
from llm_mob_local.llm.engines.torch.probes import compute_probe_logits, remove_padding
from llm_mob_local.llm.engines.torch.sampler import check_finite
from llm_mob_local.llm.engines.torch.transformers_model import compute_text_logits, load_model
from llm_mob_local.llm.engines.torch.tree_attention import compute_tree_states
from llm_mob_local.llm.memory_plan import (
    USABLE_MEMORY_FRACTION,
    WORKSPACE_BYTES,
    build_memory_error,
)
from llm_mob_local.llm.requests import Probe, ProbedText, ProbeLogits
from llm_mob_local.llm.runtime import DTYPE_BYTES, Runtime
from llm_mob_local.llm.token_tree import TokenLabel, TokenTree

FROZEN_LAYER_FRACTION = 0.3  # the lowest layers get no adapter, so the backward pass skips them
_TOKEN_MIXER_PATTERN = re.compile(r"\.(\d+)\..*(attn|attention|mixer\.[qkvo]_proj|in_proj)")
StateDict = dict[str, Tensor]


@dataclass(frozen=True)
class LoraPlan:
    runtime: Runtime
    rank: int
    target_modules: list[str]
    """The names of the linear layers that get an adapter."""
    recompute: bool
    """Whether to use gradient checkpointing: recompute activations in the backward pass."""
    pack: bool
    """Whether to prepack the frozen weights for oneDNN, which needs a second copy of them."""
    required_bytes: int


def plan_lora(checkpoint: Checkpoint, runtime: Runtime, max_length: int, rank: int) -> LoraPlan:
    """Plan training on one text of up to `max_length` tokens at a time, or raise `UserError`."""
    config = checkpoint.config.get_text_config()
    dtype_bytes = DTYPE_BYTES[runtime.dtype]
    layer_count = config.num_hidden_layers
    trained_layers = range(int(FROZEN_LAYER_FRACTION * layer_count), layer_count)
    modules = _find_target_modules(checkpoint.meta_model, trained_layers)

    weight_bytes = checkpoint.parameter_count * dtype_bytes
    adapter_parameters = rank * sum(sum(module.weight.shape) for module in modules.values())
    # Five float32 copies: the weights, their gradient, two Adam moments and the best weights.
    adapter_bytes = adapter_parameters * 4 * 5
    mlp_width = getattr(config, "intermediate_size", None)
    if not isinstance(mlp_width, int):
        mlp_width = 4 * config.hidden_size
    layer_activation_bytes = max_length * (20 * config.hidden_size + 4 * mlp_width) * dtype_bytes
    layer_input_bytes = max_length * config.hidden_size * dtype_bytes
    fixed_bytes = weight_bytes + adapter_bytes + WORKSPACE_BYTES["torch"]
    full_bytes = fixed_bytes + len(trained_layers) * layer_activation_bytes
    recompute_bytes = fixed_bytes + 2 * layer_activation_bytes + layer_count * layer_input_bytes

    usable_bytes = USABLE_MEMORY_FRACTION * runtime.device.free_bytes
    if recompute_bytes > usable_bytes:
        raise build_memory_error(checkpoint, runtime, recompute_bytes, "Choose a smaller model")
    names = [*modules]
    if full_bytes > usable_bytes and checkpoint.meta_model.supports_gradient_checkpointing:
        return LoraPlan(
            runtime, rank, names, recompute=True, pack=False, required_bytes=recompute_bytes
        )
    fits_packed = full_bytes + 2 * weight_bytes < usable_bytes
    pack = runtime.uses_onednn and checkpoint.is_llama_like and fits_packed
    return LoraPlan(runtime, rank, names, recompute=False, pack=pack, required_bytes=full_bytes)


def _find_target_modules(model: Any, layers: range) -> dict[str, Any]:
    """Return the attention projections and state-space input projections in `layers`, by name."""
    decoder_modules = {*model.get_decoder().modules()}  # excludes any vision encoder
    return {
        name: module
        for name, module in model.named_modules()
        if module in decoder_modules
        and type(module) in (nn.Linear, Conv1D)
        and (match := _TOKEN_MIXER_PATTERN.search(name))
        and int(match[1]) in layers
    }


class LoraModel:
    batch_tokens = 1

    def __init__(self, checkpoint: Checkpoint, plan: LoraPlan, seed: int) -> None:
        self.plan = plan
        self._model = model = load_model(checkpoint, plan.runtime)
        self._is_llama_like = checkpoint.is_llama_like
        self.config = LoraConfig(
            task_type="CAUSAL_LM",
            r=plan.rank,
            lora_alpha=plan.rank,
            target_modules=plan.target_modules,
            fan_in_fan_out=isinstance(model.get_submodule(plan.target_modules[0]), Conv1D),
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._peft_model: Any = get_peft_model(model, self.config)
        if plan.recompute:
            model.gradient_checkpointing_enable({"use_reentrant": False})
            model.train()
        if plan.pack:
            pack_frozen_layers(model.model, plan.runtime)
        self._trainable_weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.Adam(self._trainable_weights, betas=(0.9, 0.99), fused=True)

    def train_batch(
        self, batch: Sequence[tuple[ProbedText, list[int]]], learning_rate: float
    ) -> float:
        """Take one optimizer step, and return the mean cross-entropy per probe.

        `batch` pairs each text with its labels: for each probe, an index into `probe.tokens`.
        """
        probe_count = sum(len(labels) for _, labels in batch)
        total_loss = 0.0
        for text, labels in batch:
            logits = self._compute_logits(text)
            loss = cross_entropy(logits, torch.tensor(labels).to(logits.device), reduction="sum")
            check_finite(loss, self.plan.runtime)
            (loss / probe_count).backward()
            total_loss += loss.item()
        self._step_optimizer(learning_rate)
        return total_loss / probe_count

    def train_tree(self, tree: TokenTree, learning_rate: float) -> float:
        """Take one optimizer step, and return the sum of the losses of `tree.labels`."""
        total_loss = 0.0
        for labels, log_probabilities in self._compute_tree_log_probabilities(tree):
            weights = torch.tensor([weight for label in labels for weight in label.weights])
            loss = -weights.to(self._model.device) @ torch.cat(log_probabilities)
            check_finite(loss, self.plan.runtime)
            loss.backward()
            total_loss += loss.item()
        self._step_optimizer(learning_rate)
        return total_loss

    @torch.no_grad()
    def score_tree(self, tree: TokenTree) -> list[list[float]]:
        """Return the log-probabilities of the tokens of each of `tree.labels`."""
        rows = {
            id(label): row.tolist()
            for labels, log_probabilities in self._compute_tree_log_probabilities(tree)
            for label, row in zip(labels, log_probabilities, strict=True)
        }
        return [rows[id(label)] for label in tree.labels]

    @torch.no_grad()
    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        logits = []
        for text in texts:
            logits += remove_padding(self._compute_logits(text), text.probes)
        return ProbeLogits(logits, sum(len(text.tokens) for text in texts), 0)

    def copy_adapter_weights(self) -> StateDict:
        """Return a CPU copy of the adapter's weights, with peft's keys."""
        state = get_peft_model_state_dict(self._peft_model, save_embedding_layers=False)
        return {name: weight.to("cpu", copy=True) for name, weight in state.items()}

    def get_optimizer_state(self) -> StateDict:
        """Return Adam's state, with keys of the form "<parameter index> <name>"."""
        return {
            f"{index} {name}": value
            for index, state in self._optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state(self, weights: StateDict, optimizer_state: StateDict) -> None:
        set_peft_model_state_dict(self._peft_model, weights)
        state_dict = self._optimizer.state_dict()
        for key, value in optimizer_state.items():
            index, name = key.split()
            state_dict["state"].setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(state_dict)

    def _step_optimizer(self, learning_rate: float) -> None:
        torch.nn.utils.clip_grad_norm_(self._trainable_weights, 1.0)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _compute_tree_log_probabilities(
        self, tree: TokenTree
    ) -> Iterator[tuple[list[TokenLabel], list[Tensor]]]:
        """Yield the labels of each forward pass, with the log-probabilities of their tokens.

        A Llama-like model reads the tree in one pass. Any other needs a pass for each leaf.
        """
        model = self._model
        if self._is_llama_like:
            states, head = compute_tree_states(model, tree), model.lm_head.weight
            choices = [label for label in tree.labels if label.is_constrained]
            texts = [label for label in tree.labels if not label.is_constrained]
            rows = _select_log_probabilities(
                model.lm_head(states[[label.node for label in texts]]), texts
            )
            if choices:
                probes = [Probe(label.node + 1, label.tokens) for label in choices]
                logits = compute_probe_logits(states[[c.node for c in choices]], head, probes)
                padded_rows = zip(logits.log_softmax(dim=1), choices, strict=True)
                rows += [row[: len(label.tokens)] for row, label in padded_rows]
            yield texts + choices, rows
            return
        remaining = tree.labels
        for path in tree.iterate_paths():
            nodes = {*path}
            labels = [label for label in remaining if label.node in nodes]
            remaining = [label for label in remaining if label.node not in nodes]
            if labels:
                tokens = torch.tensor([[tree.tokens[node] for node in path]], device=model.device)
                logits = model(tokens, use_cache=False).logits[0]
                positions = [tree.positions[label.node] for label in labels]
                yield labels, _select_log_probabilities(logits[positions], labels)

    def _compute_logits(self, text: ProbedText) -> Tensor:
        if not self._is_llama_like:
            return compute_text_logits(self._model, text)
        tokens = torch.tensor([text.tokens], device=self._model.device)
        hidden = self._model.model(tokens, use_cache=False).last_hidden_state[0]
        positions = [probe.length - 1 for probe in text.probes]
        return compute_probe_logits(hidden[positions], self._model.lm_head.weight, text.probes)


def _select_log_probabilities(logits: Tensor, labels: Sequence[TokenLabel]) -> list[Tensor]:
    """Return the log-probabilities of each label's tokens, from `logits` [labels, vocabulary]."""
    return [
        row[label.tokens].log_softmax(0)
        if label.is_constrained
        else row.log_softmax(0)[label.tokens]
        for row, label in zip(logits.float(), labels, strict=True)
    ]
