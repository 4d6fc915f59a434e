"""Format the summary and the backtest of a forecast, for the terminal and for its page."""

import pandas as pd
from tabulate import tabulate

from llm_mob_local.applications.forecast.areas import HEXAGON_WIDTHS
from llm_mob_local.applications.forecast.forecast import Forecast
from llm_mob_local.applications.forecast.intervals import INTERVAL_LEVEL, MIN_COVERAGE_ARRIVALS
from llm_mob_local.applications.gazetteer import ATTRIBUTION, has_localities
from llm_mob_local.console.text import format_count

# Column name -> (heading, format specification).
_BACKTEST_COLUMNS = {
    "cells": ("cells", ""),
    "model": ("model", ""),
    "count": ("count", ","),
    "expected": ("expected", ",.0f"),
    "actual": ("actual", ",.0f"),
    "rmse": ("RMSE", ".4f"),
    "mae": ("MAE", ".4f"),
}


def format_forecast(forecast: Forecast) -> str:
    """Format the summary, the backtest notes and the backtest table for the terminal."""
    parts = ["\n".join(format_summary(forecast)), "\n".join(format_backtest_notes(forecast))]
    if not forecast.backtest.empty:
        table = format_backtest_cells(forecast)
        alignment = ["left"] * 2 + ["right"] * (table.shape[1] - 2)
        parts.append(tabulate(table.values, list(table), colalign=alignment, disable_numparse=True))
    if has_localities(forecast.arrivals):
        parts.append(ATTRIBUTION)
    return "\n\n".join(parts)


def _format_period(forecast: Forecast) -> str:
    end = forecast.hours[-1] + pd.Timedelta(hours=1)
    return f"from {forecast.hours[0]:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}, local time"


def format_summary(forecast: Forecast) -> list[str]:
    """Return sentences on the total arrivals, the size of a cell and the withheld share."""
    table = forecast.arrivals
    if forecast.resolution is None:
        extent = f"at {format_count(table['location_id'].nunique(), 'place')}"
        cell_notes = ["A cell is a place and an hour."]
    else:
        extent = f"in {format_count(table['area'].nunique(), 'area')}"
        cell_notes = _format_area_notes(table, forecast.resolution)
    total = (
        f"{table['arrivals'].sum():,.1f} arrivals are expected in "
        f"{format_count(len(table), 'cell')} {extent}, {_format_period(forecast)}."
    )
    return [total, *cell_notes, *_format_withheld_notes(forecast)]


def _format_area_notes(table: pd.DataFrame, resolution: int) -> list[str]:
    width = HEXAGON_WIDTHS[resolution]
    size = f"Areas are H3 hexagons of resolution {resolution}, about {width:,} m wide."
    total = table["arrivals"].sum()
    if not total:
        return [size]
    finest_rows = table[table["area_metres"] == HEXAGON_WIDTHS[resolution]]
    hourly = finest_rows.loc[finest_rows["hours"] == 1, "arrivals"].sum()
    multi_hour = finest_rows["arrivals"].sum() - hourly
    coarser = table["arrivals"].drop(finest_rows.index).sum()
    return [
        size,
        "A cell is an area and an hour, or a longer period or a larger area where people are few.",
        f"Of these arrivals, {hourly / total:.0%} are in single hours of such hexagons, "
        f"{multi_hour / total:.0%} in longer periods and {coarser / total:.0%} in larger areas.",
    ]


def _format_privacy_rule(forecast: Forecast) -> str:
    return f"fewer than {forecast.min_people} people or mostly on one"


def _format_withheld_notes(forecast: Forecast) -> list[str]:
    rule = f"What rests on {_format_privacy_rule(forecast)} is withheld (--min-people)."
    if forecast.withheld is None:
        return [f"{rule} Its share is not given, because the same rule applies to it."]
    if not forecast.withheld:
        return []
    share = "under 0.1%" if forecast.withheld < 0.001 else f"{forecast.withheld:.1%}"
    notes = [f"{rule} That is {share} of all expected arrivals."]
    if forecast.resolution is None and forecast.withheld > 0.5 and "latitude" in forecast.arrivals:
        notes.append("A forecast by area withholds less. Try --area-metres 1000.")
    return notes


def format_backtest_notes(forecast: Forecast) -> list[str]:
    """Return sentences on the backtest's period and interval coverage, or on why it is absent."""
    if not forecast.backtest_weeks:
        return ["There is no backtest: that needs two weeks of data."]
    if forecast.backtest.empty:
        return [f"There is no backtest: it would rest on {_format_privacy_rule(forecast)}."]
    weeks = format_count(forecast.backtest_weeks, "week")
    return [
        f"Backtest on the last {weeks}, each from the stays before it.",
        _format_coverage(forecast.backtest.dropna(subset="coverage")),
    ]


def _format_coverage(coverage_rows: pd.DataFrame) -> str:
    intervals = f"{INTERVAL_LEVEL:.0%} intervals"
    condition = f"expected {MIN_COVERAGE_ARRIVALS} arrivals or more"
    if coverage_rows.empty:
        return f"The {intervals} are not judged, as no shown cell {condition}."
    row = coverage_rows.iloc[0]
    cells = f"{row['coverage']:.1%} of {format_count(row['coverage_count'], 'cell')}"
    return f"The {intervals} held the true count in {cells} that {condition}."


def format_backtest_cells(forecast: Forecast) -> pd.DataFrame:
    """Return the backtest as a table of strings, with display headings as column names."""
    return pd.DataFrame(
        {
            heading: [format(value, format_spec) for value in forecast.backtest[column]]
            for column, (heading, format_spec) in _BACKTEST_COLUMNS.items()
        }
    )
