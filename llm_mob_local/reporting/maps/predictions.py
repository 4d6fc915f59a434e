"""Render predicted places as an interactive map, which shows one user and time at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.applications.predictor.predictor import Predictor
from llm_mob_local.applications.predictor.rows import START_COLUMNS, explode_predictions
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.importing.fields.values import map_unique
from llm_mob_local.reporting.backtests import BacktestTable
from llm_mob_local.reporting.exports import add_credited_localities, write_export
from llm_mob_local.reporting.maps.page import render_map_page
from llm_mob_local.reporting.maps.provenance import Provenance, describe_provenance

_TEXT_COLUMNS = ["user_id", "timezone", "basis", "location_id", "description", "locality", "reason"]
_NUMBER_COLUMNS = ["rank", "probability", *COORDINATES]
_TIME_COLUMNS = ["after", "at", *START_COLUMNS]


def render_predictions_page(
    table: pd.DataFrame, provenance: Provenance, backtests: Sequence[BacktestTable]
) -> bytes:
    """Render the page. `table` has one row per predicted place; a missing `at` means next stay."""
    table = table.reindex(columns=[*_TEXT_COLUMNS, *_NUMBER_COLUMNS, *_TIME_COLUMNS])
    dtypes = dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(_NUMBER_COLUMNS, "float")
    times = {name: map_unique(table[name], _format_times) for name in _TIME_COLUMNS}
    rows = table.astype(dtypes).assign(**times).round({"probability": 4})
    return render_map_page(
        "predictions", rows, {}, ["users"], provenance=provenance, backtests=backtests
    )


def write_predictions(
    path: Path, predictions: pd.DataFrame, predictor: Predictor, backtests: Sequence[BacktestTable]
) -> None:
    """Write the rows of `predictor.predict` as a table or a page, by the suffix of `path`."""
    table = add_credited_localities(explode_predictions(predictions))
    provenance = describe_provenance(predictor.method, predictor.stays)
    write_export(path, table, lambda: render_predictions_page(table, provenance, backtests))


def _format_times(times: pd.Series[Any]) -> pd.Series[str]:
    return pd.Series([f"{time:%a %Y-%m-%d %H:%M}" for time in times], dtype="str")
