"""Load the engine or scorer for a plan's backend.

An engine reads its `plan` attribute on every call, so assigning it reuses the loaded weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.engines.torch.scorer import TorchScorer
from llm_mob_local.llm.engines.torch.transformers_model import (
    TransformersEngine,
    TransformersScorer,
)
from llm_mob_local.llm.engines.vllm.engine import VllmEngine
from llm_mob_local.llm.engines.vllm.scorer import VllmScorer
from llm_mob_local.llm.memory_plan import Plan, is_out_of_memory
from llm_mob_local.llm.requests import Engine, Scorer


def load_engine(checkpoint: Checkpoint, plan: Plan, adapter: Path | None = None) -> Engine:
    if plan.runtime.backend == "vllm":
        return VllmEngine(checkpoint, plan, adapter)
    if checkpoint.is_llama_like:
        return TorchEngine(checkpoint, plan, adapter)
    return TransformersEngine(checkpoint, plan, adapter)


def load_scorer(checkpoint: Checkpoint, plan: Plan, adapter: Path | None) -> Scorer:
    if plan.runtime.backend == "vllm":
        return VllmScorer(checkpoint, plan, adapter)
    if checkpoint.is_llama_like:
        return TorchScorer(checkpoint, plan, adapter)
    return TransformersScorer(checkpoint, plan, adapter)


@contextmanager
def handle_out_of_memory(advice: str) -> Iterator[None]:
    """Convert an out-of-memory error to a `UserError` that ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise UserError(
                f"Too little memory ({summarize_error(error)}). Close other programs, or {advice}."
            ) from error
        raise
