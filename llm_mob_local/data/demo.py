"""Simulate a seeded synthetic population from the configuration in `data/demo.yaml`."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from random import Random
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.data.stays import MINUTES_PER_DAY
from llm_mob_local.storage.files import BUNDLED_DIRECTORY, read_yaml

_MAX_IDLE_MINUTES = 90  # with a longer interval between two activities, the user goes home


class VenueCounts(BaseModel):
    """The number of venues of one category: in total, and that each user prefers."""

    in_town: int
    favourites: int


class Activity(BaseModel):
    """A visit to a venue of the category `to`, with probability `chance` on each of `days`."""

    to: str
    days: list[int]
    hour: float
    minutes: int
    chance: float


class SimulationConfig(BaseModel):
    seed: int
    people: int
    weeks: int
    curiosity: float
    """The probability of choosing among all venues of a category instead of the favourites."""
    venues: dict[str, VenueCounts]
    routines: dict[str, list[Activity]]


class Population(NamedTuple):
    stays: pd.DataFrame
    homes: dict[int, int]
    """The place ID of each user's home, by user ID."""
    workplaces: dict[int, int]
    """The place ID of each user's office or campus, by user ID."""


class _Arrival(NamedTuple):
    start: int
    """Minutes since the start of the simulation."""
    place: int


def simulate_population(seed: int | None = None) -> Population:
    """Simulate the demo's population, or a different population if `seed` is given."""
    config = SimulationConfig.model_validate(read_yaml(BUNDLED_DIRECTORY / "data" / "demo.yaml"))
    rng = Random(config.seed if seed is None else seed)
    place_count = config.people + sum(counts.in_town for counts in config.venues.values())
    # Shuffled, so that an ID does not reveal the category.
    unused_ids = rng.sample(range(2, 2 + place_count), place_count)
    venues = {
        category: [unused_ids.pop() for _ in range(counts.in_town)]
        for category, counts in config.venues.items()
    }
    homes = dict(enumerate(unused_ids, start=1))
    work_venues = venues["office"] + venues["campus"]

    workplaces = {}
    rows: list[tuple[int, ...]] = []
    for user_id, home in homes.items():
        arrivals = list(_simulate_arrivals(config, venues, home, rng))
        workplaces[user_id] = next(place for _, place in arrivals if place in work_venues)
        moves = [next(repeats) for _, repeats in groupby(arrivals, key=attrgetter("place"))]
        for (start, place), (next_start, _) in pairwise(moves):
            day, minute = divmod(start, MINUTES_PER_DAY)
            travel_minutes = rng.randint(5, 15)
            duration = next_start - start - travel_minutes
            rows.append((len(rows), user_id, place, day, minute, day % 7, duration))
    columns = ["id", "user_id", "location_id", "start_day", "start_min", "weekday", "duration"]
    return Population(pd.DataFrame(rows, columns=columns), homes, workplaces)


def _simulate_arrivals(
    config: SimulationConfig, venues: dict[str, list[int]], home: int, rng: Random
) -> Iterator[_Arrival]:
    """Yield one user's arrivals in chronological order. `venues` has the place IDs by category."""
    routine = rng.choice(list(config.routines.values()))
    mean_delay = rng.gauss(0, 35)
    favourites = {
        category: rng.sample(places, config.venues[category].favourites)
        for category, places in venues.items()
    }
    previous_end = 0
    yield _Arrival(previous_end, home)
    for day in range(7 * config.weeks):
        for activity in routine:
            if day % 7 not in activity.days or rng.random() > activity.chance:
                continue
            candidates = favourites[activity.to]
            if len(candidates) > 1 and rng.random() < config.curiosity:
                place = rng.choice(venues[activity.to])
            else:
                weights = [3**-rank for rank in range(len(candidates))]
                (place,) = rng.choices(candidates, weights)
            planned_start = round(
                day * MINUTES_PER_DAY + 60 * activity.hour + rng.gauss(mean_delay, 15)
            )
            start = max(previous_end, planned_start)
            if start - previous_end > _MAX_IDLE_MINUTES:
                yield _Arrival(previous_end, home)
            yield _Arrival(start, place)
            previous_end = start + 15 + round(activity.minutes * rng.uniform(0.8, 1.1))
