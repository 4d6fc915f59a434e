"""Convert YJMob100K, which anonymizes dates as day numbers and positions as grid cells."""

import pandas as pd

from llm_mob_local.data.slots import CELL_PATTERN, SLOT_MINUTES, SLOTS_PER_DAY
from llm_mob_local.importing.fields.values import parse_numbers
from llm_mob_local.importing.formats.records import mark_dropped_rows

COLUMNS = ["uid", "d", "t", "x", "y"]
DAY_ZERO = pd.Timestamp("2001-01-07")  # an arbitrary Sunday
MASKED_COORDINATE = 999
MAX_DAY = 10_000


def convert_yjmob(table: pd.DataFrame) -> pd.DataFrame:
    """Merge a user's consecutive 30-minute slots in one cell into a stay."""
    days, slots, x, y = (parse_numbers(table[name].astype("str").str.strip()) for name in "dtxy")
    has_valid_time = days.between(0, MAX_DAY) & slots.between(0, SLOTS_PER_DAY - 1)
    minutes = (24 * 60 * days + SLOT_MINUTES * slots).where(has_valid_time)
    rows = pd.DataFrame({"user": table["uid"], "x": x, "y": y, "minute": minutes})
    rows = rows.sort_values(["user", "minute"], kind="stable")
    extended_previous = rows.shift().assign(minute=rows["minute"].shift() + SLOT_MINUTES)
    continues_stay = (rows == extended_previous).all(axis="columns")
    slot_counts = continues_stay.groupby((~continues_stay).cumsum()).transform("size")
    x_text, y_text = (rows[axis].astype("str").str.removesuffix(".0") for axis in "xy")
    stays = rows[["user"]].assign(
        time=DAY_ZERO + pd.to_timedelta(rows["minute"], "min"),
        minutes=SLOT_MINUTES * slot_counts,
        place=x_text + "_" + y_text,
    )
    stays = mark_dropped_rows(stays, continues_stay, "a further half hour of the stay before it")
    return mark_dropped_rows(stays, rows["x"] == MASKED_COORDINATE, "the data set hides its cell")


def is_converted_table(stays: pd.DataFrame) -> bool:
    """Return whether a table of stays has the dates and the place IDs of `convert_yjmob`."""
    first_day = (stays["started_at"].min() - DAY_ZERO).days
    if "latitude" in stays or not 0 <= first_day < 365:
        return False
    return bool(stays["location_id"].cat.categories.astype("str").str.fullmatch(CELL_PATTERN).all())
