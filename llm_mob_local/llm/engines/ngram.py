"""Draft tokens for speculative decoding, from the n-grams of earlier answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

NGRAM_LENGTHS = (8, 3)  # in the order that they are tried
MAX_NGRAMS = 100_000
_UNSEEN_COUNT = 0.2  # smoothing: the count of all tokens that have not followed an n-gram yet


@dataclass(slots=True)
class _Successors:
    most_common: int
    counts: dict[int, int] = field(default_factory=dict)
    total: float = _UNSEEN_COUNT


class NgramProposer:
    def __init__(self, min_acceptance: float) -> None:
        """A token is drafted if its estimated probability of acceptance is `min_acceptance` or
        more. A rejected token costs as much arithmetic as an accepted one."""
        self._min_acceptance = min_acceptance
        self._successors: dict[tuple[int, ...], _Successors] = {}

    def record_last_token(self, tokens: Sequence[int]) -> None:
        """Count the last of `tokens` as a successor of those before it."""
        if len(self._successors) > MAX_NGRAMS:
            self._successors.clear()
        token = tokens[-1]
        for length in NGRAM_LENGTHS:
            ngram = tuple(tokens[-length - 1 : -1])
            if not (successors := self._successors.get(ngram)):
                successors = self._successors[ngram] = _Successors(token)
            counts = successors.counts
            counts[token] = counts.get(token, 0) + 1
            successors.total += 1
            if counts[token] > counts[successors.most_common]:
                successors.most_common = token

    def propose_tokens(self, tokens: Sequence[int], max_count: int) -> list[int]:
        """Return up to `max_count` tokens that are likely to follow `tokens`."""
        context = tuple(tokens[-NGRAM_LENGTHS[0] :])
        draft: list[int] = []
        acceptance = 1.0
        while len(draft) < max_count and (successors := self._find_successors(context)):
            token = successors.most_common
            acceptance *= successors.counts[token] / successors.total
            if acceptance < self._min_acceptance:
                break
            draft.append(token)
            context += (token,)
        return draft

    def _find_successors(self, context: tuple[int, ...]) -> _Successors | None:
        for length in NGRAM_LENGTHS:
            if successors := self._successors.get(context[-length:]):
                return successors
        return None
