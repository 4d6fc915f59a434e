"""`GrammarLogitsProcessor` in vLLM's second model runner, which is the only one on a GPU."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.generation import Constraint
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.tokenizer import Tokenizer


def build_processor(vllm_config: Any, device: torch.device) -> GrammarLogitsProcessor:
    model = vllm_config.model_config
    compiler = FreeTextCompiler(Tokenizer(Path(model.tokenizer)), model.get_vocab_size())
    return GrammarLogitsProcessor(compiler, vllm_config.scheduler_config.max_num_seqs, device)


class VllmLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    """Each request has its `Constraint` in `extra_args`, except those of vLLM's warm-up."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._processor = build_processor(vllm_config, req_states.device)
        self._max_run_length = 1 + vllm_config.num_speculative_tokens
        self._is_constrained = np.zeros(req_states.max_num_reqs, dtype=bool)
        self._staged: dict[int, Constraint] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        if constraint := (sampling_params.extra_args or {}).get("constraint"):
            self._staged[req_idx] = constraint
        self._is_constrained[req_idx] = constraint is not None
        return constraint is not None

    def apply_staged_writes(self) -> None:
        self._processor.add_requests(self._staged)
        for index in self._staged:
            self._replay_output(index)
        self._staged = {}

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        if not self._is_constrained[ctx.idx_mapping_np].any():
            return logits
        indices = ctx.expanded_idx_mapping.long()
        lengths = ctx.pos + 1 - self._requests.prompt_len.gpu[indices]
        self._processor.advance_states(indices, lengths, ctx.input_ids, self._max_run_length)
        return self._processor.process_logits(logits, indices, lengths)

    def _replay_output(self, index: int) -> None:
        """A preempted request comes back at a new index, with its output as part of the prefill."""
        start, end = self._requests.prompt_len.np[index], self._requests.prefill_len.np[index]
        if token_count := int(end - start):
            tokens = self._requests.all_token_ids.gpu[index, start:end]
            lengths = torch.arange(1, token_count + 1, device=tokens.device)
            indices = torch.full_like(lengths, index)
            self._processor.advance_states(indices, lengths, tokens, token_count)
