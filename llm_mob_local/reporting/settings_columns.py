"""Describe runs by the options in which they differ."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llm_mob_local.experiments.table_rows import format_option_value
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS

type Config = Mapping[str, Any]

_OMITTED_OPTIONS = {
    *("top_k", "history", "context", "model"),  # `_describe_config` formats these itself
    *("seed", "paper_protocol"),  # a row's name or its sample count shows these
    *(EngineOptions.model_fields.keys() - {"dtype", "quantization"}),
}


def build_settings_columns(configs: Sequence[Config]) -> dict[str, list[str]]:
    """Return a cell per config for each setting in which `configs` differ, by heading.

    A cell is empty if its config has no such setting.
    """
    descriptions = [_describe_config(config) for config in configs]
    headings = dict.fromkeys(heading for settings in descriptions for heading in settings)
    columns = {
        heading: [settings.get(heading, "") for settings in descriptions] for heading in headings
    }
    return {heading: cells for heading, cells in columns.items() if len({*cells} - {""}) > 1}


def _describe_config(config: Config) -> dict[str, str]:
    """Return the text of each setting in `config`, by heading. Paths are reduced to their names."""
    if not config:
        return {}
    settings = {"Model": Path(config["model"]).name} if "model" in config else {}
    settings |= {
        "k": str(config["top_k"]),
        "Time": format_option_value(config["target_time"]),
        "Stays": "all"
        if config.get("whole_past")
        else f"{config['history']} + {config['context']}",
        "Past": config.get("past", "all"),
    }
    for option in METHOD_OPTIONS:
        if option in config and option not in _OMITTED_OPTIONS:
            settings[option.replace("_", " ").capitalize()] = format_option_value(config[option])
    return settings
