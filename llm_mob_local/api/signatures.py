"""Expand an API function's `**options` into typed keyword parameters, from the options' fields."""

import inspect
import os
import textwrap
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, cast

from pydantic import BaseModel

from llm_mob_local.api.keywords import translate_flags
from llm_mob_local.api.option_fields import (
    WINDOW_OPTIONS,
    format_method_option_help,
    get_value_type,
)
from llm_mob_local.errors import UserError
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS

PathLike = str | os.PathLike[str]

_INPUT_TYPES = {"columns": str | Mapping[str, str | int], "model": PathLike}
"""For fields whose validator accepts more than their annotation."""
_DOCSTRING_WIDTH = 92


class _Keyword(NamedTuple):
    parameter: inspect.Parameter
    description: str


def expand_options[Function: Callable[..., Any]](
    *models: type[BaseModel], method_options: bool = False, unlisted: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Give a function a keyword parameter and an `Args` entry for each field of `models`.

    The function receives in `**options` only the keywords that the caller set to a value other than
    None, as a method rejects the options of other methods. Any unknown keyword raises `UserError`.
    The field `dataset` is passed as the function's `data`.

    Args:
        models: The options models.
        method_options: Whether to add the options of every method.
        unlisted: Keywords to pass on but omit from the signature, because they have no effect or
            the function rejects them with a specific message.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        declared = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        declared_names = {parameter.name for parameter in declared}
        keywords = _collect_keywords(models, method_options, signature)
        option_names = {*keywords, *unlisted} - declared_names
        listed = [keywords[name] for name in keywords if name in option_names - {*unlisted}]
        parameters = [*declared, *(keyword.parameter for keyword in listed)]

        @wraps(function)
        def call_function(*arguments: Any, **options: Any) -> Any:
            for name, value in list(options.items()):
                if name not in option_names | declared_names:
                    raise _create_keyword_error(function, name, [p.name for p in parameters])
                if value is None and name in option_names:
                    del options[name]
            if "dataset" in options:
                if "data" in signature.bind_partial(*arguments, **options).arguments:
                    raise UserError("`dataset` is another name for `data`. Give only one of them.")
                options["data"] = options.pop("dataset")
            return function(*arguments, **options)

        vars(call_function)["__signature__"] = signature.replace(parameters=parameters)
        call_function.__annotations__ = {p.name: p.annotation for p in parameters}
        call_function.__annotations__["return"] = signature.return_annotation
        call_function.__doc__ = _extend_docstring(inspect.getdoc(function) or "", listed)
        return cast(Function, call_function)

    return decorate


def _collect_keywords(
    models: Collection[type[BaseModel]], method_options: bool, signature: inspect.Signature
) -> dict[str, _Keyword]:
    """Return a keyword for each option, with the engine options and the import options last."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}
    keywords = {}
    for name, field in ((METHOD_OPTIONS if method_options else {}) | fields).items():
        annotation = _INPUT_TYPES.get(name, get_value_type(field))
        default = field.default
        description = field.description or ""
        if name == "dataset":
            annotation = signature.parameters["data"].annotation
            default = None
            description = "Another name for `data`, as on the command line."
        elif name not in fields:
            description = format_method_option_help(name, "targets" in fields)
            default = None if name in WINDOW_OPTIONS else default
        if annotation is Path:
            annotation = PathLike
        parameter = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=annotation | None if default is None else annotation,
        )
        keywords[name] = _Keyword(parameter, translate_flags(description))

    def get_sort_key(name: str) -> tuple[bool, bool]:
        return name in ImportOptions.model_fields, name in EngineOptions.model_fields

    return {name: keywords[name] for name in sorted(keywords, key=get_sort_key)}


def _extend_docstring(docstring: str, keywords: Collection[_Keyword]) -> str:
    """Append `keywords` to the `Args` section, which ends at its first blank line."""
    summary, heading, sections = docstring.partition("Args:\n")
    arguments, separator, later_sections = sections.partition("\n\n")
    entries = [
        textwrap.fill(
            f"{keyword.parameter.name}: {keyword.description}",
            _DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for keyword in keywords
    ]
    return summary + heading + "\n".join([arguments, *entries]) + separator + later_sections


def _create_keyword_error(
    function: Callable[..., Any], name: str, valid_names: list[str]
) -> UserError:
    matches = get_close_matches(name, valid_names, n=1, cutoff=0.7)
    remedy = f"Did you mean `{matches[0]}`?" if matches else f"See help({function.__name__})."
    return UserError(f"`{name}`: there is no such option for {function.__name__}(). {remedy}")
