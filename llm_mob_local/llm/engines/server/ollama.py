"""The engine for Ollama, whose only decoding constraint is a JSON schema."""

import re
from typing import Any

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.server.client import ModelEntry, ServerClient
from llm_mob_local.llm.engines.server.ollama_prompt import OllamaPrompt
from llm_mob_local.llm.engines.server.schema_engine import ChatRequest, Reply, SchemaEngine

_MIN_VERSION = (0, 14)  # older releases may ignore `truncate`


class OllamaEngine(SchemaEngine):
    def __init__(self, client: ServerClient, model: ModelEntry, batch_size: int | None) -> None:
        super().__init__(client, model.id)
        self.batch_size = batch_size or 1  # Ollama's default concurrency
        with client.handle_parse_errors():
            version = client.send_request("api/version")["version"]
            if tuple(map(int, re.findall(r"\d+", version))) < _MIN_VERSION:
                raise client.build_unsupported_error(
                    f"is Ollama {version}, which may silently truncate a prompt"
                )
            tags = client.send_request("api/tags")["models"]
            (tag,) = (tag for tag in tags if tag["name"] == model.id)
            if tag.get("remote_host"):
                raise UserError(
                    f"Ollama would forward the prompts to {tag['remote_host']}, where {model.id} "
                    "runs. Set --model to a model that Ollama runs locally."
                )
            self.revision = tag["digest"]
            details = client.send_request("api/show", {"model": model.id, "verbose": True})
            self._prompt = OllamaPrompt(details, self._count_tokens)
        # Some releases reject `typical_p`, so it is sent only to override the model's value.
        self._overrides = {"typical_p": 1} if "typical_p" in details.get("parameters", "") else {}

    def _fetch_reply(self, request: ChatRequest) -> Reply:
        limits = {"num_predict": request.max_tokens, "stop": [request.stop] if request.stop else []}
        body = self._prompt.build_fields(request.message, request.options)
        body["options"] = request.sampling_parameters | self._overrides | limits
        if request.schema:
            body["format"] = request.schema
        response = self._send_request(body)
        if response["done_reason"] == "length" and response["eval_count"] < request.max_tokens:
            raise _build_context_error()
        return Reply(
            text=response["response"],
            thought=response.get("thinking") or "",
            prompt_tokens=response.get("prompt_eval_count") or 0,
            cached_tokens=response.get("prompt_eval_cached_count") or 0,  # absent in 0.24
            generated_tokens=response.get("eval_count") or 0,
        )

    def _count_tokens(self, raw_prompt: str) -> int:
        body = {"prompt": raw_prompt, "raw": True, "options": {"num_predict": 1}}
        return int(self._send_request(body)["prompt_eval_count"])

    def _send_request(self, body: dict[str, object]) -> Any:
        disabled = {"truncate": False, "shift": False, "stream": False, "think": False}
        try:
            return self.client.send_request(
                "api/generate", {"model": self.model, **disabled, **body}
            )
        except UserError as error:
            if re.search("context (length|size)", str(error)):  # Ollama's or llama.cpp's wording
                raise _build_context_error() from error
            raise


def _build_context_error() -> UserError:
    return UserError(
        "A prompt with its answer is longer than Ollama's context, and would be truncated. Raise "
        "OLLAMA_CONTEXT_LENGTH or the model's num_ctx, or lower --history."
    )
