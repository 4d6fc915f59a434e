"""Training and backtest examples that are distributed like a predictor's questions."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import nsmallest
from operator import attrgetter
from random import Random
from typing import Any

import pandas as pd

from llm_mob_local.data import demo
from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.dataset import Dataset, add_dataset_columns
from llm_mob_local.data.examples import (
    MAX_POPULATION_STAYS,
    Example,
    Examples,
    Provenance,
    sample_users,
)
from llm_mob_local.data.questions import Question, Window, group_by_key
from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, Stay
from llm_mob_local.data.table import add_synthetic_dates
from llm_mob_local.importing.stays import Stays

# The lead is the time from a question to the stay that it asks about.
MIN_LEAD_MINUTES = 10
MAX_LEAD_MINUTES = 8 * 7 * MINUTES_PER_DAY
MAX_SOON_MINUTES = MINUTES_PER_DAY
MAX_EXAMPLES = 30_000
MAX_USER_STAYS = 3000  # each example reads its user's whole past, so this bounds a fit's time
MIN_REAL_EXAMPLES = 1000  # with fewer, simulated stays are added
SIMULATED_STAYS = 2000

type Timelines = Mapping[Id, list[Stay]]
type Position = tuple[Id, int]
"""A user, and an index into their timeline."""
type DetailsByPlace = dict[Id, dict[str, Any] | None]


def to_training_dataset(table: pd.DataFrame) -> Dataset:
    """Return a dataset with all of `table` in the training split."""
    return Dataset("", add_dataset_columns(table).assign(split="train"), rule="loose")


def sample_stays(table: pd.DataFrame) -> pd.DataFrame:
    """Return the stays for a fit: each user's latest `MAX_USER_STAYS`, up to a limit in total."""
    if len(table) > MAX_USER_STAYS and table["user_id"].value_counts().max() > MAX_USER_STAYS:
        table = table.groupby("user_id").tail(MAX_USER_STAYS)
    return sample_users(table, MAX_POPULATION_STAYS)


class FutureExamples(Examples):
    """Examples from all of `stays`, with no test split. They are built on first use."""

    min_visitors = 2
    """For the shortlist of new places, on which saved weights depend. It is not the privacy rule,
    which `public_answers.py` applies to the answers."""
    excluded_places = frozenset[Id]()

    def __init__(
        self,
        stays: Stays,
        window: Window,
        target_time: bool,
        full_stays: Stays | None = None,
        get_public_details: Callable[[Collection[Id]], DetailsByPlace] = dict.fromkeys,
    ) -> None:
        """`full_stays`: the data that `stays` was truncated from, or None.

        `get_public_details` maps a private place to None. By default, every place is private.
        """
        self._get_public_details = get_public_details
        self._stays = stays
        self._full_stays = full_stays
        self._splits = ("train",)
        self.pooled_place = None
        self.window = window
        self.target_time = target_time
        self.has_descriptions = "name" in stays.table or "category" in stays.table
        self.backtest: list[Example] = []
        """The held-out examples, whose targets are later than `stays`."""

    @property
    def provenance(self) -> Provenance:
        full_stays = self._full_stays
        if full_stays is None:
            return Provenance(self._stays.name, "", None, None)
        dataset_hash = load_dataset("demo").fingerprint if full_stays.name == "demo" else ""
        return Provenance(full_stays.name, dataset_hash, full_stays.fingerprint, "later")

    def sample_population_stays(self) -> pd.DataFrame:
        return sample_stays(self._stays.table)

    def get_place_details(self, places: Collection[Id]) -> DetailsByPlace:
        return self._get_public_details(places)

    def sample_few_shot_examples(self, count: int, seed: int) -> list[Example]:
        """Sample from simulated stays, because one user's prompt must not show another's."""
        rng = Random(seed)
        examples: list[Example] = []
        for user, stays in self._simulate_timelines(rng):
            positions = [(user, index) for index in range(2 * len(stays) // 3 + 1, len(stays))]
            draws = self.sample_examples({user: stays}, positions, len(positions), rng)
            examples += [*filter(Example.is_answer_shown, draws)][:1]
        return examples[:count]

    def build_training_examples(self, seed: int = 0) -> list[list[Example]]:
        rng = Random(seed)
        timelines = dict(to_training_dataset(self.sample_population_stays()).timelines)
        if sum(len(stays) - 1 for stays in timelines.values()) < MIN_REAL_EXAMPLES:
            timelines |= self._simulate_timelines(rng)
        positions = [
            (user, index) for user, stays in timelines.items() for index in range(1, len(stays))
        ]
        examples = self.sample_examples(timelines, positions, MAX_EXAMPLES, rng)
        return list(group_by_key(examples, lambda example: example.question.user_id).values())

    def build_held_out_examples(self, horizon: str = "next") -> list[Example]:
        return [
            example for example in self.backtest if self.get_horizon(example.question) == horizon
        ]

    def get_horizon(self, question: Question) -> str:
        """Return "next" with no time, "soon" within a day of the last stay, or else "later"."""
        if question.time is None:
            return "next"
        gap = question.time.start - question.past[-1].end
        return "soon" if gap <= MAX_SOON_MINUTES else "later"

    def sample_examples(
        self, timelines: Timelines, positions: Sequence[Position], max_count: int, rng: Random
    ) -> list[Example]:
        """Sample up to `max_count` of `positions` as targets, without replacement.

        With a target time, the sample is uniform, and the lead is log-uniform from 10 minutes to 8
        weeks. Without one, a question can come at any moment, so a stay's weight is the time for
        which it was its user's next stay.
        """

        def compute_weight(user: Id, index: int) -> int:
            if self.target_time:
                return 1
            gap = timelines[user][index].start - timelines[user][index - 1].start
            return min(max(gap, MIN_LEAD_MINUTES), MAX_LEAD_MINUTES)

        def build_example(user: Id, index: int) -> Example:
            stays = timelines[user]
            target = stays[index]
            past_length = index
            if self.target_time:
                lead = math.exp(rng.uniform(math.log(MIN_LEAD_MINUTES), math.log(MAX_LEAD_MINUTES)))
                cutoff = target.start - lead
                past_length = max(1, bisect_right(stays, cutoff, hi=index, key=attrgetter("start")))
            past = self.window.select_latest_past(stays, past_length)
            time = target.time if self.target_time else None
            return Example(Question(target.id, user, past, time), target)

        keys = [rng.expovariate(compute_weight(user, index)) for user, index in positions]
        sampled = nsmallest(max_count, range(len(keys)), key=keys.__getitem__)
        return [build_example(*positions[index]) for index in sorted(sampled)]

    @cached_property
    def _dataset(self) -> Dataset:  # type: ignore[override]
        return to_training_dataset(self._stays.table)

    def _simulate_timelines(self, rng: Random) -> Iterator[tuple[Id, list[Stay]]]:
        """Yield subsampled synthetic timelines, to augment a small dataset.

        Their seed is not the demo's, so the demo's future stays do not leak into training.
        """
        table = add_synthetic_dates(demo.simulate_population(seed=0).stays)
        for column in "user_id", "location_id":
            table[column] = "made up " + table[column].astype("str")
        if "duration" not in self._stays.table:
            table = table.drop(columns="duration")
        timelines = Dataset("", table).timelines
        for user, stays in timelines.items():
            keep_probability = rng.uniform(0.05, 2 * SIMULATED_STAYS / len(timelines) / len(stays))
            yield user, [stay for stay in stays if rng.random() < keep_probability]
