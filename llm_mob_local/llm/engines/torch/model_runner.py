"""Turn scheduled tokens into the model's input tensors, and run its forward pass."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.attention.base import (
    Attention,
    IntArray,
    PrefillInput,
    concatenate_ranges,
)
from llm_mob_local.llm.engines.torch.attention.padded import PaddedAttention
from llm_mob_local.llm.engines.torch.attention.prefill import PrefillAttention
from llm_mob_local.llm.engines.torch.kv_cache import KVCache
from llm_mob_local.llm.engines.torch.llama import Llama
from llm_mob_local.llm.engines.torch.scheduler import Batch
from llm_mob_local.llm.engines.transfers import upload_tensor
from llm_mob_local.llm.runtime import Runtime


class ModelRunner:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, model: Llama) -> None:
        self.model = model
        self._runtime = runtime
        self._cache_shape = checkpoint.cache_shape
        self.device = torch.device(runtime.device.type)

    def allocate_pool(self, slot_count: int, length: int) -> Tensor:
        """Return uninitialized keys and values: [layers, 2, slot_count, H, length, D]."""
        layers, heads, width = self._cache_shape
        shape = layers, 2, slot_count, heads, length, width
        _, dtype = self._runtime.device_and_dtype
        return torch.empty(shape, dtype=dtype, device=self.device)

    def run_prefill(self, inputs: Sequence[PrefillInput], output_rows: Sequence[int]) -> Tensor:
        """Return the last hidden states of `output_rows`, which index the packed tokens."""
        starts = np.array([prefill.prefix.shape[3] for prefill in inputs])
        counts = np.array([len(prefill.tokens) for prefill in inputs])
        return self._run_model(
            [*chain.from_iterable(prefill.tokens for prefill in inputs)],
            concatenate_ranges(starts, counts),
            PrefillAttention(inputs, fixed_shapes=self._runtime.has_int8_matmul),
            np.array(output_rows),
        )

    def run_batch(self, batch: Batch, cache: KVCache) -> Tensor:
        """Return the logits that `batch` requests: [sum(logit_counts), vocabulary]."""
        for prefill in batch.prefills:
            self.run_prefill([prefill], [0])
        extend, logit_counts = batch.extend, batch.logit_counts
        logit_rows = concatenate_ranges(extend.token_counts.cumsum() - logit_counts, logit_counts)
        hidden = self._run_model(
            batch.tokens,
            concatenate_ranges(extend.prefix_lengths + extend.cached_lengths, extend.token_counts),
            PaddedAttention(extend, cache, self.model.group_size),
            logit_rows if len(logit_rows) else np.array([0]),  # int8 kernels need a row
        )
        return self.model.compute_logits(hidden)[: len(logit_rows)]

    def _run_model(
        self, tokens: list[int], positions: IntArray, attention: Attention, output_rows: IntArray
    ) -> Tensor:
        token_ids, position_ids = upload_tensor(np.stack([tokens, positions]), self.device)
        return self.model(
            token_ids, position_ids, attention, upload_tensor(output_rows, self.device)
        )
