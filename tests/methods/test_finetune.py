"""Training, resuming and loading adapters."""

import json
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.common import (
    DEVICES,
    ROOT,
    load_test_scorer,
    open_checkpoint,
    read_prediction_lines,
    read_run_record,
    replace_option,
    run_cli,
    run_cli_expecting_error,
)
from support.stay_files import make_commuters, write_file
from support.tiny_models import build_model
from transformers import AutoModelForCausalLM

from llm_mob_local.llm.engines.torch.lora import LoraModel, plan_lora
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.requests import Probe, ProbedText
from llm_mob_local.llm.runtime import Runtime
from llm_mob_local.methods.finetuning.trainer import Trainer

TEXT = ProbedText([0, *range(100, 140)], [Probe(9, [5, 6, 7]), Probe(41, [8, 9])])


def read_card(directory):
    return json.loads(Path(directory, "adapter_card.json").read_text())


def read_weights(directory):
    return Path(directory, "adapter_model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def base_arguments(tiny):
    return ["finetune", "--model", str(tiny), "--steps", "60", "--device", "cpu"]


@pytest.fixture(scope="module")
def adapter(base_arguments, tmp_path_factory):
    run_cli(*base_arguments, "--out", directory := tmp_path_factory.mktemp("adapter"))
    return directory


@pytest.mark.slow
def test_validation_loss_decreases_on_real_model(smollm, monkeypatch):
    monkeypatch.setattr("llm_mob_local.methods.rank.training.VALIDATION_TARGET_COUNT", 100)
    Path("short.yaml").write_text(
        (ROOT / "prompts/timeline.yaml").read_text().replace("320", "64").replace("128", "64")
    )
    for name, steps in ("barely", 1), ("more", 12):
        run_cli("finetune", "--steps", steps, "--template", "short.yaml", "--out", name)
    first, last = (read_card(name)["progress"]["checks"][-1] for name in ("barely", "more"))
    assert last["loss"] < first["loss"] - 0.1


def test_adapter_loads_in_peft_and_card_records_provenance(adapter, tiny, demo):
    assert {path.name for path in adapter.glob("[!.]*")} == {
        "README.md",
        "adapter_card.json",
        "adapter_config.json",
        "adapter_model.safetensors",
    }
    card = read_card(adapter)
    assert (card["format_version"], card["base_model"]["source"]) == (2, str(tiny))
    assert card["data"] == {
        "name": "demo",
        "hash": demo.fingerprint,
        "origin": None,
        "splits": ["train"],
        "checkpoint_split": "train",
        "until": None,
    }

    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), adapter)
    plain = model(torch.tensor([TEXT.tokens])).logits[0, -1, [8, 9]].tolist()
    tuned, untuned = (
        load_test_scorer(open_checkpoint(tiny), a).score([TEXT]) for a in (adapter, None)
    )
    assert tuned.logits[1] == pytest.approx(plain, abs=1e-3) != untuned.logits[1]


def test_run_defaults_to_adapter_base_model(adapter, tiny):
    run_cli("run", "--method", "rank", "--model", tiny, "--split", "valid", "--out", "before")
    run_cli("run", "--method", "rank", "--adapter", adapter, "--split", "valid", "--out", "after")
    assert read_prediction_lines("before") != read_prediction_lines("after")
    assert read_run_record("after")["config"]["model"] == str(tiny)
    repeated_arguments = [
        "run",
        "--method",
        "rank",
        "--model",
        tiny,
        "--split",
        "valid",
        "--out",
        "after",
    ]
    assert "adapter hash" in run_cli_expecting_error(*repeated_arguments)


def test_an_adapter_alone_means_blend_in_every_command(adapter):
    assert "blend-tuned" in run_cli("run", "--adapter", adapter, "--limit", 2)
    stays = write_file(make_commuters(2, 21).to_csv(index=False))
    predict = "predict", stays, "--user", "001", "--adapter", adapter
    assert (
        run_cli(*predict)
        == run_cli(*predict, "--method", "blend")
        != run_cli(*predict, "--method", "rank")
    )


def test_scores_on_checkpoint_selection_split_have_a_note(adapter):
    assert "checkpoint" not in run_cli(
        "run", "--method", "rank", "--adapter", adapter, "--split", "valid", "--limit", 5
    )
    card, adapter = read_card(adapter), shutil.copytree(adapter, "stored")
    del card["data"]["checkpoint_split"]
    Path(adapter, "adapter_card.json").write_text(json.dumps(card))
    base_arguments, note = (
        ["--method", "rank", "--adapter", adapter, "--limit", 5],
        "checkpoint was chosen on",
    )
    printed = [
        run_cli("run", *base_arguments, "--split", "valid", "--out", "run"),
        run_cli("evaluate", "run"),
    ]
    printed += [run_cli("compare", "run"), run_cli("evaluate", "run", "--json")]
    printed += [run_cli("study", "table", "--dataset", "demo", *base_arguments, "--split", "valid")]
    run_cli("report", "run", "--out", "report.html")
    for text in *printed, Path("report.html").read_text():
        assert note in " ".join(text.split())
    assert note not in " ".join(run_cli("run", *base_arguments).split())


def test_predict_rejects_time_inside_adapter_training_period(adapter):
    arguments = "predict", "demo", "--adapter", adapter, "--at", "2024-02-01 09:00"
    assert "after that time" in run_cli_expecting_error(*arguments)


def test_rank_uses_adapter_vocabulary(tiny):
    vocabulary = (ROOT / "prompts/timeline.yaml").read_text().replace("Places visited", "Spots")
    Path("own.yaml").write_text(vocabulary)
    run_cli("finetune", "--model", tiny, "--steps", 1, "--template", "own.yaml", "--out", "a")
    Path("own.yaml").unlink()
    assert "Spots, in order" in run_cli("prompt", "--adapter", "a", "--sample", 240)
    assert "its own vocab" in run_cli_expecting_error("run", "--adapter", "a", "--template", "t")
    assert "made for --method rank" in run_cli_expecting_error(
        "run", "--adapter", "a", "--method", "generate"
    )


def test_the_best_checkpoint_is_kept_not_the_last(base_arguments, monkeypatch):
    snapshots, check = [], Trainer._validate

    def validate_and_favor_first_checkpoint(self):
        check(self)
        snapshots.append(self.model.copy_adapter_weights())
        self.history.checks[0].loss = 0  # which no later checkpoint can beat

    monkeypatch.setattr(Trainer, "_validate", validate_and_favor_first_checkpoint)
    assert "Kept step 20:" in run_cli(*base_arguments, "--out", "a")
    assert len(snapshots) > 1
    torch.testing.assert_close(load_file("a/adapter_model.safetensors"), snapshots[0])


def test_resume_after_kill_gives_identical_adapter(base_arguments, adapter):
    program = (
        "from llm_mob_local.methods.finetuning import trainer; trainer.SAVE_INTERVAL_S = 0.2;"
        "from llm_mob_local.cli.main import main; main()"
    )
    process = subprocess.Popen([sys.executable, "-c", program, *base_arguments, "--out", "a"])
    while not Path("a/training_state.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert "unfinished" in run_cli_expecting_error("run", "--adapter", "a")
    assert "steps 60 there, 9 now" in run_cli_expecting_error(
        *replace_option(base_arguments, "--steps", 9), "--out", "a"
    )
    printed = run_cli(*base_arguments, "--out", "a")
    assert read_weights("a") == read_weights(adapter)
    assert run_cli(*base_arguments, "--out", "a") == printed


def test_a_time_budget_ends_training(tiny):
    run_cli("finetune", "--model", tiny, "--minutes", 0.0001, "--steps", 10**9, "--out", "a")
    assert read_card("a")["progress"]["steps"] == 1


def test_adapter_accepts_only_identical_base_weights(adapter, tiny):
    Path(shutil.copytree(tiny, "copy"), "notes.json").write_text("{}")
    run_cli("run", "--method", "rank", "--adapter", adapter, "--model", "copy", "--limit", 1)
    same_shape = build_model(Path("sibling"), initializer_range=0.1)
    no_weights = build_model(Path("larger"), weights=False, num_hidden_layers=3)
    for other in same_shape, no_weights:
        assert "was made for" in run_cli_expecting_error(
            "run", "--adapter", adapter, "--model", other
        )


def test_training_can_start_from_an_adapter(adapter):
    run_cli("finetune", "--adapter", adapter, "--steps", 1, "--learning-rate", 1e-6, "--out", "a")
    weights = [
        load_file(Path(directory, "adapter_model.safetensors")) for directory in ("a", adapter)
    ]
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)
    assert read_card("a")["earlier_data"] == [read_card(adapter)["data"]]
    assert "another configuration" in run_cli_expecting_error(
        "finetune", "--adapter", "a", "--out", "a"
    )


def test_run_rejects_split_that_adapter_trained_on(tiny):
    run_cli("finetune", "--model", tiny, "--steps", 1, "--final", "--out", "a")
    run_cli("finetune", "--adapter", "a", "--steps", 1, "--out", "b")
    for directory in "ab":
        assert "trained on the valid" in run_cli_expecting_error(
            "run", "--adapter", directory, "--split", "valid"
        )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("adapter_model.safetensors", "torn", "missing or changed"),
        ("adapter_config.json", "{}", "missing or changed"),
        ("adapter_card.json", "{", "damaged"),
        ("adapter_card.json", '{"format_version": 3}', "newer llm-mob-local"),
    ],
)
def test_a_damaged_adapter_names_the_cause(adapter, name, content, cause):
    Path(shutil.copytree(adapter, "a"), name).write_text(content)
    assert cause in run_cli_expecting_error("run", "--adapter", "a")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["finetune", "--out", "a", "--minutes", 0], "--minutes"),
        (["finetune", "--out", "a", "--minutes", "inf"], "--minutes"),
        (["finetune", "--out", "a", "--steps", -1], "--steps"),
        (["run", "--adapter", "nowhere"], "not an adapter"),
        (["run", "--adapter", "a", "--method", "habit"], "takes no --adapter"),
        (["finetune", "--out", "a", "--lora-rank", 0], "--lora-rank"),
        (["finetune", "--out", "a", "--no-reason"], "--no-reason is for `finetune --method gen"),
        (["finetune", "--out", "a", "--dataset", "demo", "--dataset", "demo"], "same stays"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, cause):
    assert cause in run_cli_expecting_error(*arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("device", DEVICES)
def test_packing_and_checkpointing_preserve_gradients(tiny, device):
    runtime = Runtime("torch", find_device(device), "float32", 1, None)
    plain = replace(plan_lora(open_checkpoint(tiny), runtime, 100, 16), pack=False, recompute=False)

    def compute_moments(plan):
        lora_model = LoraModel(open_checkpoint(tiny), plan, seed=0)
        for _ in range(2):
            lora_model.train_batch([(TEXT, [2, 0])], learning_rate=1e-5)
        return lora_model.get_optimizer_state()

    for plan in replace(plain, pack=True), replace(plain, recompute=True):
        torch.testing.assert_close(
            compute_moments(plan), compute_moments(plain), atol=1e-4, rtol=1e-3
        )


def test_version_1_card_loads_with_its_base_model(smollm):
    directory = Path(shutil.copytree(ROOT / "tests/formats/adapter-1", "a"))
    for name in "adapter_config.json", "adapter_model.safetensors":
        (directory / name).touch()  # peft's files are not ours to version
    text = run_cli("prompt", "--adapter", directory, "--sample", 240)
    assert re.fullmatch(r"Stays:(( [a-z])?,? (early|late)( [A-J])?){3}\n", text)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_trains_and_ranks(tiny, dtype):
    run_cli("finetune", "--model", tiny, "--steps", 2, "--dtype", dtype, "--out", "a")
    run_cli(
        "run", "--method", "rank", "--adapter", "a", "--limit", 3, "--dtype", dtype, "--out", "run"
    )
    assert all(0 < sum(line["probabilities"]) < 1 for line in read_prediction_lines("run"))
