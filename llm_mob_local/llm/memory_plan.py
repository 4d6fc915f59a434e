"""Check a job against the context length and free memory, before any weights are downloaded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llm_mob_local.errors import UserError
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.requests import Group
from llm_mob_local.llm.runtime import DTYPE_BYTES, Runtime
from llm_mob_local.llm.tokenizer import Encoder

GIB = 1 << 30
LARGE_MODEL_PARAMETERS = 2e9
USABLE_MEMORY_FRACTION = 0.95  # of the free memory
WORKSPACE_BYTES = {"torch": GIB // 2, "vllm": 2 * GIB}  # activations, logits and CUDA graphs
LARGE_GPU_BYTES = 70 * GIB  # at or above this, vLLM's default batch size is 1,024
# PyTorch and vLLM report exhausted memory as a RuntimeError or ValueError with one of these.
_OOM_PHRASES = ("out of memory", "allocate memory", "available memory", "free memory", "kv cache")


@dataclass(frozen=True)
class Workload:
    """A job's size. Lengths are in tokens, and assume the longest possible answer."""

    request_count: int
    max_length: int
    max_prefix_length: int
    max_unshared_length: int
    """A request's unshared tokens are its suffix and its answer."""
    total_tokens: int
    """The sum over all requests, with each prefix counted once."""

    @classmethod
    def from_groups(
        cls, groups: Sequence[Group], tokenizer: Encoder, thinking_tokens: int = 0
    ) -> Workload:
        """`thinking_tokens` reserves space for a thought before each answer."""
        reserved = thinking_tokens + len(tokenizer.encode_thought("")) + 1 if thinking_tokens else 0
        prefix_lengths = [len(group.prefix) for group in groups]
        unshared_lengths = [_count_unshared_tokens(group, tokenizer, reserved) for group in groups]
        return cls(
            request_count=sum(map(len, unshared_lengths)),
            max_length=max(
                prefix_length + max(lengths)
                for prefix_length, lengths in zip(prefix_lengths, unshared_lengths, strict=True)
            ),
            max_prefix_length=max(prefix_lengths),
            max_unshared_length=max(map(max, unshared_lengths)),
            total_tokens=sum(prefix_lengths) + sum(map(sum, unshared_lengths)),
        )


def _count_unshared_tokens(group: Group, tokenizer: Encoder, reserved: int) -> list[int]:
    return [
        len(request.suffix) + reserved + request.grammar.count_max_tokens(tokenizer)
        for request in group.requests
    ]


@dataclass(frozen=True)
class Plan:
    runtime: Runtime
    workload: Workload
    batch_size: int
    """The maximum number of concurrent requests."""
    token_bytes: int
    """The size of one token's keys and values."""
    shares_prefixes: bool = True
    """Whether requests with a common prefix share its keys and values."""
    max_cache_bytes: float = math.inf
    """For vLLM, which pages its KV cache and queues the requests that do not fit."""

    @property
    def prefix_slot_count(self) -> int:
        """The number of distinct prefixes that the KV cache holds."""
        return max(2, self.batch_size // 4) if self.shares_prefixes else self.batch_size + 1

    @property
    def cache_bytes(self) -> int:
        unshared_tokens = self.batch_size * self.workload.max_unshared_length
        prefix_tokens = self.prefix_slot_count * self.workload.max_prefix_length
        return int(min((unshared_tokens + prefix_tokens) * self.token_bytes, self.max_cache_bytes))


def make_plan(
    checkpoint: Checkpoint, runtime: Runtime, workload: Workload, batch_size: int | None
) -> Plan:
    """Return a plan that fits in memory, or raise `UserError`. `batch_size=None` chooses one."""
    check_context_length(checkpoint, runtime, workload)
    token_bytes = 2 * math.prod(checkpoint.cache_shape) * DTYPE_BYTES[runtime.dtype]
    shares_prefixes = runtime.backend == "vllm" or checkpoint.is_llama_like

    def build_plan(size: int) -> Plan:
        size = min(size, workload.request_count)
        return Plan(runtime, workload, size, token_bytes, shares_prefixes)

    weight_bytes = _estimate_weight_bytes(checkpoint, runtime)
    fixed_bytes = weight_bytes + WORKSPACE_BYTES[runtime.backend] * runtime.tensor_parallel
    usable_bytes = USABLE_MEMORY_FRACTION * runtime.device.free_bytes * runtime.tensor_parallel
    available_bytes = usable_bytes - fixed_bytes
    # Main memory is shared with other programs, whereas GPU memory is assumed to be exclusive.
    cache_budget = available_bytes if runtime.device.type == "cuda" else available_bytes / 2
    if runtime.has_int8_weights and checkpoint.parameter_count >= LARGE_MODEL_PARAMETERS:
        cache_budget = min(cache_budget, weight_bytes / 3)  # it is quantized to save memory

    size = batch_size or _get_default_batch_size(runtime, shares_prefixes)
    min_cache_bytes = build_plan(1).cache_bytes
    fits_one_request = min_cache_bytes <= available_bytes
    if runtime.backend == "vllm" and fits_one_request:
        return replace(build_plan(size), max_cache_bytes=max(cache_budget, min_cache_bytes))
    # Halve it, so that small changes in free memory alter neither the batch size nor the run.
    while not batch_size and size > 1 and build_plan(size).cache_bytes > cache_budget:
        size //= 2
    plan = build_plan(size)
    if plan.cache_bytes > available_bytes:
        advice = "Lower --batch-size" if fits_one_request else _suggest_options(checkpoint, runtime)
        raise build_memory_error(checkpoint, runtime, fixed_bytes + plan.cache_bytes, advice)
    return plan


def check_context_length(checkpoint: Checkpoint, runtime: Runtime, workload: Workload) -> None:
    limit = checkpoint.context_length if runtime.backend == "torch" else checkpoint.max_positions
    if workload.max_length > limit:
        raise UserError(
            f"The longest prompt needs {workload.max_length:,} tokens with its answer, and the "
            f"context length of {checkpoint.spec.source} is {limit:,}. Lower --history or "
            "--context, shorten the template, or allow fewer generated tokens."
        )


def is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, MemoryError) or any(phrase in message for phrase in _OOM_PHRASES)


def build_memory_error(
    checkpoint: Checkpoint, runtime: Runtime, required_bytes: float, advice: str
) -> UserError:
    free_bytes = runtime.device.free_bytes * runtime.tensor_parallel
    return UserError(
        f"Too little memory: {checkpoint.spec.source} in {runtime.precision} needs about "
        f"{required_bytes / USABLE_MEMORY_FRACTION / GIB:.1f} GB, and {free_bytes / GIB:.1f} GB "
        f"are free ({runtime.device.name}). {advice}, or close other programs. "
        "`llm-mob-local models` lists what each model needs."
    )


def _get_default_batch_size(runtime: Runtime, shares_prefixes: bool) -> int:
    is_cuda = runtime.device.type == "cuda"
    if not shares_prefixes:  # transformers prefills all of a batch's prompts in one pass
        return 32 if is_cuda else 8
    if is_cuda:
        return 1024 if runtime.device.total_bytes >= LARGE_GPU_BYTES else 256
    return 128


def _suggest_options(checkpoint: Checkpoint, runtime: Runtime) -> str:
    """Return a sentence that lists the applicable options for reducing memory use."""
    is_unquantized = not (runtime.quantization or checkpoint.quantization)
    suggestions = {
        "--quantization fp8": is_unquantized and runtime.backend == "vllm",
        "--quantization int8": is_unquantized and checkpoint.is_llama_like,
        "--device cpu": runtime.device.type == "cuda",
        "a smaller model": True,
    }
    return "Try " + " or ".join(option for option, applies in suggestions.items() if applies)


def _estimate_weight_bytes(checkpoint: Checkpoint, runtime: Runtime) -> float:
    dtype_bytes = DTYPE_BYTES[runtime.dtype]
    if runtime.has_int8_weights:
        return checkpoint.parameter_count
    if not (runtime.quantization or checkpoint.quantization):
        return checkpoint.parameter_count * dtype_bytes
    # If `bits` is unspecified, underestimate it, so that a model that fits is never rejected.
    is_fp8 = "fp8" in str(runtime.quantization or checkpoint.quantization.get("quant_method"))
    bits: int = checkpoint.quantization.get("bits", 8 if is_fp8 else 4)
    config = checkpoint.config.get_text_config()
    embedding_parameters: int = 2 * config.vocab_size * config.hidden_size  # never quantized
    quantized_parameters = checkpoint.parameter_count - embedding_parameters
    return quantized_parameters * bits / 8 + embedding_parameters * dtype_bytes
