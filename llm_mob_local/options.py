"""Options are pydantic fields: the Python API validates them and the command line lists them."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from llm_mob_local.errors import UserError


def option(default: Any, help: str, metavar: str | None = None) -> Any:
    """Declare an option as a field of a pydantic model, in the style of `click.option`."""
    return Field(default, description=help, title=metavar)


def validate_options[Options: BaseModel](options_type: type[Options], **values: Any) -> Options:
    """Return `options_type(**values)`, or raise a `UserError` that names the invalid option."""
    try:
        return options_type(**values)
    except ValidationError as error:
        details = error.errors()[0]
        prefix = f"{format_flag(str(details['loc'][0]))}: " if details["loc"] else ""
        if details["type"] == "extra_forbidden":
            cause = "there is no such option"
        else:
            cause = details["msg"].removeprefix("Value error, ")
        raise UserError(f"{prefix}{cause}.") from error


def format_flag(option_name: str, enabled: bool = True) -> str:
    """Return "--top-k" for "top_k", or "--no-top-k" if `enabled` is false."""
    return ("--" if enabled else "--no-") + option_name.replace("_", "-")
