"""The attention backend that runs on any device, on padded batches.

All sequences with one prefix attend to it in one call, and then each attends to its own slot. The
two results are merged by their log-sum-exps. Query heads that share keys go through them together,
so each token has G rows of [H, D].
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from llm_mob_local.llm.engines.torch.attention.base import ExtendInput, concatenate_ranges
from llm_mob_local.llm.engines.torch.kv_cache import KVCache
from llm_mob_local.llm.engines.torch.padding import KEY_MULTIPLE, ROW_MULTIPLE, round_up
from llm_mob_local.llm.engines.transfers import upload_tensor


class PaddedAttention:
    def __init__(self, batch: ExtendInput, cache: KVCache, group_size: int) -> None:
        sequence_count = len(batch.slots)
        token_offsets = [0, *batch.token_counts.cumsum().tolist()]
        # Decoding sequences share one padded call, and each prompt has a call of its own.
        bounds = sorted({0, *range(batch.decode_count, sequence_count + 1)})
        self._slot_batches = [
            _SlotBatch(batch, slice(start, end), token_offsets[start], cache, group_size)
            for start, end in pairwise(bounds)
        ]
        starts = np.flatnonzero(np.diff(batch.prefix_slots, prepend=-1)).tolist()
        self._prefixes = [
            (
                cache.get_prefix(batch.prefix_slots[start], batch.prefix_lengths[start]),
                group_size * token_offsets[start],
                group_size * (token_offsets[end] - token_offsets[start]),
            )
            for start, end in pairwise([*starts, sequence_count])
        ]
        _, _, _, heads, _, width = cache.sequences.shape
        shape = token_offsets[-1] + ROW_MULTIPLE, group_size, heads, width
        self._queries = cache.sequences.new_zeros(shape)

    def attend(self, layer: int, query: Tensor, key_value: Tensor) -> Tensor:
        self._queries[: len(query)] = query.transpose(1, 2)
        rows = self._queries.flatten(0, 1)

        def attend_to_prefix(prefix: Tensor, start: int, count: int) -> list[Tensor]:
            padded = rows[None, start : start + round_up(count, ROW_MULTIPLE)]
            return [tensor[:count] for tensor in _attend_with_lse(padded, *prefix[layer, :, None])]

        unshared, unshared_lse = _concatenate_outputs(
            batch.attend(layer, rows, key_value) for batch in self._slot_batches
        )
        shared, shared_lse = _concatenate_outputs(
            attend_to_prefix(*prefix) for prefix in self._prefixes
        )
        shared_weight = (unshared_lse - shared_lse).exp_().add_(1).reciprocal_()
        output = unshared.lerp_(shared, shared_weight[..., None].to(unshared.dtype))
        return output.view(len(query), -1, *rows.shape[1:]).transpose(1, 2)


class _SlotBatch:
    """Causal attention of the sequences in `part` to their own slots, which are adjacent."""

    def __init__(
        self, batch: ExtendInput, part: slice, first_token: int, cache: KVCache, group_size: int
    ) -> None:
        counts = batch.token_counts[part]
        first_slot = int(batch.slots[part].min())
        slots = batch.slots[part] - first_slot
        positions = concatenate_ranges(batch.cached_lengths[part], counts)
        slot_count = int(slots.max()) + 1
        length = round_up(int(positions.max()) + 1, KEY_MULTIPLE)
        self._cache = cache.sequences[:, :, first_slot : first_slot + slot_count, :, :length]
        self._tokens = slice(first_token, first_token + len(positions))

        slot_rows = round_up(int(counts.max()) * group_size, ROW_MULTIPLE)
        real_rows = concatenate_ranges(slots * slot_rows, counts * group_size)
        source_rows = np.zeros(slot_count * slot_rows, dtype=np.int64)  # padding repeats row 0
        source_rows[real_rows] = np.arange(len(real_rows))

        device = self._cache.device
        self._slots = upload_tensor(slots.repeat(counts), device)
        self._positions = upload_tensor(positions, device)
        self._real_rows = upload_tensor(real_rows, device)
        self._source_rows = upload_tensor(source_rows + first_token * group_size, device)
        row_positions = upload_tensor(positions[source_rows // group_size], device)
        masked = torch.arange(length, device=device) > row_positions.view(slot_count, 1, -1, 1)
        self._bias = self._cache.new_zeros(masked.shape).masked_fill_(masked, -torch.inf)

    def attend(self, layer: int, rows: Tensor, key_value: Tensor) -> list[Tensor]:
        cache = self._cache[layer]
        cache[:, self._slots, :, self._positions] = key_value[self._tokens]
        padded = rows.index_select(0, self._source_rows).unflatten(0, (len(self._bias), -1))
        outputs = _attend_with_lse(padded, cache[0], cache[1], self._bias)
        return [tensor.index_select(0, self._real_rows) for tensor in outputs]


def _concatenate_outputs(parts: Iterable[list[Tensor]]) -> Iterator[Tensor]:
    return map(torch.cat, zip(*parts, strict=True))


def _attend_with_lse(
    rows: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the attention to keys [batch, H, keys, D], and the log-sum-exp of its scores.

    rows [batch, rows, H, D] → [batch * rows, H, D] and [batch * rows, H].
    """
    query = rows.transpose(1, 2)
    if query.is_cpu and keys.shape[2]:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, lse = flash(query, keys, values, attn_mask=bias, scale=1.0)
    else:
        scores = (query @ keys.mT + (0 if bias is None else bias)).float()
        output, lse = scores.softmax(dim=3).to(values.dtype) @ values, scores.logsumexp(dim=3)
    return output.transpose(1, 2).flatten(0, 1), lse.mT.flatten(0, 1)
