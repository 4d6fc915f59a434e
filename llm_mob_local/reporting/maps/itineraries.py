"""Render itineraries as a page with a timeline and a map, which shows one user at once."""

from pathlib import Path

import pandas as pd

from llm_mob_local.applications.predictor.predictor import Predictor
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.importing.fields.values import map_unique
from llm_mob_local.reporting.backtests import BacktestTable
from llm_mob_local.reporting.exports import add_credited_localities, write_export
from llm_mob_local.reporting.maps.page import render_map_page
from llm_mob_local.reporting.maps.provenance import Provenance, describe_provenance

_TEXT_COLUMNS = ["user_id", "timezone", "kind", "location_id", "description", "locality"]
_NUMBER_COLUMNS = ["probability", "recorded", *COORDINATES]


def write_itineraries(
    path: Path, itineraries: pd.DataFrame, predictor: Predictor, backtest: BacktestTable
) -> None:
    """Write the rows of `predictor.predict_day` as a table or a page, by the suffix of `path`."""
    table = add_credited_localities(itineraries)
    provenance = describe_provenance(predictor.get_method("day"), predictor.stays)
    write_export(path, table, lambda: render_itinerary_page(table, provenance, backtest))


def render_itinerary_page(
    table: pd.DataFrame, provenance: Provenance, backtest: BacktestTable
) -> bytes:
    midnights = table["start"].dt.normalize()
    dtypes = dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(_NUMBER_COLUMNS, "float")
    rows = table.reindex(columns=[*dtypes]).astype(dtypes).round({"probability": 3, "recorded": 2})
    rows["date"] = map_unique(midnights, lambda dates: dates.dt.strftime("%A %Y-%m-%d"))
    for column in "start", "end":
        rows[column] = (table[column] - midnights) // pd.Timedelta(minutes=1)
    return render_map_page(
        "itinerary", rows, {}, ["users"], provenance=provenance, backtests=[backtest]
    )
