"""The commands `import`, `samples`, `models`, `datasets` and `download`."""

import logging
from pathlib import Path
from typing import Any

import click

import llm_mob_local as api
from llm_mob_local.cli.options import add_field_options, drop_defaults
from llm_mob_local.cli.output import print_text
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import SplitOptions
from llm_mob_local.importing.options import (
    BUILT_IN_DATASETS,
    TRAJECTORY_BENCHMARKS,
    DatasetOptions,
    ImportOptions,
)


@click.command("import")
@click.argument("source")
@click.option(
    "--out", type=Path, metavar="DIRECTORY", required=True, help="A new or empty directory."
)
@add_field_options(ImportOptions)
def import_data(source: str, out: Path, **options: Any) -> None:
    """Import stays, check-ins or GPS fixes into a directory that other commands load quickly.

    SOURCE is a table (CSV, JSON, Parquet, Excel), a track or map file (GPX, TCX, KML, GeoJSON), an
    export from Google, Swarm or OwnTracks, or a directory or zip archive of them.
    """
    from llm_mob_local.importing.stays import check_import_destination

    check_import_destination(out)
    if out.resolve().is_relative_to(Path(source).resolve()):
        raise UserError(f"{out} is within the source, which is never changed. Give another --out.")
    # The import's summary is this command's output, so do not log it too.
    logging.getLogger("llm_mob_local").setLevel(logging.WARNING)
    stays = api.load(source, **drop_defaults(options))
    stays.save(out)
    print_text(f"{stays.report()}\nSaved in {out}.")


@click.command("samples")
@add_field_options(SplitOptions)
def print_samples(dataset: str, **options: Any) -> None:
    """Print the stays as CSV with their splits and targets, for another system to predict."""
    from llm_mob_local.reporting.exports import to_csv

    print_text(to_csv(api.samples(dataset, **drop_defaults(options))).decode(), newline=False)


@click.command("models")
def list_models() -> None:
    """List the model names that --model accepts."""
    from tabulate import tabulate

    from llm_mob_local.llm.catalog import read_catalog

    rows = [
        (name, spec.memory_gb, spec.licence, spec.source) for name, spec in read_catalog().items()
    ]
    click.echo(tabulate(rows, ["name", "memory (GB)", "licence", "source"]))


@click.command("datasets")
@click.argument("names", nargs=-1)
def print_dataset_statistics(names: tuple[str, ...]) -> None:
    """Print statistics of data sets or imported directories; by default, of the built-in ones."""
    from llm_mob_local.importing.loading import open_dataset, validate_dataset_name
    from llm_mob_local.reporting.tables import format_dataset_statistics

    sources = [validate_dataset_name(name) for name in names] or BUILT_IN_DATASETS
    datasets = [open_dataset(DatasetOptions(dataset=source)) for source in sources]
    print_text(format_dataset_statistics(datasets))


@click.command("download")
@click.option("--model", "models", multiple=True, help="Download this model too. May be repeated.")
def download_files(models: tuple[str, ...]) -> None:
    """Download the benchmarks and GPT-3.5's answers, for offline use."""
    from llm_mob_local.data import archive
    from llm_mob_local.data.benchmark_files import download_benchmark
    from llm_mob_local.llm.catalog import resolve_model
    from llm_mob_local.llm.checkpoint import Checkpoint

    specs = [resolve_model(model) for model in models]
    click.echo(archive.download_archive())
    for name in TRAJECTORY_BENCHMARKS:
        click.echo(download_benchmark(name))
    for spec in specs:
        click.echo(Checkpoint(spec).fetch_weights())
