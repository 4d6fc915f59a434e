"""The HuMob challenge's protocol: the first days are known, and each later day is a target."""

import math

import pandas as pd

from llm_mob_local.data.dataset import Dataset, assign_splits
from llm_mob_local.data.table import UTC_START
from llm_mob_local.errors import UserError
from llm_mob_local.storage.files import compute_sha256

CHALLENGE_TEST_DAYS = 15
_MIN_KNOWN_SHARE = 0.8
_MINUTE = pd.Timedelta(minutes=1)
_NOTE = (
    "As the HuMob challenge's protocol requires, a method is told which half hours of a target day "
    "have a stay. It sees no place from the first target day onward."
)


def build_day_dataset(
    name: str, stays: pd.DataFrame, origin: str, day_zero: pd.Timestamp, known_days: int | None
) -> Dataset:
    """Split `stays`, whose places are cells, after `known_days` days that begin at `day_zero`.

    The validation split is the last quarter of the known days, up to `CHALLENGE_TEST_DAYS`.
    `origin` is the hash of `stays`.
    """
    table = _split_at_midnight(stays)
    days = (table["started_at"].dt.normalize() - day_zero).dt.days
    if known_days is None:
        known_days = _choose_known_days(int(days.max()) + 1)
    first_valid_day = known_days - min(CHALLENGE_TEST_DAYS, math.ceil(known_days / 4))
    note = (
        f"Counted from 0, the validation split starts on day {first_valid_day:,}, and the test "
        f"split on day {known_days:,}."
    )
    table = table.assign(id=table.index, start_day=days)
    table = assign_splits(table, days >= first_valid_day, days >= known_days)
    origin = compute_sha256(f"{origin} {known_days} known days".encode())
    return Dataset(name, table, rule="loose", task="days", origin=origin, notes=(note, _NOTE))


def _choose_known_days(day_count: int) -> int:
    """Leave `CHALLENGE_TEST_DAYS` for the test, or a fifth of the days if that is fewer."""
    if day_count < 2:
        raise UserError("--task days needs at least two days of stays, and the data has one.")
    known_days = max(day_count - CHALLENGE_TEST_DAYS, math.ceil(_MIN_KNOWN_SHARE * day_count))
    return min(known_days, day_count - 1)


def _split_at_midnight(stays: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each date of each stay, so that no known stay reaches into a target day."""
    table = stays.reset_index(drop=True)
    if "duration" in table:
        starts = table["started_at"].dt.floor("min")
        ends = starts + _MINUTE * table["duration"].astype(int)
        extra_days = ((ends - _MINUTE).dt.normalize() - starts.dt.normalize()).dt.days.clip(lower=0)
        rows = table.index.repeat(extra_days + 1)
        table, starts, ends = table.loc[rows], starts.loc[rows], ends.loc[rows]
        day = pd.Timedelta(days=1)
        midnights = starts.dt.normalize() + day * table.groupby(level=0).cumcount()
        part_starts = starts.where(starts > midnights, midnights)
        part_ends = ends.where(ends < midnights + day, midnights + day)
        table = table.assign(
            **{UTC_START: table[UTC_START] + (part_starts - starts)},
            started_at=part_starts,
            duration=(part_ends - part_starts) // _MINUTE,
        )
    return table.sort_values(["user_id", "started_at"], kind="stable", ignore_index=True)
