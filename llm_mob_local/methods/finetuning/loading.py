"""Resolve --adapter: a directory or a Hub ID, written by `finetune` or by peft alone."""

import re
from pathlib import Path

from llm_mob_local.errors import UserError
from llm_mob_local.llm.catalog import ModelSpec
from llm_mob_local.llm.hub import download_snapshot
from llm_mob_local.methods.finetuning.adapter import (
    ADAPTER_FILES,
    CARD_FILE,
    CONFIG_FILE,
    Adapter,
    read_card,
)
from llm_mob_local.methods.finetuning.options import TunedMethod
from llm_mob_local.methods.finetuning.peft_adapter import PeftAdapter


def fetch_adapter(source: Path) -> Path:
    """Return the directory of `source`, and download it if it is a Hub ID."""
    hub_id = source.as_posix()
    # A missing entry of an existing directory is a mistyped path, which is not sent to the Hub.
    if source.parent.is_dir() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", hub_id):
        return source
    try:
        spec = ModelSpec(source=hub_id)
        return download_snapshot(spec, None, [*ADAPTER_FILES], log_download=True)
    except UserError as error:
        raise UserError(str(error).replace("--model", "--adapter")) from error


def open_adapter(source: Path) -> Adapter | PeftAdapter:
    directory = fetch_adapter(source)
    return PeftAdapter(directory) if _is_plain_peft(directory) else Adapter(directory)


def find_tuned_method(source: Path) -> TunedMethod:
    """Return the method that an adapter was made for, without reading its weights."""
    directory = fetch_adapter(source)
    return "generate" if _is_plain_peft(directory) else read_card(directory).config.method


def _is_plain_peft(directory: Path) -> bool:
    return (directory / CONFIG_FILE).is_file() and not (directory / CARD_FILE).exists()
