"""`Dataset`: a table of stays with its splits and its targets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pandas as pd

from llm_mob_local.data.day_questions import DayExample, build_day_example
from llm_mob_local.data.questions import MIN_RECENT_STAYS, RECENT_DAYS, Past
from llm_mob_local.data.splits import (
    RANDOM_SPLIT_RULES,
    SPLITS,
    TRAJECTORY_RULES,
    PastScope,
    TargetRule,
    Task,
)
from llm_mob_local.data.stays import Id, Stay
from llm_mob_local.data.table import COORDINATES, UTC_START, describe_places
from llm_mob_local.storage.files import compute_sha256

MAX_DURATION_MINUTES = 2879
"""The paper's cap on the duration of a stay."""

_TIME_COLUMNS = ["start_day", "start_min", "weekday", "duration"]
_PAPER_COLUMNS = ["id", "user_id", "location_id", *_TIME_COLUMNS, "split"]
_STAY_COLUMNS = ["id", "location_id", *_TIME_COLUMNS, *COORDINATES, "description", "category"]
"""In the order of `Stay`'s fields."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A filtered and split table of stays. Each `Series` property has one value per stay."""

    name: str
    stays: pd.DataFrame
    """The table of stays, plus `id`, `start_day` (days since the user's first) and `split`."""
    synthetic: bool = False
    pooled_place: int | None = None
    """The ID that replaces every place that is missing from the training split, if any does."""
    rule: TargetRule = "paper"
    """Selects the stays that are targets."""
    task: Task = "next-place"
    """What the questions ask. With "days", a target is the first stay of a user's day."""
    past: PastScope = "all"
    """With "training", a question contains only that split and the target's trajectory."""
    origin: str | None = None
    """For imported data, the fingerprint of the stays before filtering and splitting."""
    date_outlier_count: int = 0
    """The number of stays that `per_user_protocol` dropped as date outliers."""
    first_stays_are_known: bool = False
    """Whether a user or place counts as known if it occurs only at the start of training
    trajectories. Only stored runs have this rule."""
    keeps_simultaneous_targets: bool = False
    """Whether a target may start at the same time as its user's previous stay."""
    local_offset_minutes: int = 0
    """The minutes to add to `started_at` to get the local time."""
    notes: tuple[str, ...] = ()
    """Caveats about the protocol, which are printed with every table of scores."""

    @property
    def has_dates(self) -> bool:
        return UTC_START in self.stays

    @property
    def has_descriptions(self) -> bool:
        return "name" in self.stays or "category" in self.stays

    @property
    def is_imported(self) -> bool:
        return self.origin is not None

    @property
    def has_trajectories(self) -> bool:
        return self.rule in TRAJECTORY_RULES

    @property
    def excluded_places(self) -> frozenset[Id]:
        """The places that the rule never selects as a validation or test target."""
        drops_unknown_places = self.has_trajectories and self.rule != "trails-sample"
        return self.unknown_places if drops_unknown_places else frozenset()

    @property
    def recent_days(self) -> int | None:
        """The maximum age of a context stay in days, or None for no limit."""
        return RECENT_DAYS if self.rule == "paper" else None

    @property
    def local_times(self) -> pd.Series[pd.Timestamp]:
        return self.stays["started_at"] + pd.Timedelta(minutes=self.local_offset_minutes)

    def get_fit_splits(self, split: str) -> tuple[str, ...]:
        """Return the splits that a method is fitted on when it is scored on `split`."""
        split_count = 1 if self.has_trajectories else SPLITS.index(split)
        return SPLITS[:split_count]

    def get_utc_starts(self, rows: pd.Series[bool]) -> pd.Series[pd.Timestamp]:
        """Return the UTC starts of the masked `rows`, indexed by stay ID. Requires dates."""
        return self.stays.loc[rows, ["id", UTC_START]].set_index("id")[UTC_START]

    def get_split_start(self, split: str) -> pd.Timestamp | None:
        """Return the earliest UTC start in `split` or a later split, or None without dates."""
        if not self.has_dates:
            return None
        remaining_splits = SPLITS[SPLITS.index(split) :]
        starts = self.stays[UTC_START][self.stays["split"].isin(remaining_splits)]
        return starts.min() if len(starts) else None

    def select_fit_rows(self, split: str) -> pd.Series[bool]:
        """Return a mask of the stays that a method may be fitted on, to be scored on `split`.

        With dates, each selected stay starts before every user's first stay in `split`.
        """
        rows = self.stays["split"].isin(self.get_fit_splits(split))
        start = self.get_split_start(split)
        return rows if start is None else rows & (self.stays[UTC_START] < start)

    def count_withheld_rows(self, split: str) -> int:
        """Count the stays of the earlier splits that `select_fit_rows` excludes."""
        in_earlier_split = self.stays["split"].isin(self.get_fit_splits(split))
        return int(in_earlier_split.sum() - self.select_fit_rows(split).sum())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the stays and the protocol. Runs are comparable only if it is equal."""
        if self.origin:
            # Where dates change neither the targets nor the fit, stored runs stay comparable.
            is_changed_by_dates = self.has_dates and (
                self.rule != "trajectories"
                or any(map(self.count_withheld_rows, SPLITS[1:]))
                or (self._matches_rule & self._is_simultaneous).any()
            )
            variant = "dated" if is_changed_by_dates else self.date_outlier_count
            if self._is_changed_by_first_stays:
                variant = f"{variant} without first stays"
            return compute_fingerprint(self.origin, self.rule, variant)
        table = self.to_paper_table().filter(_PAPER_COLUMNS)
        return compute_sha256(table.to_csv(index=False, lineterminator="\n").encode())

    @cached_property
    def unknown_places(self) -> frozenset[Id]:
        """The places that do not occur in the training split."""
        places = self.stays["location_id"]
        training_places = places[self.stays["split"] == "train"]
        return frozenset(places.unique().tolist()).difference(training_places.unique().tolist())

    @cached_property
    def positions(self) -> pd.Series[int]:
        """The index of each stay in its user's timeline."""
        return self.stays.groupby("user_id").cumcount()

    @cached_property
    def trajectory_starts(self) -> pd.Series[int]:
        """The position of the first stay of each stay's trajectory."""
        return self.positions.groupby(self._trajectory_keys).transform("first")

    @cached_property
    def earlier_visits(self) -> pd.Series[int]:
        """The number of earlier stays with the same user and place."""
        return self.stays.groupby(["user_id", "location_id"], sort=False).cumcount()

    @cached_property
    def is_target(self) -> pd.Series[bool]:
        is_imported_with_times = self.has_dates or self.rule in RANDOM_SPLIT_RULES
        if self.keeps_simultaneous_targets or not is_imported_with_times:
            return self._matches_rule
        return self._matches_rule & ~self._is_simultaneous

    def count_simultaneous_targets(self, split: str) -> int:
        """Count the targets of `split` that start at the same time as their previous stay."""
        if not self.keeps_simultaneous_targets:
            return 0
        return int((self.is_target & self._is_simultaneous & (self.stays["split"] == split)).sum())

    @cached_property
    def timelines(self) -> Mapping[Id, list[Stay]]:
        """Each user's stays, oldest first. A question's past is a view of one such list."""
        return _LazyTimelines(self.to_paper_table())

    def get_day(self, user_id: Id, position: int, past_length: int) -> DayExample:
        """For "days", return the question and the cells of the target at `position`."""
        key = user_id, position, past_length
        if key not in self._days:
            timeline = self.timelines[user_id]
            past = Past(timeline, range(past_length))
            self._days[key] = build_day_example(user_id, timeline, position, past)
        return self._days[key]

    def to_paper_table(self) -> pd.DataFrame:
        """Return the stays in the benchmarks' format: `start_min` and `weekday`, and no date."""
        time = self.stays["started_at"].dt
        table = self.stays.assign(start_min=60 * time.hour + time.minute, weekday=time.day_of_week)
        if self.has_descriptions:
            table["description"] = describe_places(table)
        return table.filter([*_PAPER_COLUMNS, *COORDINATES, "category", "description"])

    @cached_property
    def _days(self) -> dict[tuple[Id, int, int], DayExample]:
        """The cache of `get_day`, which a run and each of its baselines call."""
        return {}

    @property
    def _trajectory_keys(self) -> list[pd.Series[Any]]:
        return [self.stays["user_id"], self.stays["trajectory_id"]]

    @property
    def _is_simultaneous(self) -> pd.Series[bool]:
        """Mask of the validation and test stays with the same start as the user's previous stay.

        They cannot be targets, because their past would contain a stay from the target's time.
        """
        starts = self.stays[UTC_START if self.has_dates else "started_at"]
        return (starts == starts.shift()) & (self.positions > 0) & (self.stays["split"] != "train")

    @property
    def _is_changed_by_first_stays(self) -> bool:
        """Whether `first_stays_are_known` would add targets. If not, stored runs are comparable."""
        if self.rule != "trajectories" or self.first_stays_are_known:
            return False
        return not replace(self, first_stays_are_known=True).is_target.equals(self.is_target)

    @cached_property
    def _matches_rule(self) -> pd.Series[bool]:
        if self.task == "days":
            return self._select_day_targets()
        if self.rule == "loose":
            return self.positions >= MIN_RECENT_STAYS
        if self.has_trajectories:
            return self._select_trajectory_targets()
        return self._select_paper_targets()

    def _select_paper_targets(self) -> pd.Series[bool]:
        """Return a mask of the stays that start at least `RECENT_DAYS` into their user's split.

        Each also needs `MIN_RECENT_STAYS` stays of that split in the preceding `RECENT_DAYS`.
        """
        days = self.stays["start_day"]
        days_by_split = self.stays.groupby(["user_id", "split"])["start_day"]
        is_late_enough = days - days_by_split.transform("first") >= RECENT_DAYS
        has_recent_stays = days - days_by_split.shift(MIN_RECENT_STAYS) <= RECENT_DAYS
        return is_late_enough & has_recent_stays

    def _select_day_targets(self) -> pd.Series[bool]:
        """Return a mask of each day's first stay, if its user has a stay before that split."""
        split_starts = self.positions.groupby([self.stays["user_id"], self.stays["split"]])
        is_first_of_day = ~self.stays.duplicated(["user_id", "start_day"])
        return is_first_of_day & (split_starts.transform("first") > 0)

    def _select_trajectory_targets(self) -> pd.Series[bool]:
        """Mask each trajectory's last stay, if its user and place have training targets.

        In the training split, every stay is a target. A trajectory's first stay never is. With
        "trails-sample", the trajectory must be sampled, and its user and place may be unknown.
        """
        users, places = self.stays["user_id"], self.stays["location_id"]
        is_training = self.stays["split"] == "train"
        has_predecessor = self.positions > self.trajectory_starts
        known_rows = is_training if self.first_stays_are_known else is_training & has_predecessor
        is_known = users.isin(users[known_rows]) & places.isin(places[known_rows])
        is_last = self.positions == self.positions.groupby(self._trajectory_keys).transform("last")
        is_scored = self.stays["is_sampled"] if self.rule == "trails-sample" else is_known
        return has_predecessor & (is_training | (is_last & is_scored))


class _LazyTimelines(Mapping[Id, list[Stay]]):
    """Builds a user's timeline on first access, because a short run reads few users."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._columns = [
            table[name].to_numpy() if name in table else None for name in _STAY_COLUMNS
        ]
        user_codes, user_ids = pd.factorize(table["user_id"])
        self._rows_sorted_by_user = user_codes.argsort(kind="stable")
        offsets = [0, *np.bincount(user_codes).cumsum().tolist()]
        self._slices = {
            user_id: slice(start, stop)
            for user_id, (start, stop) in zip(user_ids.tolist(), pairwise(offsets), strict=True)
        }
        self._cache: dict[Id, list[Stay]] = {}

    def __getitem__(self, user_id: Id) -> list[Stay]:
        if user_id not in self._cache:
            rows = self._rows_sorted_by_user[self._slices[user_id]]
            fields = (
                repeat(None) if column is None else column[rows].tolist()
                for column in self._columns
            )
            self._cache[user_id] = list(map(Stay, *fields, strict=False))
        return self._cache[user_id]

    def __iter__(self) -> Iterator[Id]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)


def compute_fingerprint(origin: str, rule: TargetRule, variant: int | str) -> str:
    """Hash an imported dataset. Stored runs and adapters depend on this exact format."""
    rule_key = {"paper": False, "loose": True}.get(rule, rule)
    return compute_sha256(f"{origin} {rule_key} {variant or ''}".strip().encode())


def add_dataset_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Add `id` (the row label) and `start_day` to imported stays, and cap their `duration`."""
    dates = table["started_at"].dt.normalize()
    first_dates = dates.groupby(table["user_id"]).transform("min")
    stays = table.assign(id=table.index, start_day=(dates - first_dates).dt.days)
    if "duration" in table:
        stays["duration"] = table["duration"].clip(upper=MAX_DURATION_MINUTES).astype(int)
    return stays


def split_by_day(stays: pd.DataFrame) -> pd.DataFrame:
    """Add the paper's `split` column, with boundaries at 0.6 and 0.8 of each user's last day.

    Data with dates is split at common times instead: see `protocols.py`.
    """
    # The local date can decrease when a user changes time zone.
    days = stays["start_day"].groupby(stays["user_id"]).cummax()
    last_days = days.groupby(stays["user_id"]).transform("max")
    return assign_splits(stays, days >= 0.6 * last_days, days >= 0.8 * last_days)


def assign_splits(
    stays: pd.DataFrame, is_after_training: pd.Series[bool], is_test: pd.Series[bool]
) -> pd.DataFrame:
    """Add the `split` column. `is_test` must imply `is_after_training`."""
    split_indices = is_after_training.astype(int) + is_test.astype(int)
    return stays.assign(split=split_indices.map(dict(enumerate(SPLITS))))
