"""Read an option's type and help from its pydantic field, for the API and the command line."""

import re
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS, METHODS, list_methods_with_option

WINDOW_OPTIONS = ("history", "context")
"""Some methods use the defaults of these only if the other one is set."""
OPTIONS_NOT_IN_PROMPT = {
    "decoding",
    "limit",
    "paper_protocol",
    "reason_tokens",
    "size",
    "temperature",
    *EngineOptions.model_fields,
}


def get_value_type(field: FieldInfo) -> Any:
    """Return the field's type without `None`, constraints or validators."""
    annotation: Any = field.annotation
    while True:
        if isinstance(annotation, TypeAliasType):
            annotation = annotation.__value__
        elif get_origin(annotation) in (Annotated, Union):
            annotation = get_args(annotation)[0]
        else:
            return annotation


def get_choices(value_type: Any) -> tuple[str, ...]:
    """Return the values of a `Literal` type, or an empty tuple for any other type."""
    return get_args(value_type) if get_origin(value_type) is Literal else ()


def format_method_option_help(name: str, has_targets_option: bool) -> str:
    """Return the help for `OPTIONS[name]`, with the methods that accept the option.

    A sentence about `--targets` is omitted unless `has_targets_option`.
    """
    sentences = re.split(r"(?<=\.) ", METHOD_OPTIONS[name].description or "")
    if not has_targets_option:
        sentences = [sentence for sentence in sentences if "--targets" not in sentence]
    methods = list_methods_with_option(name)
    if len(methods) < len(METHODS) and name not in EngineOptions.model_fields:
        sentences.append(f"For {', '.join(methods)}.")
    if name in WINDOW_OPTIONS:
        unbounded_methods = [method for method in methods if METHODS[method].reads_whole_past]
        sentences.append(
            f"With neither --history nor --context, {', '.join(unbounded_methods)} see all earlier "
            f"stays. Otherwise the default is {METHOD_OPTIONS[name].default}."
        )
    return " ".join(sentences)
