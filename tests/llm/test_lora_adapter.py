"""An adapter gives the same output as in peft, or is rejected."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.common import open_checkpoint
from support.tiny_models import build_adapter, build_model

import llm_mob_local as mob
from llm_mob_local.llm.adapter import CONFIG_FILE, WEIGHTS_FILE, LoraAdapter

PATTERNS = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.*": 20}, "use_rslora": True}
LAYER = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.mark.filterwarnings("ignore::UserWarning")  # peft's, about tied and saved embeddings
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"target_modules": "all-linear", "r": 5, **PATTERNS}),
        ("llama", {"target_modules": ["lm_head"]}),
        ("llama", {"target_modules": ["embed_tokens"], "modules_to_save": ["norm"]}),
        ("qwen2", {"target_modules": ["q_proj"], "bias": "all"}),
        ("gpt2", {"target_modules": ["c_attn", "lm_head"], "fan_in_fan_out": True}),
    ],
)
def test_generation_matches_peft(architecture, settings):
    directory = build_model(
        Path("model"), architecture, tie_word_embeddings=True, max_position_embeddings=256
    )
    reference = build_adapter(directory, "adapter", **settings)
    tokenizer = open_checkpoint(directory).tokenizer
    prompt = torch.tensor(tokenizer.encode([tokenizer.format_chat("Where next?")]))

    def generate_reference():
        output = reference.generate(prompt, max_new_tokens=12, do_sample=False)
        return [tokenizer.decode(output[0, prompt.shape[1] :].tolist()).strip().rstrip("\ufffd")]

    model = mob.load_model(directory, "adapter", backend="torch", dtype="float32", device="cpu")
    actual = model.generate_text(["Where next?"], max_tokens=12)
    assert actual == generate_reference()
    with reference.disable_adapter():
        assert actual != generate_reference()


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapter")
    build_adapter(tiny, directory, target_modules=["q_proj"], r=12)
    return directory


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        ({"use_dora": True}, {}, "use_dora=True"),
        ({"peft_type": "IA3"}, {}, "peft_type='IA3'"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights='pissa'"),
        ({"r": 4}, {}, "does not have rank 4"),
        ({"r": None}, {}, "Cannot read the adapter"),
        ({}, {f"{LAYER}.lora_magnitude_vector": (128,)}, "has no parameter"),
        ({}, {f"{LAYER}.lora_A.weight": (12, 64)}, r"has shape \(128, 128\)"),
        ({}, {"x.lora_A.weight": (12, 8)}, "x needs two matrices"),
        ({}, {"x.lora_A.weight": (12, 8), "x.lora_B.weight": (8, 12)}, "has no layer x"),
    ],
)
def test_inapplicable_adapter_is_rejected(tiny, adapter, settings, tensors, cause):
    directory = shutil.copytree(adapter, Path("adapter"))
    config = json.loads((adapter / CONFIG_FILE).read_text())
    (directory / CONFIG_FILE).write_text(json.dumps(config | settings))
    zeros = {name: torch.zeros(shape) for name, shape in tensors.items()}
    save_file(load_file(adapter / WEIGHTS_FILE) | zeros, directory / WEIGHTS_FILE)
    with pytest.raises(mob.UserError, match=cause):
        mob.load_model(tiny, directory)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_vllm_gets_a_supported_rank_and_no_output_layer(tiny, adapter):
    checkpoint = open_checkpoint(tiny)
    assert LoraAdapter(adapter, checkpoint).get_vllm_rank() == 16
    build_adapter(tiny, "head", target_modules=["lm_head"])
    with pytest.raises(mob.UserError, match=r"changes lm_head\.weight"):
        LoraAdapter(Path("head"), checkpoint).get_vllm_rank()
