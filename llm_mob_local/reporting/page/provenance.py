"""Describe a run's configuration, omitting local paths and network addresses."""

from pathlib import Path

from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.run_directory import RunRecord
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS, METHODS
from llm_mob_local.options import format_flag
from llm_mob_local.reporting.paths import strip_directories

_PRIVATE_OPTIONS = {"dataset", "model", "url", "ray_address", *ImportOptions.model_fields}


def format_provenance(record: RunRecord) -> dict[str, str]:
    """Return the non-empty entries of the run's section in the report, by label."""
    model = record.model
    options = " ".join(_format_option(*option) for option in _select_options(record).items())
    hardware = record.hardware | ({"device": "a server"} if record.config.get("url") else {})
    entries = {
        "Method": record.config["method"],
        "Options": options or "the defaults",
        "Samples": f"{record.samples:,}",
        "Model": model and f"{strip_directories(model.source)}, revision {model.revision[:12]}",
        "Engine": model and f"{model.backend}, in {model.quantization or model.dtype}",
        "Network": _format_mapping(record.network or {}),
        "Hardware": _format_mapping(hardware),
        "Tokens": _format_mapping({name: f"{count:,}" for name, count in record.tokens.items()}),
        "Hashes": _format_mapping({name: value[:12] for name, value in record.hashes.items()}),
        "Versions": _format_mapping(record.versions),
    }
    return {label: text for label, text in entries.items() if text}


def _select_options(record: RunRecord) -> dict[str, object]:
    """Return the run's non-private options that differ from their defaults."""
    fields = METHOD_OPTIONS | RunOptions.model_fields
    options = {
        name: value
        for name, value in record.config.items()
        if name in fields and name not in _PRIVATE_OPTIONS and value != fields[name].default
    }
    method = METHODS.get(record.config["method"])
    if (method is None or method.reads_whole_past) and not record.setup.whole_past:
        # Such a method defaults to the whole past, so even the paper's window is non-default.
        options |= record.setup.model_dump(include={"history", "context"})
    return options


def _format_option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return format_flag(name, enabled=value)
    return f"{format_flag(name)} {Path(str(value)).name}"


def _format_mapping(values: dict[str, str] | dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in values.items())
