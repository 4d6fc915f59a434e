"""Engine inputs and outputs: generation under a grammar, and token scoring within a text."""

import hashlib
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from operator import ne
from typing import NamedTuple, Protocol

from llm_mob_local.llm.grammar import Grammar
from llm_mob_local.llm.tokenizer import Encoder

MAX_PROBE_TOKENS = 128  # vLLM's limit
_OVERLAP_CHARACTERS = 64
_MIN_OVERLAP_TOKENS = 8


class Request(NamedTuple):
    key: int
    suffix: Sequence[int]
    """The prompt's tokens after its group's prefix."""
    grammar: Grammar


class Group(NamedTuple):
    """Requests with a common prompt prefix, which is computed once."""

    prefix: Sequence[int]
    requests: list[Request]


def group_by_prefix_length(prefix: Sequence[int], requests: Iterable[Request]) -> list[Group]:
    """Group `requests`, which hold full prompts, by the length that they share with `prefix`."""
    groups = defaultdict(list)
    for key, prompt, grammar in requests:
        length = get_common_prefix_length(
            prefix, prompt[:-1]
        )  # the suffix needs at least one token
        groups[length].append(Request(key, array("i", prompt[length:]), grammar))
    return [Group(array("i", prefix[:length]), members) for length, members in groups.items()]


def encode_with_shared_prefix(tokenizer: Encoder, texts: Sequence[str]) -> list[list[int]]:
    """Return `tokenizer.encode(texts)`, tokenizing their common prefix only once.

    The rest of each text is tokenized from a little before the point where they differ. A cut
    changes the tokens next to it, so a text is joined only where that overlap has converged.
    """
    cut = max(0, len(os.path.commonprefix([*texts])) - _OVERLAP_CHARACTERS)  # noqa: RUF071
    first, *tails = tokenizer.encode([texts[0], *(text[cut:] for text in texts)])
    converged_count = get_common_prefix_length(first[::-1], tails[0][::-1])
    head = first[: len(first) - converged_count]
    start = len(tails[0]) - converged_count
    return [
        head + tail[start:]
        if get_common_prefix_length(tails[0], tail) >= start + _MIN_OVERLAP_TOKENS
        else tokenizer.encode([text])[0]
        for text, tail in zip(texts, tails, strict=True)
    ]


class Completion(NamedTuple):
    key: int
    text: str
    prompt_tokens: int
    cached_tokens: int
    """The number of prompt tokens that were already in the KV cache."""
    generated_tokens: int


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    seed: int = 0

    def derive_seed(self, key: int, draw_index: int) -> int:
        """Return a seed for one draw of request `key`, independent of batching and resumption."""
        digest = hashlib.sha256(f"{self.seed} {key} {draw_index}".encode()).digest()
        return int.from_bytes(digest[:7])


class Engine(Protocol):
    def complete_requests(
        self, groups: Iterable[Group], sampling: Sampling
    ) -> Iterator[Completion]:
        """Generate an answer to each request under its grammar. Yield in order of completion."""


def find_shared_prefixes(texts: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
    """Split `texts` into consecutive runs that share at least half of the run's first text.

    Return (text count, common prefix length) for each run.
    """
    runs: list[tuple[int, int]] = []
    first_text: Sequence[int] = ()
    for text in texts:
        if runs and (length := get_common_prefix_length(first_text, text)) >= len(first_text) / 2:
            text_count, prefix_length = runs[-1]
            runs[-1] = text_count + 1, min(prefix_length, length)
        else:
            first_text = text
            runs.append((1, len(text)))
    return runs


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = compress(count(), map(ne, first, second, strict=False))
    return next(differences, min(len(first), len(second)))


class Probe(NamedTuple):
    """A position in a text, and the candidate tokens whose logits are needed there."""

    length: int
    """The number of the text's tokens that precede the position."""
    tokens: Sequence[int]


class ProbedText(NamedTuple):
    tokens: Sequence[int]
    probes: Sequence[Probe]
    """Sorted by `length`."""


class ProbeLogits(NamedTuple):
    logits: list[list[float]]
    """One row per probe, in input order: its tokens' logits, up to an additive constant."""
    prompt_tokens: int
    cached_tokens: int
    """The number of `prompt_tokens` that were already in the KV cache."""


class Scorer(Protocol):
    batch_tokens: int
    """The minimum number of tokens per call that saturates the device."""

    def score(self, texts: Sequence[ProbedText]) -> ProbeLogits:
        """Return each probe's logits. Adjacent texts share the computation of a common prefix."""


def group_by_shared_prefix(texts: Sequence[ProbedText]) -> list[tuple[list[ProbedText], int]]:
    """Return consecutive runs of `texts`, each with its common prefix length before any probe."""
    runs = find_shared_prefixes(text.tokens[: text.probes[0].length - 1] for text in texts)
    iterator = iter(texts)
    return [([*islice(iterator, text_count)], length) for text_count, length in runs]


def batch_by_size[Item](
    items: Iterable[Item], min_size: int, get_size: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Yield consecutive batches, ending each as soon as its total size reaches `min_size`."""
    batch = []
    total_size = 0
    for item in items:
        batch.append(item)
        total_size += get_size(item)
        if total_size >= min_size:
            yield batch
            batch = []
            total_size = 0
    if batch:
        yield batch
