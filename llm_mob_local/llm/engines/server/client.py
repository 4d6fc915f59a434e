"""An HTTP client for an inference server. It uses no proxy and follows no redirect."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal

import urllib3
from pydantic import BaseModel

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.options import API_KEY_VARIABLE

# These override the sampling defaults of a server or its model, so only the temperature applies.
NEUTRAL_SAMPLING = {
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
TIMEOUT = urllib3.Timeout(connect=10, read=300)
RETRIES = urllib3.Retry(
    total=8,
    connect=2,
    read=2,
    redirect=False,
    allowed_methods=None,  # every request is idempotent
    status_forcelist=[429, *range(500, 600)],
    backoff_factor=0.5,
    backoff_jitter=0.5,
    raise_on_status=False,
)


class ModelEntry(BaseModel):
    """An entry of /v1/models, which every supported server implements."""

    id: str
    owned_by: str = ""
    root: str | None = None
    """vLLM only: the Hub ID or directory that it loaded."""
    parent: str | None = None
    """vLLM only: the base model, if this entry is a LoRA adapter."""
    aliases: list[str] = []
    meta: dict[str, Any] = {}
    """llama.cpp only, like `aliases`."""


class ServerClient:
    def __init__(self, url: str) -> None:
        self.url = url
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise UserError(f"{API_KEY_VARIABLE} must contain only printable ASCII characters.")
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        self._pool = urllib3.PoolManager(1, headers, maxsize=256, timeout=TIMEOUT, retries=RETRIES)
        with self.handle_parse_errors():
            entries = self.send_request("v1/models")["data"] or ()
            self.models = [ModelEntry(**entry) for entry in entries]
        if not self.models:
            raise UserError(f"The server at {url} has no model. Load one, and try again.")

    @cached_property
    def server_type(self) -> Literal["vLLM", "llama.cpp", "Ollama", "an OpenAI-compatible server"]:
        first_model = self.models[0]
        if first_model.owned_by == "llamacpp":
            if self._has_endpoint("props"):  # a gateway may forward only /v1
                return "llama.cpp"
        elif first_model.root:
            if first_model.owned_by in ("", "vllm"):  # SGLang has `root` too
                return "vLLM"
        elif self._has_endpoint("api/version", "version"):
            return "Ollama"
        return "an OpenAI-compatible server"

    def find_model(self, name: str) -> ModelEntry:
        """Look up `name`. A GGUF file's directory and Ollama's ":latest" tag are optional."""
        basename = Path(name).name if name.endswith(".gguf") else name
        for candidate in (name, f"{name}:latest", basename):
            for model in self.models:
                if candidate in (model.id, *model.aliases, Path(model.id).name):
                    return model
        served_names = ", ".join(model.root or model.id for model in self.models)
        raise UserError(
            f"The server at {self.url} has {served_names}, and not {name}. "
            "Set --model to a served model."
        )

    @contextmanager
    def handle_parse_errors(self) -> Iterator[None]:
        """Convert the exceptions raised by parsing a malformed response to `UserError`."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.build_unsupported_error("returns responses in an unknown format") from error

    def build_unsupported_error(self, reason: str) -> UserError:
        return UserError(
            f"The server at {self.url} {reason}. Use vLLM 0.32 or later, Ollama 0.14 or later, "
            "a recent llama-server, or an OpenAI-compatible server that enforces JSON schemas."
        )

    def send_request(self, path: str, body: object = None) -> Any:
        """POST `body` as JSON, or GET if it is None. Return the decoded JSON response."""
        response = self._fetch_response(path, body)
        if response.status != 200:
            raise self._build_status_error(response)
        try:
            return response.json()
        except ValueError as error:
            raise self.build_unsupported_error("does not return JSON") from error

    def _has_endpoint(self, path: str, key: str = "") -> bool:
        """`key` must occur in the response, for servers that answer any path with HTTP 200."""
        response = self._fetch_response(path)
        if response.status in RETRIES.status_forcelist:
            raise self._build_status_error(response)
        return response.status == 200 and (not key or f'"{key}"'.encode() in response.data)

    def _fetch_response(self, path: str, body: object = None) -> urllib3.BaseHTTPResponse:
        method = "GET" if body is None else "POST"
        try:
            return self._pool.request(method, f"{self.url}/{path}", json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise UserError(
                f"No response from {self.url} "
                f"({summarize_error(getattr(error, 'reason', error))}). Check --url and the "
                "server, then run the same command to resume."
            ) from error

    def _build_status_error(self, response: urllib3.BaseHTTPResponse) -> UserError:
        if response.status in (401, 403):
            return UserError(
                f"The server at {self.url} requires a valid API key. Set {API_KEY_VARIABLE}."
            )
        message = response.data.decode(errors="replace")
        if self._api_key:
            message = message.replace(self._api_key, "…")
        message = " ".join(message.split())[:300]
        return UserError(
            f"The server at {self.url} returned HTTP {response.status} ({message}). Check --url "
            "and the server, then run the same command to resume."
        )


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield results in order of completion. The threads are daemons, so Ctrl-C does not block."""
    with ThreadPool(thread_count) as pool:
        yield from pool.imap_unordered(function, items)
