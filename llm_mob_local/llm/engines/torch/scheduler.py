"""Continuous batching: which requests run in a step, and which of their tokens it computes."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from llm_mob_local.llm.engines.generation import Constraint, Generation
from llm_mob_local.llm.engines.ngram import NgramProposer
from llm_mob_local.llm.engines.torch.attention.base import ExtendInput, IntArray, PrefillInput
from llm_mob_local.llm.engines.torch.kv_cache import KVCache
from llm_mob_local.llm.requests import Completion, Sampling, get_common_prefix_length

MAX_DECODE_TOKENS = 6  # for one sequence in a step: forced tokens and drafts included


class Batch(NamedTuple):
    """One step's work. Each array has one entry for each sequence."""

    prefills: list[PrefillInput]
    """New prefixes, to be computed first and in order."""
    constraints: dict[int, Constraint]
    """Those of new sequences, by index."""
    tokens: list[int]
    extend: ExtendInput
    indices: IntArray
    output_lengths: IntArray
    """The tokens after the answer's opening, up to the last of this step."""
    logit_counts: IntArray
    """How many of the last tokens need logits."""


class _Prefix(NamedTuple):
    tokens: Sequence[int]
    slot: int


@dataclass(eq=False, slots=True)
class _Sequence:
    generation: Generation
    prefix: _Prefix
    index: int
    """In the logits processor. It never changes, whereas `slot` can."""
    slot: int
    prompt: list[int]
    """The suffix, and the answer's opening."""
    computed_count: int
    """The tokens after the prefix whose keys and values are in the slot."""
    cached_tokens: int
    draft: list[int] = field(default_factory=list)
    logit_count: int = 0


class Scheduler:
    def __init__(
        self,
        generations: Iterable[Generation],
        sampling: Sampling,
        cache: KVCache,
        proposer: NgramProposer,
        prompt_token_budget: int,
    ) -> None:
        """Requests join a step until their prompts reach `prompt_token_budget`."""
        self._generations = iter(generations)
        self._sampling = sampling
        self._cache = cache
        self._proposer = proposer
        self._prompt_token_budget = prompt_token_budget
        self._next_generation = next(self._generations, None)
        self._running: list[_Sequence] = []
        self._by_slot: list[_Sequence] = []
        self._free_indices = deque(range(cache.sequences.shape[2]))
        self._last_prefix = _Prefix((), slot=0)

    @property
    def has_requests(self) -> bool:
        return bool(self._next_generation or self._running)

    def schedule_batch(self) -> Batch:
        decode_count = len(self._running)
        prefills, constraints = self._admit_requests()
        tokens, rows = list[int](), []
        for sequence in self._running:
            new_tokens = self._select_tokens(sequence)
            cached_length = sequence.computed_count
            tokens += new_tokens
            sequence.computed_count += len(new_tokens) - len(sequence.draft)
            output_length = cached_length + len(new_tokens) - len(sequence.prompt)
            prefix = sequence.prefix
            rows.append(
                (
                    *(prefix.slot, len(prefix.tokens), sequence.slot, cached_length),
                    *(len(new_tokens), sequence.index, output_length, sequence.logit_count),
                )
            )
        *extend, indices, output_lengths, logit_counts = np.array(rows).T
        return Batch(
            prefills,
            constraints,
            tokens,
            ExtendInput._make([*extend, decode_count]),
            indices,
            output_lengths,
            logit_counts,
        )

    def accept_tokens(self, sampled: Sequence[int]) -> list[Completion]:
        """Take a token for each of the batch's logit rows. Return the answers that finish."""
        start, finished = 0, []
        for sequence in self._running:
            if not sequence.logit_count:
                continue
            generation = sequence.generation
            generation.append_token(sampled[start], self._proposer)
            for row, drafted in enumerate(sequence.draft, start):
                if sampled[row] != drafted or generation.answer.is_done:
                    break
                sequence.computed_count += 1
                generation.append_token(sampled[row + 1], self._proposer)
            start += sequence.logit_count
            if generation.answer.is_done:
                finished.append(sequence)
        for sequence in finished:
            self._remove_sequence(sequence)
        return [
            sequence.generation.build_completion(sequence.cached_tokens) for sequence in finished
        ]

    def _select_tokens(self, sequence: _Sequence) -> list[int]:
        """Return its uncomputed tokens, forced ones included, and then any draft."""
        generation = sequence.generation
        output_length = sequence.computed_count - len(sequence.prompt)
        if output_length < 0:
            sequence.logit_count = 1
            return sequence.prompt[sequence.computed_count :]
        tokens = generation.answer.tokens[generation.opening_length + output_length :]
        if len(tokens) > MAX_DECODE_TOKENS:
            sequence.draft, sequence.logit_count = [], 0
            return tokens[:MAX_DECODE_TOKENS]
        sequence.draft = generation.propose_draft(self._proposer, MAX_DECODE_TOKENS - len(tokens))
        sequence.logit_count = 1 + len(sequence.draft)
        return tokens + sequence.draft

    def _admit_requests(self) -> tuple[list[PrefillInput], dict[int, Constraint]]:
        prefills, constraints, budget = [], {}, self._prompt_token_budget
        while (generation := self._next_generation) and self._free_indices and budget > 0:
            cached_tokens = len(generation.prefix)
            if generation.prefix != self._last_prefix.tokens:
                if not (prefill := self._allocate_prefix(generation.prefix)):
                    break
                if prefill.tokens:
                    prefills.append(prefill)
                cached_tokens -= len(prefill.tokens)
            sequence = self._add_sequence(generation, cached_tokens)
            constraints[sequence.index] = generation.build_constraint(self._sampling)
            budget -= len(sequence.prompt)
            self._next_generation = next(self._generations, None)
        return prefills, constraints

    def _allocate_prefix(self, tokens: Sequence[int]) -> PrefillInput | None:
        """Return None if every prefix slot is in use. What the last prefix shares is reused."""
        used_slots = {sequence.prefix.slot for sequence in self._running}
        slot = next(slot for slot in count() if slot not in used_slots)
        if slot == self._cache.prefixes.shape[2]:
            return None
        shared_length = get_common_prefix_length(tokens[:-1], self._last_prefix.tokens)
        shared = self._cache.get_prefix(self._last_prefix.slot, shared_length)
        self._last_prefix = _Prefix(tokens, slot)
        cache = self._cache.get_prefix(slot, len(tokens))
        return PrefillInput(tokens[shared_length:], shared, cache)

    def _add_sequence(self, generation: Generation, cached_tokens: int) -> _Sequence:
        """A user's consecutive prompts often share tokens beyond the prefix, whose KV is copied."""
        prompt = [*generation.request.suffix, *generation.answer.tokens]
        slot, shared_length = len(self._running), 0
        self._cache.initialize_slot(slot)
        if self._running and (last := self._running[-1]).prefix is self._last_prefix:
            shared_length = get_common_prefix_length(
                prompt[:-1], last.prompt[: last.computed_count]
            )
            if shared_length:
                self._cache.copy_slot(last.slot, slot, shared_length)
        sequence = _Sequence(
            generation=generation,
            prefix=self._last_prefix,
            index=self._free_indices.popleft(),
            slot=slot,
            prompt=prompt,
            computed_count=shared_length,
            cached_tokens=cached_tokens + shared_length,
        )
        self._running.append(sequence)
        self._by_slot.append(sequence)
        return sequence

    def _remove_sequence(self, sequence: _Sequence) -> None:
        """The sequence in the last slot moves to the free one, so that no slot in use is empty."""
        self._running.remove(sequence)
        self._free_indices.append(sequence.index)
        if (last := self._by_slot.pop()) is not sequence:
            self._cache.copy_slot(last.slot, sequence.slot, last.computed_count)
            last.slot, self._by_slot[sequence.slot] = sequence.slot, last
