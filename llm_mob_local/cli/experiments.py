"""The commands `run`, `prompt`, `finetune` and `study`."""

import logging
from pathlib import Path
from typing import Any, get_args

import click

import llm_mob_local as api
from llm_mob_local.api.option_fields import OPTIONS_NOT_IN_PROMPT
from llm_mob_local.cli.options import (
    add_field_options,
    add_method_choice,
    add_method_options,
    create_choice,
    drop_defaults,
    format_option,
)
from llm_mob_local.cli.output import print_text
from llm_mob_local.cli.results import show_option
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments.study_designs import (
    DEFAULT_STUDY_DIRECTORY,
    FIXED_OPTIONS,
    PAPER_SETTINGS,
    Format,
    StudyName,
)
from llm_mob_local.llm.options import MODEL_HELP
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.methods.registry import METHOD_NAMES
from llm_mob_local.storage.outputs import check_output

_METHOD_HELP = "The default is generate. With --adapter it is the adapter's: generate or blend."
log = logging.getLogger(__name__)


@click.command("run")
@add_method_choice(f"{_METHOD_HELP} For start-time and days, it is habit.", names=METHOD_NAMES)
@click.option("--name", metavar="LABEL", help="The run's label in tables.")
@click.option(
    "--out", type=Path, metavar="DIRECTORY", help="The run directory. The default is one in runs/."
)
@add_method_options(repeatable={"seed"})
@add_field_options(RunOptions)
def run_method(dataset: str, out: Path | None, **options: Any) -> None:
    """Predict each sample's next place, start time or day, and print the scores.

    To resume after an interruption, repeat the command.
    """
    from llm_mob_local.reporting.comparisons import ComparisonTables

    options = drop_defaults(options)
    seeds: list[Any] = options.pop("seed", [None])
    runs = api.run(dataset, out=out or True, seed=seeds, **options)
    tables = [run.text() for run in runs]
    if len(runs) > 1:
        tables.append(
            ComparisonTables.from_results([run.result for run in runs], by_seed=True).text()
        )
    print_text("\n\n".join(tables))


@click.command("prompt")
@click.argument("run", type=Path, required=False)
@click.option(
    "--sample", type=int, metavar="ID", help="The target stay's ID. The default is the first."
)
@add_method_choice(_METHOD_HELP)
@add_method_options(exclude=OPTIONS_NOT_IN_PROMPT)
@add_field_options(RunOptions, exclude=OPTIONS_NOT_IN_PROMPT)
def print_prompt(run: Path | None, sample: int | None, **options: Any) -> None:
    """Print the exact text that the model reads for one sample.

    With a RUN directory, it is what that run's model read. Otherwise the options determine it, and
    with --model, generate's prompt is shown inside that model's chat template.
    """
    if run and not (run / "run.json").is_file():
        raise UserError(f"{run} is not a run: it has no run.json. For data, give --dataset.")
    text = api.prompt(run or options.pop("dataset"), sample, **drop_defaults(options))
    print_text(text, newline=not text.endswith("\n"))


@click.command("finetune")
@click.option(
    "--out", type=Path, metavar="DIRECTORY", required=True, help="The adapter's directory."
)
@click.option(
    "--dataset",
    "data",
    multiple=True,
    default=["demo"],
    metavar="DATA",
    help="As for `run`. May be repeated.",
)
@add_field_options(FinetuneOptions, exclude={"dataset"})
def train_adapter(data: tuple[str, ...], out: Path, **options: Any) -> None:
    """Train an adapter for `run --method rank` and `blend`, or for `generate`.

    To resume after an interruption, repeat the command.
    """
    progress = api.finetune(data, out, **drop_defaults(options)).progress
    best = progress.best
    print_text(
        f"{progress.steps:,} steps on {progress.stays:,} stays in {progress.seconds / 60:.1f} "
        f"minutes. Kept step {best.step:,}: validation loss {best.loss:.3f}, "
        f"Acc@1 {best.accuracy:.1%}.\n"
        f"Use it with `run --adapter {out}`."
    )


@click.command("study")
@click.argument("name", type=create_choice(get_args(StudyName)))
@click.option(
    "--dataset",
    "data",
    multiple=True,
    metavar="DATA",
    help="As for `run`. May be repeated. The default is the paper's.",
)
@click.option("--model", multiple=True, help=f"{MODEL_HELP} Repeatable, except for ablation.")
@click.option(
    "--template",
    multiple=True,
    metavar="FILE",
    help="For table: a prompt of your own, `evidence`, or `paper`. May be repeated.",
)
@click.option(
    "--setting",
    type=create_choice(PAPER_SETTINGS),
    multiple=True,
    help="For table: run only this setting. May be repeated. The default is all four.",
)
@click.option(
    "--row",
    multiple=True,
    metavar="OPTIONS",
    help='For table: a row such as "model=smollm2-360m top-k=5 limit=100". May be repeated.',
)
@show_option
@format_option
@click.option(
    "--out",
    type=Path,
    metavar="DIRECTORY",
    default=DEFAULT_STUDY_DIRECTORY,
    help="For the runs and the figure.",
)
@click.option(
    "--figure",
    type=Path,
    metavar="FILE",
    help="An .svg, .pdf or .png. The default is a file in --out.",
)
@add_method_choice("For table: include only this method's rows. May be repeated.", multiple=True)
@add_method_options(exclude={*FIXED_OPTIONS, "model", "template"})
@add_field_options(RunOptions, exclude={*FIXED_OPTIONS, "dataset"})
def run_study(
    name: StudyName,
    data: tuple[str, ...],
    table_format: Format,
    out: Path,
    figure: Path | None,
    **options: Any,
) -> None:
    """Reproduce one of the paper's experiments, and print its scores beside the published ones.

    To resume after an interruption, repeat the command. If a model fails, `table` runs the others,
    prints the table, and exits with status 1.
    """
    from llm_mob_local.reporting.figures import get_figure_format

    if figure:
        get_figure_format(figure)
        check_output(figure)
    study = api.study(name, data or None, out=out, **drop_defaults(options))
    print_text(study.text(table_format))
    dataset_names = [table.dataset_name[:40] for table in study.tables]
    figure = figure or out / f"{name}-{'-'.join(dataset_names)}.svg"
    study.save_figure(figure)
    log.info("Figure: %s", figure)
    if study.failures:
        raise UserError(
            "\n".join(["Some runs failed. The same command retries them.", *study.failures])
        )
