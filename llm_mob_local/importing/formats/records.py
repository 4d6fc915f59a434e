"""Helpers for the readers that build a table from individual records."""

from collections.abc import Iterable, Sequence
from itertools import batched

import pandas as pd

DROP_REASON = "left out because"
"""The column in which a reader states why a row must be dropped. It is null for valid rows."""

_BATCH_ROWS = 100_000


def build_table(records: Iterable[Sequence[object]], columns: Sequence[str]) -> pd.DataFrame:
    """Build a table of strings in batches, because Python objects need ten times its memory."""
    batches = [
        pd.DataFrame(batch, columns=list(columns), dtype=object).astype("str")
        for batch in batched(records, _BATCH_ROWS, strict=False)
    ]
    if not batches:
        return pd.DataFrame(columns=list(columns), dtype="str")
    return pd.concat(batches, ignore_index=True)


def mark_dropped_rows(table: pd.DataFrame, mask: pd.Series[bool], reason: str) -> pd.DataFrame:
    """Return `table` with `DROP_REASON` set to `reason` in the rows of `mask`."""
    reasons = table[DROP_REASON] if DROP_REASON in table else pd.Series(None, table.index, "str")
    return table.assign(**{DROP_REASON: reasons.mask(mask, reason)})


def resolve_name_column(table: pd.DataFrame) -> pd.DataFrame:
    """Rename `name` to `place_name`, or drop it if it is empty or has serial numbers (WPT017)."""
    names = table["name"].astype("str").dropna()
    names = names[names != ""]
    if names.empty or (names.is_unique and names.str.contains(r"\d").all()):
        return table.drop(columns="name")
    return table.rename(columns={"name": "place_name"})


def parse_utc_times(texts: pd.Series[str]) -> pd.Series[pd.Timestamp]:
    """Parse ISO 8601 times to UTC. An invalid value becomes NaT."""
    return pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce")
