"""The engine for llama-server. Each pick is a request, with a grammar of the remaining choices."""

import json
import re
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlencode

from llm_mob_local.errors import UserError
from llm_mob_local.llm.chat import get_thought_markers
from llm_mob_local.llm.engines.server.client import ModelEntry, ServerClient
from llm_mob_local.llm.engines.server.text_prompts import CharacterEncoder, Chat, TextEngine
from llm_mob_local.llm.grammar import JsonString, OpenText
from llm_mob_local.llm.requests import Completion, Sampling
from llm_mob_local.llm.tokenizer import escape_special_tokens, render_chat
from llm_mob_local.storage.files import compute_sha256

_REGEX_PART = re.compile(
    r"(?P<operator>\[[^]]+\]|\{[\d,]+\}|[()|?*+])|\\?(?P<literal>.)", re.DOTALL
)


class LlamaCppEngine(TextEngine):
    def __init__(self, client: ServerClient, model: ModelEntry, batch_size: int | None) -> None:
        super().__init__(client, model.id)
        with client.handle_parse_errors():
            properties = client.send_request(f"props?{urlencode({'model': model.id})}")
            self._context_length: int = properties["default_generation_settings"]["n_ctx"]
            self._template = properties["chat_template"]
            slot_count = properties["total_slots"]
            self._special_tokens = {name: properties[name] for name in ("bos_token", "eos_token")}
            self._adds_bos = bool(self._tokenize_text("", add_special=True))
        self.thought_markers = get_thought_markers(self._template)
        sizes = [model.meta.get(name) for name in ("n_vocab", "n_params", "size")]
        self.revision = compute_sha256(json.dumps([model.id, sizes, self._template]).encode())
        self.batch_size = min(batch_size or slot_count, slot_count)
        # All requests of one answer use the same server slot, so that they reuse its KV cache.
        self._free_slot_ids = SimpleQueue[int]()

    def _configure_concurrency(self, longest_chat: Chat) -> int:
        """Enable as many server slots as fit in the context, which the slots may share."""
        prompt_tokens = self._tokenize_text(self._render_prompt(longest_chat), add_special=True)
        answer_length = longest_chat.request.grammar.count_max_tokens(CharacterEncoder())
        max_length = len(prompt_tokens) + answer_length
        if max_length > self._context_length:
            raise self._build_context_error()
        concurrency = min(self.batch_size, self._context_length // max_length)
        self._free_slot_ids = SimpleQueue()
        for slot_id in range(concurrency):
            self._free_slot_ids.put(slot_id)
        return concurrency

    def _complete_chat(self, chat: Chat, sampling: Sampling) -> Completion:
        slot_id = self._free_slot_ids.get()
        try:
            return self._complete_in_slot(slot_id, chat, sampling)
        finally:
            self._free_slot_ids.put(slot_id)

    def _complete_in_slot(self, slot_id: int, chat: Chat, sampling: Sampling) -> Completion:
        grammar = chat.request.grammar
        prompt = self._render_prompt(chat)
        text = ""
        responses: list[Any] = []

        def generate_text(rule: str, max_tokens: int, stop: str = "") -> str:
            stop_strings = [stop] if stop else []
            body = {
                "prompt": prompt + text,
                "grammar": f"root ::= {rule}" if rule else "",
                "n_predict": max_tokens,
                **self._build_sampling_parameters(chat, sampling, len(responses)),
                "samplers": ["temperature"],
                "mirostat": 0,
                "stop": stop_strings,
                "preserved_tokens": stop_strings,  # a special token is otherwise not decoded
                "id_slot": slot_id,
            }
            response = self._send_request("completion", body)
            responses.append(response)
            if response["truncated"]:
                raise self._build_context_error()
            return str(response["content"])

        choices = [*grammar.choices]
        for slot in grammar.slots:
            fixed_text = slot.before.rstrip()  # a space belongs to the token after it
            whitespace = slot.before[len(fixed_text) :]
            text += fixed_text
            choice_by_text = {whitespace + choice + slot.after: choice for choice in choices}
            max_tokens = max(len(choice.encode()) for choice in choice_by_text) + 1
            output = generate_text(_format_alternatives(choice_by_text), max_tokens)
            if output not in choice_by_text:
                raise self.client.build_unsupported_error("ignores the answer's grammar")
            choices.remove(choice_by_text[output])
            text += output
        free_text = grammar.free_text
        if isinstance(free_text, OpenText):
            text += free_text.extract_content(
                generate_text("", free_text.max_tokens, free_text.stop)
            )
        elif isinstance(free_text, JsonString) or free_text.pattern:
            output = generate_text(_convert_to_gbnf(free_text.regex), free_text.max_tokens)
            text += self._parse_free_text(free_text, output)
        return Completion(
            chat.request.key,
            text + free_text.ending,
            prompt_tokens=responses[0]["tokens_evaluated"],
            cached_tokens=responses[0]["timings"]["cache_n"],
            generated_tokens=sum(response["tokens_predicted"] for response in responses),
        )

    def _render_prompt(self, chat: Chat) -> str:
        """Apply the chat template here, because the server would insert the current date."""
        system_prompt = self._escape_special_tokens(chat.options.system_prompt)
        prompt = render_chat(
            self._template,
            self._escape_special_tokens(chat.message),
            self._special_tokens,
            chat.options._replace(system_prompt=system_prompt),
        )
        if self._adds_bos:
            prompt = prompt.removeprefix(self._special_tokens["bos_token"])
        return prompt + chat.answer_prefix

    def _escape_special_tokens(self, text: str) -> str:
        if not text:
            return text
        parsed_tokens = self._tokenize_text(text, parse_special=True)
        literal_tokens = self._tokenize_text(text, parse_special=False)
        special_tokens = {
            token["piece"]
            for token in parsed_tokens
            if token not in literal_tokens and _is_markup(token)
        }
        return escape_special_tokens(text, special_tokens)

    def _tokenize_text(self, text: str, **options: bool) -> list[dict[str, Any]]:
        with self.client.handle_parse_errors():
            body = {"content": text, "with_pieces": True, **options}
            return list(self._send_request("tokenize", body)["tokens"])

    def _send_request(self, path: str, body: dict[str, Any]) -> Any:
        return self.client.send_request(path, {"model": self.model, **body})

    def _build_context_error(self) -> UserError:
        return UserError(
            "A prompt with its answer is longer than the server's context of "
            f"{self._context_length:,} tokens. Start llama-server with a larger --ctx-size, or "
            "lower --history."
        )


def _convert_to_gbnf(pattern: str) -> str:
    """Quote the literals of a regular expression. GBNF has the same operators."""
    parts = _REGEX_PART.finditer(pattern)
    return " ".join(part["operator"] or _format_alternatives([part["literal"]]) for part in parts)


def _format_alternatives(texts: Iterable[str]) -> str:
    return " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)


def _is_markup(token: dict[str, Any]) -> bool:
    """Distinguish a special token from its neighbours, whose tokenization can also differ."""
    return isinstance(token["piece"], str) and token["piece"].startswith(("<", "["))
