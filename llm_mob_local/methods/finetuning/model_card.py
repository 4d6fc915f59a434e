"""An adapter's README.md, in the Hub's format. It names no user's data and no local path."""

from pathlib import Path

import yaml
from tabulate import tabulate

from llm_mob_local.importing.options import BUILT_IN_DATASETS
from llm_mob_local.methods.finetuning.adapter import (
    CARD_FILE,
    TEMPLATE_FILE,
    AdapterCard,
    DataRecord,
)
from llm_mob_local.methods.finetuning.options import PROMPT_OPTIONS
from llm_mob_local.options import format_flag

MODEL_CARD_FILE = "README.md"

_TEXT = """\
---
{front_matter}---

# A LoRA adapter for next-place prediction

It tunes {model} for llm-mob-local's `{method}` method, which predicts where a person goes next
from their earlier stays.

    llm-mob-local run --method {method} --adapter DIRECTORY_OR_HUB_ID --dataset DATA

{input_note}

## Training

{table}

The held-out stays come from the training data. Their scores are not a benchmark result.

## Limits

The weights may have memorized some of the training stays. `{card_file}` records the data's
hashes, with which `run` refuses to score the adapter on stays that it was trained on.
"""
_INPUT_NOTES = {
    "rank": f"The model reads a timeline in the vocabulary that `{CARD_FILE}` has under `wording`.",
    "generate": f"The prompt is `{TEMPLATE_FILE}`, in the base model's chat template. The answer "
    'is JSON, with the places under "prediction".',
}


def format_model_card(card: AdapterCard) -> str:
    config, progress, source = card.config, card.progress, card.base_model.source
    is_local_model = Path(source).is_absolute()
    metadata = {
        "library_name": "peft",
        "pipeline_tag": "text-generation",
        "tags": ["lora", "human-mobility", "next-location-prediction", "llm-mob-local"],
    } | ({} if is_local_model else {"base_model": source})
    rows = [
        ("Data", f"{_get_public_name(data)}: {', '.join(data.splits)}")
        for data in card.training_data
    ]
    rows += [
        ("Base model's revision", card.base_model.revision),
        ("LoRA rank", str(config.lora_rank)),
        ("Steps", f"{progress.steps:,}, of which {progress.best.step:,} are in this checkpoint"),
        ("Loss on held-out stays", f"{progress.best.loss:.3f}"),
        ("Acc@1 on held-out stays", f"{progress.best.accuracy:.1%}"),
    ]
    if config.method == "generate":
        rows += [(f"`{format_flag(name)}`", str(getattr(config, name))) for name in PROMPT_OPTIONS]
    return _TEXT.format(
        front_matter=yaml.safe_dump(metadata),
        model="a local model" if is_local_model else source,
        method=config.method,
        input_note=_INPUT_NOTES[config.method],
        table=tabulate(rows, ["Item", "Value"], "github", disable_numparse=True),
        card_file=CARD_FILE,
    )


def _get_public_name(data: DataRecord) -> str:
    """Return a built-in data set's name. Any other is a file name, which may identify a person."""
    return data.name if data.name in BUILT_IN_DATASETS else "private data"
