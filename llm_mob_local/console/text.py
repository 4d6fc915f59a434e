"""Format counts and lists for messages, and escape control characters in users' data."""

import re
from collections.abc import Sequence

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str, allowed: str = "\n\t") -> str:
    """Replace each control character that is not in `allowed` with its escape sequence."""
    return CONTROL_CHARACTERS.sub(
        lambda match: match[0] if match[0] in allowed else ascii(match[0])[1:-1], text
    )


def format_count(count: int, noun: str) -> str:
    """Return "1 stay" or "1,200 stays"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_truncated_list(names: Sequence[object], limit: int = 5) -> str:
    """Return the first `limit` of `names`, as in "a, b and 3 more"."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + remainder


def format_alternatives(choices: Sequence[str]) -> str:
    """Return "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
