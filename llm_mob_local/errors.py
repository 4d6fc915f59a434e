"""The exception for errors that a user can correct, and the spelling of options in messages.

Messages are written with `--flag`. The command line shows them unchanged, and a Python caller sees
the corresponding keyword.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type FlagTranslator = Callable[[str], str]

_flag_translator: FlagTranslator | None = None


class UserError(Exception):
    """An error that the user can correct. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return format_message(super().__str__())


def format_message(message: str) -> str:
    """Spell the options in `message` for the current caller."""
    if _flag_translator is None or "--" not in message:
        return message
    return _flag_translator(message)


def set_flag_translator(translator: FlagTranslator | None) -> None:
    """Set the function that `format_message` applies. The options are defined in higher layers."""
    global _flag_translator
    _flag_translator = translator


@contextmanager
def disable_flag_translation() -> Iterator[None]:
    """Keep `--flag` in the messages of every thread, until the block ends."""
    translator = _flag_translator
    set_flag_translator(None)
    try:
        yield
    finally:
        set_flag_translator(translator)


def summarize_error(error: BaseException) -> str:
    """Return a library's error message on one line, to quote in a `UserError`."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}".removeprefix(": ")
            for detail in error.errors()[:3]
        )
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
