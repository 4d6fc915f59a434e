"""`generate` on offline vLLM: one request for each answer, under our logits processor."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from llm_mob_local.errors import UserError
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.generation import Constraint, Generation
from llm_mob_local.llm.engines.ngram import NgramProposer
from llm_mob_local.llm.engines.vllm.launch import (
    CPU_WORKER,
    configure_lora,
    has_first_runner,
    prepare_vllm,
    start_vllm,
)
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.requests import Completion, Group, Sampling

# New requests per step. With a low limit, early answers supply n-grams for later drafts.
MAX_ADMISSIONS = {"cpu": 8, "cuda": 64}
CPU_DRAFT_TOKENS = 8
CPU_MIN_DRAFT_ACCEPTANCE = 0.5
# Suffix decoding verifies every draft token however unlikely, so on a GPU the draft is short.
GPU_DRAFT_TOKENS = 2
_LOGITS_PROCESSOR = "llm_mob_local.llm.engines.vllm.logits_processor:VllmLogitsProcessor"


def build_decoding_arguments(checkpoint: Checkpoint, plan: Plan) -> dict[str, object]:
    """Return the arguments of `vllm.LLM` that add the grammar and speculative decoding."""
    arguments: dict[str, object] = {"logits_processors": [_LOGITS_PROCESSOR]}
    speculation: dict[str, object] = {}
    if has_first_runner():
        arguments = {"worker_cls": f"{CPU_WORKER}.Worker"}
        speculation = {"method": "custom_class", "model": f"{CPU_WORKER}.DraftProposer"}
        speculation["num_speculative_tokens"] = CPU_DRAFT_TOKENS
    elif plan.runtime.device.type == "cuda":
        speculation = {"method": "suffix", "num_speculative_tokens": GPU_DRAFT_TOKENS}
    if speculation and checkpoint.is_llama_like:  # a recurrent state cannot always undo a draft
        arguments["speculative_config"] = speculation
    return arguments


def build_parameters(constraint: Constraint) -> Any:
    """Return `SamplingParams` that carry `constraint` to the logits processor."""
    from vllm import SamplingParams

    return SamplingParams(
        temperature=0,  # the logits processor applies it
        max_tokens=constraint.max_tokens,
        ignore_eos=True,
        detokenize=False,
        extra_args={"constraint": constraint},
        skip_clone=True,
    )


class VllmEngine:
    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None = None) -> None:
        prepare_vllm(plan)
        self.tokenizer = checkpoint.tokenizer
        self.plan = plan
        arguments, self._lora = configure_lora(checkpoint, adapter)
        arguments |= build_decoding_arguments(checkpoint, plan)
        self._core = start_vllm(checkpoint, plan, **arguments).llm_engine
        self._request_ids = map(str, count())
        # The second model runner drafts on the device.
        self._proposer = NgramProposer(CPU_MIN_DRAFT_ACCEPTANCE) if has_first_runner() else None

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        waiting = deque((group.prefix, request) for group in groups for request in group.requests)
        running: dict[str, Generation] = {}
        limit = MAX_ADMISSIONS["cuda" if self.plan.runtime.device.type == "cuda" else "cpu"]
        try:
            while waiting or running:
                for _ in range(min(limit, len(waiting), self.plan.batch_size - len(running))):
                    generation = Generation(*waiting.popleft(), self.tokenizer)
                    running[self._submit_request(generation, sampling)] = generation
                yield from self._run_step(running)
        finally:
            self._core.abort_request([*running])

    def close(self) -> None:
        self._core.engine_core.shutdown()

    def _run_step(self, running: dict[str, Generation]) -> list[Completion]:
        """Return the answers that finish, and remove them from `running`."""
        finished = {}
        for output in self._core.step():
            generation = running[output.request_id]
            generation.consume_output(output.outputs[0].token_ids, self._proposer)
            if generation.answer.is_done:
                cached_tokens = output.num_cached_tokens or 0
                finished[output.request_id] = generation.build_completion(cached_tokens)
                del running[output.request_id]
            elif output.finished:
                raise UserError("vLLM failed a request. Its log, above, says why.")
        self._core.abort_request([*finished])
        return [*finished.values()]

    def _submit_request(self, generation: Generation, sampling: Sampling) -> str:
        parameters = build_parameters(generation.build_constraint(sampling))
        if self._proposer:
            propose_draft = partial(_propose_draft, generation, self._proposer)
            parameters.extra_args["propose_draft"] = propose_draft
        request_id = next(self._request_ids)
        prompt = {"type": "token", "prompt_token_ids": generation.prompt}
        self._core.add_request(request_id, prompt, parameters, lora_request=self._lora)
        return request_id


def _propose_draft(generation: Generation, proposer: NgramProposer, output: list[int]) -> list[int]:
    """Return the forced tokens after `output`, and then likely tokens of the free text."""
    generation.consume_output(output, proposer)
    forced = generation.answer.tokens[generation.opening_length + len(output) :]
    draft = forced + generation.propose_draft(proposer, CPU_DRAFT_TOKENS - len(forced))
    return draft[:CPU_DRAFT_TOKENS]
