"""Convert the API's arguments into validated options."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.api.signatures import PathLike
from llm_mob_local.errors import UserError
from llm_mob_local.importing.loading import InMemorySource, validate_dataset_name
from llm_mob_local.importing.options import DATAFRAME_SOURCE_NAME, SourceOptions
from llm_mob_local.importing.stays import Stays
from llm_mob_local.options import validate_options

DataSource = PathLike | pd.DataFrame | Stays
"""A built-in data set's name, a file, a directory, a DataFrame (also trackintel's) or `Stays`."""


def configure_source[Config: SourceOptions](
    config_class: type[Config], data: DataSource, options: dict[str, Any]
) -> tuple[Config, InMemorySource]:
    """Return the validated options, and `data` if it is in memory or else None."""
    if isinstance(data, pd.DataFrame):
        return validate_options(config_class, dataset=DATAFRAME_SOURCE_NAME, **options), data
    if isinstance(data, Stays):
        return validate_options(
            config_class, dataset=data.name, **data.options.get_import_overrides() | options
        ), data
    if not isinstance(data, str | os.PathLike):
        raise UserError(
            f"`data` is of type {type(data).__name__}. Give a name, a path, a DataFrame or `Stays`."
        )
    dataset = (
        validate_dataset_name(data) if isinstance(data, str) else os.fspath(Path(data).absolute())
    )
    return validate_options(config_class, dataset=dataset, **options), None


def partition_options(
    model: type[BaseModel], options: dict[str, Any], exclude: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `options` that are fields of `model` and not in `exclude`, and the others."""
    field_names = model.model_fields.keys() - set(exclude)
    matching = {name: value for name, value in options.items() if name in field_names}
    remaining = {name: value for name, value in options.items() if name not in field_names}
    return matching, remaining


def to_list(value: Any) -> list[Any]:
    """Return the items of a sequence, or any other value (including a string) in a list."""
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
