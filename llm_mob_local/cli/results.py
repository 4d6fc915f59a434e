"""The commands `evaluate`, `compare` and `report`."""

from pathlib import Path
from typing import Any, get_args

import click

import llm_mob_local as api
from llm_mob_local.cli.options import (
    add_field_options,
    create_choice,
    drop_defaults,
    format_option,
    json_option,
)
from llm_mob_local.cli.output import print_json, print_text
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import SettingOptions
from llm_mob_local.experiments.study_designs import Diagnostic, Format
from llm_mob_local.options import format_flag

show_option = click.option(
    "--show",
    type=create_choice(get_args(Diagnostic)),
    multiple=True,
    help="Add these columns. May be repeated.",
)


@click.command("evaluate")
@click.argument("run")
@json_option
@click.option("--name", metavar="LABEL", help="The label of a file's predictions in tables.")
@click.option("--out", type=Path, metavar="DIRECTORY", help="Save a file's predictions as a run.")
@click.option("--seed", type=int, help="The seed with which the other system made the file.")
@add_field_options(SettingOptions)
def evaluate_run(run: str, as_json: bool, **options: Any) -> None:
    """Score a run again, without loading its model.

    RUN is a run directory; GPT-3.5's stored answers, such as gpt-3.5:geolife/top1; or, with
    --dataset, a file of another system's predictions. For a file, --target-time and --past state
    what that system could see.
    """
    options = drop_defaults(options)
    if Path(run).is_file():
        _print_file_scores(run, as_json, options)
    elif options:
        raise UserError(
            f"{format_flag(min(options))} is for a file of predictions, and {run} is none."
        )
    else:
        _print_run_scores(run, as_json)


def _print_file_scores(path: str, as_json: bool, options: dict[str, Any]) -> None:
    if "dataset" not in options:
        raise UserError(f"Give the --dataset that {path} predicts, or give a run directory.")
    scored_run = api.score(path, options.pop("dataset"), **options)
    if as_json:
        print_json(scored_run.result.scores())
    else:
        print_text(scored_run.text())


def _print_run_scores(reference: str, as_json: bool) -> None:
    from llm_mob_local.experiments.references import PublishedOnlyError, open_result
    from llm_mob_local.reporting.tables import format_published_scores

    try:
        if as_json:
            print_json(open_result(reference).scores())
        else:
            print_text(api.evaluate(reference).text())
    except PublishedOnlyError as published:
        if as_json:
            print_json(published.scores)
        else:
            print_text(format_published_scores({published.name: published.scores}))


@click.command("compare")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@format_option
@json_option
@show_option
@click.option(
    "--figure", type=Path, metavar="FILE", help="An .svg, .pdf or .png of Acc@1 against time."
)
def compare_runs(
    runs: tuple[str, ...],
    table_format: Format,
    as_json: bool,
    show: tuple[Diagnostic, ...],
    figure: Path | None,
) -> None:
    """Score runs on the samples that they share, with paired differences from the first.

    A RUN is a run directory, a directory of seeds, or GPT-3.5's stored answers, such as
    gpt-3.5:geolife/top1. Runs that differ only in their seed are averaged in one row. Runs on
    several data sets form one table, with a group of columns for each.
    """
    if as_json and drop_defaults({"table_format": table_format}):
        raise UserError("Give --json or --format, and not both.")
    comparison = api.compare(runs, show)
    if figure:
        comparison.save_figure(figure)
    if as_json:
        print_json(comparison.as_dict())
    else:
        print_text(comparison.text(table_format))


@click.command("report")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", type=Path, metavar="FILE.html", required=True, help="The page's path.")
@click.option(
    "--individuals/--no-individuals",
    default=None,
    help="Include timelines, answers and coordinates. The default is off for imported data.",
)
@click.option("--figures", type=Path, metavar="DIRECTORY", help="Also save each figure as a file.")
@click.option(
    "--figure-format",
    type=click.Choice(["svg", "pdf", "png"]),
    default="svg",
    help="For --figures.",
)
def create_report(runs: tuple[str, ...], out: Path, **options: Any) -> None:
    """Write one HTML page of scores, figures and cases, which loads nothing from the network.

    A RUN is a run directory, or GPT-3.5's stored answers. The runs must be on the same data and
    split.
    """
    if "figure_format" in drop_defaults(options) and not options["figures"]:
        raise UserError("--figure-format is for --figures. Give that too, or leave it out.")
    api.report(runs, out, **options)
    print_text(str(out))
