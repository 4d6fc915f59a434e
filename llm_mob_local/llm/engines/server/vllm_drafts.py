"""Enforce a grammar on a vLLM server with request parameters only, by rejection sampling.

The model drafts the picks, and each token is validated in order. At the first invalid token, the
rest of the draft is discarded and an allowed token is substituted. A new request continues from
there, using the prefix cache. Accepting an allowed token, and otherwise resampling among the
allowed ones, gives exactly the distribution of a logit mask. A final request generates the free
text under its regex.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llm_mob_local.llm.grammar import OpenText, PartialAnswer
from llm_mob_local.llm.requests import Completion, Request, Sampling

# vLLM's limits for a request
MAX_ALLOWED_TOKEN_IDS = 1024
MAX_LOGPROBS = 20


@dataclass
class DraftState:
    """The state of one `Request` across the HTTP requests that generate its answer."""

    request: Request
    prefix: Sequence[int]
    answer: PartialAnswer
    is_in_free_text: bool = False
    position: int = 0
    """The index in `answer.tokens` of vLLM's next token. Forced tokens may already be there."""
    needs_resampling: bool = False
    """Whether a draft token was rejected, and no allowed token has replaced it yet."""
    request_count: int = 0
    cached_tokens: int | None = None

    @property
    def prompt(self) -> list[int]:
        return [*self.prefix, *self.request.suffix, *self.answer.tokens]

    def accept_token(self, token: int, top_tokens: Sequence[int]) -> bool:
        """Append `token` or a substitute. Return whether the response's next token is usable.

        `top_tokens` are the most probable tokens in descending order, or empty if `temperature` is
        above 0. The first allowed one is what a mask would select, which saves a request.
        """
        answer = self.answer
        index = self.position
        self.position += 1
        if self.is_in_free_text:
            answer.append_token(token)
            return not answer.is_done
        if index == len(answer.tokens):
            candidates = (token, *top_tokens)
            allowed = next(filter(answer.allowed_tokens.__contains__, candidates), None)
            if allowed is None:
                self.needs_resampling = True
                return False
            answer.append_token(allowed)
        return token == answer.tokens[index] and bool(answer.allowed_tokens)

    def prepare_request(self, sampling: Sampling) -> dict[str, Any]:
        """Reset the per-request state, and return the next HTTP request's sampling parameters."""
        answer = self.answer
        needs_resampling = self.needs_resampling
        self.needs_resampling = False
        self.position = len(answer.tokens)
        self.is_in_free_text = not answer.allowed_tokens
        self.request_count += 1
        parameters: dict[str, Any] = {
            "temperature": sampling.temperature,
            "seed": sampling.derive_seed(self.request.key, self.request_count),
        }
        if self.is_in_free_text:
            free_text = self.request.grammar.free_text
            parameters["max_tokens"] = free_text.max_tokens
            if isinstance(free_text, OpenText):
                return parameters | {"stop": [free_text.stop] if free_text.stop else []}
            return parameters | {"structured_outputs": {"regex": free_text.regex}}
        if needs_resampling or len(vocabulary := answer.pick_vocabulary) > MAX_ALLOWED_TOKEN_IDS:
            return parameters | {"allowed_token_ids": answer.allowed_tokens, "max_tokens": 1}
        return parameters | {
            "allowed_token_ids": vocabulary,
            "max_tokens": answer.max_picks_length - len(answer.tokens),
            "logprobs": None if sampling.temperature else MAX_LOGPROBS,
        }

    def build_completion(self) -> Completion:
        return Completion(
            self.request.key,
            self.answer.text,
            prompt_tokens=len(self.prefix) + len(self.request.suffix),
            cached_tokens=self.cached_tokens or 0,
            generated_tokens=len(self.answer.tokens),
        )
