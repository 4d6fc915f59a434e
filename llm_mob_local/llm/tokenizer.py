"""Tokenization, and chat template rendering with a fixed date."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.chat import (
    DEFAULT_CHAT_OPTIONS,
    THINK_TAGS,
    ChatOptions,
    ThoughtMarkers,
    build_messages,
    get_thought_markers,
)

# SentencePiece adds or strips a space at the start of a text, so continuations get this prefix.
_ANCHOR = "x"
_PROBE_MESSAGE = "<Probe>: 'a' \"b\"\n\n\t& é\\"  # detects templates that transform the message
FROZEN_DATE = date(2024, 7, 26)
REPLACEMENT_CHARACTER = "\ufffd"

# Byte-level BPE writes a printable byte as its own code point, and the others as U+0100 onwards.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_BY_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(0x100 + index): byte
    for index, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE_BYTES}))
}

# transformers passes only plain data to a template, so a macro overrides `strftime_now`.
_FROZEN_CLOCK = (
    "{% macro strftime_now(format) %}{{ format | replace('%-', '%')"
    + "".join(f" | replace('%{field}', '{FROZEN_DATE:%{field}}')" for field in "aAbBdFHIjmMpSyY")
    + " }}{% endmacro %}{{ '' }}"
)
# Model families name this variable differently. A template ignores the names that it does not use.
_NO_THINKING = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
_THINKING = {"enable_thinking": True, "thinking": True}


class Encoder(Protocol):
    """The tokenizer methods needed to build requests and count their tokens."""

    thought_markers: ThoughtMarkers

    def format_chat(self, message: str, options: ChatOptions = DEFAULT_CHAT_OPTIONS) -> str: ...
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def encode_continuation(self, text: str, /) -> tuple[int, ...]: ...
    def encode_thought(self, thought: str) -> list[int]:
        """Tokenize `thought` and its closing marker, as a continuation of its opening marker."""


class Tokenizer:
    def __init__(self, directory: Path) -> None:
        from transformers import AutoTokenizer  # takes seconds, and most commands need no model

        self.hf_tokenizer: Any = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        added_tokens = self.hf_tokenizer.added_tokens_decoder
        self.special_ids = {token for token in added_tokens if added_tokens[token].special}
        self._special_tokens = [added_tokens[token].content for token in sorted(self.special_ids)]
        self._special_pattern = re.compile("|".join(map(re.escape, self._special_tokens)))
        self._template = (
            self.hf_tokenizer.get_chat_template() if self.hf_tokenizer.chat_template else None
        )
        self._special_tokens_map = self.hf_tokenizer.special_tokens_map
        self.thought_markers = get_thought_markers(self._template)
        self._get_chat_affixes = lru_cache(maxsize=16)(self._render_chat_affixes)
        (self._anchor,) = self.encode([_ANCHOR])
        self.encode_continuation = lru_cache(maxsize=1 << 15)(self._encode_continuation)
        self.decode_token = cache(lambda token: self.decode([token]))

    def format_chat(self, message: str, options: ChatOptions = DEFAULT_CHAT_OPTIONS) -> str:
        """Return the chat prompt for one user `message`, with its special tokens escaped."""
        message = self._escape_special_tokens(message)
        affixes = self._get_chat_affixes(options)
        if len(affixes) == 2 and message == message.strip():
            return message.join(affixes)
        return self._render_chat(message, options)

    def encode_document(self, text: str) -> list[int]:
        """Tokenize `text` as the start of a document, without the chat template.

        Early copies of Llama 3.1 add their BOS token only in the chat template.
        """
        tokens = list(self.hf_tokenizer.encode(self._escape_special_tokens(text)))
        bos = self.hf_tokenizer.bos_token
        # ChatML models declare as BOS the token that opens every turn, which documents omit.
        chat = self.format_chat("") if self._template and bos else ""
        needs_bos = chat.startswith(str(bos)) and chat.count(bos) == 1
        if needs_bos and tokens[:1] != [self.hf_tokenizer.bos_token_id]:
            return [self.hf_tokenizer.bos_token_id, *tokens]
        return tokens

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize without adding special tokens: a chat prompt already has its BOS token."""
        encoded = self.hf_tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        return list(encoded["input_ids"])

    def encode_thought(self, thought: str) -> list[int]:
        opening, _, closing = self.thought_markers
        text = opening + self._escape_special_tokens(thought) + closing
        opening_tokens, tokens = self.encode([opening, text])
        return tokens[len(opening_tokens) :]

    def decode(self, tokens: list[int]) -> str:
        """Decode `tokens` as a continuation of earlier text."""
        text = self.hf_tokenizer.decode(self._anchor + tokens, clean_up_tokenization_spaces=False)
        return str(text).partition(_ANCHOR)[2]

    def build_vocabulary(self, size: int) -> dict[bytes, list[int]]:
        """Map each continuation's bytes to its token IDs. Skip special tokens and IDs >= `size`."""
        token_ids = {token for token in self.hf_tokenizer.get_vocab().values() if token < size}
        regular_ids = sorted(token_ids - self.special_ids)
        anchored = [[*self._anchor, token] for token in regular_ids]
        texts = self.hf_tokenizer.batch_decode(anchored, clean_up_tokenization_spaces=False)
        tokens = defaultdict(list)
        for token, text in zip(regular_ids, texts, strict=True):
            piece = text.partition(_ANCHOR)[2]
            if REPLACEMENT_CHARACTER in piece:  # the token has part of a UTF-8 character
                token_name = self.hf_tokenizer.convert_ids_to_tokens(token)
                tokens[_parse_token_bytes(token_name, piece)].append(token)
            elif piece:
                tokens[piece.encode()].append(token)
        return tokens

    def _render_chat_affixes(self, options: ChatOptions) -> list[str]:
        """Return the texts before and after a message, if the template inserts it verbatim."""
        return self._render_chat(_PROBE_MESSAGE, options).split(_PROBE_MESSAGE)

    def _render_chat(self, message: str, options: ChatOptions) -> str:
        options = options._replace(system_prompt=self._escape_special_tokens(options.system_prompt))
        return render_chat(self._template, message, self._special_tokens_map, options)

    def _encode_continuation(self, text: str) -> tuple[int, ...]:
        """Tokenize `text` as a continuation of earlier text. It must not start with a letter."""
        (anchored,) = self.encode([_ANCHOR + self._escape_special_tokens(text)])
        return tuple(anchored[len(self._anchor) :])

    def _escape_special_tokens(self, text: str) -> str:
        # One search is much faster than a replacement for each of Llama 3's 256 special tokens.
        if self._special_pattern.search(text):
            return escape_special_tokens(text, self._special_tokens)
        return text


def render_chat(
    template: str | None,
    message: str,
    special_tokens: Mapping[str, str],
    options: ChatOptions = DEFAULT_CHAT_OPTIONS,
) -> str:
    """Render `template` for one user `message`, up to the start of the reply or of its thought."""
    markers = get_thought_markers(template)
    uses_thinking_mode = options.thinking and markers == THINK_TAGS
    variables = {**special_tokens, **(_THINKING if uses_thinking_mode else _NO_THINKING)}
    chat = _apply_template(template, options.system_prompt, message, variables)
    # A template may edit the system prompt, and its default may equal it.
    is_missing = options.system_prompt not in chat
    if is_missing and chat == _apply_template(template, "", message, variables):
        raise UserError(
            "The model's chat template ignores a system message. Omit --system-prompt, and put "
            "its text in the prompt."
        )
    # Some templates always open a <think> block. Without thinking it is closed, so it stays empty.
    if chat.rstrip().endswith("<think>"):
        if not options.thinking:
            return chat + THINK_TAGS.closing
        chat = chat.rstrip().removesuffix("<think>")
    return chat + markers.opening if options.thinking else chat


def _apply_template(
    template: str | None, system_prompt: str, message: str, variables: Mapping[str, Any]
) -> str:
    if not template:
        text = f"{system_prompt}\n\n{message}" if system_prompt else message
        return f"{variables.get('bos_token', '')}{text}\n"
    from transformers.utils.chat_template_utils import render_jinja_template  # slow to import

    try:
        rendered: Any = render_jinja_template(
            [build_messages(system_prompt, message)],
            chat_template=_FROZEN_CLOCK + template,
            add_generation_prompt=True,
            **variables,
        )
    except Exception as error:  # a template's expressions can raise anything
        raise UserError(
            f"The model's chat template fails ({summarize_error(error)}). Fix it, or use another "
            "model."
        ) from error
    (chat,), _ = rendered
    return str(chat)


def _parse_token_bytes(token_name: str, decoded_text: str) -> bytes:
    """Return the bytes of a SentencePiece byte token such as "<0xE2>", or of a byte-level token."""
    if match := re.fullmatch("<0x([0-9A-F]{2})>", token_name):
        return bytes.fromhex(match[1])
    if all(character in _BYTE_BY_CHARACTER for character in token_name):
        return bytes(map(_BYTE_BY_CHARACTER.__getitem__, token_name))
    return decoded_text.encode()  # the token contains U+FFFD itself


def escape_special_tokens(text: str, special_tokens: Iterable[str]) -> str:
    """Insert a space into each of `special_tokens` in `text`, so it is tokenized as plain text."""
    for token in special_tokens:
        text = text.replace(token, f"{token[:1]} {token[1:]}")
    return text
