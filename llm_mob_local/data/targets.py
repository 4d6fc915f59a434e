"""List the targets of a split, which are the stays to predict, and build their questions."""

import hashlib
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from llm_mob_local.data.questions import Past, Question, Window, group_by_key, to_start_question
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from llm_mob_local.data.dataset import Dataset

_UNMET_CONDITIONS = {
    "paper": "is a week into it, with three stays in that week. Try --targets loose",
    "loose": "has three earlier ones. `predict` needs none",
    "trajectories": "ends a trajectory at a place of the training split. Try --targets loose",
    "trails": "ends a trail at a place of the training split. Try --targets trails-sample",
    "trails-sample": "ends a sampled trail of two or more check-ins. Try --targets trails",
    "trails-by-time": "ends a trail at a place of the training split. Try --targets loose",
}


class Target(NamedTuple):
    """A stay to predict. It contains the answer, so it is never passed to a method."""

    id: int
    user_id: Id
    place: Id
    position: int
    """The index of the stay in its user's timeline."""
    history_end: int
    """The position after the last stay that the history may contain."""
    context_start: int
    """The first position that the context may contain. Unless `Dataset.past` excludes stays, this
    and `history_end` are both the position of the user's first stay in the split."""
    previous: int
    """The position of the user's previous target in the split, or -1."""
    earlier_visits: int
    """The number of the user's earlier stays at `place`."""


def list_targets(dataset: Dataset, split: str) -> list[Target]:
    """Return the targets of `split`, sorted by user and then by time."""
    return to_targets(build_target_table(dataset, split))


def build_target_table(dataset: Dataset, split: str) -> pd.DataFrame:
    """Return the targets of `split` as a table.

    Its columns are `Target`'s fields in order, and then `row`, the index into `dataset.stays`.
    """
    stays = dataset.stays
    in_split = (stays["split"] == split).to_numpy()
    table = stays.loc[in_split, ["id", "user_id", "location_id"]]
    table["position"] = dataset.positions[in_split]
    split_starts = table.groupby("user_id")["position"].transform("first")
    if dataset.past == "training":
        training_counts = (stays["split"] == "train").groupby(stays["user_id"]).transform("sum")
        history_ends = split_starts.clip(upper=training_counts[in_split])
        context_starts = history_ends.clip(lower=dataset.trajectory_starts[in_split])
    else:
        history_ends = context_starts = split_starts
    table = table.assign(
        history_end=history_ends,
        context_start=context_starts,
        previous=-1,  # fixes the column order, and is computed after filtering
        earlier_visits=dataset.earlier_visits[in_split],
        row=in_split.nonzero()[0],
    )
    table = table[dataset.is_target[in_split]]
    return table.assign(previous=table.groupby("user_id")["position"].shift(fill_value=-1))


def to_targets(table: pd.DataFrame) -> list[Target]:
    """Convert rows of a `build_target_table` result to `Target`s."""
    columns = (table[name].tolist() for name in table.columns.drop("row"))
    return list(map(Target, *columns, strict=True))


def require_targets(dataset: Dataset, split: str) -> list[Target]:
    """Return the targets of `split`, or raise `UserError` with the cause if there are none."""
    if targets := list_targets(dataset, split):
        return targets
    if dataset.task == "days":
        raise UserError(
            f"No user has both a day in the {split} split and a stay before it. Check --known-days."
        )
    if split not in set(dataset.stays["split"].unique()):
        raise UserError(f"There is too little data: the {split} split has no stay. See --split.")
    condition = _UNMET_CONDITIONS[dataset.rule]
    raise UserError(f"There is too little data: no stay of the {split} split {condition}.")


def build_questions(
    dataset: Dataset, targets: Iterable[Target], window: Window, target_time: bool = True
) -> list[Question]:
    """Return a question for each of `targets`. It has the target's start time if `target_time`."""
    if dataset.task == "days":
        return [
            dataset.get_day(target.user_id, target.position, target.history_end).question
            for target in targets
        ]
    if dataset.task == "start-time" and not (window.context or window.whole_past):
        raise UserError("--task start-time needs the last stay. Give --context 1 or more.")
    recent_days = dataset.recent_days

    def build_question(target: Target) -> Question:
        timeline = dataset.timelines[target.user_id]
        position = target.position
        past = window.select_past(
            timeline, position, target.history_end, target.context_start, recent_days
        )
        if window.previous_target and target.previous >= 0:
            past = Past(timeline, range(0), range(target.previous, target.previous + 1))
        elif not past:  # the target is the first stay of its split, and the history is empty
            past = Past(timeline, range(0), range(position - 1, position))
        time = timeline[position].time if target_time else None
        return Question(target.id, target.user_id, past, time)

    questions = map(build_question, targets)
    return list(map(to_start_question, questions) if dataset.task == "start-time" else questions)


def sample_targets(
    targets: Sequence[Target], limit: int | None, per_round: int = 10
) -> list[Target]:
    """Select `limit` targets, or all if it is None, and return them in their original order.

    Selection is round-robin over the users, with `per_round` consecutive targets from each. The
    users' order is fixed, so the result for a smaller `limit` is a subset of that for a larger one.
    """
    if limit is None:
        return list(targets)
    priorities = sorted(
        (index // per_round, compute_shuffle_key(user_id), index, target.id)
        for user_id, user_targets in group_by_key(targets, attrgetter("user_id")).items()
        for index, target in enumerate(user_targets)
    )
    selected_ids = {target_id for *_, target_id in priorities[:limit]}
    return [target for target in targets if target.id in selected_ids]


def compute_shuffle_key(user_id: Id) -> bytes:
    """Return a sort key that puts users in a fixed pseudo-random order."""
    return hashlib.sha256(f"user {user_id}".encode()).digest()
