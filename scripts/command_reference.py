"""Print docs/reference/commands.md, generated from the command line's definitions."""

import inspect
from collections.abc import Iterator

import click
from pydantic import BaseModel

from llm_mob_local.cli.main import main
from llm_mob_local.cli.options import add_field_options
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.llm.options import EngineOptions

type Rows = list[tuple[str, str]]

HEADER = """# Commands

Written by `python scripts/command_reference.py > docs/reference/commands.md`.
Results go to standard output, and progress to standard error."""


def get_option_rows(command: click.Command) -> Rows:
    """Return the declaration and the help of each option of `command`."""
    context = click.Context(command, show_default=True)
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    return [option.get_help_record(context) for option in options]


def get_field_rows(model: type[BaseModel]) -> Rows:
    return get_option_rows(click.command()(add_field_options(model)(lambda: None)))


def format_table(rows: Rows) -> str:
    escaped_rows = [[text.replace("|", r"\|") for text in row] for row in rows]
    lines = [f"| `{option}` | {meaning} |" for option, meaning in escaped_rows]
    return "\n".join(["| Option | Meaning |", "|---|---|", *lines])


def format_command(command: click.Command, option_groups: dict[str, Rows]) -> Iterator[str]:
    """Yield a command's paragraphs, with a link in place of each complete group of options."""
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    yield f"## {command.name}"
    yield f"    llm-mob-local {command.name} {usage}"
    yield inspect.cleandoc(command.help)
    rows = get_option_rows(command)
    titles = [title for title, group in option_groups.items() if set(group) <= set(rows)]
    grouped_rows = {row for title in titles for row in option_groups[title]}
    if remaining_rows := [row for row in rows if row not in grouped_rows]:
        yield format_table(remaining_rows)
    if titles:
        links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in titles]
        yield f"It also takes the {' and the '.join(links)}."


def generate_reference() -> str:
    option_groups = {
        "Engine options": get_field_rows(EngineOptions),
        "Import options": get_field_rows(ImportOptions),
    }
    paragraphs = [HEADER]
    for command in main.commands.values():
        paragraphs += format_command(command, option_groups)
    paragraphs += [f"## {title}\n\n{format_table(rows)}" for title, rows in option_groups.items()]
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    print(generate_reference())
