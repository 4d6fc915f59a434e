"""`rank` on offline vLLM: one request for each window."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.vllm.launch import (
    CPU_WORKER,
    configure_lora,
    has_first_runner,
    prepare_vllm,
    start_vllm,
)
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.requests import MAX_PROBE_TOKENS, ProbedText, ProbeLogits


class VllmScorer:
    batch_tokens = 8192

    def __init__(self, checkpoint: Checkpoint, plan: Plan, adapter: Path | None) -> None:
        prepare_vllm(plan)
        arguments, self._lora = configure_lora(checkpoint, adapter)
        arguments["max_logprobs"] = MAX_PROBE_TOKENS
        self._uses_first_runner = has_first_runner()
        if self._uses_first_runner:
            arguments["worker_cls"] = f"{CPU_WORKER}.Worker"
        self._llm = start_vllm(checkpoint, plan, **arguments)

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()

    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        build = _build_first_runner_request if self._uses_first_runner else build_scoring_request
        prompts, parameters = zip(*map(build, texts), strict=True)
        outputs = self._llm.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            [*parameters],
            lora_request=self._lora,
            use_tqdm=False,
        )
        logits = []
        for text, request_parameters, output in zip(texts, parameters, outputs, strict=True):
            if self._uses_first_runner:
                logits += request_parameters.extra_args["logits"]
            else:
                logits += read_probe_logits(text, output)
        cached = sum(output.num_cached_tokens for output in outputs)
        return ProbeLogits(logits, sum(len(text.tokens) for text in texts), cached)


def build_scoring_request(text: ProbedText) -> tuple[list[int], Any]:
    """Return a prompt, and `SamplingParams` that score a row of tokens at each of its positions
    from the first probe to the last. vLLM skips a prompt's last position, so a token is added."""
    first, last = text.probes[0].length, text.probes[-1].length
    width = max(len(probe.tokens) for probe in text.probes)
    token_ids = np.full((last - first + 1, width), -1, dtype=np.int32)
    for probe in text.probes:
        token_ids[probe.length - first, : len(probe.tokens)] = probe.tokens
    return [*text.tokens[:last], text.tokens[last - 1]], _build_parameters(
        prompt_logprob_token_ids=token_ids,
        prompt_logprob_start=first - 1,
        skip_reading_prefix_cache=False,  # vLLM then reuses what precedes the first probe
    )


def read_probe_logits(text: ProbedText, output: Any) -> list[list[float]]:
    """`output` is vLLM's `RequestOutput` for `build_scoring_request(text)`."""
    rows, first = output.prompt_token_id_logprobs, text.probes[0].length
    return [rows[probe.length - first, : len(probe.tokens)].tolist() for probe in text.probes]


def _build_first_runner_request(text: ProbedText) -> tuple[list[int], Any]:
    """That runner cannot score chosen tokens of a prompt, so our worker fills in "logits".

    A cached position would have none, and only a prompt's last token is never cached.
    """
    return [*text.tokens[: text.probes[-1].length]], _build_parameters(
        extra_args={"probes": text.probes, "logits": [None] * len(text.probes)},
        skip_reading_prefix_cache=len(text.probes) > 1,
    )


def _build_parameters(**scoring: object) -> Any:
    from vllm import SamplingParams

    return SamplingParams(max_tokens=1, temperature=0, detokenize=False, skip_clone=True, **scoring)
