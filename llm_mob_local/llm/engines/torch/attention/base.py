"""The interface between the model and an attention backend.

A pass's tokens are packed in one row with no padding, so the model's matrix products see only
real tokens. Only attention needs to know which sequence a token belongs to.

In the shapes, H is key-value heads, G query heads for each of them and D the head dimension.
A sequence's cache is [layers, 2, H, tokens, D], with keys at 0 and values at 1.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

type IntArray = NDArray[np.int64]


class Attention(Protocol):
    """The attention of one forward pass."""

    def attend(self, layer: int, query: Tensor, key_value: Tensor) -> Tensor:
        """query [tokens, H, G, D], already scaled, and key_value [tokens, 2, H, D] → as query."""


class PrefillInput(NamedTuple):
    """A long run of tokens that directly follows a prefix."""

    tokens: Sequence[int]
    prefix: Tensor
    """The cache of the tokens before the run."""
    cache: Tensor | None = None
    """Receives the keys and values of the prefix and the run together."""


class ExtendInput(NamedTuple):
    """New tokens for sequences in the KV cache. Each array has one entry for each sequence.

    Sequences with the same prefix are adjacent. The first `decode_count` have a few new tokens
    each, and the others are prefilling their prompts.
    """

    prefix_slots: IntArray
    prefix_lengths: IntArray
    slots: IntArray
    cached_lengths: IntArray
    """The number of tokens already in the sequence's slot."""
    token_counts: IntArray
    decode_count: int


def concatenate_ranges(starts: IntArray, counts: IntArray) -> IntArray:
    """Return `range(start, start + count)` for each pair, joined into one array."""
    offsets = counts.cumsum() - counts
    return np.repeat(starts - offsets, counts) + np.arange(counts.sum())
