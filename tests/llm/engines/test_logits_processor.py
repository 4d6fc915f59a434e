"""The tensor mask allows what `PartialAnswer` and the free text's regex allow, and no more."""

from random import Random

import pytest
import regex
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import open_checkpoint

from llm_mob_local.llm.engines.free_text import FreeTextCompiler
from llm_mob_local.llm.engines.generation import Generation
from llm_mob_local.llm.engines.logits_processor import GrammarLogitsProcessor
from llm_mob_local.llm.requests import Request, Sampling
from llm_mob_local.methods.generate.answer import build_answer_grammar, build_reason_grammar

places = st.lists(
    st.sampled_from([1, 12, 123, 1234, 12345, 0, 10]) | st.integers(0, 99999),
    min_size=1,
    max_size=12,
    unique=True,
)
grammars = st.just(build_reason_grammar()) | st.builds(
    build_answer_grammar, places, st.sampled_from([1, 2, 10]), st.booleans()
)


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny)


@pytest.fixture(scope="module")
def compiler(checkpoint):
    return FreeTextCompiler(checkpoint.tokenizer, checkpoint.vocabulary_size)


def get_allowed_tokens(processor, vocabulary_size, index, length):
    logits = torch.zeros(1, vocabulary_size)
    processor.process_logits(logits, torch.tensor([index]), torch.tensor([length]))
    return logits[0].isfinite().nonzero()[:, 0].tolist()


@settings(max_examples=15)
@given(st.lists(grammars, min_size=1, max_size=3), st.integers(0, 2**32))
def test_mask_matches_the_grammar_after_rejected_drafts_and_index_reuse(
    checkpoint, compiler, grammars, seed
):
    tokenizer, size = checkpoint.tokenizer, checkpoint.vocabulary_size
    random = Random(seed)
    processor = GrammarLogitsProcessor(compiler, 2, torch.device("cpu"))
    for grammar in grammars:
        generation = Generation([], Request(0, [5], grammar), tokenizer)
        output = []
        answer = generation.answer
        processor.add_requests({1: generation.build_constraint(Sampling())})
        while not answer.is_done:
            allowed = get_allowed_tokens(processor, size, 1, len(output))
            forced = answer.tokens[generation.opening_length + len(output) :][:1]
            if forced or answer.allowed_tokens:
                assert allowed == (forced or answer.allowed_tokens)
            else:
                for token in random.sample(range(4, 1800), 20):
                    text = answer.free_text + tokenizer.decode_token(token)
                    matches = regex.fullmatch(grammar.free_text.regex, text, partial=True)
                    assert (token in allowed) == (bool(matches) and text != answer.free_text)
            output.append(random.choice(allowed))
            generation.consume_output(output)
            draft = random.choices([*allowed, *output, -1], k=random.randrange(4))
            tokens = torch.tensor([output[-1], *draft])
            lengths = torch.arange(len(tokens)) + len(output)
            processor.advance_states(torch.ones_like(tokens), lengths, tokens, len(tokens))


def test_advance_states_consumes_several_tokens_and_skips_prompt_tokens(checkpoint, compiler):
    tokenizer, size = checkpoint.tokenizer, checkpoint.vocabulary_size
    generation = Generation([], Request(0, [5], build_answer_grammar([7, 8, 9], 3)), tokenizer)
    processor = GrammarLogitsProcessor(compiler, 1, torch.device("cpu"))
    processor.add_requests({0: generation.build_constraint(Sampling())})
    tokens = torch.tensor(
        [*tokenizer.encode_continuation("7"), *tokenizer.encode_continuation("8, ")]
    )
    lengths = torch.arange(len(tokens))
    processor.advance_states(torch.zeros_like(tokens), lengths, tokens, len(tokens))
    allowed = get_allowed_tokens(processor, size, 0, len(tokens) - 1)
    assert sorted(map(tokenizer.decode_token, allowed)) == ["7", "9"]
