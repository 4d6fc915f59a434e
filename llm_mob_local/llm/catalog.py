"""Resolve `--model`: an entry of `models.yaml`, a YAML file, a directory or a Hub ID."""

import re
import shlex
from difflib import get_close_matches
from pathlib import Path

import yaml
from pydantic import BaseModel, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.storage.files import BUNDLED_DIRECTORY, read_yaml


class ModelSpec(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    source: str
    """A Hub ID, or the absolute path of a directory."""
    revision: str | None = None
    licence: str | None = None
    memory_gb: PositiveFloat | None = None
    tensor_parallel: PositiveInt = 1
    quantization: str | None = None
    short_reasons: bool = False
    """Whether to constrain a reason to one plain sentence, for a model too small to end one."""


def read_catalog(path: Path = BUNDLED_DIRECTORY / "models.yaml") -> dict[str, ModelSpec]:
    """Parse a model file. A `source` that is a directory is resolved relative to `path`."""
    try:
        specs = TypeAdapter(dict[str, ModelSpec]).validate_python(read_yaml(path))
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise UserError(
            f"Cannot use the model file {path} ({summarize_error(error)}). It needs a line "
            "`NAME:`, and indented below it `source: HUB_ID or DIRECTORY`."
        ) from error
    for name, spec in specs.items():
        if (directory := path.parent / Path(spec.source).expanduser()).is_dir():
            specs[name] = spec.model_copy(update={"source": str(directory.resolve())})
    return specs


def resolve_model(model: str) -> ModelSpec:
    catalog = read_catalog()
    if model.lower() in catalog:
        return catalog[model.lower()]
    if (path := Path(model).expanduser()).is_dir():
        return ModelSpec(source=str(path.resolve()))
    if model.lower().endswith(".gguf"):
        raise _build_gguf_error(path)
    if match := re.fullmatch(r"(.+\.ya?ml)(?::(.+))?", model, re.IGNORECASE):
        return _read_catalog_entry(Path(match[1]).expanduser(), match[2])
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", model):
        return ModelSpec(source=model, short_reasons=has_short_reasons(model))
    close_matches = get_close_matches(model, catalog, n=1)
    suggestion = f" Did you mean {close_matches[0]}?" if close_matches else ""
    raise UserError(
        f"There is no model called {model!r}.{suggestion} Use a name from `llm-mob-local models`, "
        "a Hub ID such as owner/name, a model directory or a YAML file."
    )


def has_short_reasons(model: str) -> bool:
    """Return the setting of the entry with this name or Hub ID. Ollama's ":" counts as "-"."""
    model = model.lower().removesuffix(":latest").replace(":", "-")
    return any(
        spec.short_reasons and model in (name, spec.source.lower())
        for name, spec in read_catalog().items()
    )


def _build_gguf_error(path: Path) -> UserError:
    """Return an error with the commands that serve and use the GGUF file at `path`."""
    if not path.is_file():
        return UserError(f"There is no {path}. Check the path in --model.")
    file = shlex.quote(str(path.absolute()))
    name = shlex.quote(path.name)
    return UserError(
        "A GGUF file runs in llama.cpp's server. Start it with\n\n"
        f"    llama-server --model {file} --host 127.0.0.1 --port 8080 --ctx-size 8192\n\n"
        "and repeat this command with\n\n"
        f"    --backend server --url http://127.0.0.1:8080 --model {name}"
    )


def _read_catalog_entry(path: Path, name: str | None) -> ModelSpec:
    """Return the entry `name` of a model file. `name` may be None if there is only one."""
    specs = read_catalog(path)
    if name is None and len(specs) == 1:
        (name,) = specs
    if name not in specs:
        names = ", ".join(specs) or "no models"
        raise UserError(f"{path} lists {names}. Choose one with --model {path}:NAME.")
    return specs[name]
