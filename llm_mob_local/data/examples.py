"""`Examples`: the training data of a method, from the splits before the scored split."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from llm_mob_local.data.questions import (
    MIN_RECENT_STAYS,
    WHOLE_PAST,
    Question,
    Window,
    find_recent_start,
    to_start_question,
)
from llm_mob_local.data.stays import Id, Stay, compute_start_gap
from llm_mob_local.data.targets import build_questions, compute_shuffle_key, list_targets

if TYPE_CHECKING:
    import pandas as pd

    from llm_mob_local.data.dataset import Dataset

# Users are added with all their stays until a limit is reached, so the last user may exceed it.
MAX_HELD_OUT_EXAMPLES = 2000
MAX_TRAINING_STAYS = 300_000
MAX_POPULATION_STAYS = 200_000

MAX_HELD_OUT_STAYS_PER_USER = 80
_MAX_FEW_SHOT_DRAWS = 50  # per user


class Example(NamedTuple):
    """A question and the stay that answers it."""

    question: Question
    stay: Stay

    def is_answer_shown(self) -> bool:
        """Return whether the place is in both the history and the context, unless one is empty."""
        past = self.question.past
        lists = filter(None, (past.history, past.context))
        return all(self.stay.place in {stay.place for stay in stays} for stays in lists)


class Provenance(NamedTuple):
    """Identifies the data of a fit, to detect an adapter that was trained on the scored stays."""

    name: str
    hash: str
    """The dataset's fingerprint."""
    origin: str | None
    """For imported data, the fingerprint of the stays before filtering and splitting."""
    hidden: str | None
    """The stays excluded from the fit for scoring: a split, or "later" for those after a time."""
    hidden_from: datetime | None = None
    """With dates, the UTC start of the first stay of the scored split."""


class _HeldOutRange(NamedTuple):
    """Positions in one user's timeline."""

    start: int
    """The stays from this position onward are excluded from training."""
    target_positions: list[int]


def sample_users(stays: pd.DataFrame, max_stays: int) -> pd.DataFrame:
    """Return all rows of a fixed pseudo-random sample of users with about `max_stays` rows."""
    if len(stays) <= max_stays:
        return stays
    stay_counts: Any = stays["user_id"].value_counts().to_dict()
    return stays[stays["user_id"].isin(_sample_user_ids(stay_counts, max_stays))]


def _sample_user_ids(stay_counts: Mapping[Id, int], max_stays: int) -> list[Id]:
    """Select users in a fixed pseudo-random order until they have at least `max_stays` stays."""
    user_ids = []
    total = 0
    for user_id in sorted(stay_counts, key=compute_shuffle_key):
        if total >= max_stays:
            break
        user_ids.append(user_id)
        total += stay_counts[user_id]
    return user_ids


class Examples:
    """The training data that is passed to a method's `fit`.

    Iteration yields `(question, place)` pairs, where `place` is the correct answer. There is one
    pair for each stay that has a non-empty past, ordered by user and then by time. All stays are
    from the splits before the scored split. You can iterate more than once. For a start time,
    the answer is the gap in minutes. For days, it is a list with the cell of each slot.

    The other members serve the built-in methods. They divide each user's stays into periods: the
    thirds of the training stays, and then any validation stays. A period takes the role of the
    split in a `Window`, so that a training example has both a history and a context.

    Args:
        dataset: The dataset to read.
        split: The split that the method is scored on: "valid" or "test".
        window: Selects the earlier stays that each question contains.
        target_time: Whether each question contains the start time of its stay.

    Attributes:
        pooled_place: The ID that replaces the places missing from the training split, or None.
        has_descriptions: Whether the stays have place names or categories.

    Example:
        >>> class Popular:
        ...     def fit(self, examples):
        ...         self.visits = Counter(place for question, place in examples)
        ...
        ...     def predict(self, questions):
        ...         ranking = [place for place, _ in self.visits.most_common(10)]
        ...         return [ranking for question in questions]
        >>> result = mob.run("demo", Popular())
    """

    min_visitors = 1
    """The number of other users who must have visited a place before a method suggests it."""

    # Defaults for a subclass that does not call `__init__`.
    _split = "test"
    _has_dates = False

    def __init__(
        self,
        dataset: Dataset,
        split: str = "test",
        window: Window = WHOLE_PAST,
        target_time: bool = True,
    ) -> None:
        self._dataset = dataset
        self._split = split
        self._splits = dataset.get_fit_splits(split)
        self._has_dates = dataset.has_dates
        self.window = window
        self.target_time = target_time
        self.pooled_place = dataset.pooled_place
        self.has_descriptions = dataset.has_descriptions

    def __iter__(self) -> Iterator[tuple[Question, Any]]:
        from llm_mob_local.data.day_questions import iterate_day_examples  # imports NumPy

        task = self._dataset.task
        for user_id, stay_count in self._fit_stay_counts.items():
            timeline = self._get_fit_timeline(user_id)
            if task == "days":
                yield from iterate_day_examples(user_id, timeline)
                continue
            for question, stay in self._build_examples(user_id, timeline, range(stay_count)):
                if task == "start-time":
                    yield to_start_question(question), compute_start_gap(question.past[-1], stay)
                else:
                    yield question, stay.place

    @property
    def provenance(self) -> Provenance:
        """The identity of the data, and of the part that is excluded for scoring."""
        dataset = self._dataset
        # With trajectories, validation stays are used neither to train nor to select a checkpoint.
        hidden = "test" if dataset.has_trajectories else self._split
        hidden_from = dataset.get_split_start(self._split)
        return Provenance(dataset.name, dataset.fingerprint, dataset.origin, hidden, hidden_from)

    @property
    def excluded_places(self) -> frozenset[Id]:
        """The places that cannot be an answer: with trajectories, those missing from training."""
        return self._dataset.excluded_places

    def collect_place_ids(self) -> frozenset[Id]:
        """Return the IDs of all splits, to convert an answer's IDs. No method may rank by them."""
        return frozenset(self._dataset.stays["location_id"].unique().tolist())

    def get_training_table(self) -> pd.DataFrame:
        """Return the rows of the training split that a method may be fitted on."""
        stays = self._dataset.stays
        return stays[self._fit_rows & (stays["split"] == "train")]

    def get_per_user_training_table(self, targets_only: bool) -> pd.DataFrame:
        """Return all rows of the training split, or only its targets if `targets_only`.

        A row may affect only the answers for its user, because a predefined split can put it after
        another user's targets.
        """
        rows = self._dataset.stays["split"] == "train"
        return self._dataset.stays[rows & self._dataset.is_target if targets_only else rows]

    def sample_population_stays(self) -> pd.DataFrame:
        """Return the rows of a sample of users, for statistics across users.

        The sample has about `MAX_POPULATION_STAYS` rows at most, and none at the pooled place.
        """
        stays = self._dataset.stays
        rows = self._fit_rows & ~stays["location_id"].isin([self.pooled_place])
        return sample_users(stays[rows], MAX_POPULATION_STAYS)

    def find_trajectory_ends(self) -> frozenset[int]:
        """Return the IDs of the fitted stays that end a trajectory, if the targets all do."""
        if not self._dataset.has_trajectories:
            return frozenset()
        trajectories = self._dataset.stays[self._fit_rows].groupby(["user_id", "trajectory_id"])
        return frozenset(trajectories["id"].last()[trajectories.size() > 1].tolist())

    def get_place_details(self, places: Collection[Id]) -> dict[Id, dict[str, Any] | None]:
        """Return each place's fields, named as in `Stay`, or None if others may not see it."""
        return {place: self._place_details.get(place, {}) for place in places}

    def get_fit_starts(self) -> pd.Series[pd.Timestamp] | None:
        """Return each fitted stay's UTC start, indexed by stay ID, or None without dates."""
        return self._dataset.get_utc_starts(self._fit_rows) if self._has_dates else None

    def build_target_examples(self, split: str) -> list[Example]:
        """Return an example for each target of `split`, or none if `split` may not be fitted on."""
        if split not in self._splits:
            return []
        targets = [
            target
            for target in list_targets(self._dataset, split)
            if target.position < self._fit_stay_counts.get(target.user_id, 0)
        ]
        questions = build_questions(self._dataset, targets, self.window, self.target_time)
        stays = (self._dataset.timelines[target.user_id][target.position] for target in targets)
        return list(map(Example, questions, stays, strict=True))

    def sample_timelines(self) -> dict[Id, list[Stay]]:
        """Return all the fitted stays of a sample of users, about `MAX_TRAINING_STAYS` at most."""
        return self._sampled_timelines

    def build_training_examples(self, seed: int = 0) -> list[list[Example]]:
        """Return the examples that are not held out, as one list for each timeline.

        The result includes the second and third period of the pooled variants that
        `build_training_timelines` returns. `seed` is for subclasses that sample their examples.
        """
        original, *pooled_variants = self.build_training_timelines()
        groups = [
            self._build_examples(user_id, timeline, range(len(timeline)))
            for user_id, timeline in original.items()
        ]
        for period, timelines in enumerate(pooled_variants, start=1):
            for user_id, timeline in timelines.items():
                boundaries = [*self._period_starts[user_id], len(timeline)]
                positions = range(boundaries[period], boundaries[period + 1])
                groups.append(self._build_examples(user_id, timeline, positions))
        return [group for group in groups if group]

    def build_training_timelines(self) -> list[dict[Id, list[Stay]]]:
        """Return the timelines without their held-out stays, followed by any pooled variants.

        The benchmarks replace each place that is missing from training with `pooled_place`, so no
        training stay has that ID. To provide examples of it, two variants apply the same
        replacement as if training had ended after the first period, and after the second.
        """
        held_out = self._held_out_ranges
        timelines = {
            user_id: timeline[: held_out[user_id].start] if user_id in held_out else timeline
            for user_id, timeline in self._sampled_timelines.items()
        }
        pooled_place = self.pooled_place
        if pooled_place is None:
            return [timelines]

        def pool_unknown_places(period: int) -> dict[Id, list[Stay]]:
            known_places = {
                stay.place
                for user_id, timeline in timelines.items()
                for stay in timeline[: self._period_starts[user_id][period]]
            }
            return {
                user_id: [
                    stay if stay.place in known_places else stay._replace(place=pooled_place)
                    for stay in timeline
                ]
                for user_id, timeline in timelines.items()
            }

        return [timelines, pool_unknown_places(1), pool_unknown_places(2)]

    def build_held_out_examples(self, horizon: str = "next") -> list[Example]:
        """Return examples from some users' last stays, for calibration or checkpoint selection.

        `horizon` is a result of `get_horizon`. This class has only "next".
        """
        examples = []
        for user_id, (_, positions) in self._held_out_ranges.items():
            examples += self._build_examples(user_id, self._sampled_timelines[user_id], positions)
        return examples

    def sample_few_shot_examples(self, count: int, seed: int) -> list[Example]:
        """Sample up to `count` examples for a few-shot prompt, each from a different user.

        Each is from the last third of the user's training stays, and shows its answer.
        """
        rng = Random(seed)
        stay_counts = self.get_training_table()["user_id"].value_counts()
        user_ids = sorted(stay_counts.index[stay_counts > 1], key=compute_shuffle_key)
        examples: list[Example] = []
        for user_id in rng.sample(user_ids, len(user_ids)):
            if len(examples) == count:
                break
            stay_count = int(stay_counts.loc[user_id])
            last_third = range(2 * stay_count // 3, stay_count)
            positions = rng.sample(last_third, min(len(last_third), _MAX_FEW_SHOT_DRAWS))
            draws = self._build_examples(user_id, self._get_fit_timeline(user_id), positions)
            examples += [*filter(Example.is_answer_shown, draws)][:1]
        return examples

    def get_horizon(self, question: Question) -> str:
        """Return the prediction horizon of `question`. Each horizon is calibrated separately."""
        return "next"

    @cached_property
    def _place_details(self) -> dict[Any, Any]:
        from llm_mob_local.data.table import PLACE_COLUMNS, describe_places  # imports pandas

        stays = self.sample_population_stays()
        places = stays.filter(PLACE_COLUMNS).groupby(stays["location_id"]).last()
        return places.assign(description=describe_places(places)).to_dict("index")

    @cached_property
    def _fit_rows(self) -> pd.Series[bool]:
        return self._dataset.select_fit_rows(self._split)

    @cached_property
    def _fit_stay_counts(self) -> dict[Id, int]:
        """The length of the prefix of each user's timeline that a method may be fitted on."""
        counts = self._dataset.stays["user_id"][self._fit_rows].value_counts().to_dict()
        return {
            user_id: counts[user_id] for user_id in self._dataset.timelines if counts.get(user_id)
        }

    def _get_fit_timeline(self, user_id: Id) -> list[Stay]:
        return self._dataset.timelines[user_id][: self._fit_stay_counts[user_id]]

    @cached_property
    def _sampled_timelines(self) -> dict[Id, list[Stay]]:
        """The timelines that the built-in methods are trained and calibrated on."""
        sampled_ids = set(_sample_user_ids(self._fit_stay_counts, MAX_TRAINING_STAYS))
        return {
            user_id: self._get_fit_timeline(user_id)
            for user_id in self._fit_stay_counts
            if user_id in sampled_ids
        }

    @cached_property
    def _period_starts(self) -> dict[Id, list[int]]:
        """The position of the first stay of each period, by user."""
        training_counts = self.get_training_table()["user_id"].value_counts().to_dict()
        has_validation = sum(self._fit_stay_counts.values()) > sum(training_counts.values())
        periods = range(4 if has_validation else 3)
        return {
            user_id: [training_counts.get(user_id, 0) * period // 3 for period in periods]
            for user_id in self._fit_stay_counts
        }

    @cached_property
    def _held_out_ranges(self) -> dict[Id, _HeldOutRange]:
        """The held-out stays of every second user, up to `MAX_HELD_OUT_EXAMPLES` targets."""
        recent_days = self._dataset.recent_days
        ranges = {}
        target_count = 0
        for user_id in sorted(self._sampled_timelines, key=compute_shuffle_key)[::2]:
            timeline = self._sampled_timelines[user_id]
            last_period_start = self._period_starts[user_id][-1]
            start = max(last_period_start, len(timeline) - MAX_HELD_OUT_STAYS_PER_USER)
            target_positions = [
                position
                for position in range(start, len(timeline))
                if position - find_recent_start(timeline, position, recent_days) >= MIN_RECENT_STAYS
            ]
            ranges[user_id] = _HeldOutRange(start, target_positions)
            target_count += len(target_positions)
            if target_count >= MAX_HELD_OUT_EXAMPLES:
                break
        return ranges

    def _build_examples(
        self, user_id: Id, timeline: list[Stay], positions: Iterable[int]
    ) -> list[Example]:
        """Return an example for each of `positions` in `timeline` whose past is not empty."""
        period_starts = self._period_starts[user_id]
        recent_days = self._dataset.recent_days
        examples = []
        for position in positions:
            stay = timeline[position]
            start = period_starts[bisect_right(period_starts, position) - 1]
            if past := self.window.select_past(timeline, position, start, start, recent_days):
                time = stay.time if self.target_time else None
                examples.append(Example(Question(stay.id, user_id, past, time), stay))
        return examples
