"""An engine and a scorer on transformers' forward pass, for models that `llama.py` cannot run."""

from collections.abc import Iterable, Iterator, Sequence
from inspect import signature
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM, DynamicCache, DynamicLayer, GenerationConfig
from transformers.cache_utils import DynamicSlidingWindowLayer

from llm_mob_local.errors import UserError
from llm_mob_local.llm.adapter import LoraAdapter
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.generation import Generation
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.engines.torch.probes import gather_probe_logits, remove_padding
from llm_mob_local.llm.engines.torch.sampler import check_finite
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.requests import Completion, Group, ProbedText, ProbeLogits, Sampling
from llm_mob_local.llm.runtime import Runtime


class TransformersEngine:
    """An engine whose batches hold requests from one group, padded on the left."""

    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None = None) -> None:
        self.plan = plan
        self._model = load_model(checkpoint, plan.runtime, adapter)
        self._model.generation_config = GenerationConfig()  # no penalties from the checkpoint
        self._tokenizer = checkpoint.tokenizer
        self._compiler = FreeTextCompiler(checkpoint.tokenizer, checkpoint.vocabulary_size)
        layer_types = {type(layer) for layer in DynamicCache(config=checkpoint.config).layers}
        # Padding would alter a recurrent state, and may shift a model without `position_ids`.
        is_attention_only = layer_types <= {DynamicLayer, DynamicSlidingWindowLayer}
        self._can_pad = is_attention_only and _has_parameter(self._model, "position_ids")
        self._can_share_prefix = self._can_pad and layer_types == {DynamicLayer}
        self._cache_name = "cache" if _has_parameter(self._model, "cache") else "past_key_values"

    @torch.inference_mode()
    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        for prefix, requests in groups:
            prefix_cache = None
            if self._can_share_prefix and prefix and len(requests) > 1:
                prefix_cache = self._compute_prefix_cache(prefix)
            batch_size = self.plan.batch_size if self._can_pad else 1
            for batch in batched(requests, batch_size, strict=False):
                generations = [Generation(prefix, request, self._tokenizer) for request in batch]
                completions = self._generate_batch(generations, prefix_cache, sampling)
                if batch[0] is requests[0]:  # attribute the prefix's computation to this request
                    completions[0] = completions[0]._replace(cached_tokens=0)
                yield from completions

    def _compute_prefix_cache(self, prefix: Sequence[int]) -> Any:
        tokens = torch.tensor([prefix], device=self._model.device)
        options = {"logits_to_keep": 1} if _has_parameter(self._model, "logits_to_keep") else {}
        return self._model(tokens, use_cache=True, **options)[self._cache_name]

    def _generate_batch(
        self, generations: Sequence[Generation], prefix_cache: Any, sampling: Sampling
    ) -> list[Completion]:
        prompts = [generation.prompt for generation in generations]
        width = max(map(len, prompts))
        pad_counts = [width - len(prompt) for prompt in prompts]
        device = self._model.device
        processor = GrammarLogitsProcessor(self._compiler, len(generations), device)
        constraints = [generation.build_constraint(sampling) for generation in generations]
        processor.add_requests(dict(enumerate(constraints)))
        indices = torch.arange(len(generations), device=device)

        def process_logits(tokens: Tensor, logits: Tensor) -> Tensor:
            check_finite(logits.amax(dim=1), self.plan.runtime)
            lengths = torch.full_like(indices, tokens.shape[1] - width)
            processor.advance_states(indices, lengths, tokens[:, -1], 1)
            return processor.process_logits(logits, indices, lengths)

        def accept_tokens(tokens: Tensor, *_: object, **__: object) -> bool:
            """Return whether every answer is done."""
            for generation, output in zip(generations, tokens[:, width:].tolist(), strict=True):
                generation.consume_output(output)
            return all(generation.answer.is_done for generation in generations)

        padded_prompts = [prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts]
        attention_mask = torch.arange(width) >= torch.tensor(pad_counts)[:, None]
        self._model.generate(
            torch.tensor(padded_prompts, device=device),
            attention_mask=attention_mask.long().to(device),
            logits_processor=[process_logits],
            stopping_criteria=[accept_tokens],
            max_new_tokens=max(constraint.max_tokens for constraint in constraints),
            use_cache=True,
            **{self._cache_name: _shift_cache(prefix_cache, pad_counts)} if prefix_cache else {},
        )
        prefix_length = len(generations[0].prefix) if prefix_cache else 0
        return [
            generation.build_completion(max(0, prefix_length - pad_count))
            for generation, pad_count in zip(generations, pad_counts, strict=True)
        ]


def _shift_cache(cache: Any, pad_counts: list[int]) -> Any:
    """Return a batch of copies of `cache`, each shifted right by its pad count.

    The length is unchanged, so the tokens that are shifted out are computed again.
    """

    def shift_states(states: Tensor) -> Tensor:  # [1, heads, tokens, width]
        length = states.shape[2]
        return torch.cat([pad(states, (0, 0, count, 0))[:, :, :length] for count in pad_counts])

    return DynamicCache(
        [(shift_states(layer.keys), shift_states(layer.values)) for layer in cache.layers]
    )


class TransformersScorer:
    batch_tokens = 1

    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None) -> None:
        self._runtime = plan.runtime
        self._model = load_model(checkpoint, plan.runtime, adapter)

    @torch.inference_mode()
    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        logits = []
        for text in texts:
            padded = compute_text_logits(self._model, text)
            check_finite(padded.amax(dim=1), self._runtime)
            logits += remove_padding(padded, text.probes)
        return ProbeLogits(logits, sum(len(text.tokens) for text in texts), 0)


def load_model(checkpoint: Checkpoint, runtime: Runtime, adapter: Path | None = None) -> Any:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        checkpoint.fetch_weights(),
        dtype=runtime.dtype,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    model, loading_info = loaded
    if missing := sorted(loading_info["missing_keys"]):  # transformers would leave them random
        source = checkpoint.spec.source
        raise UserError(f"The weights of {source} lack {missing[0]}. Download the model again.")
    if adapter:
        LoraAdapter(adapter, checkpoint).merge_into_model(model)
    return model.to(runtime.device.type)


def compute_text_logits(model: Any, text: ProbedText) -> Tensor:
    """Return [probes, max candidates], via the model's output layer, which may scale or cap."""
    tokens = torch.tensor([text.tokens], device=model.device)
    positions = torch.tensor([probe.length - 1 for probe in text.probes], device=model.device)
    if _has_parameter(model, "logits_to_keep"):
        logits = model(tokens, use_cache=False, logits_to_keep=positions).logits[0]
    else:
        logits = model(tokens, use_cache=False).logits[0, positions]
    return gather_probe_logits(logits, text.probes)


def _has_parameter(model: Any, name: str) -> bool:
    return name in signature(model.forward).parameters
