"""Start offline vLLM in this process, sized for the job and the GPU."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.adapter import LoraAdapter
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.hardware import Device
from llm_mob_local.llm.memory_plan import USABLE_MEMORY_FRACTION, Plan, is_out_of_memory

CPU_WORKER = "llm_mob_local.llm.engines.vllm.cpu_worker"

# The user's own values take precedence over these.
ENVIRONMENT = {
    # vLLM's processes rendezvous through a file. These keep their remaining sockets on loopback.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it is built with any nvcc on the path, and only for top-p
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}
REQUIRED_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # or timing would decide what is batched together
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # we have initialized CUDA, which a fork cannot use
}

# vLLM 0.36 still accepts these names, with a warning.
_QUANTIZATION_RENAMES = {"fp8": "fp8_per_tensor"}


def prepare_vllm(plan: Plan) -> None:
    """Set vLLM's environment, and raise the errors that it would raise only after a download."""
    _check_requirements(plan.runtime.device)
    os.environ.update(ENVIRONMENT | dict(os.environ) | REQUIRED_ENVIRONMENT)
    if plan.runtime.quantization:
        _check_quantization(plan.runtime.quantization)


def has_first_runner() -> bool:
    """Whether this build has vLLM's first model runner, which its CPU build 0.32 uses."""
    return find_spec("vllm.v1.worker.cpu_model_runner") is not None


def _check_quantization(method: str) -> None:
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS

    if method not in QUANTIZATION_METHODS:
        raise UserError(
            f"--quantization {method} is unknown. Use int8 for the torch engine, or one of "
            f"vLLM's methods: {', '.join(sorted(QUANTIZATION_METHODS))}."
        )


def _check_requirements(device: Device) -> None:
    if device.type != "cuda":
        if any("cpu" not in build.version for build in distributions(name="vllm")):
            raise UserError("This build of vLLM needs an NVIDIA GPU. Use --backend torch.")
        return
    # Triton builds its launchers with these, and looks for them in this way.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    requirements = {
        f"a C compiler ({' or '.join(compilers)})": any(map(shutil.which, compilers)),
        "Python.h": Path(sysconfig.get_path("include"), "Python.h").is_file(),
    }
    if missing := [name for name, is_present in requirements.items() if not is_present]:
        raise UserError(
            f"vLLM needs {' and '.join(missing)}, which this machine lacks. On Debian or Ubuntu, "
            "run `sudo apt install build-essential python3.14-dev`. Or use --backend torch, "
            "which needs neither."
        )


def configure_lora(checkpoint: Checkpoint, adapter: Path | None) -> tuple[dict[str, object], Any]:
    """Return the arguments of `vllm.LLM` for `adapter`, and the `LoRARequest` that applies it."""
    if adapter is None:
        return {}, None
    from vllm.lora.request import LoRARequest

    max_rank = LoraAdapter(adapter, checkpoint).get_vllm_rank()
    request = LoRARequest("adapter", 1, str(adapter.resolve()))
    return {"enable_lora": True, "max_lora_rank": max_rank}, request


def start_vllm(checkpoint: Checkpoint, plan: Plan, **overrides: object) -> Any:
    """Return a `vllm.LLM` sized for `plan`. Call `prepare_vllm` first."""
    from vllm import LLM

    arguments = build_vllm_arguments(checkpoint, plan) | overrides
    weights_directory = checkpoint.fetch_weights()
    try:
        with _hide_main_module():
            return LLM(str(weights_directory), **arguments)
    except ValueError as error:
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"vLLM cannot run {checkpoint.spec.source} in {plan.runtime.precision} "
            f"({summarize_error(error)}). Change --quantization or --dtype, or use --backend torch."
        ) from error


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """A spawned process imports `__main__`, which would run an unguarded script again.

    The workers of tensor parallelism need nothing from it.
    """
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def build_vllm_arguments(checkpoint: Checkpoint, plan: Plan) -> dict[str, object]:
    runtime, quantization = plan.runtime, plan.runtime.quantization
    if quantization and not checkpoint.quantization:
        quantization = _QUANTIZATION_RENAMES.get(quantization, quantization)
    length = compute_max_model_len(checkpoint, plan)
    arguments: dict[str, object] = {
        "dtype": runtime.dtype,
        "quantization": quantization,
        "tensor_parallel_size": runtime.tensor_parallel,
        "max_model_len": length,
        "max_num_seqs": _round_to_power_of_two(plan.batch_size, 64),
        "enable_prefix_caching": True,
        "generation_config": "vllm",  # no sampling defaults from the checkpoint
        "load_format": "safetensors",
        "trust_remote_code": False,
    }
    if runtime.device.type == "cuda":
        usable_bytes = USABLE_MEMORY_FRACTION * runtime.device.free_bytes
        utilization = min(0.92, usable_bytes / runtime.device.total_bytes)
        return arguments | {"gpu_memory_utilization": utilization}
    return arguments | {
        "kv_cache_memory_bytes": max(plan.cache_bytes, 2 * length * plan.token_bytes),
        "block_size": 32,  # the minimum, because only full blocks are cached
        "enforce_eager": True,
        "distributed_executor_backend": "uni",
    }


def compute_max_model_len(checkpoint: Checkpoint, plan: Plan) -> int:
    return int(
        min(_round_to_power_of_two(plan.workload.max_length, 2048), checkpoint.max_positions)
    )


def _round_to_power_of_two(size: int, minimum: int) -> int:
    """Round up, as vLLM recompiles the model for each length and batch size."""
    return max(minimum, 1 << (size - 1).bit_length())
