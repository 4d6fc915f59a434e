"""Training an adapter for `generate`, and running it or a plain peft adapter."""

import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import (
    open_checkpoint,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)
from support.timelines import (
    TOY_DATASET,
    make_question,
    make_random_dataset,
    perturb_splits,
    stays_strategy,
)

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Window
from llm_mob_local.llm.grammar import PartialAnswer
from llm_mob_local.methods.finetune import finetune
from llm_mob_local.methods.finetuning import loading, trainer
from llm_mob_local.methods.finetuning.adapter import Adapter
from llm_mob_local.methods.finetuning.model_card import format_model_card
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.methods.finetuning.peft_adapter import UNKNOWN_DATA_NOTE
from llm_mob_local.methods.generate.answer import REASON
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.generate.training import GenerateTask
from llm_mob_local.methods.generate.training_samples import (
    ExampleSampler,
    build_listed_examples,
    build_reason,
)
from llm_mob_local.methods.registry import create_method

TEMPLATE = "Name {{ k }} spots.\n{{ history }}\n{{ context }}\n{{ target }}"
SMALL_DATASET = make_random_dataset(user_count=2, count=80, place_count=6, pooled_place=1)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "private-name.jinja"
    path.write_text(TEMPLATE)
    return path


@pytest.fixture(scope="module")
def options(tiny, template):
    prompt_options = {"template": template, "top_k": 2, "history": 6, "context": 2}
    return FinetuneOptions(method="generate", model=tiny, steps=4, device="cpu", **prompt_options)


@pytest.fixture(scope="module")
def adapter(tiny, template, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapter")
    prompt_arguments = "--template", template, "--top-k", 2, "--history", 6, "--context", 2
    training_arguments = "--steps", 6, "--lora-rank", 4, "--final", "--out", directory
    run_cli(
        "finetune", "--method", "generate", "--model", tiny, *prompt_arguments, *training_arguments
    )
    return directory


def test_adapter_supplies_method_model_and_prompt_defaults(adapter, tiny):
    run_cli("run", "--adapter", adapter, "--limit", 3, "--out", "tuned")
    config = read_run_record("tuned")["config"]
    names = "method", "model", "top_k", "history", "context"
    assert [config[name] for name in names] == ["generate", str(tiny), 2, 6, 2]
    lines = read_prediction_lines("tuned")
    assert "Name 2 spots." in run_cli("prompt", "tuned", "--sample", lines[0]["sample_id"])
    overridden = create_method(None, {"adapter": adapter, "top_k": 5}).settings
    assert (overridden.top_k, overridden.history) == (5, 6)

    prompt_arguments = "--template", config["template"], "--top-k", 2, "--history", 6
    run_cli(
        "run", "--model", tiny, *prompt_arguments, "--context", 2, "--limit", 3, "--out", "base"
    )
    assert read_prediction_lines("base") != lines


def test_adapter_is_rejected_for_its_training_split_and_other_methods(adapter):
    for arguments, cause in (
        (["run", "--split", "valid"], "trained on the valid split"),
        (["run", "--method", "blend"], "made for --method generate"),
        (["finetune", "--method", "rank", "--out", "a"], "made for --method generate"),
        (["finetune", "--lora-rank", 8, "--out", "a"], "has rank 4"),
    ):
        assert cause in run_cli_expecting_error(*arguments, "--adapter", adapter)
    Path(shutil.copytree(adapter, "changed"), "prompt_template.jinja").write_text("{{ history }}")
    assert "missing or changed" in run_cli_expecting_error("run", "--adapter", "changed")


def test_model_card_has_peft_metadata_and_no_local_path(adapter, tmp_path_factory):
    text = (adapter / "README.md").read_text()
    assert yaml.safe_load(text.split("---\n")[1])["library_name"] == "peft"
    assert str(tmp_path_factory.getbasetemp()) not in text
    assert "private-name" not in text
    card = Adapter(adapter).card
    card.data.name = "alice.csv"
    card.base_model.source = "owner/model"
    text = format_model_card(card)
    assert "alice" not in text
    assert "base_model: owner/model\n" in text


def test_plain_peft_adapter_runs_with_a_note(adapter, template, tiny):
    shutil.copytree(adapter, "plain", ignore=shutil.ignore_patterns("*card.json", "*.jinja"))
    run_cli("run", "--adapter", "plain", "--template", template, "--limit", 1, "--out", "run")
    record = read_run_record("run")
    assert (record["config"]["model"], record["config"]["top_k"]) == (str(tiny), 10)
    assert UNKNOWN_DATA_NOTE in record["notes"]
    Path("plain/adapter_model.safetensors").rename("plain/adapter_model.bin")
    assert "safetensors format" in run_cli_expecting_error("run", "--adapter", "plain")


def test_hub_id_is_downloaded_but_a_missing_local_path_is_not(adapter, monkeypatch):
    monkeypatch.setattr(loading, "download_snapshot", lambda *_, **__: adapter)
    assert create_method(None, {"adapter": "owner/name"}).settings.top_k == 2
    Path("owner").mkdir()
    assert "not an adapter" in run_cli_expecting_error("run", "--adapter", "owner/name")


def test_resumed_training_on_two_datasets_is_independent_of_later_splits(options, monkeypatch):
    datasets = [SMALL_DATASET, make_random_dataset(user_count=2, count=70, place_count=5)]
    expected = finetune(options, datasets, Path("expected"))
    assert [record.hash for record in expected.training_data] == [d.fingerprint for d in datasets]

    perturbed = [perturb_splits(dataset, ["valid", "test"]) for dataset in datasets]
    save_state = trainer.Trainer._save_state

    def interrupt_after_three_steps(self):
        save_state(self)
        if self.history.steps == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(trainer.Trainer, "_save_state", interrupt_after_three_steps)
    with pytest.raises(KeyboardInterrupt):
        finetune(options, perturbed, Path("resumed"))
    assert finetune(options, perturbed, Path("resumed")).hashes == expected.hashes


@pytest.mark.parametrize(("history", "context"), [(6, 2), (0, 5), (8, 0)])
def test_labels_continue_the_prompts_that_generate_sends(tiny, history, context):
    checkpoint, window = open_checkpoint(tiny), {"history": history, "context": context}
    examples = Examples(SMALL_DATASET, "valid", Window(**window))
    task = GenerateTask(examples, checkpoint, PromptSettings(top_k=3, **window))
    task.prepare_training(0)
    samples = task.sample_examples(Random(1), is_abridged=False)
    tree, stay_count = task.build_tree(samples, Random(0))
    assert stay_count > len(samples)  # the listed stays have labels too

    method = create_method("generate", {"top_k": 3} | window)
    node_count, labelled_nodes = len(tree.tokens), {label.node for label in tree.labels}
    for question, _ in samples:
        ((prefix, (request,)),) = method.build_requests([question], checkpoint.tokenizer)
        if len(request.grammar.choices) > 1:
            forced_tokens = PartialAnswer(request.grammar, checkpoint.tokenizer).tokens
            assert tree.add_tokens([*prefix, *request.suffix, *forced_tokens]) in labelled_nodes
            assert len(tree.tokens) == node_count


@settings(max_examples=30)
@given(st.integers(0, 12), st.integers(1, 6), st.integers(0, 999))
def test_samples_precede_their_targets_and_exclude_held_out_stays(history, context, seed):
    examples = Examples(TOY_DATASET, "valid", Window(history, context))
    held_out_ids = {stay.id for _, stay in examples.build_held_out_examples()}
    training_ids = {*examples.get_training_table()["id"]} - held_out_ids
    samples = ExampleSampler(examples).sample_examples(Random(seed), 2)
    assert len({tuple(question.past.history) for question, _ in samples}) == 1
    for question, stay in [*samples, *build_listed_examples(samples[-1].question)]:
        assert question.past[-1].id < stay.id
        assert {stay.id, *(earlier.id for earlier in question.past)} <= training_ids


@given(stays_strategy, st.integers(0, 5))
def test_reasons_are_true_and_fit_the_grammar(stays, context_length):
    *past, target = stays
    history, context = past[context_length:], past[:context_length]
    question = make_question(history, context, target.time)
    counts = Counter(stay.place for stay in past)
    for place in counts:
        offsets = [abs(stay.minute - target.minute) for stay in past if stay.place == place]
        transitions = [(a.place, b.place) for s in (history, context) for a, b in pairwise(s)]
        truth_by_phrase = {
            "this time": sum(min(offset, 1440 - offset) <= 60 for offset in offsets) > 1,
            "latest place": (question.past[-1].place, place) in transitions,
            "more often": counts[place] == max(counts.values()),
            "recently": place in [stay.place for stay in context],
            "been there before": True,
        }
        reason = build_reason(question, place)
        assert [truth for phrase, truth in truth_by_phrase.items() if phrase in reason] == [True]
        assert re.fullmatch(rf"The person{REASON.pattern}\.", reason)
