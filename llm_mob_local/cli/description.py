"""The command `describe`."""

from typing import Any

import click

import llm_mob_local as api
from llm_mob_local.cli.options import (
    add_field_options,
    drop_defaults,
    json_option,
)
from llm_mob_local.cli.output import print_text
from llm_mob_local.importing.options import SourceOptions
from llm_mob_local.llm.options import MODEL_HELP, EngineOptions


@click.command("describe")
@click.option("--user", help="The user's ID. Optional if the data has only one user.")
@click.option("--stays", type=int, default=20, help="The number of latest stays to describe.")
@click.option("--model", help=f"It writes a summary, and chooses home and work. {MODEL_HELP}")
@json_option
@add_field_options(EngineOptions)
@add_field_options(SourceOptions)
def describe_user(dataset: str, user: str | None, as_json: bool, **options: Any) -> None:
    """Describe one user's stays and routine, and infer their home and workplace."""
    from llm_mob_local.reporting.applications import format_description

    description = api.describe(dataset, user, **drop_defaults(options))
    if as_json:
        print_text(description.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_text(format_description(description))
