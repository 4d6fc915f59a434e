"""A reason is any JSON string. Open text ends at a special token, a stop string or its limit."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.common import open_checkpoint

from llm_mob_local.llm.engines.free_text import BANNED, FreeTextCompiler
from llm_mob_local.llm.grammar import Grammar, JsonString, OpenText, PartialAnswer


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return open_checkpoint(tiny).tokenizer


@pytest.fixture(scope="module")
def transitions(tokenizer):
    return FreeTextCompiler(tokenizer, 1856).compile_regex(JsonString('"}', 1).regex)


def is_allowed(transitions, tokens):
    state = 0
    for token in tokens:
        state = transitions[state, token]
        if state == BANNED:
            return False
    return True


def decode_tokens(tokenizer, free_text, tokens):
    answer = PartialAnswer(Grammar((), (), free_text), tokenizer)
    for token in tokens:
        if not answer.is_done:
            answer.append_token(token)
    assert answer.is_done
    return answer.text


@settings(max_examples=30)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")), st.booleans())
@example('東京の "café" \\ 🙂\nनमस्ते', False)
@example('東京の "café" \\ 🙂\nनमस्ते', True)
def test_any_string_is_allowed_and_any_truncation_is_its_prefix(
    tokenizer, transitions, reason, ensure_ascii
):
    (tokens,) = tokenizer.encode([json.dumps(reason, ensure_ascii=ensure_ascii)[1:] + "}"])
    assert is_allowed(transitions, tokens)
    for max_tokens in range(1, len(tokens) + 1):
        text = decode_tokens(tokenizer, JsonString('"}', max_tokens), tokens)
        truncated = json.loads('{"reason": "' + text)["reason"]
        assert reason.startswith(truncated)
    assert truncated == reason


@pytest.mark.parametrize("text", ["a\n", r"\x41", r"\u12g4", r"\ud800 ", r"\udc00", 'a",'])
def test_invalid_json_and_lone_surrogates_are_banned(tokenizer, transitions, text):
    assert not is_allowed(transitions, *tokenizer.encode([text]))


@pytest.mark.parametrize(
    ("output", "open_text", "expected"),
    [
        ("one<|eot_id|> two", OpenText(50), "one"),
        ("one\n</think> two", OpenText(50, stop="</think>"), "one\n"),
        ("東京", OpenText(max_tokens=5), "東"),  # each character is three byte tokens
    ],
)
def test_open_text_ends_at_the_first_stop_condition(tokenizer, output, open_text, expected):
    assert decode_tokens(tokenizer, open_text, *tokenizer.encode([output])) == expected
