"""The generation loop for `llama.py`: schedule a batch, run the model, and sample."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path

import torch

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.generation import Generation
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.engines.ngram import NgramProposer
from llm_mob_local.llm.engines.torch.kv_cache import KVCache
from llm_mob_local.llm.engines.torch.llama import Llama, Weights
from llm_mob_local.llm.engines.torch.model_runner import ModelRunner
from llm_mob_local.llm.engines.torch.sampler import Sampler
from llm_mob_local.llm.engines.torch.scheduler import MAX_DECODE_TOKENS, Scheduler
from llm_mob_local.llm.engines.torch.streams import Streams
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.requests import Completion, Group, Request, Sampling

# Prompt tokens per step. With a small budget, early answers supply n-grams for later drafts.
PROMPT_TOKEN_BUDGET = {"cpu": 50, "mps": 1024, "cuda": 2048}
MIN_DRAFT_ACCEPTANCE = 0.3
_MIN_STREAM_BATCH_SIZE = 8


class TorchEngine:
    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None = None) -> None:
        self.plan = plan
        self._tokenizer = checkpoint.tokenizer
        model = Llama(checkpoint, Weights(checkpoint, adapter), plan.runtime, all_logits=True)
        self.runner = ModelRunner(checkpoint, plan.runtime, model)
        self._compiler = FreeTextCompiler(checkpoint.tokenizer, checkpoint.vocabulary_size)
        self._streams = Streams(checkpoint, plan.runtime)
        self._proposers = [NgramProposer(MIN_DRAFT_ACCEPTANCE) for _ in range(self._streams.count)]

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        """Partition the requests statically among streams, so that batching is deterministic."""
        requests = [(group.prefix, request) for group in groups for request in group.requests]
        stream_count = min(self._streams.count, self.plan.batch_size // _MIN_STREAM_BATCH_SIZE) or 1
        plan = replace(self.plan, batch_size=self.plan.batch_size // stream_count)
        parts = batched(requests, max(1, math.ceil(len(requests) / stream_count)), strict=False)
        steps = [
            self._run_steps(part, sampling, plan, proposer)
            for part, proposer in zip(parts, self._proposers, strict=False)
        ]
        return chain.from_iterable(self._streams.merge_iterators(steps))

    @torch.inference_mode()
    def _run_steps(
        self,
        requests: Iterable[tuple[Sequence[int], Request]],
        sampling: Sampling,
        plan: Plan,
        proposer: NgramProposer,
    ) -> Iterator[list[Completion]]:
        """Yield finished answers just after queueing the next step, so the device stays busy."""
        runner = self.runner
        workload = plan.workload
        cache = KVCache(
            runner.allocate_pool,
            prefix_shape=(plan.prefix_slot_count, workload.max_prefix_length),
            sequence_shape=(plan.batch_size, workload.max_unshared_length + MAX_DECODE_TOKENS),
        )
        generations = (Generation(*request, self._tokenizer) for request in requests)
        budget = PROMPT_TOKEN_BUDGET[plan.runtime.device.type]
        scheduler = Scheduler(generations, sampling, cache, proposer, budget)
        processor = GrammarLogitsProcessor(self._compiler, plan.batch_size, runner.device)
        sampler = Sampler(processor, plan.runtime)
        finished: list[Completion] = []
        while scheduler.has_requests:
            batch = scheduler.schedule_batch()
            wait_for_tokens = sampler.start_sampling(batch, runner.run_batch(batch, cache))
            yield finished
            finished = scheduler.accept_tokens(wait_for_tokens())
        yield finished
