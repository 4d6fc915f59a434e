"""Generators of small synthetic data sets, timelines and questions."""

from dataclasses import replace
from random import Random

import pandas as pd
from hypothesis import strategies as st

from llm_mob_local.data.dataset import Dataset, split_by_day
from llm_mob_local.data.questions import WHOLE_PAST, Past, Question, Window
from llm_mob_local.data.stays import Stay
from llm_mob_local.data.table import add_synthetic_dates
from llm_mob_local.data.targets import build_questions, list_targets

PAPER_WINDOW = Window()


def make_random_stays(count, place_count, seed=0, first_id=0):
    """Return one user's `count` stays, with random times and places."""
    rng, start, stays = Random(seed), 0, []
    for stay_id in range(first_id, first_id + count):
        day, minute = divmod(start, 1440)
        place, duration = rng.randrange(place_count), rng.randrange(200)
        stays.append(Stay(stay_id, place, day, minute, day % 7, duration, place / 7, rng.random()))
        start += duration + rng.choice([0, 8, 30, 100, 900])
    return stays


def make_random_dataset(user_count, count, place_count, pooled_place=None):
    rows = [
        (user, *stay[:-2])
        for user in range(user_count)
        for stay in make_random_stays(count, place_count, user, user * count)
    ]
    names = "user_id id location_id start_day start_min weekday duration latitude longitude"
    stays = split_by_day(add_synthetic_dates(pd.DataFrame(rows, columns=names.split())))
    return Dataset("toy", stays, synthetic=True, pooled_place=pooled_place)


def add_trajectories(dataset, rule="trajectories", past="training"):
    stays = dataset.stays.assign(trajectory_id=dataset.stays["id"] // 7)
    return replace(dataset, stays=stays, rule=rule, past=past)


def perturb_splits(dataset, splits):
    """Return `dataset` with different places, durations and latitudes in `splits`."""
    stays = dataset.stays.copy()
    rows = stays["split"].isin(splits)
    stays.loc[rows, ["location_id", "duration", "latitude"]] += 3
    return replace(dataset, stays=stays)


def make_questions_at(stays, positions):
    """Return a question with the whole past for each of `positions` in one user's `stays`."""
    return [
        Question(stays[index].id, 0, WHOLE_PAST.select_latest_past(stays, index), stays[index].time)
        for index in positions
    ]


def make_question(history, context, time):
    stays = [*history, *context]
    return Question(0, "u", Past(stays, range(len(history)), range(len(history), len(stays))), time)


def make_split_questions(dataset, split="test", window=PAPER_WINDOW, timed=True):
    return build_questions(dataset, list_targets(dataset, split), window, timed)


stays_strategy = st.builds(
    make_random_stays, st.integers(2, 90), st.integers(1, 40), st.integers(0, 99)
)

TOY_DATASET = make_random_dataset(user_count=3, count=260, place_count=30, pooled_place=1)


def make_alternative_futures(target, timed):
    """Yield the toy data set with the stays from `target` onward changed, then truncated."""
    stays = TOY_DATASET.stays.copy()
    is_user = stays["user_id"] == target.user_id
    onward = is_user & (stays["id"] >= target.id)
    later = is_user & (stays["id"] > target.id)
    stays.loc[onward, ["location_id", "duration", "latitude", "longitude"]] = 999, 5000, -50.0, 9.0
    moved = later if timed else onward
    stays.loc[moved, "started_at"] = stays["started_at"].dt.normalize() + pd.Timedelta("23:59:00")
    yield replace(TOY_DATASET, stays=stays)
    stays = TOY_DATASET.stays[~later].copy()
    stays.loc[stays["id"] == target.id, "location_id"] = stays["location_id"].shift(fill_value=0)
    yield replace(TOY_DATASET, stays=stays)
