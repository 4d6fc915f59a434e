"""Divide a Ray cluster's resources among the workers, and convert their errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llm_mob_local.console.text import format_count
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.engines.ray.connection import connect_to_ray
from llm_mob_local.llm.hardware import Device, find_device
from llm_mob_local.llm.options import EngineOptions


class Cluster:
    """A Ray connection. It stays open until the process exits, so later calls start quickly."""

    def __init__(self, options: EngineOptions, tensor_parallel: int) -> None:
        self.worker_count = options.workers or 1
        self.ray = connect_to_ray(options.ray_address)
        # Ray also reports an Apple GPU as a "GPU" resource. Workers share that, like the CPU.
        has_gpu = self.ray.cluster_resources().get("GPU") and options.device in ("auto", "cuda")
        has_cuda = has_gpu and self._query_device("auto", num_gpus=1).type == "cuda"
        gpu_count = tensor_parallel if has_cuda else 0
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        self.thread_count, workers_per_node = allocate_workers(nodes, self.worker_count, gpu_count)
        cpu_count = 1 if gpu_count else self.thread_count
        self.worker_resources = {"num_cpus": cpu_count, "num_gpus": gpu_count}
        self.device = self._query_device(options.device, **self.worker_resources)
        if self.device.type != "cuda":
            free_bytes = self.device.free_bytes // workers_per_node
            self.device = replace(self.device, free_bytes=free_bytes)

    def get_result(self, reference: Any) -> Any:
        """Call `ray.get(reference)`, and raise a worker's failure as a `UserError`."""
        try:
            return self.ray.get(reference)
        except self.ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), UserError):
                raise cause from None
            raise UserError(
                f"A worker failed ({summarize_error(cause or error)}). Check that every node has "
                "this package and enough free memory, then run the same command to resume."
            ) from error

    def _query_device(self, device_type: str, **resources: int) -> Device:
        """Run `find_device` in a Ray task that has `resources`."""
        task = self.ray.remote(**resources, max_calls=1)(find_device)
        device: Device = self.get_result(task.remote(device_type))
        return device


def allocate_workers(
    nodes: Sequence[Mapping[str, float]], worker_count: int, gpus_per_worker: int
) -> tuple[int, int]:
    """Return the thread count per worker, and the maximum number of workers on one node.

    `nodes` has each node's Ray resources. Ray would wait forever for a worker that fits on none.
    """

    def count_slots(thread_count: int) -> list[int]:
        slots = [int(node.get("CPU", 0)) // thread_count for node in nodes]
        if gpus_per_worker:
            gpu_slots = [int(node.get("GPU", 0)) // gpus_per_worker for node in nodes]
            return [*map(min, slots, gpu_slots, strict=True)]
        return slots

    if (capacity := sum(count_slots(1))) < worker_count:
        resources = (
            f"{format_count(gpus_per_worker, 'GPU')} and a CPU" if gpus_per_worker else "a CPU"
        )
        raise UserError(
            f"--workers is {worker_count}, but each worker needs {resources} on one node, and the "
            f"cluster has capacity for {capacity}. Lower --workers."
        )
    thread_count = 1
    while sum(count_slots(thread_count + 1)) >= worker_count:
        thread_count += 1
    return thread_count, min(worker_count, max(count_slots(thread_count)))
