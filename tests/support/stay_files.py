"""Generators of small synthetic tables and files of stays."""

import os
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

import llm_mob_local as mob

CASES = Path(__file__).parents[1] / "cases"
BENCHMARK_CASES = CASES / "benchmarks"
_SHARED_BENCHMARK_DIRECTORY = Path(__file__).parents[3] / "shared/data/field"
BENCHMARK_DIRECTORY = Path(os.environ.get("LLM_MOB_LOCAL_BENCHMARKS", _SHARED_BENCHMARK_DIRECTORY))

CLEAN_CSV = """\
user_id,time,place_id,category,lat,lon
001,2024-03-04 08:05:00,4f0fd5a8e4b03856eeb6c8cb,Café,48.85,2.35
001,2024-03-13 17:30:00,17,Office,48.86,2.36
001,2024-03-14 00:00:00,1,"Bar, small",48.87,2.37
2,2024-03-05 12:00:00,17,Office,48.86,2.36
"""


def write_file(content, name="stays.csv"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def import_text(content, name="stays.csv", **options):
    return mob.load(write_file(content, name), **options)


def format_local_times(stays):
    return stays.table["started_at"].dt.strftime("%Y-%m-%d %H:%M").tolist()


def get_dropped_row_counts(stays):
    return {rule: loss.rows for rule, loss in stays.summary.dropped.items()}


def make_commuters(user_count=6, day_count=70):
    """Return check-ins: office at 9 on weekdays, market at 11 on Saturdays, and home at 18."""
    rows = []
    for user in range(user_count):
        for day in pd.date_range("2024-01-01", periods=day_count):
            plan = {9: ("office", "Office")} if day.weekday() < 5 else {}
            plan |= {11: ("market", "Market")} if day.weekday() == 5 else {}
            for hour, place in (plan | {18: (f"home-{user}", "Home")}).items():
                time = day + pd.Timedelta(hours=hour, minutes=user)
                rows.append((f"{user:03}", time, *place, 48 + len(place[0]) / 100, 2.3))
    return pd.DataFrame(rows, columns=["user", "time", "place", "category", "lat", "lon"])


def make_track(visits, start="2024-03-04 07:00"):
    """Return a GPS fix every five minutes, for each (latitude, minutes) in `visits`."""
    latitudes = [latitude for latitude, minutes in visits for _ in range(minutes // 5)]
    times = pd.date_range(start, periods=len(latitudes), freq="5min")
    return pd.DataFrame({"time": times, "lat": latitudes, "lon": 116.3})


def make_check_ins(user_count=12, day_count=40, seed=0):
    """Return trajectories of three check-ins on every other day, 40% of them at popular places."""
    rng, rows = Random(seed), []
    for user, day in product(range(user_count), range(0, day_count, 2)):
        for hour in 9, 13, 19:
            popular = rng.random() < 0.4
            place = int(25 * rng.random() ** 2) if popular else 25 + (user + hour) % user_count
            time = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day, hours=hour, minutes=user)
            rows.append((user, f"p{place}", 40.7 + place / 999, -74, time, f"{user}_{day}"))
    columns = ["user_id", "POI_id", "latitude", "longitude", "local_time", "trajectory_id"]
    return pd.DataFrame(rows, columns=columns).sort_values("local_time", ignore_index=True)


def write_getnext_files(table=None, directory="NYC"):
    """Write `table` as GETNext's train, val and test files, split at midnight."""
    table = make_check_ins() if table is None else table
    split_indices = pd.cut(table["local_time"].dt.day_of_year, [0, 28, 34, 99], labels=False)
    Path(directory).mkdir(exist_ok=True)
    for index, name in enumerate(["train", "val", "test"]):
        table[split_indices == index].to_csv(f"{directory}/NYC_{name}.csv", index=False)
    return directory


def make_companions(seed=0, pair_count=2, day_count=70):
    """Return stays in UTC. Each `b` user repeats an `a` user's random walk 30 minutes later.

    The `b` users record for longer, and pairs start on different days and in different zones.
    """
    rng, rows = Random(seed), []
    for pair in range(pair_count):
        zone = ["Asia/Tokyo", "America/New_York"][pair % 2]
        for step in range(2 * day_count):
            time = pd.Timestamp("2024-01-01") + pd.Timedelta(days=3 * pair, hours=12 * step)
            place = int(12 * rng.random() ** 2)
            stay = f"p{place}", rng.randrange(20, 200), 48 + place / 999, 2.3, zone
            rows.append((f"b{pair}", time + pd.Timedelta(minutes=30), *stay))
            if step < 1.9 * day_count:
                rows.append((f"a{pair}", time, *stay))
    columns = ["user", "time", "place", "duration", "lat", "lon", "timezone"]
    return pd.DataFrame(rows, columns=columns).assign(
        time=lambda table: table["time"].dt.tz_localize("UTC")
    )


def randomize_places_from(table, start, seed=0):
    """Return `table` with other places, positions and durations in all rows from `start` onward."""
    rng, later = np.random.default_rng(seed), table["time"] >= start
    places = pd.Series(rng.integers(8, 16, len(table)), table.index)
    changed = table.assign(
        place="p" + places.astype(str), lat=48 + places / 999, duration=table["duration"] + 7
    )
    return pd.concat([table[~later], changed[later]])


def make_humob_rows(user_count=4, day_count=12, seed=0):
    """Return HuMob rows: at home, or on weekdays at work in slots 18 to 35, with some noise."""
    rng = np.random.default_rng(seed)
    rows = []
    for user, day in np.ndindex(user_count, day_count):
        for slot in np.sort(rng.choice(48, rng.integers(1, 9), replace=False)):
            is_at_work = 18 <= slot < 36 and 1 <= day % 7 <= 5
            x = 50 + user + 20 * is_at_work + (rng.random() < 0.2)
            rows.append((user, day, slot, x, 80))
    return pd.DataFrame(rows, columns=["uid", "d", "t", "x", "y"])


def make_diary(day_count=28, last_day="2024-03-31", user="ann"):
    """Return stays: the office from 09:00 on weekdays, the gym on Saturdays, and otherwise home."""
    rows = []
    for day in pd.date_range(end=last_day, periods=day_count):
        plan = [("office", 9, 8), ("home", 17.5, 15)]
        if day.weekday() >= 5:
            plan = [("gym" if day.weekday() == 5 else "park", 9, 2), ("home", 11.5, 21)]
        for place, hour, hours in plan:
            latitude = 51.3 + len(place) / 100
            rows.append((user, day + pd.Timedelta(hours=hour), 60 * hours, place, latitude, 12.3))
    return pd.DataFrame(rows, columns=["user", "time", "minutes", "place", "lat", "lon"])
