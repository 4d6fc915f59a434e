"""A packed tree gives the losses and gradients of its separate texts."""

import math
from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.common import open_checkpoint

from llm_mob_local.llm.engines.torch.lora import LoraModel, plan_lora
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.runtime import Runtime
from llm_mob_local.llm.token_tree import TokenTree

TEXTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1)


@given(TEXTS)
def test_tree_has_one_node_for_each_distinct_prefix(texts):
    tree = TokenTree()
    assert [tree.positions[tree.add_tokens(text)] + 1 for text in texts] == [*map(len, texts)]
    prefixes = {text[:length] for text in texts for length in range(1, len(text) + 1)}
    assert len(tree.tokens) == len(prefixes)
    paths = {tuple(tree.tokens[node] for node in path) for path in tree.iterate_paths()}
    assert paths == prefixes - {prefix[:-1] for prefix in prefixes}


@given(TEXTS, st.randoms(use_true_random=True))
def test_choice_labels_have_the_entropy_of_the_choices(texts, rng):
    weights = {(*text, 9): rng.uniform(0.1, 1) for text in texts}
    tree = TokenTree()
    tree.add_choice_labels(tree.add_tokens([7]), weights)

    def compute_entropy(values):
        return -sum(value * math.log(value / sum(values)) for value in values)

    label_entropy = sum(compute_entropy(label.weights) for label in tree.labels)
    assert label_entropy == pytest.approx(compute_entropy(weights.values()))


def test_unlikely_branches_add_no_tokens():
    tree = TokenTree()
    weights = {(1, 3, 5): 0.5, (1, 3, 6): 0.4, (2, 3): 0.05, (2, 4): 0.05}
    tree.add_choice_labels(tree.add_tokens([7]), weights, min_share=0.2)
    assert tree.tokens == [7, 1, 3]
    assert [label.tokens for label in tree.labels] == [[1, 2], [5, 6]]


@pytest.mark.parametrize("recompute", [False, True])
def test_packed_pass_matches_one_pass_for_each_leaf(tiny, recompute):
    rng, tree = Random(0), TokenTree()
    prefix = rng.choices(range(100, 900), k=150)
    for length in 150, 150, 40:
        node = tree.add_tokens(prefix[:length] + rng.choices(range(100, 900), k=70))
        tree.add_choice_labels(node, {(5, 6): 0.5, (5, 7): 0.3, (8,): 0.2})
    tree.add_text_labels(node, [11, 12, 13], 0.1)
    checkpoint = open_checkpoint(tiny)
    plan = plan_lora(checkpoint, Runtime("torch", find_device("cpu"), "float32", 1, None), 400, 4)
    plan = replace(plan, recompute=recompute)
    packed, separate = (LoraModel(checkpoint, plan, seed=0) for _ in range(2))
    separate._is_llama_like = False
    for _ in range(2):
        assert packed.train_tree(tree, 1e-5) == pytest.approx(separate.train_tree(tree, 1e-5), 1e-4)
    for actual, expected in (
        (packed.get_optimizer_state(), separate.get_optimizer_state()),
        (packed.score_tree(tree), separate.score_tree(tree)),
    ):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
