"""Render a forecast as an interactive map."""

import pandas as pd

from llm_mob_local.applications.forecast.areas import compute_area_boundary
from llm_mob_local.applications.forecast.arrivals import WEEK_HOURS
from llm_mob_local.applications.forecast.forecast import Forecast
from llm_mob_local.applications.forecast.intervals import INTERVAL_LEVEL
from llm_mob_local.data.table import describe_places
from llm_mob_local.reporting.forecasts import (
    format_backtest_cells,
    format_backtest_notes,
    format_summary,
)
from llm_mob_local.reporting.maps.page import render_map_page


def render_forecast_page(forecast: Forecast) -> bytes:
    """Render the page. It embeds only the first week's rows, which later weeks repeat."""
    rows = forecast.arrivals
    start = forecast.hours[0]
    rows = rows.assign(hour=(rows["hour"] - start) // pd.Timedelta(hours=1))
    rows = rows[rows["hour"] < WEEK_HOURS]
    by_area = forecast.resolution is not None
    outlines = {}
    if by_area:
        outlines = {area: compute_area_boundary(area) for area in rows["area"].unique()}
    else:
        places = rows["location_id"].astype("str")
        rows = rows.assign(location_id=places, hours=1, description=describe_places(rows))
    data = {
        "start": start.isoformat(),
        "hourCount": len(forecast.hours),
        "byArea": by_area,
        "outlines": outlines,
    }
    return render_map_page(
        "forecast",
        rows.drop(columns=["name", "category"], errors="ignore"),
        data,
        by_area=by_area,
        level=f"{INTERVAL_LEVEL:.0%}",
        summary=format_summary(forecast),
        backtest_notes=format_backtest_notes(forecast),
        backtest=format_backtest_cells(forecast),
    )
