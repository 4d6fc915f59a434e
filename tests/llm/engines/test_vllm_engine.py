"""The real vLLM engine: its CPU build, or the official one where there is a GPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from support.common import (
    COMMAND,
    assert_all_guaranteed,
    assert_guarantee,
    generate_texts,
    make_short_requests,
    make_test_plan,
    open_checkpoint,
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli,
)
from support.tiny_models import build_adapter

import llm_mob_local as mob
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.engines.vllm.engine import VllmEngine
from llm_mob_local.llm.requests import Group, Request, Sampling
from llm_mob_local.methods.generate.answer import build_answer_grammar

pytestmark = pytest.mark.vllm


def test_pretrained_model_matches_the_torch_engine():
    prompt_options = ["--history", "12"]
    job = ["run", "--limit", "4", "--dtype", "float32", *prompt_options]
    process = subprocess.run(
        [*COMMAND, *job, "--backend", "vllm", "--out", "vllm"], stdout=subprocess.PIPE, text=True
    )
    assert process.returncode == 0
    assert process.stdout == run_cli(
        *job, "--backend", "torch", "--out", "torch"
    )  # and no log lines
    assert read_prediction_lines("vllm") == read_prediction_lines("torch")
    for line in read_prediction_lines("vllm"):
        assert_guarantee(
            line,
            parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"], *prompt_options)),
            10,
        )
    record = read_run_record("vllm")
    assert record["model"]["backend"] == "vllm"
    assert record["versions"]["vllm"]
    assert record["tokens"]["cached"] > record["tokens"]["prompt"] / 2


@pytest.mark.slow
def test_thinking_and_reason_first_match_the_torch_engine(tiny):
    job = ["run", "--model", str(tiny), "--limit", "4", "--dtype", "float32", "--reason-first"]
    job += ["--thinking-tokens", "8", "--reason-tokens", "16"]
    subprocess.run([*COMMAND, *job, "--backend", "vllm", "--out", "vllm"], check=True)
    run_cli(*job, "--backend", "torch", "--out", "torch")
    assert read_prediction_lines("vllm") == read_prediction_lines("torch")
    assert all(
        [*json.loads(line["text"])] == ["reason", "prediction"]
        for line in read_prediction_lines("vllm")
    )


@pytest.mark.slow
def test_study_then_describe_in_one_process_match_the_torch_engine(tiny):
    study = f"study ablation --dataset demo --limit 3 --model {tiny} --dtype float32"
    describe = f"describe --user 1 --model {tiny} --dtype float32"
    program = (
        "import sys; from llm_mob_local.cli.main import main\n"
        "for job in sys.argv[1:]: main([*job.split(), '--backend', 'vllm'], standalone_mode=False)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, study, describe], text=True)
    assert output == "".join(
        run_cli(*job.split(), "--backend", "torch") for job in (study, describe)
    )


@pytest.mark.parametrize("has_adapter", [pytest.param(False, marks=pytest.mark.slow), True])
def test_rank_matches_the_torch_engine(tiny, has_adapter):
    job = ["run", "--method", "rank", "--model", str(tiny), "--limit", "30", "--dtype", "float32"]
    if has_adapter:
        run_cli("finetune", "--model", tiny, "--steps", 20, "--out", "adapter")
        job += ["--adapter", "adapter"]
    subprocess.run([*COMMAND, *job, "--backend", "vllm", "--out", "vllm"], check=True)
    run_cli(*job, "--backend", "torch", "--out", "torch")
    for actual, expected in zip(
        read_prediction_lines("vllm"), read_prediction_lines("torch"), strict=True
    ):
        assert actual == expected | {
            "probabilities": pytest.approx(expected["probabilities"], abs=2e-3)
        }
    assert (
        read_run_record("vllm")["tokens"]["prompt"] == read_run_record("torch")["tokens"]["prompt"]
    )


@pytest.fixture(scope="module")
def groups(tiny, demo):
    demo_groups = make_short_requests(open_checkpoint(tiny), demo)
    grammar = build_answer_grammar([1, 12, 123, 1234, 12345], 10)
    return [*demo_groups, Group([0], [Request(-n, [100 + n], grammar) for n in range(1, 8)])]


@pytest.fixture(scope="module")
def engines(tiny, groups):
    checkpoint = open_checkpoint(tiny)
    small_cache = replace(make_test_plan(checkpoint, groups, backend="vllm"), max_cache_bytes=0)
    vllm = VllmEngine(checkpoint, replace(small_cache, batch_size=64))
    return vllm, TorchEngine(checkpoint, make_test_plan(checkpoint, groups))


def test_adapter_matches_the_torch_engine(tiny):
    patterns = {"rank_pattern": {"v_proj": 12}, "alpha_pattern": {"up_proj": 20}}
    build_adapter(tiny, "adapter", target_modules="all-linear", r=5, use_rslora=True, **patterns)

    def generate_outputs(adapter, backend):
        prompts = ["Where next?", "And then?"]
        with mob.load_model(tiny, adapter, backend=backend, dtype="float32") as model:
            return model.generate_text(prompts, 12), model.generate_ranking(prompts, [range(9)] * 2)

    expected = generate_outputs("adapter", "torch")
    assert generate_outputs("adapter", "vllm") == expected != generate_outputs(None, "torch")


def test_prefix_caching_is_enabled_and_usage_stats_are_disabled(engines):
    config = engines[0]._core.vllm_config
    assert config.cache_config.enable_prefix_caching
    assert config.model_config.max_model_len == 2048  # though the model supports 131,072
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.5, seed=1), Sampling(2, seed=2)])
def test_one_request_per_answer_matches_the_torch_engine(engines, groups, sampling, monkeypatch):
    core = engines[0]._core
    monkeypatch.setattr(core, "add_request", Mock(wraps=core.add_request))
    texts, expected = (generate_texts(engine, groups, sampling) for engine in engines)
    assert_all_guaranteed(texts, groups)
    assert texts == expected
    assert core.add_request.call_count == len(texts)


def test_preemption_does_not_change_answers(engines, monkeypatch):
    scheduler = engines[0]._core.engine_core.engine_core.scheduler
    monkeypatch.setattr(scheduler, "_preempt_request", Mock(wraps=scheduler._preempt_request))
    grammar = build_answer_grammar(range(20), 10)
    groups = [Group([0], [Request(key, [100 + key] * 40, grammar) for key in range(64)])]
    texts, expected = (generate_texts(engine, groups, Sampling()) for engine in engines)
    assert_all_guaranteed(texts, groups)
    # Among these 5,000 tokens, two logits can be equal to within the kernels' rounding.
    assert len(texts.items() - expected.items()) <= 2
    assert scheduler._preempt_request.call_count > 10


def test_speculative_decoding_saves_steps(engines, groups, monkeypatch):
    engine = engines[0]
    single_request = [Group(groups[0].prefix, groups[0].requests[:1])]
    generate_texts(engine, single_request, Sampling())  # records the n-grams of this reason
    monkeypatch.setattr(engine._core, "step", Mock(wraps=engine._core.step))
    (completion,) = engine.complete_requests(single_request, Sampling())
    assert engine._core.step.call_count < completion.generated_tokens / 2


def test_closing_the_iterator_aborts_unfinished_requests(engines, groups):
    completions = engines[0].complete_requests(groups, Sampling())
    next(completions)
    completions.close()
    assert not engines[0]._core.has_unfinished_requests()


def test_spawned_worker_does_not_rerun_the_main_script():
    Path("script.py").write_text(
        "from multiprocessing import get_context\n"
        "from llm_mob_local.llm.engines.vllm.launch import _hide_main_module\n"
        "print('script', flush=True)\n"
        "with _hide_main_module():\n"
        "    (worker := get_context('spawn').Process(target=print, args=['worker'])).start()\n"
        "worker.join()\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "script\nworker\n"


def test_request_with_1200_choices_satisfies_the_guarantee(engines):
    groups = [Group([0], [Request(0, [200], build_answer_grammar(range(1200), 3))])]
    assert_all_guaranteed(generate_texts(engines[0], groups, Sampling()), groups, 3)
