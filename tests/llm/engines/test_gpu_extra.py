"""The vLLM adapters, tested against the classes of the vLLM release that the `gpu` extra installs.

The tensors are on a CPU, and no model runs in vLLM: its kernels need a GPU.
"""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from support.common import (
    assert_all_guaranteed,
    generate_texts,
    make_short_requests,
    make_test_plan,
    open_checkpoint,
)
from transformers import AutoModelForCausalLM

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.generation import Generation
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.engines.vllm import launch
from llm_mob_local.llm.engines.vllm.engine import build_decoding_arguments, build_parameters
from llm_mob_local.llm.engines.vllm.scorer import build_scoring_request, read_probe_logits
from llm_mob_local.llm.hardware import Device
from llm_mob_local.llm.requests import MAX_PROBE_TOKENS, Group, Probe, ProbedText, Sampling

pytestmark = pytest.mark.vllm

GPU = Device("cuda", "mock GPU", 24 << 30, 23 << 30, "bfloat16")


@pytest.fixture(scope="module", autouse=True)
def _run_vllm_classes_on_the_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_TARGET_DEVICE", "cpu")
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv(
            "CUDA_VISIBLE_DEVICES", ""
        )  # or vLLM disables Triton because it finds no driver
        yield


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny)


@pytest.fixture(scope="module")
def groups(checkpoint, demo):
    return [
        Group(prefix[-30:], requests)
        for prefix, requests in make_short_requests(checkpoint, demo, 1, 2)
    ]


@pytest.fixture(scope="module")
def plan(checkpoint, groups):
    return make_test_plan(checkpoint, groups, hardware=GPU, backend="vllm")


@pytest.fixture(scope="module")
def config(checkpoint, plan):
    from vllm.engine.arg_utils import EngineArgs

    arguments = launch.build_vllm_arguments(checkpoint, plan) | build_decoding_arguments(
        checkpoint, plan
    )
    model = str(checkpoint.directory)
    return EngineArgs(model, max_logprobs=MAX_PROBE_TOKENS, **arguments).create_engine_config()


def test_vllm_accepts_the_arguments_and_environment_variables(config):
    from vllm.envs import environment_variables

    assert not launch.has_first_runner()
    assert (config.speculative_config.method, config.num_speculative_tokens) == ("suffix", 2)
    names = {*launch.ENVIRONMENT, *launch.REQUIRED_ENVIRONMENT}
    assert {name for name in names if name.startswith("VLLM_")} <= {*environment_variables}


def test_unknown_quantization_is_rejected(plan):
    with pytest.raises(UserError, match=r'quantization="fp9" is unknown.* fp8,'):
        launch.prepare_vllm(replace(plan, runtime=replace(plan.runtime, quantization="fp9")))


def test_scoring_request_has_a_row_per_position_from_the_first_probe(config):
    from vllm.outputs import RequestOutput
    from vllm.renderers import renderer_from_config
    from vllm.v1.engine.input_processor import InputProcessor
    from vllm.v1.request import Request

    text = ProbedText([*range(100, 110)], [Probe(8, [5, 6]), Probe(10, [7])])
    prompt, parameters = build_scoring_request(text)
    request = InputProcessor(config, renderer_from_config(config)).process_inputs(
        "0", {"type": "token", "prompt_token_ids": prompt}, parameters, ("generate",)
    )
    assert request.prompt_token_ids[:10] == text.tokens
    assert request.sampling_params.prompt_logprob_start == 7
    assert request.sampling_params.prompt_logprob_token_ids.tolist() == [[5, 6], [-1, -1], [7, -1]]
    assert Request.from_engine_core_request(request, None).prefix_cache_hit_limit == 7
    scores = np.array([[-1, -2], [-np.inf, -np.inf], [-3, -np.inf]])
    output = RequestOutput("0", None, prompt, None, [], True, prompt_token_id_logprobs=scores)
    assert read_probe_logits(text, output) == [[-1, -2], [-3]]


@torch.inference_mode()
@pytest.mark.parametrize("sampling", [Sampling(), Sampling(1, seed=2)])
def test_logits_processor_matches_the_torch_engine(
    checkpoint, groups, config, sampling, monkeypatch
):
    """The loop simulates vLLM's model runner, with random drafts and preemptions."""
    from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
    from vllm.v1.worker.gpu.sample.logits_processor import build_custom_logits_processors
    from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
    from vllm.v1.worker.gpu.states import RequestState

    monkeypatch.setattr("vllm.v1.worker.gpu.buffer_utils.UvaBuffer", UvaBuffer)  # needs no driver
    states = RequestState(64, 2048, 2048, 2, checkpoint.vocabulary_size, torch.device("cpu"))
    classes = config.model_config.logits_processors
    (processor,) = build_custom_logits_processors(config, states, False, classes)
    model = AutoModelForCausalLM.from_pretrained(checkpoint.directory)
    random = Random(0)

    def add_request(name, prompt, output, parameters):
        states.add_request(name, len(prompt), prompt + output, 0, parameters.max_tokens)
        index = states.req_id_to_index[name]
        assert processor.add_request(index, parameters)
        states.prompt_len.copy_to_uva()
        states.all_token_ids.gpu[index, : len(prompt + output)] = torch.tensor(prompt + output)
        processor.apply_staged_writes()
        return index

    def sample_tokens(index, tokens, draft):
        input_ids = torch.tensor(tokens + draft)
        offsets = torch.arange(len(draft) + 1)
        positions = len(tokens) - 1 + offsets
        context = LogitsContext(
            expanded_idx_mapping=torch.full_like(offsets, index, dtype=torch.int32),
            idx_mapping=torch.tensor([index], dtype=torch.int32),
            idx_mapping_np=np.array([index]),
            expanded_local_pos=offsets.int(),
            input_ids=input_ids[positions].int(),
            pos=positions,
            seq_lens_upper_bound_np=np.array([len(input_ids)]),
        )
        logits = model(input_ids[None], logits_to_keep=positions).logits[0]
        sampled = processor.apply(logits, context).argmax(dim=1).tolist()
        rejected = (row for row, token in enumerate(draft) if token != sampled[row])
        return sampled[: next(rejected, len(draft)) + 1]

    texts = {}
    for request in groups[0].requests:
        generation = Generation(groups[0].prefix, request, checkpoint.tokenizer)
        prompt, output = generation.prompt, []
        parameters = build_parameters(generation.build_constraint(sampling))
        while not generation.answer.is_done:
            if not output or random.random() < 0.1:
                index = add_request(f"{request.key} {len(output)}", prompt, output, parameters)
            forced = generation.answer.tokens[generation.opening_length + len(output) :]
            draft = [*forced, random.randrange(1800), random.randrange(1800)][:2]
            output += sample_tokens(index, prompt + output, draft)
            generation.consume_output(output)
        texts[request.key] = generation.answer.text

    assert_all_guaranteed(texts, groups)
    engine = TorchEngine(checkpoint, make_test_plan(checkpoint, groups, device="cpu"))
    assert texts == generate_texts(engine, groups, sampling)
