"""Every architecture generates, scores and trains, with the same results as transformers."""

from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from support.common import (
    DEVICES,
    assert_all_guaranteed,
    assert_guarantee,
    generate_texts,
    load_test_scorer,
    make_short_requests,
    make_test_plan,
    open_checkpoint,
    parse_prompt_places,
    read_prediction_lines,
    run_cli,
    run_cli_expecting_error,
)
from support.tiny_models import build_model
from transformers import AutoModelForCausalLM

from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.generation import Generation
from llm_mob_local.llm.engines.loading import load_engine
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.requests import Group, Probe, ProbedText, Sampling

GRANITE = "ibm-granite/granite-4.0-350m"
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA_LIKE = {
    "llama": {},
    "llama with Llama 3's rope scaling": {
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,  # so that short prompts depend on it
        }
    },
    "mistral": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": None},
}
OTHER_ARCHITECTURES = {
    "mistral with a narrow window": {"sliding_window": 32},
    "gemma2": {"sliding_window": 32, "final_logit_softcapping": 3.0},
    "gemma3_text": {"sliding_window": 32},
    "phi3": {"pad_token_id": None},
    "granite": {"logits_scaling": 4.0},
    "olmo2": {},
    "gpt2": {"max_position_embeddings": 2048, "initializer_range": 0.3},
    "gpt_neox": {},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, **EXPERTS},
    "lfm2": {"full_attn_idxs": [1]},
    "mamba": {"num_hidden_layers": 1, "hidden_size": 32, "tie_word_embeddings": False},
}


@pytest.fixture(scope="module", params=LLAMA_LIKE | OTHER_ARCHITECTURES)
def checkpoint(request, tmp_path_factory):
    architecture = request.param.split()[0]
    changes = (LLAMA_LIKE | OTHER_ARCHITECTURES)[request.param]
    checkpoint = open_checkpoint(
        build_model(tmp_path_factory.mktemp(architecture), architecture, **changes)
    )
    assert checkpoint.is_llama_like == (request.param in LLAMA_LIKE)
    return checkpoint


def load_reference_model(checkpoint):
    return AutoModelForCausalLM.from_pretrained(checkpoint.directory, dtype="float32")


def shorten_requests(groups):
    """Truncate prompts and reasons, because `generate_reference_answers` has no KV cache."""

    def shorten_reason(request):
        grammar = request.grammar
        return request._replace(
            grammar=replace(grammar, free_text=grammar.free_text._replace(max_tokens=6))
        )

    return [Group(group.prefix[-60:], [*map(shorten_reason, group.requests)]) for group in groups]


@torch.inference_mode()
def generate_reference_answers(checkpoint, groups, sampling):
    """Yield (key, text) for one prompt at a time, recomputing the whole sequence for each token."""
    model = load_reference_model(checkpoint)
    compiler = FreeTextCompiler(checkpoint.tokenizer, checkpoint.vocabulary_size)
    processor = GrammarLogitsProcessor(compiler, 1, torch.device("cpu"))
    index = torch.tensor([0])
    for prefix, requests in groups:
        for request in requests:
            generation = Generation(prefix, request, checkpoint.tokenizer)
            output = []
            processor.add_requests({0: generation.build_constraint(sampling)})
            while not generation.answer.is_done:
                tokens = torch.tensor([generation.prompt + output])
                length = index + len(output)
                processor.advance_states(index, length, tokens[:, -1], 1)
                logits = model(tokens, use_cache=False).logits[:, -1]
                output.append(int(processor.process_logits(logits, index, length).argmax()))
                generation.consume_output(output)
            yield request.key, generation.answer.text


@pytest.mark.parametrize("device", DEVICES)
def test_generation_matches_transformers(checkpoint, demo, device):
    groups = shorten_requests(
        make_short_requests(checkpoint, demo, user_count=2, questions_per_user=2, top_k=3)
    )
    engine = load_engine(checkpoint, make_test_plan(checkpoint, groups, 2, device=device))
    answers = generate_texts(engine, groups, Sampling())
    sampled = generate_texts(engine, groups[:1], Sampling(1, seed=5))
    assert answers == dict(generate_reference_answers(checkpoint, groups, Sampling()))
    assert_all_guaranteed(answers, groups, 3)
    assert_all_guaranteed(sampled, groups[:1], 3)
    assert sampled == dict(generate_reference_answers(checkpoint, groups[:1], Sampling(1, seed=5)))


def test_scoring_matches_transformers_with_and_without_an_adapter(checkpoint, tmp_path):
    text = ProbedText([*range(300, 400)], [Probe(40, [7, 8, 9]), Probe(100, [20, 10])])
    adapter = tmp_path / "adapter"
    training_options = (
        "--steps",
        2,
        "--learning-rate",
        0.01,
        "--dtype",
        "float32",
        "--device",
        "cpu",
    )
    run_cli("finetune", "--model", checkpoint.directory, *training_options, "--out", adapter)

    results = []
    for adapter_path in None, adapter:
        model = load_reference_model(checkpoint)
        model = PeftModel.from_pretrained(model, adapter_path) if adapter_path else model
        logits = model(torch.tensor([text.tokens])).logits[0]
        results.append(
            load_test_scorer(checkpoint, adapter_path, device="cpu").score([text]).logits
        )
        for probe, actual in zip(text.probes, results[-1], strict=True):
            assert actual == pytest.approx(
                logits[probe.length - 1, probe.tokens].tolist(), abs=1e-3
            )
    assert results[0] != results[1]


@pytest.mark.slow
def test_pretrained_granite_model_generates_and_scores():
    prompt_options = "--history", 6, "--context", 2, "--top-k", 3
    run_cli("run", "--model", GRANITE, "--limit", 2, *prompt_options, "--out", "run")
    for line in read_prediction_lines("run"):
        assert_guarantee(
            line,
            parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"], *prompt_options)),
            3,
        )
    assert "Llama's layers" in run_cli_expecting_error(
        "run", "--model", GRANITE, "--quantization", "int8"
    )

    granite = open_checkpoint(GRANITE)
    tokens = granite.tokenizer.encode_document("Places visited: A B C A B C A B")
    choices = [
        token for letter in "ABC" for token in granite.tokenizer.encode_continuation(f" {letter}")
    ]
    (logits,) = (
        load_test_scorer(granite).score([ProbedText(tokens, [Probe(len(tokens), choices)])]).logits
    )
    assert max(logits) == logits[2]
