"""int8 quantization: its accuracy, its batch invariance, and when it is the default."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import load_test_scorer, read_run_record, run_cli
from support.timelines import make_split_questions

from llm_mob_local.data.questions import WHOLE_PAST, Window, group_by_user
from llm_mob_local.llm.engines.torch.attention import padded
from llm_mob_local.llm.engines.torch.linear import Int8Linear, Int8WeightLinear
from llm_mob_local.llm.engines.torch.padding import KEY_MULTIPLE, ROW_MULTIPLE
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.requests import Probe, ProbedText
from llm_mob_local.methods.rank.scorer import WindowEncoder
from llm_mob_local.methods.rank.timeline import TimelineEncoder, read_vocabulary
from llm_mob_local.methods.registry import create_method

CPU = find_device("cpu")
pytestmark = pytest.mark.skipif(not CPU.has_onednn, reason="needs an x86 processor")


USE_FBGEMM_VALUES = (
    [False, True] if "fbgemm" in torch.backends.quantized.supported_engines else [False]
)


def use_float64_attention(monkeypatch):
    """Make decoding attention shape-invariant on any CPU, and assert that its shapes are padded.

    The kernel's shape-dependent rounding errors are lost when the result is cast to float32.
    """
    attend_with_lse = padded._attend_with_lse

    def attend_in_float64(rows, keys, values, bias=None):
        assert rows.shape[1] % ROW_MULTIPLE == 0
        if bias is not None:  # a prefix has no mask, and its length does not depend on the batch
            assert keys.shape[2] % KEY_MULTIPLE == 0
            bias = bias.double()
        outputs = attend_with_lse(rows.double(), keys.double(), values.double(), bias)
        return [output.float() for output in outputs]

    monkeypatch.setattr(padded, "_attend_with_lse", attend_in_float64)


@pytest.mark.parametrize("use_fbgemm", USE_FBGEMM_VALUES)
@settings(max_examples=20)
@given(st.sampled_from([32, 48, 576]), st.integers(2, 40), st.integers(0, 99))
def test_int8_linear_is_accurate_and_independent_of_other_tokens(use_fbgemm, width, tokens, seed):
    torch.manual_seed(seed)
    weight, bias, rows = torch.randn(64, width), torch.randn(64), torch.randn(tokens, width)
    rows[0] *= 1e4
    rows[:, 3] *= 100
    layer = Int8Linear(weight, bias, use_fbgemm)
    expected = rows @ weight.T + bias
    assert ((layer(rows) - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.03
    assert torch.equal(layer(rows)[1:], layer(torch.cat([rows[:1] * 0, rows[1:]]))[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weight_only_int8_linear_is_accurate(dtype):
    torch.manual_seed(0)
    weight, bias, rows = torch.randn(600, 48), torch.randn(600), torch.randn(50, 48)
    weight[7] *= 1e3
    actual = Int8WeightLinear(weight, bias.to(dtype), "cpu")(rows.to(dtype))
    expected = rows @ weight.T + bias
    assert ((actual - expected).norm(dim=0) / expected.norm(dim=0)).max() < 0.05


@pytest.mark.parametrize("method", ["generate", "rank"])
def test_int8_with_bfloat16_uses_weight_only_quantization(tiny, method):
    options = "--quantization", "int8", "--dtype", "bfloat16", "--method", method
    run_cli("run", "--model", tiny, "--limit", 2, "--out", "run", *options)
    model = read_run_record("run")["model"]
    assert (model["quantization"], model["dtype"]) == ("int8", "bfloat16")


@pytest.mark.parametrize("use_fbgemm", USE_FBGEMM_VALUES)
@pytest.mark.parametrize("tokens", [1, 4, 50])
def test_maximum_values_do_not_overflow(tokens, use_fbgemm):
    """The Hadamard rotation spreads a one-hot row evenly, so all adjacent values are maximal."""
    weight, rows = torch.eye(16).repeat(1, 8), torch.eye(16)[:1].repeat(tokens, 8)
    assert torch.allclose(Int8Linear(weight, None, use_fbgemm)(rows), rows @ weight.T, atol=0.08)


def test_probe_logits_do_not_depend_on_later_tokens(smollm):
    tokens = range(1000, 1230)
    scorer = load_test_scorer(smollm, device="cpu", quantization="int8")
    probe, later = Probe(150, range(500, 510)), Probe(230, [1])
    expected = scorer.score([ProbedText(tokens[:150], [probe])]).logits[0]
    for texts in (
        [ProbedText(tokens, [probe, later])],
        [ProbedText(tokens[:150], [probe]), ProbedText(tokens, [later])],
    ):
        assert scorer.score(texts).logits[0] == pytest.approx(expected, abs=1e-4)


def test_int8_has_a_small_kl_divergence_from_float32(smollm, demo):
    encoder = TimelineEncoder(read_vocabulary(None), smollm.tokenizer, smollm.context_length)
    questions = group_by_user(make_split_questions(demo, "valid", WHOLE_PAST))[0]
    texts = [window.text for window, _ in WindowEncoder(encoder, None).encode(questions)]
    float32_logits, int8_logits = (
        load_test_scorer(smollm, device="cpu", quantization=quantization).score(texts).logits
        for quantization in (None, "int8")
    )
    divergences = [
        torch.kl_div(torch.tensor(actual).log_softmax(0), torch.tensor(expected).softmax(0)).sum()
        for expected, actual in zip(float32_logits, int8_logits, strict=True)
    ]
    assert 0 < sum(divergences) / len(divergences) < 0.02


@pytest.mark.parametrize("attention", ["native", "float64"])
def test_generated_answers_are_batch_invariant(tiny, demo, attention, monkeypatch):
    if attention == "float64":
        use_float64_attention(monkeypatch)
    questions = group_by_user(make_split_questions(demo, "valid", Window(12, 3)))
    questions = [question for user in questions[:3] for question in user[:4]]
    method = create_method("generate", {"model": tiny, "device": "cpu", "quantization": "int8"})
    expected = {answer.question_id: answer for answer in method.predict(questions)}
    for subset in questions[5:6], questions[:2], questions[::-3]:
        assert all(answer == expected[answer.question_id] for answer in method.predict(subset))


@pytest.mark.parametrize("method", ["generate", "rank"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "int8" if CPU.dtype == "float32" else None),
        (["--dtype", "float32"], None),
        (["--quantization", "int8"], "int8"),
    ],
)
def test_int8_is_the_default_without_bfloat16_instructions(tiny, method, options, expected):
    job = "run", "--method", method, "--model", tiny, "--device", "cpu", "--limit", 2
    run_cli(*job, "--out", "run", *options)
    assert read_run_record("run")["model"]["quantization"] == expected
