"""The protocols of Massive-STEPS (Wongso et al. 2025), which splits whole trails at random.

A trail is a trajectory whose ID the data provides.
"""

from typing import Any

import numpy as np
import pandas as pd

from llm_mob_local.data.dataset import Dataset, add_dataset_columns, assign_splits
from llm_mob_local.data.splits import SPLITS, TargetRule
from llm_mob_local.data.table import UTC_START
from llm_mob_local.errors import UserError

SAMPLE_USER_COUNT = 200
SAMPLE_HISTORY_TRAIL_COUNT = 15
_SEED = 42
_SPLIT_QUANTILES = 0.7, 0.8
_TEST_SHARE = 0.2

_LEAK_NOTE = (
    "As Massive-STEPS' protocol requires, whole trails were split at random, so a method sees "
    "check-ins from after its target, also the user's own. --targets trails-by-time has no such "
    "leak."
)
_TRAIL_ORDER_NOTE = (
    "Massive-STEPS' code does not reproduce this split, so it may sample other trails of the same "
    "users."
)


def build_trail_dataset(name: str, stays: pd.DataFrame, origin: str, rule: TargetRule) -> Dataset:
    """Apply one of `TRAIL_RULES` to `stays`, which need the `UTC_START` column."""
    if "trajectory_id" not in stays:
        raise UserError(
            f"--targets {rule} needs each check-in's trail. Import the data with --columns "
            "trajectory=NAME, or give --targets trajectories to cut it at gaps of a day."
        )
    table = add_dataset_columns(stays)
    if rule == "trails-by-time":
        return Dataset(name, _split_trails_by_time(table), rule=rule, origin=origin)
    if "split" not in table or (_group_by_trail(table)["split"].nunique() > 1).any():
        raise UserError(
            f"--targets {rule} needs a split of whole trails. Give the directory with the train, "
            "validation and test files, or give --targets trails-by-time."
        )
    notes = [_LEAK_NOTE]
    table = table.astype({"split": "str"})
    if rule == "trails-sample":
        published_order = _reproduce_test_order(table)
        if published_order is None:
            notes.append(_TRAIL_ORDER_NOTE)
        table = _select_sample(table, published_order)
    table = _move_training_first(table)
    return Dataset(name, table, rule=rule, past="training", origin=origin, notes=tuple(notes))


def count_trails(table: pd.DataFrame, split: str) -> int:
    return int(_group_by_trail(table[table["split"] == split]).ngroups)


def _group_by_trail(table: pd.DataFrame) -> Any:
    return table.groupby(["user_id", "trajectory_id"])


def _split_trails_by_time(table: pd.DataFrame) -> pd.DataFrame:
    """Split all users' trails 70/10/20 by the time of their last check-in."""
    trail_times = _group_by_trail(table)[UTC_START]
    valid_start, test_start = trail_times.max().quantile(_SPLIT_QUANTILES, "higher")
    ends = trail_times.transform("max").groupby(table["user_id"]).cummax()  # trails may overlap
    return assign_splits(table, ends >= valid_start, ends >= test_start)


def _move_training_first(table: pd.DataFrame) -> pd.DataFrame:
    """Order each user's trails by split, so that the training split is a prefix of the timeline.

    Methods assume that a past precedes its target. So the `start_day` of a validation or test trail
    is advanced by whole weeks until the trail follows its user's training stays. The result has no
    `UTC_START`, which would end the training data at the first held-out stay.
    """
    is_training = table["split"] == "train"
    last_training_days = (
        table["start_day"].where(is_training, -1).groupby(table["user_id"]).transform("max")
    )
    trails = _group_by_trail(table)
    overlap_days = last_training_days - trails["start_day"].transform("min")
    weeks = (overlap_days // 7 + 1).clip(lower=0).mask(is_training, 0)
    table = table.assign(
        start_day=table["start_day"] + 7 * weeks,
        split_index=table["split"].map(SPLITS.index),
        trail_start=trails["id"].transform("min"),
    )
    table = table.sort_values(["user_id", "split_index", "trail_start", "id"])
    return table.drop(columns=["split_index", "trail_start", UTC_START])


def _list_trails(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row per trail, with its IDs as text, sorted by `trajectory_id` as text."""
    trails = table[["user_id", "trajectory_id", "split"]].drop_duplicates().astype("str")
    return trails.sort_values("trajectory_id", kind="stable")


def _reproduce_test_order(table: pd.DataFrame) -> pd.DataFrame | None:
    """Return the test trails in the shuffled order that Massive-STEPS samples from.

    Its check-in files do not keep that order, so this repeats its split. Return None if that gives
    other test trails than `table` has.
    """
    from sklearn.model_selection import train_test_split

    trails = _list_trails(table)
    try:
        _, test_trails = train_test_split(
            trails, stratify=trails["user_id"], test_size=_TEST_SHARE, random_state=_SEED
        )
    except ValueError:  # too few trails to stratify by user
        return None
    is_reproduced = set(test_trails.index) == set(trails.index[trails["split"] == "test"])
    return pd.DataFrame(test_trails) if is_reproduced else None


def _select_sample(table: pd.DataFrame, test_trails: pd.DataFrame | None) -> pd.DataFrame:
    """Keep each user's last training trails, and mark the sampled trails in `is_sampled`."""
    trails = _list_trails(table)
    trails_by_split = {split: trails[trails["split"] == split] for split in SPLITS}
    if test_trails is not None:
        trails_by_split["test"] = test_trails
    history = trails_by_split["train"].groupby("user_id").tail(SAMPLE_HISTORY_TRAIL_COUNT)
    sampled_labels = [
        *_sample_trails(trails_by_split["valid"]),
        *_sample_trails(trails_by_split["test"]),
    ]
    labels = _group_by_trail(table)["id"].transform("first")  # each trail's label in `trails`
    is_kept = (table["split"] != "train") | labels.isin(history.index)
    kept: pd.DataFrame = table.assign(is_sampled=labels.isin(sampled_labels))[is_kept]
    return kept


def _sample_trails(trails: pd.DataFrame) -> list[int]:
    """Return the label of one trail for each sampled user, with Massive-STEPS' random draws."""
    user_ids = np.random.RandomState(_SEED).permutation(sorted(trails["user_id"].unique()))
    sampled = trails[trails["user_id"].isin(user_ids[:SAMPLE_USER_COUNT])]
    return [
        user_trails.sample(1, random_state=_SEED).index[0]
        for _, user_trails in sampled.groupby("user_id")
    ]
