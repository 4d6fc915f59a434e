"""Choose a model's backend, dtype and quantization for a device."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch
from torch.backends import quantized

from llm_mob_local.errors import UserError
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.hardware import Device
from llm_mob_local.llm.options import EngineOptions, Job

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
SMALL_MODEL_PARAMETERS = 1e9  # below this, attention takes longer than the linear layers

# The maximum fraction of a device's memory for weights. Other programs also use main memory.
_MAX_WEIGHT_FRACTION = {"cpu": 0.6, "mps": 0.6, "cuda": 0.85}


@dataclass(frozen=True)
class Runtime:
    backend: str
    device: Device
    dtype: str
    tensor_parallel: int
    quantization: str | None
    """The method to apply when loading. vLLM detects an already quantized checkpoint itself."""
    oversized_dtype: str | None = None
    """If int8 was chosen to save memory, the dtype in which the weights would not fit."""
    uses_fbgemm: bool = False
    """Whether int8 matmuls use FBGEMM. Without VNNI instructions, oneDNN reorders the weights on
    every call, which is worthwhile only for more tokens than a decoding step has."""

    @property
    def has_int8_weights(self) -> bool:
        """Whether the torch engine quantizes the weights to int8."""
        return self.backend == "torch" and self.quantization == "int8"

    @property
    def has_int8_matmul(self) -> bool:
        """Whether the torch engine quantizes the activations as well as the weights."""
        return self.has_int8_weights and self.uses_onednn

    @property
    def uses_onednn(self) -> bool:
        """Whether the torch engine's linear layers use oneDNN."""
        return self.device.has_onednn and self.dtype == "float32"

    @property
    def device_and_dtype(self) -> tuple[str, torch.dtype]:
        """The arguments of `Tensor.to`."""
        return self.device.type, getattr(torch, self.dtype)

    @property
    def precision(self) -> str:
        return self.quantization or self.dtype


def choose_runtime(
    checkpoint: Checkpoint, options: EngineOptions, device: Device, job: Job = "generate"
) -> Runtime:
    """Resolve every "auto" in `options`. Raise `UserError` for an unsupported combination."""
    quantization = options.quantization or checkpoint.spec.quantization
    has_fbgemm = "fbgemm" in quantized.supported_engines
    runtime = Runtime(
        backend="torch",
        device=device,
        dtype=_resolve_dtype(checkpoint, options.dtype, quantization, device),
        tensor_parallel=options.tensor_parallel or checkpoint.spec.tensor_parallel,
        quantization=quantization,
        uses_fbgemm=job == "generate" and has_fbgemm and not device.has_vnni,
    )
    # torch computes only the candidates' logits, and vLLM the whole vocabulary's at each position.
    scores_on_torch = job == "score" and not _get_unsupported_reason(checkpoint, runtime)
    prefer_torch = runtime.has_int8_weights or scores_on_torch
    if _resolve_backend(options.backend, device, prefer_torch) == "vllm":
        _check_vllm_support(checkpoint, runtime, options)
        return replace(runtime, backend="vllm")
    _check_torch_support(checkpoint, runtime, job)
    if options.dtype == "auto" and not quantization:
        return _choose_precision(checkpoint, runtime, job)
    return runtime


def _resolve_backend(backend: str, device: Device, prefer_torch: bool) -> str:
    has_vllm = find_spec("vllm") is not None
    if backend == "vllm" and not has_vllm:
        raise UserError(
            "vLLM is not installed. On Linux with an NVIDIA GPU, install the gpu extra, as in "
            "`scripts/uv run --extra gpu llm-mob-local ...`. Elsewhere use --backend torch."
        )
    if backend == "auto":
        return "vllm" if has_vllm and device.type == "cuda" and not prefer_torch else "torch"
    return backend


def _resolve_dtype(
    checkpoint: Checkpoint, dtype: str, quantization: str | None, device: Device
) -> str:
    if dtype != "auto":
        return dtype
    if quantization == "int8" and device.has_onednn:
        return "float32"  # for all operations except the matmuls
    if checkpoint.quantization and str(checkpoint.config.dtype) == "torch.float16":
        return "float16"  # the dtype that the checkpoint's scales were calibrated for
    return device.dtype


def _choose_precision(checkpoint: Checkpoint, runtime: Runtime, job: Job) -> Runtime:
    """Return `runtime` with the fastest precision in which the weights fit.

    The limit depends on `total_bytes`, not `free_bytes`, so a resumed run gets the same precision.
    """
    device, dtype = runtime.device, runtime.dtype
    weight_bytes = DTYPE_BYTES[dtype] * checkpoint.parameter_count
    if weight_bytes <= _MAX_WEIGHT_FRACTION[device.type] * device.total_bytes:
        is_large_inference = checkpoint.parameter_count >= SMALL_MODEL_PARAMETERS and job != "train"
        is_int8_faster = dtype == "float32" or is_large_inference
        if device.has_onednn and checkpoint.is_llama_like and is_int8_faster:
            return replace(runtime, dtype="float32", quantization="int8")
        return runtime
    if checkpoint.is_llama_like and job != "train":
        activation_dtype = _resolve_dtype(checkpoint, "auto", "int8", device)
        return replace(runtime, dtype=activation_dtype, quantization="int8", oversized_dtype=dtype)
    return replace(runtime, dtype="bfloat16") if dtype == "float32" else runtime


def _get_unsupported_reason(checkpoint: Checkpoint, runtime: Runtime) -> str | None:
    """Return why the torch engine cannot run this model, or None if it can."""
    if runtime.quantization not in (None, "int8") or checkpoint.quantization:
        return "is quantized"
    if runtime.tensor_parallel > 1:
        return f"is set to run on {runtime.tensor_parallel} GPUs"
    return None


def _check_torch_support(checkpoint: Checkpoint, runtime: Runtime, job: Job) -> None:
    if runtime.quantization not in (None, "int8", checkpoint.spec.quantization):
        raise UserError(
            f"--quantization {runtime.quantization} is not a method of the torch engine, which has "
            "only int8. vLLM's methods need --backend vllm and an NVIDIA GPU."
        )
    if reason := _get_unsupported_reason(checkpoint, runtime):
        consequence = (
            "so it cannot be fine-tuned. Choose"
            if job == "train"
            else "which needs --backend vllm and an NVIDIA GPU. Without them, choose"
        )
        raise UserError(
            f"{checkpoint.spec.source} {reason}, {consequence} another model from "
            "`llm-mob-local models`."
        )
    if runtime.has_int8_weights and not checkpoint.is_llama_like:
        raise UserError(
            f"--quantization int8 is for models with Llama's layers, and {checkpoint.spec.source} "
            f"has the {checkpoint.config.model_type} architecture. Omit --quantization."
        )


def _check_vllm_support(checkpoint: Checkpoint, runtime: Runtime, options: EngineOptions) -> None:
    device = runtime.device
    if runtime.has_int8_weights:
        raise UserError("vLLM has no int8. Use --quantization fp8, or omit --backend.")
    if options.device not in ("auto", "cuda"):
        raise UserError("vLLM selects the device itself. Omit --device, or use --backend torch.")
    if runtime.tensor_parallel > device.count:
        raise UserError(
            f"{checkpoint.spec.source} is set to run on {runtime.tensor_parallel} GPUs, and this "
            f"machine has {device.count if device.type == 'cuda' else 0}. Lower --tensor-parallel."
        )
