"""Time generate, rank and finetune against their plain baselines, on a CPU or a GPU.

Each measurement runs alone, in a new process. Loading and a warm-up are not timed.
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import baselines
import click
from tabulate import tabulate

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Window, group_by_user
from llm_mob_local.data.targets import build_questions, list_targets
from llm_mob_local.evaluation.setup import SplitOptions
from llm_mob_local.importing.loading import open_dataset
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.linear import measure_matmul_flops
from llm_mob_local.llm.engines.torch.lora import LoraModel, plan_lora
from llm_mob_local.llm.local_model import LocalModel
from llm_mob_local.llm.memory_plan import Workload
from llm_mob_local.llm.options import ModelOptions, ModelRequest
from llm_mob_local.llm.requests import Group, Sampling
from llm_mob_local.llm.runtime import Runtime
from llm_mob_local.methods.finetuning.options import DEFAULT_LORA_RANK
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.generate.training import GenerateTask
from llm_mob_local.methods.rank import training
from llm_mob_local.methods.rank.timeline import TimelineEncoder, read_vocabulary
from llm_mob_local.methods.registry import create_method

PARTS = ("generate", "rank", "finetune", "finetune-generate")
PAPER_ANSWER_TOKENS = 53  # the output length of rank's baseline
Row = tuple[str, float, float]  # a name, a rate, and peak GiB of main memory


class Config(SplitOptions, ModelOptions, frozen=True):
    pass


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_call_and_measure_memory, function, *arguments).result()


def _call_and_measure_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result, unit = function(*arguments), 2 ** (30 if sys.platform == "darwin" else 20)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def time_generate(config: Config, users: int) -> tuple[float, Any, list[list[int]], list[int]]:
    """Return the seconds, the memory plan, the prompts, and each prompt's output length.

    The chosen users' sample counts are closest to the split's mean, so that the prefix cache's hit
    rate is that of the whole split.
    """
    dataset = open_dataset(config)
    questions_by_user = group_by_user(
        all_questions := build_questions(dataset, list_targets(dataset, config.split), Window())
    )
    mean = len(all_questions) / len(questions_by_user)
    questions_by_user.sort(key=lambda user_questions: abs(len(user_questions) - mean))
    model = LocalModel(ModelRequest.from_options(config, "generate"))
    questions = [
        question for user_questions in questions_by_user[:users] for question in user_questions
    ]
    groups = create_method("generate", {}).build_requests(questions, model.checkpoint.tokenizer)
    plan = model.plan_workload(Workload.from_groups(groups, model.checkpoint.tokenizer))
    with closing(model.load_engine(plan)) as engine:
        warm_up = groups[0].requests[0]._replace(suffix=range(100, 116))
        list(engine.complete_requests([Group([], [warm_up])], Sampling()))
        start_time = time.perf_counter()
        written = {
            completion.key: completion.generated_tokens
            for completion in engine.complete_requests(groups, Sampling())
        }
        seconds = time.perf_counter() - start_time
    prompts = {r.key: [*group.prefix, *r.suffix] for group in groups for r in group.requests}
    return seconds, plan, [*prompts.values()], [written[key] for key in prompts]


def time_rank(options: dict[str, Any], limit: int | None) -> tuple[float, str]:
    """Return the predictions per second of a whole run with calibration, and a summary line."""
    with TemporaryDirectory() as directory:
        scores = mob.run(
            options.pop("dataset"), "rank", out=directory, limit=limit, **options
        ).scores.iloc[0]
        record = json.loads(Path(directory, "run.json").read_bytes())
    model = LocalModel(ModelRequest.from_options(Config(**options), "score"))
    config, seconds = model.checkpoint.config, record["timing"]["predict_s"]
    tables = config.vocab_size * config.hidden_size * (1 if config.tie_word_embeddings else 2)
    tokens = record["tokens"]["prompt"] - record["tokens"]["cached"]
    flops = measure_matmul_flops(replace(model.runtime, quantization=None), rows=2048)
    ceiling = flops / (2 * (model.checkpoint.parameter_count - tables))
    return record["samples"] / seconds, (
        f"rank in {model.runtime.precision}: {record['samples']:,} targets in {seconds:.0f} s, "
        f"{tokens / record['samples']:.1f} tokens each. {tokens / seconds:.0f} tokens/s is "
        f"{tokens / seconds / ceiling:.0%} of the {model.runtime.dtype} ceiling "
        f"({flops / 1e9:.0f} GFLOP/s). Acc@1 {scores['acc@1']:.2%}, nDCG {scores['ndcg@10']:.4f}."
    )


def open_for_training(config: Config) -> tuple[Checkpoint, Runtime]:
    options = config.model_copy(update={"backend": "torch"})
    model = LocalModel(ModelRequest.from_options(options, "train"))
    return model.checkpoint, model.runtime


def time_finetune(config: Config, count: int, plain: bool) -> float:
    """Return the stays per second, over `count` steps after the first."""
    checkpoint, runtime = open_for_training(config)
    encoder = TimelineEncoder(
        read_vocabulary(None), checkpoint.tokenizer, checkpoint.context_length
    )
    stream = training.iterate_batches(Examples(open_dataset(config)), encoder.span, 0)
    steps = [
        [training.encode_window(window, encoder, None, Random(0)) for window in windows]
        for windows in islice(stream, count + 1)
    ]
    stays, weights = sum(len(t) for step in steps[1:] for _, t in step), checkpoint.fetch_weights()
    if plain:
        texts = [[text.tokens for text, _ in step] for step in steps]
        return stays / baselines.time_plain_peft(weights, runtime.dtype, runtime.device.type, texts)
    lora_model, step_end_times = (
        LoraModel(
            checkpoint, plan_lora(checkpoint, runtime, encoder.longest, DEFAULT_LORA_RANK), 0
        ),
        [],
    )
    for step in steps:
        lora_model.train_batch(step, 1e-3)
        step_end_times.append(time.perf_counter())
    return stays / (step_end_times[-1] - step_end_times[0])


def time_generate_finetune(config: Config, count: int, plain: bool) -> float:
    """Return the answers per second with the whole prompt and k = 1, over `count` full steps.

    The plain loop reads each prompt separately, and is timed on one prompt of each step.
    """
    checkpoint, runtime = open_for_training(config)
    examples = Examples(open_dataset(config), "valid", Window())
    task, rng = GenerateTask(examples, checkpoint, PromptSettings(top_k=1)), Random(0)
    task.prepare_training(0)
    steps = [task.sample_examples(rng, is_abridged=False) for _ in range(count + 1)]
    if plain:
        trees = [task.build_tree([step[len(step) // 4]], rng)[0] for step in steps]
        texts = [[tree.tokens[: max(tree.positions) + 1]] for tree in trees]
        weights = checkpoint.fetch_weights()
        return count / baselines.time_plain_peft(weights, runtime.dtype, runtime.device.type, texts)
    plan = plan_lora(checkpoint, runtime, task.max_tokens, DEFAULT_LORA_RANK)
    lora_model = LoraModel(checkpoint, plan, 0)
    step_end_times = []
    for step in steps:
        lora_model.train_tree(task.build_tree(step, rng)[0], 1e-3)
        step_end_times.append(time.perf_counter())
    return sum(map(len, steps[1:])) / (step_end_times[-1] - step_end_times[0])


def benchmark_generate(
    config: Config,
    users: int,
    settings: list[str],
    variants: list[dict[str, str]],
    rank_baseline_rows: list[Row] | None,
) -> Iterator[Row]:
    """Yield the rows of generate's table, and append rank's baselines to `rank_baseline_rows`.

    Each of `variants` changes our options for one more row.
    """
    (seconds, plan, prompts, written), peak = run_in_subprocess(time_generate, config, users)
    count, runtime = len(prompts), plan.runtime
    click.echo(f"{config.model} on {runtime.device.name}: {count} samples of {users} users,")
    click.echo(
        f"{sum(map(len, prompts)) / count:.0f} tokens read, {sum(written) / count:.0f} written."
    )
    yield f"generate, {runtime.backend}, {runtime.precision}", count / seconds, peak
    for variant in variants:
        changed = config.model_copy(update={"dtype": runtime.device.dtype} | variant)
        (seconds, _, _, lengths), peak = run_in_subprocess(time_generate, changed, users)
        name = f"generate, {changed.backend}, {changed.dtype} ({sum(lengths) / count:.0f} written)"
        yield name, count / seconds, peak

    default_settings = (
        ["bfloat16:32", "float32:32"] if runtime.device.type == "cpu" else ["bfloat16:16"]
    )
    for setting in [name for name in settings or default_settings if name != "none"]:
        jobs = [written] if rank_baseline_rows is None else [written, [PAPER_ANSWER_TOKENS] * count]
        (full_seconds, *short_seconds), peak = run_in_subprocess(
            baselines.time_plain_vllm, config.model, plan, setting, prompts, jobs
        )
        if rank_baseline_rows is not None:
            name = f"vLLM + Outlines, {setting}, {PAPER_ANSWER_TOKENS} written"
            rank_baseline_rows.append((name, count / short_seconds[0], peak))
        yield f"vLLM + Outlines, {setting}", count / full_seconds, peak


def print_table(unit: str, rows: list[Row]) -> None:
    cells = [(name, rate, rate / rows[-1][1], peak) for name, rate, peak in rows]
    click.echo(tabulate(cells, ["", unit, "over the last row", "peak GiB"], floatfmt=".3f") + "\n")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--model", default="smollm2-135m")
@click.option("--dataset", default="fsq")
@click.option("--split", type=click.Choice(["test", "valid"]), default="test")
@click.option("--backend", type=click.Choice(["auto", "torch", "vllm"]), default="auto")
@click.option("--dtype", default="auto", help="Ours. Naming one turns int8 off.")
@click.option("--users", default=4, help="For generate and its baselines. Take 200 on a GPU.")
@click.option("--limit", type=int, help="For rank, which otherwise takes the whole split.")
@click.option("--steps", default=5, help="For finetune and finetune-generate.")
@click.option("--peer", multiple=True, metavar="DTYPE:BLOCK", help="vLLM's settings, or none.")
@click.option("--unquantized", is_flag=True, help="Also time generate's torch engine without int8.")
@click.option("--vllm", is_flag=True, help="Also time generate on our vLLM engine.")
def main(
    parts: list[str],
    users: int,
    limit: int | None,
    steps: int,
    peer: list[str],
    unquantized: bool,
    vllm: bool,
    **options: Any,
) -> None:
    config, parts = Config(**options), parts or [*PARTS]
    rank_baseline_rows: list[Row] = []
    variants = [{"backend": "torch"}] * unquantized + [{"backend": "vllm"}] * vllm
    if "generate" in parts:
        print_table(
            "predictions/s",
            [
                *benchmark_generate(
                    config, users, peer, variants, rank_baseline_rows if "rank" in parts else None
                )
            ],
        )
    if "rank" in parts:
        (rate, line), peak = run_in_subprocess(time_rank, options, limit)
        click.echo(line)
        print_table("predictions/s", [("rank", rate, peak), *rank_baseline_rows])
    for part, unit, function in (
        ("finetune", "stays/s", time_finetune),
        ("finetune-generate", "answers/s", time_generate_finetune),
    ):
        if part in parts:
            rows = [
                (name, *run_in_subprocess(function, config, steps, plain))
                for name, plain in ((part, False), ("transformers + peft", True))
            ]
            print_table(unit, rows)


if __name__ == "__main__":
    main()
