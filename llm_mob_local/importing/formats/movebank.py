"""Convert Movebank's CSV files of animal GPS fixes."""

import pandas as pd

from llm_mob_local.importing.formats.records import mark_dropped_rows

COLUMNS = {"timestamp", "locationlat", "locationlong"}


def convert_movebank(table: pd.DataFrame) -> pd.DataFrame:
    """Declare `timestamp` as UTC, and mark the outliers, whose `visible` is false, as dropped."""
    if "visible" in table:
        is_outlier = table.pop("visible").astype("str").str.strip().str.lower() == "false"
        table = mark_dropped_rows(table, is_outlier, "marked as an outlier")
    return table.rename(columns={"timestamp": "utc_timestamp"})
