"""`GrammarLogitsProcessor`, drafts and probes in vLLM's first model runner, on its CPU build.

That runner refuses a logits processor together with speculative decoding, so we subclass it.
It runs in the engine's process, which lets `extra_args` hold a callback and take results.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.cpu_model_runner import CPUModelRunner
from vllm.v1.worker.cpu_worker import CPUWorker

from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.engines.vllm.logits_processor import build_processor


class Worker(CPUWorker):  # type: ignore[misc]
    def init_device(self) -> None:
        super().init_device()
        self.model_runner = _ModelRunner(self.vllm_config, torch.device("cpu"))


class DraftProposer:
    """vLLM's interface for a custom proposer. It calls each request's "propose_draft"."""

    get_requests: Callable[[], list[Any]]

    def __init__(self, vllm_config: Any) -> None:
        """vLLM passes its configuration, and the model runner then sets `get_requests`."""

    def load_model(self, model: object) -> None:
        """vLLM calls this on every proposer, and ours has no weights."""

    def propose(self, sampled_token_ids: list[list[int]], *_: Any, **__: Any) -> list[list[int]]:
        return [
            request.sampling_params.extra_args["propose_draft"](request.output_token_ids)
            if sampled
            else []
            for request, sampled in zip(self.get_requests(), sampled_token_ids, strict=True)
        ]


class _ModelRunner(CPUModelRunner):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device) -> None:
        super().__init__(vllm_config, device)
        self._indices: dict[str, int] = {}
        if self.speculative_config:
            self.drafter.get_requests = self._get_requests

    def load_model(self, load_dummy_weights: bool = False) -> None:
        super().load_model(load_dummy_weights)
        # LoRA's wrapper of the output layer takes one row for each request, and probes have more.
        if self.lora_config and hasattr(wrapper := self.model.logits_processor, "base_layer"):
            self.model.logits_processor = wrapper.base_layer  # no accepted adapter changes it

    def _sample(self, logits: Tensor, spec_decode_metadata: Any) -> Any:
        requests = self._get_requests()
        if "constraint" in requests[0].sampling_params.extra_args:
            logits = self._apply_grammar(logits.float(), requests)
        return super()._sample(logits, spec_decode_metadata)

    def _get_prompt_logprobs_dict(
        self, hidden_states: Tensor, num_scheduled_tokens: dict[str, int]
    ) -> Any:
        for row, request in enumerate(self._get_requests()):
            start, end = self.query_start_loc.np[row : row + 2]
            _score_probes(request, hidden_states[start:end], self.model.compute_logits)
        return super()._get_prompt_logprobs_dict(hidden_states, num_scheduled_tokens)

    def _get_requests(self) -> list[Any]:
        return [self.requests[request_id] for request_id in self.input_batch.req_ids]

    @cached_property
    def _processor(self) -> GrammarLogitsProcessor:
        return build_processor(self.vllm_config, self.device)

    def _apply_grammar(self, logits: Tensor, requests: list[Any]) -> Tensor:
        """Each request has a row of `logits` for its last token, and one for each draft token."""
        self._add_requests(requests)
        rows, drafts = [], self.input_batch.spec_token_ids
        for request, draft in zip(requests, drafts, strict=False):
            index, output = self._indices[request.req_id], request.output_token_ids
            tokens = enumerate([*(output[-1:] or [0]), *draft], start=len(output))
            rows += [(index, length, token) for length, token in tokens]
        indices, lengths, token_ids = torch.tensor(rows).T
        self._processor.advance_states(indices, lengths, token_ids, 1 + max(map(len, drafts)))
        return self._processor.process_logits(logits, indices, lengths)

    def _add_requests(self, requests: list[Any]) -> None:
        """A request keeps its index until it finishes, through any preemption."""
        self._indices = {key: index for key, index in self._indices.items() if key in self.requests}
        free_indices = {*range(self.max_num_reqs)} - {*self._indices.values()}
        constraints = {}
        for request in requests:
            if request.req_id not in self._indices:
                self._indices[request.req_id] = index = free_indices.pop()
                constraints[index] = request.sampling_params.extra_args["constraint"]
        self._processor.add_requests(constraints)


def _score_probes(request: Any, hidden: Tensor, compute_logits: Callable[[Tensor], Tensor]) -> None:
    """Store the logits of the probes within `hidden`, the part of the prompt in this step."""
    extra_args = request.sampling_params.extra_args
    probes = extra_args.get("probes", ())
    rows = {
        index: row
        for index, probe in enumerate(probes)
        if 0 <= (row := probe.length - 1 - request.num_computed_tokens) < len(hidden)
    }
    if rows:
        for index, logits in zip(rows, compute_logits(hidden[[*rows.values()]]), strict=True):
            extra_args["logits"][index] = logits[[*probes[index].tokens]].tolist()
