"""The scorer for `llama.py`, which computes all probes of a text in one forward pass."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path

import torch
from torch import Tensor

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.attention.base import PrefillInput
from llm_mob_local.llm.engines.torch.llama import Llama, Weights
from llm_mob_local.llm.engines.torch.model_runner import ModelRunner
from llm_mob_local.llm.engines.torch.probes import compute_probe_logits, remove_padding
from llm_mob_local.llm.engines.torch.sampler import check_finite
from llm_mob_local.llm.engines.torch.streams import Streams
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.requests import (
    ProbedText,
    ProbeLogits,
    batch_by_size,
    group_by_shared_prefix,
)

# Tokens per forward pass: few enough for a CPU's cache, and enough to saturate a GPU.
PASS_TOKENS = {"cpu": 512, "mps": 2048, "cuda": 8192}
_PASSES_PER_CALL = 32  # with two threads, as one is idle at the end of a call


class TorchScorer:
    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None) -> None:
        self.plan = plan
        self._streams = Streams(checkpoint, plan.runtime)
        self._pass_tokens = PASS_TOKENS[plan.runtime.device.type]
        self.batch_tokens = self._pass_tokens * (
            _PASSES_PER_CALL if self._streams.is_threaded else 1
        )
        model = Llama(checkpoint, Weights(checkpoint, adapter), plan.runtime, all_logits=False)
        self._runner = ModelRunner(checkpoint, plan.runtime, model)

    @torch.inference_mode()
    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        runs = group_by_shared_prefix(texts)
        inputs = self._build_inputs(runs)
        batches = batch_by_size(inputs, self._pass_tokens, lambda pair: len(pair[1].tokens))
        logits = [*chain.from_iterable(self._streams.map(self._compute_logits, batches))]
        cached = sum(shared * (len(run) - 1) for run, shared in runs)
        return ProbeLogits(logits, sum(len(text.tokens) for text in texts), cached)

    @torch.inference_mode()
    def _compute_logits(self, batch: list[tuple[ProbedText, PrefillInput]]) -> list[list[float]]:
        inputs = [prefill for _, prefill in batch]
        ends = accumulate(len(prefill.tokens) for prefill in inputs)
        output_rows = [
            end - len(text.tokens) + probe.length - 1
            for end, (text, _) in zip(ends, batch, strict=True)
            for probe in text.probes
        ]
        probes = [probe for text, _ in batch for probe in text.probes]
        hidden = self._runner.run_prefill(inputs, output_rows)
        padded = compute_probe_logits(hidden, self._runner.model.head, probes)
        check_finite(padded.amax(dim=1), self.plan.runtime)
        return remove_padding(padded, probes)

    def _build_inputs(
        self, runs: list[tuple[list[ProbedText], int]]
    ) -> Iterator[tuple[ProbedText, PrefillInput]]:
        for run, shared_length in runs:
            start = shared_length if len(run) > 1 else 0
            prefix = self._compute_prefix(run[0].tokens[:start])
            yield from ((text, PrefillInput(text.tokens[start:], prefix)) for text in run)

    def _compute_prefix(self, tokens: Sequence[int]) -> Tensor:
        cache = self._runner.allocate_pool(1, len(tokens))[:, :, 0]
        if tokens:
            self._runner.run_prefill([PrefillInput(tokens, cache[:, :, :, :0], cache)], [0])
        return cache
