"""Print a command's results."""

import json
from typing import Any

import click

from llm_mob_local.console.text import escape_control_characters


def print_text(text: str, newline: bool = True, to_stderr: bool = False) -> None:
    """Print `text` with its control characters escaped, as it may contain the user's data."""
    click.echo(escape_control_characters(text), nl=newline, err=to_stderr)


def print_json(value: Any) -> None:
    print_text(json.dumps(value, indent=2))
