"""Click options, generated from the fields of the pydantic models that validate them."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from llm_mob_local.api.option_fields import (
    WINDOW_OPTIONS,
    format_method_option_help,
    get_choices,
    get_value_type,
)
from llm_mob_local.applications import MIN_PEOPLE
from llm_mob_local.experiments.study_designs import Format
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS, METHODS
from llm_mob_local.options import format_flag

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def add_field_options(model: type[BaseModel], exclude: Collection[str] = ()) -> Decorator:
    """Add an option for each field of `model`, with the import options last."""
    fields = model.model_fields
    names = sorted(fields, key=lambda name: name in ImportOptions.model_fields)
    return _compose_decorators(
        [_create_option(name, fields[name]) for name in names if name not in exclude]
    )


def add_method_options(
    exclude: Collection[str] = (), repeatable: Collection[str] = (), has_targets_option: bool = True
) -> Decorator:
    """Add the options of every method, with the engine options last."""
    decorators = []
    for name in sorted(METHOD_OPTIONS, key=lambda name: name in EngineOptions.model_fields):
        if name in exclude:
            continue
        field = METHOD_OPTIONS[name]
        attributes: dict[str, Any] = {"help": format_method_option_help(name, has_targets_option)}
        if name in WINDOW_OPTIONS:
            attributes["default"] = None  # it depends on the method, as the help explains
        if name in repeatable:
            attributes["help"] += " Repeat it for one run per value."
            attributes |= {"default": [field.default], "multiple": True}
        decorators.append(_create_option(name, field, **attributes))
    return _compose_decorators(decorators)


def add_method_choice(
    help_text: str, multiple: bool = False, names: Collection[str] = METHODS
) -> Decorator:
    return click.option("--method", type=create_choice(names), help=help_text, multiple=multiple)


def create_choice(choices: Collection[str]) -> click.Choice[str]:
    return click.Choice(list(choices), case_sensitive=False)


def drop_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the options that the user set, as a method rejects those of other methods."""
    context = click.get_current_context()
    return {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) != ParameterSource.DEFAULT
    }


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
format_option = click.option(
    "--format",
    "table_format",
    type=create_choice(get_args(Format)),
    default="text",
    help="The format of the tables.",
)
min_people_option = click.option(
    "--min-people",
    type=click.IntRange(1),
    default=MIN_PEOPLE,
    help="Withhold results based on fewer people, or mostly on one. 1 shows every place.",
)


def _create_option(name: str, field: FieldInfo, **overrides: Any) -> Decorator:
    attributes = {"default": field.default, "help": field.description} | overrides
    value_type = get_value_type(field)
    if value_type is bool:
        declaration = (
            f"{format_flag(name)}/{format_flag(name, enabled=False)}"
            if field.default
            else format_flag(name)
        )
        return click.option(declaration, is_flag=True, **attributes)
    if choices := get_choices(value_type):
        return click.option(format_flag(name), type=create_choice(choices), **attributes)
    if value_type not in (int, float, Path):
        value_type = str
    return click.option(format_flag(name), type=value_type, metavar=field.title, **attributes)


def _compose_decorators(decorators: list[Decorator]) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate
