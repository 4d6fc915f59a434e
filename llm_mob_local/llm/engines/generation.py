"""The host-side decoding state of one request, shared by all in-process engines."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.ngram import NgramProposer
from llm_mob_local.llm.grammar import PartialAnswer
from llm_mob_local.llm.requests import Completion, Request, Sampling
from llm_mob_local.llm.tokenizer import Tokenizer

END = -1


@dataclass(frozen=True, slots=True)
class Constraint:
    """A request's grammar and sampling settings, in the form of `GrammarLogitsProcessor`."""

    choice_tokens: NDArray[np.int32]
    """[slot types, tokens, choices]: each choice's token IDs, terminated and padded by `END`.
    Slot type 0 is empty, and represents the free text."""
    slot_types: NDArray[np.int32]
    """The type of each pick's slot, followed by 0."""
    regex: str | None
    """None allows every token after the picks."""
    max_tokens: int
    temperature: float
    seed: int


class Generation:
    """A request and its answer. The answer's first `opening_length` tokens are forced, so they
    are appended to the prompt. The engine's output starts after them."""

    def __init__(self, prefix: Sequence[int], request: Request, tokenizer: Tokenizer) -> None:
        self.prefix = prefix
        self.request = request
        self.answer = PartialAnswer(request.grammar, tokenizer)
        self.opening_length = len(self.answer.tokens)

    @property
    def prompt(self) -> list[int]:
        opening = self.answer.tokens[: self.opening_length]
        return [*self.prefix, *self.request.suffix, *opening]

    def build_constraint(self, sampling: Sampling) -> Constraint:
        """Return the initial constraint. Call this before appending any token."""
        slots = self.answer.remaining_choice_tokens
        grammar = self.request.grammar
        distinct_slots = {id(slot): slot for slot in slots}
        type_by_id = {slot_id: index for index, slot_id in enumerate(distinct_slots, start=1)}
        tables = [[*zip_longest(*slot.values(), fillvalue=END)] for slot in distinct_slots.values()]
        depth = max(map(len, tables), default=0) + 1
        shape = len(tables) + 1, depth, len(grammar.choices) or 1
        choice_tokens = np.full(shape, END, dtype=np.int32)
        for slot_type, table in enumerate(tables, start=1):
            choice_tokens[slot_type, : len(table)] = table
        picks_length = self.answer.max_picks_length - self.opening_length
        return Constraint(
            choice_tokens=choice_tokens,
            slot_types=np.array([*(type_by_id[id(slot)] for slot in slots), 0], dtype=np.int32),
            regex=grammar.free_text.regex,
            max_tokens=picks_length + grammar.free_text.max_tokens,
            temperature=sampling.temperature,
            seed=sampling.derive_seed(self.request.key, 0),
        )

    def append_token(self, token: int, proposer: NgramProposer | None = None) -> None:
        """Append a sampled token, and any tokens that it forces. `proposer` records free text."""
        allowed_tokens = self.answer.allowed_tokens
        if allowed_tokens and token not in allowed_tokens:
            raise UserError(
                f"The engine sampled token {token}, which the grammar does not allow. The logits "
                "probably contain NaN or Inf. Try another --dtype."
            )
        self.answer.append_token(token)
        if proposer and not allowed_tokens:
            proposer.record_last_token(self.answer.tokens)

    def consume_output(self, output: Sequence[int], proposer: NgramProposer | None = None) -> None:
        """Append the new tokens of `output`: the engine's full output, including forced tokens."""
        answer = self.answer
        while not answer.is_done and (index := len(answer.tokens) - self.opening_length) < len(
            output
        ):
            self.append_token(output[index], proposer)

    def propose_draft(self, proposer: NgramProposer, max_count: int) -> list[int]:
        """Return up to `max_count` likely tokens of free text to follow `answer.tokens`."""
        if self.answer.allowed_tokens or self.answer.is_done:
            return []
        return proposer.propose_tokens(self.answer.tokens, max_count)

    def build_completion(self, cached_tokens: int) -> Completion:
        prompt_tokens = len(self.prefix) + len(self.request.suffix)
        return Completion(
            self.request.key,
            self.answer.text,
            prompt_tokens,
            min(cached_tokens, prompt_tokens),
            len(self.answer.tokens),
        )
