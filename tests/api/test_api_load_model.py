"""`load_model` answers each prompt in order, independently of its batch."""

import numpy as np
import pytest

import llm_mob_local as mob

PROMPTS = ["Where does the person go next? " * 4 + "Monday", "b", "", "b"]
PROMPTS.append(PROMPTS[0].replace("Monday", "Friday"))


@pytest.fixture(scope="module")
def model(tiny):
    with mob.load_model(tiny, backend="torch", dtype="float32", device="cpu") as model:
        yield model


@pytest.mark.parametrize("options", [{}, {"thinking_tokens": 3, "system_prompt": "Be brief."}])
def test_batched_texts_equal_individual_texts(model, options):
    texts = model.generate_text(PROMPTS, 6, **options)
    assert texts == [model.generate_text([prompt], 6, **options)[0] for prompt in PROMPTS]
    assert len(set(texts)) == len(set(PROMPTS))
    assert model.generate_text([]) == []


def test_each_option_changes_the_text(model):
    variants = [{}, {"thinking_tokens": 3}, {"system_prompt": "a"}, {"temperature": 2}]
    variants.append({"temperature": 2, "seed": 1})
    texts = {model.generate_text(["b"], 6, **options)[0] for options in variants}
    assert len(texts) == len(variants)


def test_ranking_has_distinct_items_of_its_own_choices(model):
    choices = [["a", "ab", 'a"', "東京", "a]\\"], np.array([1, 12, 12]), [], ["x"], [1, "1", ""]]
    rankings = model.generate_ranking(PROMPTS, choices, top_k=4, temperature=1)
    assert [len(set(ranking)) for ranking in rankings] == [4, 2, 0, 1, 3]
    for ranking, items in zip(rankings, choices, strict=True):
        assert len(ranking) == len(set(ranking) & set(items))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a", [["x"]]), "list of Unicode strings"),
        ((["a"], ["x"]), "one list for each prompt"),
        ((["a", "b"], [["x"]]), "1 lists for 2 prompts"),
        ((["a"], [[1.5]]), "1.5 is neither"),
        ((["a"], [["x"]], 0), "top_k"),
        ((["a"], [["<|eot_id|>", "< |eot_id|>"]]), "cannot distinguish"),
    ],
)
def test_invalid_ranking_arguments_are_rejected(model, arguments, cause):
    with pytest.raises(mob.UserError, match=cause):
        model.generate_ranking(*arguments)


def test_reply_longer_than_the_context_is_rejected(model):
    with pytest.raises(mob.UserError, match="context length"):
        model.generate_text(["a"], max_tokens=10**9)
