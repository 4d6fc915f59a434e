"""The base of engines whose server accepts a chat message and a JSON schema, and no reply prefix.

A schema cannot enforce distinct items. So the model drafts the picks, and those before the first
duplicate are accepted. The next request's schema fixes them as constants and excludes them from the
other items. A final request fixes every pick, and generates the free text.

A thought cannot be the start of the reply, so it is requested first and appended to the message.
"""

import json
import re
from abc import abstractmethod
from typing import Any, NamedTuple

from pydantic_core import from_json

from llm_mob_local.llm.chat import ChatOptions
from llm_mob_local.llm.engines.server.text_prompts import Chat, TextEngine
from llm_mob_local.llm.grammar import FreeText, Grammar, JsonString, OpenText
from llm_mob_local.llm.requests import Completion, Sampling

_MAX_TOKENS_PER_PICK = 48  # beyond its own text: the whitespace that a server's grammar allows
_TOKENS_BEFORE_TEXT = 8  # the free text's JSON key and fixed prefix
_THOUGHT_INSTRUCTION = "\n\nBefore you answer, reason step by step in plain prose."
_THOUGHT_QUOTATION = "\n\nYour reasoning so far:\n{thought}\n\nNow give your answer."


class ChatRequest(NamedTuple):
    message: str
    options: ChatOptions
    sampling_parameters: dict[str, object]
    max_tokens: int
    schema: dict[str, object] | None = None
    stop: str = ""


class Reply(NamedTuple):
    text: str
    thought: str
    """The part of the output that the server identified as reasoning."""
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int


class SchemaEngine(TextEngine):
    @abstractmethod
    def _fetch_reply(self, request: ChatRequest) -> Reply: ...

    def _complete_chat(self, chat: Chat, sampling: Sampling) -> Completion:
        chat = self._move_thought_to_message(chat)
        free_text = chat.request.grammar.free_text
        if isinstance(free_text, OpenText):
            text, replies = self._generate_open_text(chat, free_text, sampling)
        else:
            text, replies = self._generate_json(chat, free_text, sampling)
        return Completion(
            chat.request.key,
            text,
            replies[0].prompt_tokens,
            replies[0].cached_tokens,
            replies[-1].generated_tokens,
        )

    def _move_thought_to_message(self, chat: Chat) -> Chat:
        """Afterwards, `options.thinking` is set only if the request is for the thought itself."""
        if not chat.options.thinking:
            return chat
        thought, closing, answer_prefix = chat.answer_prefix.partition(self.thought_markers.closing)
        if not closing:
            return chat._replace(message=chat.message + _THOUGHT_INSTRUCTION)
        message = chat.message + _THOUGHT_QUOTATION.format(thought=thought)
        return Chat(chat.request, chat.options._replace(thinking=False), message, answer_prefix)

    def _generate_open_text(
        self, chat: Chat, open_text: OpenText, sampling: Sampling
    ) -> tuple[str, list[Reply]]:
        parameters = self._build_sampling_parameters(chat, sampling, 0)
        reply = self._fetch_reply(
            ChatRequest(chat.message, chat.options, parameters, open_text.max_tokens)
        )
        text = reply.text
        if chat.options.thinking:
            opening_tag = self.thought_markers.opening.strip()
            text = reply.thought or text.lstrip().removeprefix(opening_tag)
        return open_text.extract_content(text), [reply]

    def _generate_json(
        self, chat: Chat, free_text: FreeText | JsonString, sampling: Sampling
    ) -> tuple[str, list[Reply]]:
        grammar = chat.request.grammar
        schema = _AnswerSchema(grammar, chat.answer_prefix)
        picks: list[str] = []
        replies: list[Reply] = []

        def request_json(max_tokens: int, stop: str = "") -> Any:
            parameters = self._build_sampling_parameters(chat, sampling, len(replies))
            request = ChatRequest(
                chat.message, chat.options, parameters, max_tokens, schema.build_schema(picks), stop
            )
            replies.append(self._fetch_reply(request))
            try:
                return from_json(replies[-1].text + stop, allow_partial="trailing-strings")
            except ValueError as error:
                raise self.client.build_unsupported_error("ignores the answer's schema") from error

        slot_count = len(grammar.slots)
        while len(picks) < slot_count:
            draft = schema.extract_picks(request_json(schema.max_draft_tokens, schema.stop))
            fixed_count = len(picks)
            for pick in draft[fixed_count:slot_count]:
                if pick in picks or pick not in grammar.choices:
                    break
                picks.append(pick)
            if draft[:fixed_count] != picks[:fixed_count] or len(picks) == fixed_count:
                raise self.client.build_unsupported_error("ignores the answer's schema")
        text = ""
        if schema.has_text:
            picks_length = replies[-1].generated_tokens if replies else 0
            answer = request_json(picks_length + _TOKENS_BEFORE_TEXT + free_text.max_tokens)
            text = self._parse_free_text(free_text, schema.extract_text(answer))
        return grammar.format_answer(picks, text), replies


class _AnswerSchema:
    """A grammar as a JSON object with optional parts: constant fields, picks and free text."""

    def __init__(self, grammar: Grammar, answer_prefix: str) -> None:
        self._grammar = grammar
        free_text = grammar.free_text
        self.has_text = not isinstance(free_text, FreeText) or bool(free_text.pattern)
        self._constants = {}
        self._picks_key = None
        self._is_list = False
        self._text_key = "answer"
        self._text_prefix = answer_prefix
        if match := re.fullmatch(r'\{"(\w+)": "(.*)', answer_prefix):
            self._text_key, self._text_prefix = match.groups()
        if grammar.slots:
            example = json.loads(grammar.format_answer(grammar.choices[: len(grammar.slots)], ""))
            if self.has_text:
                self._text_key, text = example.popitem()
                self._text_prefix = text.removesuffix(free_text.ending[0])
            self._picks_key, picks = example.popitem()
            self._constants = example
            self._is_list = isinstance(picks, list)
        self.stop = "]" if self._is_list and self.has_text else ""
        """The stop string that ends a draft after its last pick."""

    @property
    def max_draft_tokens(self) -> int:
        """An upper bound, with one token for each byte of the fixed text and of the picks."""
        slots = self._grammar.slots
        choice_length = max(len(choice.encode()) for choice in self._grammar.choices)
        picks_length = (_MAX_TOKENS_PER_PICK + choice_length) * (len(slots) + 1)
        return len(slots[0].before.encode()) + picks_length

    def build_schema(self, picks: list[str]) -> dict[str, object]:
        """Return the JSON schema of answers whose first picks are `picks`."""
        grammar = self._grammar
        properties: dict[str, object] = {
            key: {"const": value} for key, value in self._constants.items()
        }
        if self._picks_key:
            count = len(grammar.slots)
            unpicked = [self._parse_pick(pick) for pick in grammar.choices if pick not in picks]
            items: list[object] = [{"const": self._parse_pick(pick)} for pick in picks]
            items += [{"enum": unpicked}] * (count - len(picks))
            array = {"type": "array", "prefixItems": items, "minItems": count, "maxItems": count}
            properties[self._picks_key] = array if self._is_list else items[0]
        if isinstance(free_text := grammar.free_text, JsonString):
            properties[self._text_key] = {"type": "string"}
        elif isinstance(free_text, FreeText) and self.has_text:
            pattern = f"^{self._text_prefix}{free_text.pattern}[{free_text.ending[0]}]$"
            properties[self._text_key] = {"type": "string", "pattern": pattern}
        return {
            "type": "object",
            "properties": properties,
            "required": [*properties],
            "additionalProperties": False,
        }

    def extract_picks(self, answer: Any) -> list[str]:
        value = answer[self._picks_key]
        if self._is_list:
            return [json.dumps(item, ensure_ascii=False) for item in value]
        return [str(value)]

    def extract_text(self, answer: Any) -> str:
        """Return the free text as JSON. It is empty if the token limit was reached before it."""
        text = answer.get(self._text_key, "").removeprefix(self._text_prefix)
        return json.dumps(text, ensure_ascii=False)[1:-1]

    def _parse_pick(self, pick: str) -> object:
        """A list's picks are JSON values, and a single pick is a string's content."""
        return json.loads(pick) if self._is_list else pick
