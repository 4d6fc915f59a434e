"""No training data comes from the scored split. test_methods.py checks each method's answers."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.timelines import TOY_DATASET, make_random_dataset, perturb_splits

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST, Window
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.run import run_method
from llm_mob_local.methods.finetune import finetune
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.methods.registry import create_method


def collect_readable_data(examples):
    groups = [
        *examples.build_training_examples(),
        examples.build_held_out_examples(),
        examples.sample_few_shot_examples(8, 0),
    ]
    groups += map(examples.build_target_examples, ["valid", "test"])
    return (
        [(q.time, [*q.past], answer) for group in [*groups, examples] for q, answer in group],
        examples.build_training_timelines(),
        examples.get_training_table().to_dict(),
        examples.sample_population_stays().to_dict(),
    )


@pytest.mark.parametrize("window", [WHOLE_PAST, Window()])
@pytest.mark.parametrize(
    ("split", "hidden_splits"), [("test", ["test"]), ("valid", ["valid", "test"])]
)
def test_examples_exclude_the_scored_split(split, hidden_splits, window):
    expected = collect_readable_data(Examples(TOY_DATASET, split, window))
    truncated = replace(TOY_DATASET, stays=TOY_DATASET.stays.query("split not in @hidden_splits"))
    for variant in perturb_splits(TOY_DATASET, hidden_splits), truncated:
        assert collect_readable_data(Examples(variant, split, window)) == expected


@pytest.mark.parametrize("split", ["valid", "test"])
def test_training_examples_exclude_held_out_stays(split):
    examples = Examples(TOY_DATASET, split)
    held_out_ids = {stay.id for _, stay in examples.build_held_out_examples()}
    assert held_out_ids
    assert not held_out_ids & {
        stay.id for group in examples.build_training_examples() for _, stay in group
    }
    for timelines in examples.build_training_timelines():
        assert not held_out_ids & {stay.id for stays in timelines.values() for stay in stays}


@pytest.mark.parametrize(("final", "hidden_splits"), [(True, ["test"]), (False, ["valid", "test"])])
def test_fine_tuning_is_independent_of_later_splits(tiny, final, hidden_splits):
    options = FinetuneOptions(model=tiny, steps=4, final=final, device="cpu")
    first = finetune(options, [TOY_DATASET], Path("a"))
    second = finetune(options, [perturb_splits(TOY_DATASET, hidden_splits)], Path("b"))
    assert (second.hashes, second.progress.checks) == (first.hashes, first.progress.checks)
    assert (
        finetune(options, [perturb_splits(TOY_DATASET, ["train"])], Path("c")).hashes
        != first.hashes
    )


def test_adapter_accuracy_on_random_places_is_at_chance(tiny):
    dataset = make_random_dataset(user_count=14, count=400, place_count=8)
    finetune(FinetuneOptions(model=tiny, steps=10), [dataset], Path("adapter"))
    scores = run_method(
        create_method("rank", {"adapter": "adapter"}), dataset, RunOptions()
    ).scores()
    assert scores["samples"] > 600
    assert scores["acc@1"] == pytest.approx(1 / 8, abs=0.04)  # three standard errors
    assert scores["calibration_error"] < 0.05
