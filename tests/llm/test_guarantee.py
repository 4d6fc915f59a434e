"""For any logits, an answer has min(top_k, choices) distinct places and a terminated reason."""

import json
from collections import Counter
from dataclasses import replace
from itertools import permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import assert_all_guaranteed, generate_texts, make_test_plan, open_checkpoint
from support.tiny_models import build_model

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.torch.engine import TorchEngine
from llm_mob_local.llm.grammar import PartialAnswer
from llm_mob_local.llm.requests import Group, Request, Sampling
from llm_mob_local.methods.generate.answer import ReasonFormat, build_answer_grammar

IDS_WITH_COMMON_PREFIXES = [1, 12, 123, 1234, 12345, 0, 10, 100, 1000]
place_lists = st.lists(
    st.sampled_from(IDS_WITH_COMMON_PREFIXES) | st.integers(0, 99999),
    min_size=1,
    max_size=45,
    unique=True,
)


class StubModel:
    """A model that ignores its input, and returns `make_logits(shape)` as its logits."""

    group_size = 1

    def __init__(self, width):
        self.width = width
        self.make_logits = None

    def __call__(self, tokens, positions, attention, output_rows):
        return output_rows

    def compute_logits(self, output_rows):
        return self.make_logits((len(output_rows), self.width))


def create_stub_engine(checkpoint, groups):
    """Return a `TorchEngine` with real decoding and a `StubModel`."""
    engine = TorchEngine(checkpoint, make_test_plan(checkpoint, groups, device="cpu"))
    engine.runner.model = StubModel(checkpoint.config.vocab_size)
    engine.tokenizer = checkpoint.tokenizer
    return engine


def build_groups(grammars):
    return [Group([5], [Request(key, [6], grammar) for key, grammar in enumerate(grammars)])]


@pytest.fixture(scope="module", params=["single digits", "three digits", "sentencepiece"])
def engine(request, tmp_path_factory):
    if request.param == "single digits":
        checkpoint = request.getfixturevalue("smollm")
    else:
        directory = tmp_path_factory.mktemp("model")
        checkpoint = open_checkpoint(
            build_model(directory, sentencepiece=request.param == "sentencepiece")
        )
    assert len(checkpoint.tokenizer.encode_continuation("123")) == (
        3 if request.param == "single digits" else 1
    )
    return create_stub_engine(checkpoint, build_groups([build_answer_grammar(range(45), 45)] * 16))


@settings(max_examples=25)
@given(
    choice_lists=st.lists(place_lists, min_size=1, max_size=3),
    top_k=st.sampled_from([1, 2, 10, 50]),
    temperature=st.sampled_from([0, 0.5, 2]),
    seed=st.integers(0, 2**32),
    reason_format=st.builds(ReasonFormat, st.booleans(), st.sampled_from([12, 64])),
)
def test_guarantee_holds_for_random_logits(
    engine, choice_lists, top_k, temperature, seed, reason_format
):
    generator = torch.Generator().manual_seed(seed)
    engine.runner.model.make_logits = lambda shape: 10 * torch.rand(shape, generator=generator)
    groups = build_groups(
        [build_answer_grammar(choices, top_k, True, reason_format) for choices in choice_lists]
    )
    assert_all_guaranteed(
        generate_texts(engine, groups, Sampling(temperature, seed)), groups, top_k
    )


@pytest.mark.parametrize("text", [" ", ",", "-", "1", "a", '"', "\\", "\n", ".", "]"])
def test_guarantee_holds_when_one_token_always_has_the_highest_logit(engine, text):
    token_ids = torch.tensor(engine.tokenizer.encode([text])[0])
    engine.runner.model.make_logits = lambda shape: torch.zeros(shape).index_fill_(1, token_ids, 50)
    groups = build_groups(
        build_answer_grammar(IDS_WITH_COMMON_PREFIXES, 10, True, reason_format)
        for reason_format in (ReasonFormat(is_short=True), ReasonFormat(False, max_tokens=7))
    )
    assert_all_guaranteed(generate_texts(engine, groups, Sampling()), groups)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_logits_raise_an_error(engine, value):
    engine.runner.model.make_logits = lambda shape: torch.full(shape, value)
    with pytest.raises(UserError, match="`dtype`"):
        generate_texts(
            engine, build_groups([build_answer_grammar(IDS_WITH_COMMON_PREFIXES, 10)]), Sampling()
        )


@pytest.mark.parametrize("expected", list(permutations([1, 12, 123, 1234], 3))[::4])
def test_grammar_accepts_the_canonical_tokenization_of_any_valid_list(engine, expected):
    tokenizer = engine.tokenizer
    tokens = tokenizer.encode_continuation(
        f'{{"prediction": {list(expected)}, "reason": "The person goes there.'
    )
    answer = PartialAnswer(build_answer_grammar([1, 12, 123, 1234], 3), tokenizer)
    while not answer.is_done:
        assert tuple(answer.tokens) == tokens[: len(answer.tokens)]
        assert len(answer.allowed_tokens) != 1, "a forced token was left to the model"
        answer.append_token(tokens[len(answer.tokens)])
    assert json.loads(answer.text) == {
        "prediction": [*expected],
        "reason": "The person goes there.",
    }


def test_sampling_follows_the_softmax(tiny):
    checkpoint = open_checkpoint(tiny)
    grammar = build_answer_grammar([3, 4], 1)
    grammar = replace(grammar, free_text=grammar.free_text._replace(max_tokens=1))
    groups = build_groups([grammar] * 600)
    engine = create_stub_engine(checkpoint, groups)
    token_ids = torch.tensor(checkpoint.tokenizer.encode_continuation("3"))
    engine.runner.model.make_logits = lambda shape: torch.zeros(shape).index_fill_(
        1, token_ids, 0.5 * 1.386
    )
    texts = generate_texts(engine, groups, Sampling(temperature=0.5)).values()
    counts = Counter(json.loads(text)["prediction"][0] for text in texts)
    assert counts[3] / 600 == pytest.approx(0.8, abs=0.05)  # odds of e^1.386 = 4 to 1
