"""A differentiable forward pass over a `TokenTree`, in which a token attends to its ancestors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from llm_mob_local.llm.token_tree import ROOT, TokenTree

_IMPLEMENTATION = "token_tree"
_BLOCK_TOKENS = {"cpu": 128, "mps": 1024, "cuda": 1024}


class _Block(NamedTuple):
    """Consecutive tokens, whose attention reads only the keys that one of them can see."""

    key_indices: Tensor
    bias: Tensor
    """[tokens * query heads per key head, keys]: 0 for an ancestor, and otherwise -inf."""


def compute_tree_states(model: Any, tree: TokenTree) -> Tensor:
    """Return the last hidden states [tokens, width] of a Llama-like transformers `model`."""
    AttentionInterface.register(_IMPLEMENTATION, _attend_in_blocks)
    model.set_attn_implementation(_IMPLEMENTATION)
    states: Tensor = model.model(
        torch.tensor([tree.tokens], device=model.device),
        position_ids=torch.tensor([tree.positions], device=model.device),
        use_cache=False,
        blocks=_build_blocks(model, tree),
    ).last_hidden_state[0]
    return states


def _build_blocks(model: Any, tree: TokenTree) -> list[_Block]:
    is_visible = np.eye(len(tree.tokens), dtype=bool)
    for node, parent in enumerate(tree.parents):
        if parent != ROOT:
            is_visible[node] |= is_visible[parent]
    group_size = model.model.layers[0].self_attn.num_key_value_groups
    blocks = []
    for mask in torch.from_numpy(is_visible).split(_BLOCK_TOKENS[model.device.type]):
        key_indices = mask.any(dim=0).nonzero()[:, 0]
        bias = torch.where(mask[:, key_indices], 0.0, -torch.inf).to(model.device, model.dtype)
        blocks.append(_Block(key_indices.to(model.device), bias.repeat(group_size, 1)))
    return blocks


def _attend_in_blocks(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    blocks: list[_Block],
    **_: Any,
) -> tuple[Tensor, None]:
    """Map `query` [1, heads, tokens, D] to [1, tokens, heads, D], as transformers expects."""
    queries = query.split(_BLOCK_TOKENS[query.device.type], dim=2)
    outputs = [
        scaled_dot_product_attention(
            rows.reshape(1, key.shape[1], -1, key.shape[3]),  # groups the heads that share keys
            key.index_select(2, block.key_indices),
            value.index_select(2, block.key_indices),
            block.bias,
            scale=scaling,
        )
        .reshape(rows.shape)
        .transpose(1, 2)
        for rows, block in zip(queries, blocks, strict=True)
    ]
    return torch.cat(outputs, dim=1), None
