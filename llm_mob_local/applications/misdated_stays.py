"""Detect stays with outlying dates, which must not determine the end of the data."""

import pandas as pd

from llm_mob_local.applications.times import get_local_now
from llm_mob_local.data.date_outliers import find_date_outliers
from llm_mob_local.importing.times.zones import to_utc

_MAX_UTC_OFFSET = pd.Timedelta(hours=14)
_MAX_GAP_DAYS = 7


def find_misdated_stays(table: pd.DataFrame) -> pd.Series[bool]:
    """Return a mask of the stays that begin in the future, or over a week from all the others.

    If half of the stays or more begin in the future, the data is simulated, and those are valid.
    """
    is_misdated = _find_future_stays(table)
    if 2 * is_misdated.sum() >= len(table):
        is_misdated[:] = False
    valid = table.loc[~is_misdated, ["started_at", "user_id"]]
    if not valid.empty:
        max_gaps = _MAX_GAP_DAYS, _MAX_GAP_DAYS
        is_misdated[valid.index] = find_date_outliers(
            valid["started_at"], valid["user_id"], max_gaps
        )
    return is_misdated


def _find_future_stays(table: pd.DataFrame) -> pd.Series[bool]:
    """Return a mask of future stays. A time with no zone must be in the future in every zone."""
    now = get_local_now("UTC")
    recent = table[table["started_at"] > now - _MAX_UTC_OFFSET]
    instants = to_utc(recent["started_at"], recent["timezone"])
    instants = instants.mask(recent["timezone"].isna(), instants - _MAX_UTC_OFFSET)
    return (instants > now).reindex(table.index, fill_value=False)
