"""Causal attention for long runs of tokens: shared prefixes, and the windows of `rank`."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from llm_mob_local.llm.engines.torch.attention.base import PrefillInput

BLOCK_TOKENS = 64


class PrefillAttention:
    def __init__(self, inputs: Sequence[PrefillInput], fixed_shapes: bool) -> None:
        """With `fixed_shapes`, a token's result is the same to the last bit however much text
        follows it, and wherever the prefix ends."""
        self._inputs = inputs
        self._attend = _attend_in_blocks if fixed_shapes else _attend_causally

    def attend(self, layer: int, query: Tensor, key_value: Tensor) -> Tensor:
        sizes = [len(prefill.tokens) for prefill in self._inputs]
        queries = query.transpose(0, 1).split(sizes, dim=1)
        new_caches = key_value.movedim(0, 2).split(sizes, dim=2)
        outputs = []
        for prefill, run_query, new_cache in zip(self._inputs, queries, new_caches, strict=True):
            cache = torch.cat([prefill.prefix[layer], new_cache], dim=2)
            if prefill.cache is not None:
                prefill.cache[layer] = cache
            outputs.append(self._attend(run_query, cache).transpose(0, 1))
        return torch.cat(outputs)


def _attend_causally(query: Tensor, cache: Tensor) -> Tensor:
    """query [H, tokens, G, D], for the last tokens of cache [2, H, length, D] → as query."""
    _, token_count, group_size, _ = query.shape
    length = cache.shape[2]
    if token_count == length:  # the causal kernel skips the masked half, but supports no prefix
        keys, values = cache[:, :, None]
        return scaled_dot_product_attention(
            query.transpose(1, 2), keys, values, is_causal=True, scale=1.0, enable_gqa=True
        ).transpose(1, 2)
    bias = _build_causal_bias(token_count, length, group_size, query.dtype, query.device)
    keys, values = cache[:, None]
    rows = query.flatten(1, 2)[None]  # query heads that share keys go through them together
    return scaled_dot_product_attention(rows, keys, values, bias, scale=1.0).reshape(query.shape)


def _attend_in_blocks(query: Tensor, cache: Tensor) -> Tensor:
    """As `_attend_causally`, with tensor shapes that depend only on the tokens' positions."""
    _, token_count, group_size, _ = query.shape
    length = cache.shape[2]
    before = (length - token_count) % BLOCK_TOKENS
    after = -length % BLOCK_TOKENS
    keys, values = pad(cache, (0, 0, 0, after))[:, None]
    bias = _build_causal_bias(BLOCK_TOKENS, length + after, group_size, query.dtype, query.device)
    outputs = []
    end = length - token_count - before
    for block in pad(query, (0, 0, 0, 0, before, after)).split(BLOCK_TOKENS, dim=1):
        end += BLOCK_TOKENS
        visible = keys[:, :, :end], values[:, :, :end], bias[:, -end:]
        outputs.append(scaled_dot_product_attention(block.flatten(1, 2)[None], *visible, scale=1.0))
    padded: Tensor = torch.cat(outputs, dim=2)[0].unflatten(1, (-1, group_size))
    return padded[:, before : before + token_count]


@lru_cache(maxsize=16)
def _build_causal_bias(
    token_count: int, length: int, group_size: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return [token_count * group_size, length], for the last `token_count` of `length` tokens."""
    bias = torch.full((token_count, length), -torch.inf, dtype=dtype, device=device)
    return bias.triu_(length - token_count + 1).repeat_interleave(group_size, dim=0)
