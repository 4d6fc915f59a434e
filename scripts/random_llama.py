"""Write a model with Llama 3's vocabulary and random weights, to measure speed and memory."""

from pathlib import Path

import click
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig

from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint

SHAPES = {
    "8b": {"intermediate_size": 14336, "num_key_value_heads": 8},
    "tiny": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    },
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("directory", type=Path)
@click.option("--tokenizer", default="smollm3-3b", help="A model with Llama 3's vocabulary.")
@click.option("--size", type=click.Choice(SHAPES), default="8b", help="8b takes 16 GB.")
def main(directory: Path, tokenizer: str, size: str) -> None:
    Checkpoint(resolve_model(tokenizer)).tokenizer.hf_tokenizer.save_pretrained(directory)
    config = LlamaConfig(vocab_size=128256, max_position_embeddings=8192, **SHAPES[size])
    config.save_pretrained(directory)
    shapes = Checkpoint(resolve_model(str(directory))).meta_model.state_dict()
    torch.manual_seed(0)
    noise = (0.02 * torch.randn(4099, 14336)).bfloat16()  # reused, as sampling every weight is slow
    for index, (name, meta_tensor) in enumerate(shapes.items()):
        weight = torch.ones(meta_tensor.shape, dtype=torch.bfloat16)
        if weight.dim() == 2:
            weight = noise[torch.randint(len(noise), [len(weight)]), : weight.shape[1]]
        save_file({name: weight}, directory / f"model-{index}.safetensors")


if __name__ == "__main__":
    main()
