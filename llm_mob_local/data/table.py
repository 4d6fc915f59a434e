"""The schema of the table of stays, to which every source is converted.

The first columns are named as in trackintel. Rows are sorted by user and then by time.
`started_at` is the local time, so it can decrease when the UTC offset changes. `duration` is in
minutes, and a table of check-ins does not have it.
"""

import pandas as pd

from llm_mob_local.data.stays import MINUTES_PER_DAY, SYNTHETIC_EPOCH

COORDINATES = ["latitude", "longitude"]
PLACE_COLUMNS = [*COORDINATES, "name", "category"]
_REQUIRED_COLUMNS = ["user_id", "location_id", "started_at"]
COLUMNS = [*_REQUIRED_COLUMNS, "timezone", "duration", *PLACE_COLUMNS, "split", "trajectory_id"]

UTC_START = "started_at_utc"
"""The column that orders stays across users and zones. Only a dataset with real dates has it."""

_MAX_TEXT_LENGTH = 80  # characters of a name or a category


def add_synthetic_dates(table: pd.DataFrame) -> pd.DataFrame:
    """Replace `start_min` and `weekday` with `started_at`, for data that has only day numbers.

    Each user's day 0 falls in the week of `SYNTHETIC_EPOCH`, on the correct weekday.
    """
    days = table["start_day"] + (table["weekday"] - table["start_day"]) % 7
    starts = pd.to_timedelta(days * MINUTES_PER_DAY + table["start_min"], "min") + SYNTHETIC_EPOCH
    return table.drop(columns=["start_min", "weekday"]).assign(started_at=starts)


def describe_places(table: pd.DataFrame) -> pd.Series[str]:
    """Return "Name, Category" for each row, omitting a part that is missing."""
    texts = table.reindex(columns=["name", "category"]).astype("str")
    names = texts["name"].fillna("").str[:_MAX_TEXT_LENGTH]
    categories = texts["category"].fillna("").str[:_MAX_TEXT_LENGTH]
    return (names + ", " + categories).str.strip(", ")
