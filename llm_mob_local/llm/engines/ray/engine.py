"""An `Engine` and `Scorer` that shards its requests among Ray workers, each with an engine.

A shard holds whole groups. Workers return text or logits, and only the driver writes files. If a
worker dies, Ray restarts it and retries its shard, whose result is still delivered exactly once.
"""

import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from llm_mob_local import __version__
from llm_mob_local.errors import UserError
from llm_mob_local.llm.catalog import ModelSpec
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.loading import handle_out_of_memory, load_engine, load_scorer
from llm_mob_local.llm.engines.ray.cluster import Cluster
from llm_mob_local.llm.memory_plan import Plan
from llm_mob_local.llm.options import ModelRequest
from llm_mob_local.llm.requests import (
    Completion,
    Group,
    ProbedText,
    ProbeLogits,
    Sampling,
    batch_by_size,
    group_by_shared_prefix,
)
from llm_mob_local.storage.files import compute_sha256

MAX_RESTARTS = 3
MIN_SHARDS_PER_WORKER = 4  # so that all workers finish at about the same time
SHARD_TOKENS = {"cuda": 32_768, "cpu": 1024}


def get_input_versions(checkpoint: Checkpoint, adapter: Path | None) -> dict[str, str]:
    """Return a version or hash of each input that a node reads from its local disk.

    The driver sends all other inputs: prompt tokens, grammars, sampling options and the plan.
    """
    adapter_files = []
    if adapter:
        adapter_files = sorted(
            [*adapter.glob("adapter_config.*"), *adapter.glob("adapter_model.*")]
        )
    return {
        "llm-mob-local package": __version__,
        "model": checkpoint.revision,
        "adapter": compute_sha256(b"".join(path.read_bytes() for path in adapter_files)),
    }


class Worker:
    """A Ray actor. It loads its engine lazily: Ray reports an error in `__init__` as a crash."""

    def __init__(
        self, spec: ModelSpec, plan: Plan, request: ModelRequest, thread_count: int
    ) -> None:
        torch.set_num_threads(thread_count)
        self._spec = spec
        self._plan = plan
        self._request = request
        self._engine: Any = None

    def check_inputs(self, expected: dict[str, str]) -> None:
        """Raise `UserError` unless `get_input_versions` returns `expected` on this node."""
        actual = get_input_versions(Checkpoint(self._spec), self._request.adapter)
        if mismatches := [name for name in expected if actual[name] != expected[name]]:
            raise UserError(
                f"The {mismatches[0]} on the Ray node {platform.node()} is missing or differs from "
                "this machine's. Put the same version on every node, at the same path."
            )

    def ensure_engine(self) -> None:
        if self._engine is not None:
            return
        checkpoint = Checkpoint(self._spec)
        if self._request.job == "generate":
            self._engine = load_engine(checkpoint, self._plan, self._request.adapter)
        else:
            self._engine = load_scorer(checkpoint, self._plan, self._request.adapter)

    def complete_shard(
        self, groups: list[Group], sampling: Sampling, plan: Plan
    ) -> list[Completion]:
        with handle_out_of_memory("lower --batch-size"):
            self.ensure_engine()
            self._engine.plan = plan
            return [*self._engine.complete_requests(groups, sampling)]

    def score_shard(self, texts: list[ProbedText]) -> Any:
        with handle_out_of_memory("choose a smaller model"):
            self.ensure_engine()
            return self._engine.score(texts)


class RayEngine:
    def __init__(
        self, cluster: Cluster, checkpoint: Checkpoint, plan: Plan, request: ModelRequest
    ) -> None:
        self._cluster = cluster
        self.plan = plan
        self._shard_tokens = SHARD_TOKENS["cuda" if cluster.device.type == "cuda" else "cpu"]
        self.batch_tokens = MIN_SHARDS_PER_WORKER * cluster.worker_count * self._shard_tokens
        spec = checkpoint.spec
        if not checkpoint.is_local:  # every node must download the same commit
            spec = spec.model_copy(update={"revision": checkpoint.revision})
        actor_class = cluster.ray.remote(Worker).options(
            **cluster.worker_resources, max_restarts=MAX_RESTARTS, max_task_retries=MAX_RESTARTS
        )
        self._workers = [
            actor_class.remote(spec, plan, request, cluster.thread_count)
            for _ in range(cluster.worker_count)
        ]
        if request.options.ray_address:
            expected = get_input_versions(checkpoint, request.adapter)
            cluster.get_result([worker.check_inputs.remote(expected) for worker in self._workers])
        cluster.get_result([worker.ensure_engine.remote() for worker in self._workers])

    def close(self) -> None:
        for worker in self._workers:
            self._cluster.ray.kill(worker)

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        shard_count = MIN_SHARDS_PER_WORKER * len(self._workers)
        shard_size = min(self.plan.workload.request_count // shard_count, 4 * self.plan.batch_size)
        shards = batch_by_size(groups, shard_size, lambda group: len(group.requests))
        for _, completions in self._dispatch_shards("complete_shard", shards, sampling, self.plan):
            yield from completions

    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        runs = (run for run, _ in group_by_shared_prefix(texts))
        batches = batch_by_size(runs, self._shard_tokens, lambda run: len(run[0].tokens))
        shards = ([text for run in batch for text in run] for batch in batches)
        results = [result for _, result in sorted(self._dispatch_shards("score_shard", shards))]
        shard_logits, prompt_counts, cached_counts = zip(*results, strict=True)
        logits = [row for rows in shard_logits for row in rows]
        return ProbeLogits(logits, sum(prompt_counts), sum(cached_counts))

    def _dispatch_shards(
        self, method_name: str, shards: Iterable[Any], *arguments: Any
    ) -> Iterator[tuple[int, Any]]:
        """Call `method_name` on an idle worker for each shard. Yield (index, result) unordered."""
        pending = enumerate(shards)
        running = {}

        def submit_next_shard(worker: Any) -> None:
            if item := next(pending, None):
                index, shard = item
                running[getattr(worker, method_name).remote(shard, *arguments)] = index, worker

        for worker in self._workers:
            submit_next_shard(worker)
        while running:
            (reference,), _ = self._cluster.ray.wait([*running])
            index, worker = running.pop(reference)
            submit_next_shard(worker)
            yield index, self._cluster.get_result(reference)
