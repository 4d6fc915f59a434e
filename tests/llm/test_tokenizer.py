import json
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny_models import build_tokenizer

from llm_mob_local.llm.requests import encode_with_shared_prefix
from llm_mob_local.llm.tokenizer import Tokenizer, render_chat

pieces = st.sampled_from(
    [" ", "\n", "1", "1" * 70, " " * 70, "place", " Monday", "[('", "é", "<|eot_id|>", "the stay, "]
)
texts = st.lists(pieces, max_size=40).map("".join)


@pytest.fixture(scope="module", params=["byte level", "sentencepiece", "smollm"])
def tokenizer(request, tmp_path_factory):
    if request.param == "smollm":
        return request.getfixturevalue("smollm").tokenizer
    directory = tmp_path_factory.mktemp("tokenizer")
    build_tokenizer(request.param == "sentencepiece").save_pretrained(directory)
    return Tokenizer(directory)


@given(prefix=texts, suffixes=st.lists(texts, min_size=1, max_size=4))
def test_encode_with_shared_prefix_equals_encode(tokenizer, prefix, suffixes):
    prompts = [prefix + suffix for suffix in suffixes]
    assert encode_with_shared_prefix(tokenizer, prompts) == tokenizer.encode(prompts)


@pytest.mark.parametrize("tokenizer_adds_bos", [True, False])
def test_document_starts_with_exactly_one_bos_token(tokenizer_adds_bos):
    build_tokenizer().save_pretrained("model")
    if not tokenizer_adds_bos:
        path = Path("model/tokenizer.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"post_processor": None}))
    tokenizer = Tokenizer(Path("model"))
    assert (tokenizer.hf_tokenizer.encode("Places")[0] == 0) == tokenizer_adds_bos
    assert tokenizer.encode_document("Places") == [0, *tokenizer.encode(["Places"])[0]]


def test_chatml_document_has_no_bos_token(smollm):
    assert [smollm.tokenizer.encode_document("Places")] == smollm.tokenizer.encode(["Places"])


@pytest.mark.parametrize("transform", ["", "| trim", "| upper", "| tojson", "* 2"])
@pytest.mark.parametrize("message", ["Where next?\n'Café'", " padded\n"])
def test_chat_prompt_equals_the_rendered_template(transform, message):
    hf_tokenizer = deepcopy(build_tokenizer())
    hf_tokenizer.chat_template = template = (
        f"<user>{{{{ messages[0].content {transform} }}}}<model>"
    )
    hf_tokenizer.save_pretrained("model")
    assert Tokenizer(Path("model")).format_chat(message) == render_chat(template, message, {})
