"""Rebuild the dataset of a stored run that split each user's stays separately.

No new run uses this protocol: it fits methods on stays that are later than other users' targets.
A finished run needs its original dataset for its baselines, its report and its prompts.
"""

import pandas as pd

from llm_mob_local.data.dataset import (
    Dataset,
    add_dataset_columns,
    compute_fingerprint,
    split_by_day,
)
from llm_mob_local.data.date_outliers import find_date_outliers
from llm_mob_local.data.protocols import add_trajectories, apply_sthgcn_protocol, count_rows_by
from llm_mob_local.data.splits import SPLITS, TargetRule


def rebuild_dataset(
    name: str, stays: pd.DataFrame, origin: str, rule: TargetRule, fingerprint: str
) -> Dataset | None:
    """Apply the per-user protocol to `stays`. Return None unless that reproduces `fingerprint`."""
    outlier_count = 0
    if "split" not in stays:
        is_outlier = find_date_outliers(
            stays["started_at"], stays["user_id"], (300, 300), per_user=True
        )
        if outlier_count := int(is_outlier.sum()):
            stays = stays[~is_outlier]
    if compute_fingerprint(origin, rule, outlier_count) != fingerprint:
        return None
    if "split" in stays:
        table = add_dataset_columns(stays).astype({"split": "str"})
    elif rule == "trajectories":
        table = apply_sthgcn_protocol(stays)
    elif rule == "paper":
        table = _apply_hong_protocol(stays)
    else:
        table = split_by_day(add_dataset_columns(stays))
    if rule == "trajectories":
        table = add_trajectories(table)
    return Dataset(
        name,
        table,
        rule=rule,
        origin=origin,
        date_outlier_count=outlier_count,
        first_stays_are_known=True,
    )


def _apply_hong_protocol(stays: pd.DataFrame) -> pd.DataFrame:
    """Filter and split `stays` as Hong et al. (2023) do, using each user's complete timeline."""
    if "duration" in stays:
        times = stays.groupby("user_id")["started_at"]
        stays = stays[(times.transform("max") - times.transform("min")).dt.days > 50]
        stays = stays[count_rows_by(stays, "location_id") > 1]
    else:
        stays = stays[count_rows_by(stays, "user_id") > 10]
        stays = stays[count_rows_by(stays, "location_id") > 10]
    table = split_by_day(add_dataset_columns(stays))
    targets = table[Dataset("", table).is_target]
    has_all_splits = targets.groupby("user_id")["split"].transform("nunique") == len(SPLITS)
    return table[table["user_id"].isin(targets["user_id"][has_all_splits].unique())]
