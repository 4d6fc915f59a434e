"""Time the host's work for each answer of `generate`, which must keep up with a GPU.

MODEL is what `random_llama.py --size tiny` wrote. It runs on the CPU with a GPU's batch, and the
time in the operations that a GPU would compute is subtracted.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import torch

import llm_mob_local as mob
from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.questions import Window
from llm_mob_local.data.targets import build_questions, list_targets
from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.engines.torch import engine
from llm_mob_local.llm.engines.torch.kv_cache import KVCache
from llm_mob_local.llm.engines.torch.llama import Llama
from llm_mob_local.llm.local_model import LocalModel
from llm_mob_local.llm.memory_plan import Workload
from llm_mob_local.methods.generate.method import Generate
from llm_mob_local.methods.registry import create_method

DEVICE_OPERATIONS = [
    (Llama, "__call__"),
    (torch.ops.mkldnn, "_linear_pointwise"),
    (GrammarLogitsProcessor, "advance_states"),
    (GrammarLogitsProcessor, "process_logits"),
    (torch.Tensor, "max"),
    (KVCache, "initialize_slot"),
    (KVCache, "copy_slot"),
]


class Stopwatch:
    """Sums the seconds in wrapped functions by category. Only the outermost call counts."""

    def __init__(self) -> None:
        self.seconds, self._running = Counter[str](), False
        self._results: dict[str, object] = {}  # held, so that freeing a large tensor is timed too

    def wrap_function(self, owner: object, name: str, category: str) -> None:
        function: Callable[..., Any] = getattr(owner, name)

        def run_timed(*arguments: Any, **keywords: Any) -> Any:
            if self._running:
                return function(*arguments, **keywords)
            self._running, start = True, time.perf_counter()
            result = self._results[name] = function(*arguments, **keywords)
            self.seconds[category] += time.perf_counter() - start
            self._running = False
            return result

        setattr(owner, name, run_timed)


def time_rendering(model: Path, dataset_name: str) -> tuple[float, int]:
    """Return the seconds to render, tokenize and size the test split, and its sample count."""
    dataset, method = load_dataset(dataset_name), create_method("generate", {"model": model})
    questions = build_questions(dataset, list_targets(dataset, "test"), Window())
    tokenizer, start = method.model.tokenizer, time.perf_counter()
    Workload.from_groups(method.build_requests(questions, tokenizer), tokenizer)
    return time.perf_counter() - start, len(questions)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model", type=Path)
@click.option("--dataset", default="fsq")
@click.option("--limit", default=1000, help="Answers to generate. Rendering takes the whole split.")
def main(model: Path, dataset: str, limit: int) -> None:
    torch.set_num_threads(1)
    render_seconds, sample_count = time_rendering(model, dataset)

    engine.PROMPT_TOKEN_BUDGET["cpu"] = engine.PROMPT_TOKEN_BUDGET["cuda"]
    stopwatch = Stopwatch()
    stopwatch.wrap_function(Generate, "build_requests", "rendering")
    stopwatch.wrap_function(FreeTextCompiler, "compile_regex", "once for each run")
    stopwatch.wrap_function(LocalModel, "load_engine", "loading")
    for owner, name in DEVICE_OPERATIONS:
        stopwatch.wrap_function(owner, name, "device")
    with TemporaryDirectory() as directory:
        options = {"model": model, "device": "cpu", "dtype": "float32", "batch_size": 512}
        mob.run(dataset, "generate", out=directory, limit=limit, **options)
        record = json.loads(Path(directory, "run.json").read_bytes())

    del stopwatch.seconds["loading"]  # `predict_s` already excludes it
    render_ms = 1000 * render_seconds / sample_count
    loop_ms = 1000 * (record["timing"]["predict_s"] - stopwatch.seconds.total()) / limit
    click.echo(f"Rendering: {render_ms:.2f} ms each, {render_seconds:.1f} s for {sample_count:,}")
    click.echo(
        f"The rest: {loop_ms:.2f} ms each, at {record['tokens']['written'] / limit:.0f} tokens"
    )
    click.echo(f"Host's work: {render_ms + loop_ms:.2f} ms an answer")


if __name__ == "__main__":
    main()
