"""A model that runs in this process or on Ray workers."""

import gc
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from llm_mob_local.console.text import format_count
from llm_mob_local.llm.adapter import LoraAdapter
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.loading import handle_out_of_memory, load_engine, load_scorer
from llm_mob_local.llm.engines.ray.cluster import Cluster
from llm_mob_local.llm.engines.ray.engine import RayEngine
from llm_mob_local.llm.engines.torch.linear import measure_matmul_flops
from llm_mob_local.llm.engines.vllm.launch import compute_max_model_len
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.memory_plan import GIB, Plan, Workload, make_plan
from llm_mob_local.llm.model_record import ModelRecord
from llm_mob_local.llm.options import ModelRequest
from llm_mob_local.llm.requests import Completion, Group, ProbedText, ProbeLogits, Sampling
from llm_mob_local.llm.runtime import choose_runtime

log = logging.getLogger(__name__)

LONG_JOB_SECONDS = 120


class LocalModel:
    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        options = request.options
        spec = resolve_model(options.model)
        self.checkpoint = Checkpoint(spec)
        self.tokenizer = self.checkpoint.tokenizer
        self._cluster = None
        if options.workers:
            self._cluster = Cluster(options, options.tensor_parallel or spec.tensor_parallel)
            device = self._cluster.device
        else:
            device = find_device(options.device)
        self.runtime = choose_runtime(self.checkpoint, options, device, request.job)
        if request.adapter and request.job == "generate":  # fail before the weights are downloaded
            adapter = LoraAdapter(request.adapter, self.checkpoint)
            if self.runtime.backend == "vllm":
                adapter.get_vllm_rank()
        self.record = ModelRecord(
            spec.source,
            self.checkpoint.revision,
            self.runtime.backend,
            self.runtime.dtype,
            self.runtime.quantization,
            short_reasons=spec.short_reasons and request.job == "generate",
        )
        self.hardware = {"device": device.name, "memory": f"{device.total_bytes / GIB:.0f} GB"}
        self._engine: Any = None
        self._max_model_len = 0

    def plan_workload(self, workload: Workload) -> Plan:
        return make_plan(self.checkpoint, self.runtime, workload, self._request.options.batch_size)

    def load_engine(self, plan: Plan, faster_options: Sequence[str] = ()) -> Self:
        if self.runtime.backend == "vllm" and plan.workload.max_length > self._max_model_len:
            self.close()  # vLLM cannot change its context length after it starts
        if self._engine is None:
            self._log_runtime(plan)
            self._log_time_estimate(plan, faster_options)
            with handle_out_of_memory(self._format_memory_advice(plan)):
                self._engine = self._start_engine(plan)
            self._max_model_len = compute_max_model_len(self.checkpoint, plan)
        self._engine.plan = plan
        self.batch_tokens = getattr(self._engine, "batch_tokens", 0)
        return self

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        with handle_out_of_memory(self._format_memory_advice(self._engine.plan)):
            yield from self._engine.complete_requests(groups, sampling)

    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        with handle_out_of_memory(self._format_memory_advice(self._engine.plan)):
            return ProbeLogits(*self._engine.score(texts))

    def close(self) -> None:
        if hasattr(self._engine, "close"):
            self._engine.close()
        if self._engine is not None:
            self._engine = None
            gc.collect()  # release the weights before the next model measures free memory

    def _start_engine(self, plan: Plan) -> Any:
        if self._cluster:
            return RayEngine(self._cluster, self.checkpoint, plan, self._request)
        if self._request.job == "generate":
            return load_engine(self.checkpoint, plan, self._request.adapter)
        return load_scorer(self.checkpoint, plan, self._request.adapter)

    def _format_memory_advice(self, plan: Plan) -> str:
        advice = "choose a smaller model"
        if self._request.job == "generate":
            advice = f"run again with a --batch-size below {plan.batch_size}"
        return f"{advice}. Finished predictions are kept"

    def _log_runtime(self, plan: Plan) -> None:
        runtime = self.runtime
        hardware = runtime.device.name
        if worker_count := self._request.options.workers:
            hardware = f"{worker_count} workers with {hardware}"
        batches = f", batches of {plan.batch_size}" if self._request.job == "generate" else ""
        log.info(
            f"{self.record.source} in {runtime.precision} on {hardware}: "
            f"{runtime.backend} engine{batches}."
        )
        if runtime.oversized_dtype:
            log.info(
                f"In {runtime.oversized_dtype} it would be too large for "
                f"{runtime.device.total_bytes / GIB:.0f} GB of memory, so it runs in int8."
            )

    def _log_time_estimate(self, plan: Plan, faster_options: Sequence[str]) -> None:
        """Log the estimated run time of a long job in one process without CUDA."""
        if self.runtime.device.type == "cuda" or self._request.options.workers:
            return
        seconds = self._estimate_seconds(plan.workload)
        if seconds <= LONG_JOB_SECONDS and not self.runtime.oversized_dtype:
            return
        minutes = seconds / 60
        duration = (
            f"{max(2, minutes):.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
        )
        request_count = plan.workload.request_count
        suggestions = []
        if request_count > 100:
            suggestions.append("--limit 100")
        if self.checkpoint.parameter_count > 2e8:
            suggestions.append("--model smollm2-135m")
        suggestions += faster_options
        log.info(
            f"With no NVIDIA GPU, {format_count(request_count, 'sample')} will take about "
            f"{duration}. "
            + (f"Faster options: {', '.join(suggestions)}. " if suggestions else "")
            + "After Ctrl-C, the same command resumes."
        )

    def _estimate_seconds(self, workload: Workload) -> float:
        """Assume two operations per parameter and token, at the device's measured FLOP/s."""
        operation_count = 2 * self.checkpoint.parameter_count * workload.total_tokens
        # A short measurement can be off by a factor of 10 under load, which matters for long jobs.
        measurement_seconds = 1 if operation_count > 2e12 else 0.01
        return operation_count / measure_matmul_flops(self.runtime, 128, measurement_seconds)
