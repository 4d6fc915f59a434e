"""The base of engines that send text prompts, because only their server has the tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from llm_mob_local.llm.chat import DEFAULT_CHAT_OPTIONS, THINK_TAGS, ChatOptions, ThoughtMarkers
from llm_mob_local.llm.engines.server.client import NEUTRAL_SAMPLING, ServerClient, map_concurrently
from llm_mob_local.llm.grammar import FreeText, JsonString
from llm_mob_local.llm.requests import Completion, Group, Request, Sampling

_SEPARATOR = "\ud800"  # a lone surrogate, which no valid text contains


class CharacterEncoder:
    """An `Encoder` with one token per code point, for building requests without a tokenizer."""

    def __init__(self, thought_markers: ThoughtMarkers = THINK_TAGS) -> None:
        self.thought_markers = thought_markers

    def format_chat(self, message: str, options: ChatOptions = DEFAULT_CHAT_OPTIONS) -> str:
        thinking_flag = "thinking" if options.thinking else ""
        return _SEPARATOR.join([options.system_prompt, thinking_flag, message, ""])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*map(ord, text)] for text in texts]

    def encode_continuation(self, text: str) -> tuple[int, ...]:
        return tuple(map(ord, text))

    def encode_thought(self, thought: str) -> list[int]:
        return [*map(ord, thought + self.thought_markers.closing)]


class Chat(NamedTuple):
    request: Request
    options: ChatOptions
    message: str
    answer_prefix: str
    """The fixed start of the assistant's reply, after the opening marker of any thought."""

    @classmethod
    def from_request(cls, prefix: Sequence[int], request: Request) -> Chat:
        """Decode a request that was encoded with `CharacterEncoder`."""
        text = "".join(map(chr, [*prefix, *request.suffix]))
        system_prompt, thinking_flag, message, answer_prefix = text.split(_SEPARATOR, 3)
        return cls(request, ChatOptions(system_prompt, bool(thinking_flag)), message, answer_prefix)


class TextEngine(ABC):
    revision: str
    """An identifier that distinguishes served models with the same name."""
    batch_size: int
    thought_markers = THINK_TAGS

    def __init__(self, client: ServerClient, model: str) -> None:
        self.client = client
        self.model = model

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        chats = [
            Chat.from_request(group.prefix, request)
            for group in groups
            for request in group.requests
        ]
        longest_chat = max(chats, key=lambda chat: len(chat.message) + len(chat.answer_prefix))
        concurrency = self._configure_concurrency(longest_chat)

        def complete_chat(chat: Chat) -> Completion:
            with self.client.handle_parse_errors():
                return self._complete_chat(chat, sampling)

        return map_concurrently(complete_chat, chats, concurrency)

    def _configure_concurrency(self, longest_chat: Chat) -> int:
        """Return the number of chats to run concurrently."""
        return self.batch_size

    @abstractmethod
    def _complete_chat(self, chat: Chat, sampling: Sampling) -> Completion: ...

    def _build_sampling_parameters(
        self, chat: Chat, sampling: Sampling, draw_index: int
    ) -> dict[str, object]:
        return NEUTRAL_SAMPLING | {
            "repeat_penalty": 1,
            "temperature": sampling.temperature,
            "seed": sampling.derive_seed(chat.request.key, draw_index) % 2**31,
        }

    def _parse_free_text(self, free_text: FreeText | JsonString, output: str) -> str:
        """Validate `output`, and return it without its ending."""
        is_sentence = isinstance(free_text, FreeText)
        is_valid = regex.fullmatch(free_text.regex, output, partial=True)
        if not is_valid or (is_sentence and not output):
            raise self.client.build_unsupported_error("ignores the answer's grammar")
        content = free_text.extract_content(output)
        return regex.sub(r"\W+$", "", content) if is_sentence else content
