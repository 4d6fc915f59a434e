"""The commands `fit` and `predict`."""

import json
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import llm_mob_local as api
from llm_mob_local.cli.options import (
    add_field_options,
    add_method_choice,
    add_method_options,
    drop_defaults,
    json_option,
    min_people_option,
)
from llm_mob_local.cli.output import print_json, print_text
from llm_mob_local.errors import UserError
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.methods.registry import METHODS, METHODS_BY_TASK

if TYPE_CHECKING:
    import pandas as pd

_METHOD_HELP = "The default is habit, or blend with --adapter."
_SUBMISSION_OPTIONS = {"data", "fill_masked", "method", "out", "predictor", "seed"}


@click.command("fit")
@click.argument("data")
@click.option(
    "--out", type=Path, required=True, metavar="DIRECTORY", help="For `predict --predictor`."
)
@add_method_choice(_METHOD_HELP)
@add_method_options(exclude={"paper_protocol"}, has_targets_option=False)
@add_field_options(ImportOptions)
def fit_predictor(data: str, out: Path, **options: Any) -> None:
    """Fit a predictor, print its backtest, and save it without anyone's stays.

    DATA is a file, a directory, or demo.
    """
    from llm_mob_local.reporting.backtests import build_backtest_table

    with api.predictor(data, **drop_defaults(options)) as predictor:
        predictor.save(out)
        print_text(f"{build_backtest_table(predictor, 'place').text()}\n\nSaved in {out}.")


@click.command("predict")
@click.argument("data")
@click.option("--user", "users", multiple=True, help="Only this user. May be repeated.")
@click.option(
    "--at",
    "times",
    multiple=True,
    metavar="TIME",
    help='Such as "now", "tomorrow 9:00" or "2024-05-04 15:00". May be repeated.',
)
@click.option(
    "--start-time",
    is_flag=True,
    help="Also predict when the next stay starts. --at is then the time of asking.",
)
@click.option(
    "--day",
    metavar="DATE",
    help='Predict the itinerary of a day, such as "Saturday" or "tomorrow".',
)
@click.option(
    "--fill-masked", is_flag=True, help="Predict a HuMob file's masked rows, as a submission."
)
@click.option("--predictor", type=Path, metavar="DIRECTORY", help="A predictor that `fit` saved.")
@click.option(
    "--out",
    type=Path,
    metavar="FILE",
    help="A .csv, .parquet, .geojson or .html file. A submission is a .csv or .csv.gz.",
)
@min_people_option
@json_option
@add_method_choice(
    f"{_METHOD_HELP} usual-place and last-week are for --fill-masked.",
    names=METHODS | METHODS_BY_TASK["days"],
)
@add_method_options(exclude={"paper_protocol"}, has_targets_option=False)
@add_field_options(ImportOptions)
def predict_stays(
    data: str,
    users: tuple[str, ...],
    times: tuple[str, ...],
    start_time: bool,
    day: str | None,
    fill_masked: bool,
    predictor: Path | None,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Predict each user's next place, its start time, or a day's itinerary, with a backtest.

    DATA is a file, a directory, or demo.
    """
    from llm_mob_local.reporting.exports import check_export

    options = drop_defaults(options)
    sources: list[str | Path] = [data, predictor] if predictor else [data]
    if fill_masked:
        option_names = click.get_current_context().params.keys()
        _reject_options("--fill-masked", option_names - _SUBMISSION_OPTIONS)
        _write_submission(data, out, sources, options | {"predictor": predictor})
        return
    if day is not None:
        _reject_options("--day", {"start_time", "times"})
    if out:
        check_export(out, *sources)
    open_predictor = partial(api.load_predictor, predictor) if predictor else api.predictor
    with open_predictor(data, **options) as loaded:
        if day is None:
            _predict_places(loaded, users, times, start_time, out, as_json)
        else:
            _predict_day(loaded, users, day, out, as_json)


def _reject_options(flag: str, names: Collection[str]) -> None:
    """Raise `UserError` if the user set any of the current command's parameters in `names`."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in names and parameter.name in drop_defaults(context.params):
            raise UserError(f"{flag} takes no {parameter.opts[0]}. Leave one of them out.")


def _predict_places(
    predictor: api.Predictor,
    users: tuple[str, ...],
    times: tuple[str, ...],
    start_time: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    from llm_mob_local.reporting.applications import format_predictions
    from llm_mob_local.reporting.backtests import build_backtest_table

    predictions = predictor.predict(
        users or None, times or None, explain=bool(out), start_time=start_time
    )
    backtests = [build_backtest_table(predictor, "place")]
    if start_time:
        backtests.append(build_backtest_table(predictor, "start-time"))
    if out:
        from llm_mob_local.reporting.maps.predictions import write_predictions

        write_predictions(out, predictions, predictor, backtests)
    if as_json:
        _print_records(predictions)
    elif not out:
        print_text(format_predictions(predictions) + "\n")
    print_text("\n\n".join(backtest.text() for backtest in backtests), to_stderr=as_json)


def _predict_day(
    predictor: api.Predictor, users: tuple[str, ...], day: str, out: Path | None, as_json: bool
) -> None:
    from llm_mob_local.reporting.backtests import build_backtest_table
    from llm_mob_local.reporting.itineraries import format_itineraries

    itineraries = predictor.predict_day(day, users or None)
    backtest = build_backtest_table(predictor, "day")
    if out:
        from llm_mob_local.reporting.maps.itineraries import write_itineraries

        write_itineraries(out, itineraries, predictor, backtest)
    if as_json:
        _print_records(itineraries)
    elif not out:
        print_text(format_itineraries(itineraries) + "\n")
    print_text(backtest.text(), to_stderr=as_json)


def _write_submission(
    data: str, out: Path | None, sources: list[str | Path], options: dict[str, Any]
) -> None:
    from llm_mob_local.reporting import exports

    if out is None:
        raise UserError("--fill-masked writes a file. Give --out, such as submission.csv.")
    exports.check_export(out, *sources, suffixes=exports.SUBMISSION_SUFFIXES)
    submission = api.fill_masked(data, **options)
    exports.write_submission(out, submission)
    print_text(f"Wrote {len(submission):,} rows of {submission['uid'].nunique():,} users to {out}.")


def _print_records(table: pd.DataFrame) -> None:
    print_json(json.loads(table.to_json(orient="records", date_format="iso", date_unit="s")))
