"""The privacy threshold of forecasts, verified on random data by counting users in the raw stays.

Each output value is mapped to the set of stays that it covers. If those sets are pairwise equal or
disjoint, and each has enough users, then so has every sum and difference.
"""

import json
import re
from collections import Counter, defaultdict
from functools import cache, partial

import h3
import numpy as np
import pandas as pd
import pytest

import llm_mob_local as mob
from llm_mob_local.reporting.forecasts import format_forecast
from llm_mob_local.reporting.maps.forecast import render_forecast_page

HOUR, WEEK = pd.Timedelta(hours=1), pd.Timedelta(weeks=1)
END = pd.Timestamp("2024-01-22")  # three weeks of stays, so the backtest has two
SEEDS = range(40)


def make_random_stays(rng):
    """Return stays at weekly meetings with random attendance, and at uniformly random hours."""
    users, places = rng.integers(3, 14), rng.integers(2, 7)
    # With these, the backtest has two complete weeks that begin at midnight.
    visits = [(0, 0, 0), (0, 1, 167), (0, 1, 503)]
    for place, slot in rng.integers([places, 168], size=(rng.integers(1, 9), 2)):
        attendance = rng.random((3, users)) < rng.choice([0.9, 0.4], size=(3, 1))
        visits += [(user, place, 168 * week + slot) for week, user in np.argwhere(attendance)]
    visits += [*rng.integers([users, places, 504], size=(rng.choice([0, 3, 30, 400]), 3))]
    user, place, hour = np.transpose(visits)
    time = END - 3 * WEEK + hour * HOUR + pd.to_timedelta(rng.permutation(len(hour)), "s")
    position = [40.7, -74] + rng.normal(size=(places, 2)) * rng.choice([0.003, 0.03])
    table = pd.DataFrame({"user": user, "time": time, "place": [f"p{index}" for index in place]})
    return table.assign(lat=position[place, 0], lon=position[place, 1])


def group_stays_by_row(forecast, table):
    """Return the stays that each row covers. The key None has the period's uncovered stays."""
    row_indices = {}
    for row in forecast.arrivals.itertuples():
        location, hours = (row.area, row.hours) if forecast.resolution else (row.location_id, 1)
        for hour in pd.date_range(row.hour, periods=hours, freq="h"):
            assert hour in forecast.hours
            assert row_indices.setdefault((location, hour), row.Index) == row.Index

    hours_by_slot = defaultdict(list)
    stays_by_row = defaultdict(set)
    for hour in forecast.hours:
        hours_by_slot[hour.weekday(), hour.hour].append(hour)
    for stay in table.itertuples():
        locations = [stay.place]
        if resolution := forecast.resolution:
            area = h3.latlng_to_cell(stay.lat, stay.lon, resolution)
            locations = [h3.cell_to_parent(area, level) for level in range(resolution, -1, -1)]
        for hour in hours_by_slot[stay.time.weekday(), stay.time.hour]:
            rows = (
                row_indices[location, hour]
                for location in locations
                if (location, hour) in row_indices
            )
            stays_by_row[next(rows, None)].add(stay.Index)
    return stays_by_row


@cache
def make_case(seed):
    """Return the raw stays, a forecast, and a function that forecasts with the same options."""
    rng = np.random.default_rng(seed)
    table = make_random_stays(rng)
    min_people = int(rng.integers(2, 7))
    start = END + rng.integers(168) * HOUR
    period = start, start + rng.choice([30, 168, 250, 400]) * HOUR
    stays = mob.load(table)
    assert len(stays.table) == len(table)
    area_metres = 300 if seed % 2 else None
    run_forecast = partial(mob.forecast, stays, min_people=min_people, area_metres=area_metres)
    return table, run_forecast(*period), run_forecast


def count_users(table, stays):
    return table.loc[[*stays], "user"].nunique()


def is_private(table, stays, min_people):
    counts = table.loc[[*stays], "user"].value_counts()
    regular_count = (10 * counts >= counts.max()).sum()
    return bool(stays) and (regular_count < min_people or 2 * counts.max() > len(stays))


def test_rows_and_withheld_share_pass_privacy_rule():
    seen = Counter()
    for table, forecast, _ in map(make_case, SEEDS):
        stays = group_stays_by_row(forecast, table)
        groups = [stays[row] for row in forecast.arrivals.index]
        assert all(group and not is_private(table, group, forecast.min_people) for group in groups)
        distinct = {frozenset(group) for group in (*groups, stays[None])}
        assert sum(map(len, distinct)) == len(frozenset().union(*distinct))

        is_share_private = bool(groups) and is_private(table, stays[None], forecast.min_people)
        assert (forecast.withheld is None) == is_share_private
        if is_share_private:
            assert "of all expected" not in format_forecast(forecast)
        seen[bool(forecast.resolution), is_share_private] += 1
        if forecast.resolution:
            seen["longer"] += (forecast.arrivals["hours"] > 1).any()
            seen["larger"] += forecast.arrivals["area_metres"].nunique() > 1
    assert len(+seen) == 6


def test_rows_and_withheld_share_sum_to_total():
    cases = [case for case in map(make_case, SEEDS) if case[1].withheld not in (None, 1)]
    assert len(cases) > 5
    for _, forecast, run_forecast in cases:
        unfiltered = run_forecast(forecast.hours[0], forecast.hours[-1] + HOUR, min_people=1)
        shown = unfiltered.arrivals["arrivals"].sum() * (1 - forecast.withheld)
        assert forecast.arrivals["arrivals"].sum() == pytest.approx(shown, abs=0.03)


def test_intervals_and_page_reveal_no_more_than_rows():
    for _, forecast, _ in map(make_case, SEEDS):
        rows = forecast.arrivals
        assert (rows.groupby("arrivals")[["lower", "upper"]].nunique() == 1).all(axis=None)
        page = render_forecast_page(forecast).decode()
        data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
        assert data.keys() == {"start", "hourCount", "byArea", "outlines", "columns"}
        assert {*data["outlines"]} == {*rows.get("area", [])}
        assert data["columns"].keys() - {"hours", "description"} <= {*rows}
        for name in data["columns"].keys() & {*rows} - {"hour"}:
            assert {*data["columns"][name]["values"]} == {*rows[name].dropna()}
        text = format_forecast(forecast)
        shares = re.findall(r"[\d.]+%", re.sub(r"(?s)<(style|script).*?</\1>", "", page))
        assert all(share in text for share in shares if share != "90%")


def test_backtest_totals_and_differences_have_min_people():
    seen = set()
    for table, forecast, run_forecast in map(make_case, SEEDS):
        current_week, last_week = defaultdict(set), defaultdict(set)
        assert forecast.backtest_weeks == 2
        rows = forecast.backtest.query("model == 'same hour last week'").set_index("cells")
        seen.add(tuple(rows.index))
        for origin in END - 2 * WEEK, END - WEEK:
            earlier = run_forecast(origin) if "shown" in rows.index else None
            for stays, first in (current_week, origin), (last_week, origin - WEEK):
                week = table[table["time"].between(first, first + WEEK, "left")]
                stays["all"] |= {*week.index}
                if earlier:
                    stays["shown"] |= {*week.index} - group_stays_by_row(earlier, week)[None]

        totals = []
        for cells, row in rows.iterrows():
            assert (row["actual"], row["expected"]) == (
                len(current_week[cells]),
                len(last_week[cells]),
            )
            totals += [current_week[cells], last_week[cells]]
        for stays in (left ^ right for left in totals for right in (set(), *totals)):
            assert not 0 < count_users(table, stays) < forecast.min_people
    assert seen >= {(), ("shown",), ("all", "shown")}


def test_backtest_omits_shown_cells_with_one_visitor():
    meeting = [(user, "hall", END - 3 * WEEK) for user in range(5)]
    revisit = [(0, "hall", END - 2 * WEEK)]
    homes = [
        (user, f"home {user}", END - age * WEEK - HOUR) for user in range(5) for age in range(3)
    ]
    table = pd.DataFrame(meeting + revisit + homes, columns=["user", "place", "time"])
    assert {*mob.forecast(table).backtest["cells"]} == {"all"}
