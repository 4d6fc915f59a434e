"""Filter and split imported stays into a `Dataset`, according to the target rule."""

import logging

import pandas as pd

from llm_mob_local.console.text import format_count, format_truncated_list
from llm_mob_local.data.dataset import Dataset, add_dataset_columns, assign_splits
from llm_mob_local.data.questions import RECENT_DAYS
from llm_mob_local.data.splits import SPLITS, TRAIL_RULES, TargetRule
from llm_mob_local.data.table import UTC_START
from llm_mob_local.data.trails import build_trail_dataset
from llm_mob_local.errors import UserError

log = logging.getLogger(__name__)

_LOOSE_HINT = "--targets loose filters nothing, and takes every stay that has three earlier ones."
STHGCN_NOTE = (
    "As the published protocol requires, places and users were filtered by their counts over all "
    "check-ins, including those later than a target."
)
_SPLIT_QUANTILES = 0.6, 0.8
_MAX_TRAJECTORY_GAP = pd.Timedelta(hours=24)


def build_imported_dataset(
    name: str, stays: pd.DataFrame, fingerprint: str, rule: TargetRule
) -> Dataset:
    """Filter and split `stays` according to `rule`, and log the number of targets.

    `stays` needs the `UTC_START` column. If it has a `split` column, that split is used and no
    stay is dropped, except as `build_trail_dataset` does. `fingerprint` is the hash of `stays`.
    """
    build_dataset = build_trail_dataset if rule in TRAIL_RULES else _build_chronological_dataset
    dataset = build_dataset(name, stays, fingerprint, rule)
    target_splits = dataset.stays["split"][dataset.is_target]
    counts = ", ".join(f"{(target_splits == split).sum():,} {split}" for split in SPLITS)
    log.info(f"Targets among {format_count(len(stays), 'stay')}: {counts}.")
    if rule == "paper":
        log.info(_LOOSE_HINT)
    return dataset


def _build_chronological_dataset(
    name: str, stays: pd.DataFrame, origin: str, rule: TargetRule
) -> Dataset:
    notes: tuple[str, ...] = ()
    if "split" in stays:
        _check_split_order(stays)
        table = add_dataset_columns(stays).astype({"split": "str"})
    elif rule == "trajectories":
        table = apply_sthgcn_protocol(stays)
        notes = (STHGCN_NOTE,)
    else:
        table = _split_by_time(stays)
        table = _apply_paper_filter(table) if rule == "paper" else add_dataset_columns(table)
    if rule == "trajectories":
        table = add_trajectories(table)
    return Dataset(name, table, rule=rule, origin=origin, notes=notes)


def _check_split_order(stays: pd.DataFrame) -> None:
    """Raise `UserError` unless each user's splits are in chronological order."""
    split_indices = stays["split"].astype(pd.CategoricalDtype([*SPLITS], ordered=True)).cat.codes
    is_out_of_order = split_indices < split_indices.groupby(stays["user_id"]).cummax()
    if is_out_of_order.any():
        user_ids = list(stays["user_id"][is_out_of_order].unique())
        raise UserError(
            "The split in the data is not in chronological order, so a method would be fitted on "
            f"stays after its targets. Affected users: {format_truncated_list(user_ids)}. Split "
            "each user's stays by time, or pass --columns split= to split them automatically. For "
            "Massive-STEPS' files, give --targets trails or --targets trails-by-time."
        )


def _split_by_time(stays: pd.DataFrame) -> pd.DataFrame:
    """Split all users at the same two instants, which depend on no stay's place or user."""
    starts = stays[UTC_START]
    valid_start, test_start = starts.quantile(_SPLIT_QUANTILES, "higher")
    zone = "UTC" if stays["timezone"].notna().any() else "local time"
    log.info(
        f"All users are split at the same times: validation starts at {valid_start:%Y-%m-%d %H:%M} "
        f"and the test at {test_start:%Y-%m-%d %H:%M}, {zone}."
    )
    return assign_splits(stays, starts >= valid_start, starts >= test_start)


def _apply_paper_filter(stays: pd.DataFrame) -> pd.DataFrame:
    """Drop stays at rare places, by the thresholds of Hong et al. (2023).

    For each stay, its place's visits are counted up to the end of the training split or up to that
    stay, whichever is later. So no later stay affects the content of an earlier question.
    """
    if "duration" in stays:
        min_count = 2
        description = "the paper's rule that places need 2 stays"
    else:
        min_count = 11
        description = "the paper's rule that venues need over 10 check-ins"
    places = stays["location_id"]
    training_counts = (stays["split"] == "train").groupby(places).transform("sum")
    is_rare = training_counts < min_count
    running_counts = stays[UTC_START][is_rare].groupby(places[is_rare]).rank(method="max")
    is_kept = ~is_rare | (running_counts >= min_count).reindex(stays.index, fill_value=False)
    table = add_dataset_columns(_filter_stays(stays, is_kept, description))
    if _has_week_after_training(table):
        return table
    unfiltered = add_dataset_columns(stays)
    if _has_week_after_training(unfiltered):
        raise UserError(
            f"There is too little data for {description}: it leaves no user with "
            f"{RECENT_DAYS} days of validation or test stays. {_LOOSE_HINT}"
        )
    raise UserError(
        f"Each split is too short for the paper's rule, as a target must be {RECENT_DAYS} "
        f"days into its split. That requires about six weeks of stays, and the longest "
        f"user's record has {format_count(unfiltered['start_day'].max() + 1, 'day')}. {_LOOSE_HINT}"
    )


def _has_week_after_training(table: pd.DataFrame) -> bool:
    """Return whether any user's validation stays or test stays span `RECENT_DAYS`."""
    days = table[table["split"] != "train"].groupby(["user_id", "split"])["start_day"]
    return bool((days.max() - days.min() >= RECENT_DAYS).any())


def apply_sthgcn_protocol(stays: pd.DataFrame) -> pd.DataFrame:
    """Filter `stays`, split them 80/10/10 and add trajectories, like STHGCN (Yan et al. 2023)."""
    for column, subject in ("location_id", "places"), ("user_id", "users"):
        description = f"the trajectory protocol's rule that {subject} need 10 check-ins"
        stays = _filter_stays(stays, count_rows_by(stays, column) >= 10, description)
    times = stays["started_at"].groupby(stays["user_id"]).cummax()  # local time can decrease
    quantiles = times.rank(method="first") / len(stays)
    table = assign_splits(add_dataset_columns(stays), quantiles > 0.8, quantiles > 0.9)
    if "trajectory_id" in table:
        return table
    table = add_trajectories(table)
    description = "the rule that trajectories need 2 check-ins, with at most 24 hours between them"
    return _filter_stays(table, count_rows_by(table, "trajectory_id") > 1, description)


def add_trajectories(table: pd.DataFrame) -> pd.DataFrame:
    """Add a `trajectory_id` column, unless `table` has one."""
    if "trajectory_id" in table:
        return table
    ends = table["started_at"] + pd.Timedelta(minutes=1) * table.get("duration", 0)
    gaps = table["started_at"] - ends.groupby(table["user_id"]).shift()
    continues_trajectory = gaps <= _MAX_TRAJECTORY_GAP  # False for a user's first stay
    return table.assign(trajectory_id=(~continues_trajectory).cumsum())


def count_rows_by(table: pd.DataFrame, column: str) -> pd.Series[int]:
    """Return, for each row, the number of rows with the same value in `column`."""
    return table.groupby(column)[column].transform("size")


def _filter_stays(table: pd.DataFrame, is_kept: pd.Series[bool], description: str) -> pd.DataFrame:
    """Return `table[is_kept]` and log its size, or raise `UserError` if it is empty."""
    remaining = table[is_kept]
    if remaining.empty:
        raise UserError(
            f"There is too little data for {description}: it leaves none of "
            f"{format_count(len(table), 'stay')}. {_LOOSE_HINT}"
        )
    stays = format_count(len(remaining), "stay")
    users = format_count(remaining["user_id"].nunique(), "user")
    log.info(f"{description.capitalize()} leaves {stays} of {users}.")
    return remaining
