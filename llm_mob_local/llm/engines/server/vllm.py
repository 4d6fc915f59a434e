"""The engine for a vLLM server. Every response is validated against its constraint."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import regex

from llm_mob_local.errors import UserError
from llm_mob_local.llm.adapter import LoraAdapter, hash_adapter
from llm_mob_local.llm.catalog import ModelSpec, read_catalog, resolve_model
from llm_mob_local.llm.engines.server.client import NEUTRAL_SAMPLING, ServerClient, map_concurrently
from llm_mob_local.llm.engines.server.vllm_drafts import DraftState
from llm_mob_local.llm.grammar import PartialAnswer
from llm_mob_local.llm.requests import (
    Completion,
    Group,
    Probe,
    ProbedText,
    ProbeLogits,
    Request,
    Sampling,
)
from llm_mob_local.llm.tokenizer import Tokenizer

DEFAULT_CONCURRENCY = 32


class _Response(NamedTuple):
    tokens: list[int]
    logprobs: list[dict[int, float]]
    """For each position, the requested log-probabilities by token ID."""
    cached_tokens: int


def resolve_served_model(client: ServerClient, model: str) -> tuple[str, ModelSpec]:
    """Return the served name of `model`, and a spec from which its tokenizer can be loaded."""
    with suppress(UserError):
        spec = resolve_model(model)
        for entry in client.models:
            if _is_same_model(spec, f"{entry.id}/{entry.root}"):
                return entry.id, spec
    entry = client.find_model(model)
    root = entry.root or entry.id
    for spec in read_catalog().values():
        if _is_same_model(spec, root):
            return entry.id, spec
    if Path(root).is_absolute() and not Path(root).is_dir():
        raise UserError(
            f"The server loaded {root}, which is not on this machine. Set --model to a directory "
            "or a Hub ID with the same name, to provide the tokenizer."
        )
    return entry.id, resolve_model(root)


def find_served_adapter(client: ServerClient, base_name: str, adapter: LoraAdapter) -> str:
    """Return the served name of `adapter`, or raise an error with the options that serve it.

    A client cannot read a server's weights, so the name must contain the hash of the files.
    """
    max_rank = adapter.get_vllm_rank()
    name = f"lora-{hash_adapter(adapter.directory)[:12]}"
    if not any(entry.id == name and entry.parent == base_name for entry in client.models):
        module = shlex.quote(f"{name}={adapter.directory}")
        raise UserError(
            f"The server at {client.url} does not serve this adapter under the name {name}, which "
            "is the hash of its files. Copy the adapter to the server, and restart it with\n\n"
            f"    vllm serve ... --enable-lora --max-lora-rank {max_rank} --lora-modules {module}"
        )
    return name


def _is_same_model(spec: ModelSpec, served_path: str) -> bool:
    """Compare names. `served_path` may be in the Hub cache, and "Meta-Llama" equals "Llama"."""
    names = served_path.lower().replace("meta-llama", "llama").replace("--", "/").split("/")
    return Path(spec.source).name.lower().replace("meta-llama", "llama") in names


class VllmServerEngine:
    batch_tokens = 8192

    def __init__(
        self, client: ServerClient, model: str, tokenizer: Tokenizer, batch_size: int | None
    ) -> None:
        self.client = client
        self.model = model
        self.tokenizer = tokenizer
        self.batch_size = batch_size or DEFAULT_CONCURRENCY

    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        pairs = [(request, group.prefix) for group in groups for request in group.requests]
        return map_concurrently(
            lambda pair: self._complete_request(*pair, sampling), pairs, self.batch_size
        )

    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        probes = [(text, probe) for text in texts for probe in text.probes]
        results = map_concurrently(
            lambda index: (index, *self._score_probe(*probes[index])),
            range(len(probes)),
            self.batch_size,
        )
        _, logits, cached_counts = zip(*sorted(results), strict=True)
        return ProbeLogits([*logits], sum(probe.length for _, probe in probes), sum(cached_counts))

    def _complete_request(
        self, request: Request, prefix: Sequence[int], sampling: Sampling
    ) -> Completion:
        answer = PartialAnswer(request.grammar, self.tokenizer)
        draft = DraftState(request, prefix, answer)
        while not answer.is_done:
            parameters = draft.prepare_request(sampling)
            response = self._send_request(draft.prompt, **parameters)
            tokens = response.tokens
            if not (tokens and {*tokens} <= {*parameters.get("allowed_token_ids", tokens)}):
                raise self.client.build_unsupported_error("ignores allowed_token_ids")
            if draft.cached_tokens is None:
                draft.cached_tokens = response.cached_tokens
            rankings = [sorted(row, key=row.__getitem__, reverse=True) for row in response.logprobs]
            for token, top_tokens in zip(tokens, rankings or repeat(()), strict=False):
                if not draft.accept_token(token, top_tokens):
                    break
            if draft.is_in_free_text:
                if not _has_valid_free_text(answer):
                    raise self.client.build_unsupported_error("ignores structured_outputs")
                break
        return draft.build_completion()

    def _score_probe(self, text: ProbedText, probe: Probe) -> tuple[list[float], int]:
        """Return the log-probabilities of `probe.tokens`, and the number of cached tokens."""
        response = self._send_request(
            [*text.tokens[: probe.length]],
            max_tokens=1,
            temperature=0,
            logprobs=1,
            logprob_token_ids=[*probe.tokens],
        )
        try:
            logprobs = [float(response.logprobs[0][token]) for token in probe.tokens]
        except (LookupError, TypeError) as error:
            raise self.client.build_unsupported_error("ignores logprob_token_ids") from error
        return logprobs, response.cached_tokens

    def _send_request(self, prompt: list[int], **parameters: Any) -> _Response:
        body = {
            "model": self.model,
            "prompt": prompt,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **parameters,
            **NEUTRAL_SAMPLING,
            "repetition_penalty": 1,
        }
        response = self.client.send_request("v1/completions", body)
        try:
            (choice,) = response["choices"]
            top_logprobs = (choice.get("logprobs") or {}).get("top_logprobs") or []
            details = (response.get("usage") or {}).get("prompt_tokens_details") or {}
            return _Response(
                tokens=[int(token) for token in choice["token_ids"]],
                logprobs=[_parse_logprobs(row) for row in top_logprobs],
                cached_tokens=int(details.get("cached_tokens") or 0),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise self.client.build_unsupported_error("does not return token IDs") from error


def _parse_logprobs(row: dict[str, float]) -> dict[int, float]:
    return {int(token.removeprefix("token_id:")): logprob for token, logprob in row.items()}


def _has_valid_free_text(answer: PartialAnswer) -> bool:
    pattern = answer.grammar.free_text.regex
    if pattern is None:
        return True
    return answer.is_done and bool(regex.fullmatch(pattern, answer.free_text, partial=True))
