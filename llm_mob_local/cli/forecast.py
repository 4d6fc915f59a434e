"""The command `forecast`."""

from pathlib import Path
from typing import Any

import click

import llm_mob_local as api
from llm_mob_local.cli.options import add_field_options, drop_defaults, min_people_option
from llm_mob_local.cli.output import print_text
from llm_mob_local.importing.options import ImportOptions


@click.command("forecast")
@click.argument("data")
@click.option("--from", "start", metavar="TIME", help="The default is the hour after the data.")
@click.option("--to", "end", metavar="TIME", help="Exclusive. The default is a week after --from.")
@click.option(
    "--area-metres", type=float, metavar="N", help="Forecast by hexagons of about this width."
)
@click.option(
    "--out", type=Path, metavar="FILE", help="A .csv, .parquet or .geojson file, or an .html map."
)
@min_people_option
@add_field_options(ImportOptions)
def forecast_arrivals(data: str, out: Path | None, **options: Any) -> None:
    """Forecast the arrivals per hour, by place or by area, and print a backtest.

    DATA is a file, a directory, or demo. Without --out, the arrivals are printed as CSV.
    """
    from llm_mob_local.reporting.exports import check_export, to_csv, write_export
    from llm_mob_local.reporting.forecasts import format_forecast
    from llm_mob_local.reporting.maps.forecast import render_forecast_page

    if out:
        check_export(out, data)
    forecast = api.forecast(data, **drop_defaults(options))
    if out:
        write_export(out, forecast.arrivals, lambda: render_forecast_page(forecast))
    else:
        print_text(to_csv(forecast.arrivals).decode(), newline=False)
    print_text(format_forecast(forecast), to_stderr=not out)
