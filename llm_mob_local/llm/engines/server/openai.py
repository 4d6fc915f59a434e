"""The engine for any server that implements OpenAI's chat completions with JSON schemas."""

import re

from llm_mob_local.llm.chat import build_messages
from llm_mob_local.llm.engines.server.client import ModelEntry, ServerClient
from llm_mob_local.llm.engines.server.schema_engine import ChatRequest, Reply, SchemaEngine
from llm_mob_local.llm.tokenizer import escape_special_tokens
from llm_mob_local.storage.files import compute_sha256

DEFAULT_CONCURRENCY = 4
# Servers disagree on the names and neutral values of all others, such as `top_k`.
_STANDARD_PARAMETERS = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")
# The API does not list a model's special tokens, so these common forms are escaped.
_SPECIAL_TOKEN = re.compile(r"<\|[^\s|]+\|>|</?s>|<\w+_of_\w+>|\[/?INST\]")


class OpenAiEngine(SchemaEngine):
    def __init__(self, client: ServerClient, model: ModelEntry, batch_size: int | None) -> None:
        super().__init__(client, model.id)
        self.batch_size = batch_size or DEFAULT_CONCURRENCY
        self.revision = compute_sha256(f"{model.id} {model.root}".encode())

    def _fetch_reply(self, request: ChatRequest) -> Reply:
        texts = map(_escape_markup, (request.options.system_prompt, request.message))
        body = {
            "model": self.model,
            "messages": build_messages(*texts),
            "max_tokens": request.max_tokens,
            "chat_template_kwargs": {"enable_thinking": request.options.thinking},
            **{name: request.sampling_parameters[name] for name in _STANDARD_PARAMETERS},
        }
        if request.stop:
            body["stop"] = [request.stop]
        if request.schema:
            json_schema = {"name": "answer", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        response = self.client.send_request("v1/chat/completions", body)
        (choice,) = response["choices"]
        message, usage = choice["message"], response["usage"]
        return Reply(
            text=message["content"] or "",
            thought=message.get("reasoning_content") or message.get("reasoning") or "",
            prompt_tokens=usage["prompt_tokens"],
            cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            generated_tokens=usage["completion_tokens"],
        )


def _escape_markup(text: str) -> str:
    return escape_special_tokens(text, {*_SPECIAL_TOKEN.findall(text)})
