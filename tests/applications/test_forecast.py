"""Forecasts of arrivals."""

import io
import json
from pathlib import Path

import h3
import numpy as np
import pandas as pd
import pytest
from scipy.stats import nbinom
from shapely.geometry import Point, shape
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import CLEAN_CSV, make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.forecast.intervals import Dispersion, compute_intervals

TOWN = make_commuters()  # ends on Sunday 10 March 2024


def write_csv(table):
    return write_file(table.to_csv(index=False))


def test_routine_is_forecast_and_homes_are_withheld():
    forecast = mob.forecast(TOWN, "2024-03-15", "2024-03-17")
    cells = forecast.arrivals.set_index(["location_id", "hour"])["arrivals"].to_dict()
    assert cells == {
        ("market", pd.Timestamp("2024-03-16 11:00")): pytest.approx(6, abs=0.5),
        ("office", pd.Timestamp("2024-03-15 09:00")): pytest.approx(6, abs=0.5),
    }
    assert forecast.withheld == pytest.approx(0.5, abs=0.05)


def test_forecast_has_short_repr_and_escaped_html():
    forecast = mob.forecast(TOWN.replace("Office", "<b>Office</b>"), "2024-03-15", "2024-03-17")
    total = forecast.arrivals["arrivals"].sum()
    period = "2024-03-15 00:00 to 2024-03-17 00:00"
    assert repr(forecast) == f"<Forecast by place: {total:.1f} arrivals in 2 cells, {period}>"
    assert "<td>&lt;b&gt;Office&lt;/b&gt;</td>" in forecast._repr_html_()


def test_cell_requires_five_distinct_users():
    nights = TOWN.query("user == '000' and place == 'office'")
    table = pd.concat([TOWN, nights.assign(time=nights["time"] + pd.Timedelta("14h"))])
    assert {*mob.forecast(table).arrivals["hour"].dt.hour} == {9, 11}
    assert mob.forecast(make_commuters(user_count=4)).arrivals.empty
    assert mob.forecast(table, min_people=1).arrivals["arrivals"].sum() == pytest.approx(83, abs=2)


def test_backtest_baseline_errors_match_expected_values():
    times = pd.date_range("2024-01-01 09:00", periods=3, freq="7D").repeat([2, 4, 1])
    table = pd.DataFrame({"user": [0, 1, 0, 1, 2, 3, 0], "place": "a", "time": times})
    table.loc[:1, "time"] -= pd.Timedelta("6D")  # so that the first week is nearly complete
    errors = mob.forecast(table, min_people=1).backtest.query("cells == 'all'").set_index("model")
    last_week = errors.loc["same hour last week"]
    assert (last_week["count"], last_week["expected"], last_week["actual"]) == (336, 6, 5)
    assert last_week["mae"] == pytest.approx((2 + 4 + 3) / 336)
    assert last_week["rmse"] == pytest.approx(np.sqrt((4 + 16 + 9) / 336))
    assert "would rest on fewer than 5 people" in run_cli(
        "forecast", write_csv(table), "--out", "a.csv"
    )


def test_forecast_outperforms_baselines_on_demo():
    errors = mob.forecast("demo").backtest.query("cells == 'all'").set_index("model")
    assert errors["rmse"].idxmin() == "forecast"
    assert errors["expected"]["forecast"] == pytest.approx(errors["actual"]["forecast"], rel=0.1)


def test_stays_after_period_start_are_ignored():
    start = "2024-02-12"
    expected = mob.forecast(TOWN[TOWN["time"] < start], start).arrivals
    pd.testing.assert_frame_equal(mob.forecast(TOWN, start).arrivals, expected)


def test_output_formats_contain_same_cells():
    source = write_csv(TOWN)
    printed = pd.read_csv(io.StringIO(run_cli("forecast", source)))
    for name in "a.csv", "a.parquet", "a.geojson":
        assert "same hour last week" in run_cli("forecast", source, "--out", name)
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), printed)
    assert pd.read_parquet("a.parquet")["arrivals"].tolist() == printed["arrivals"].tolist()
    features = json.loads(Path("a.geojson").read_text())["features"]
    arrivals = [feature["properties"]["arrivals"] for feature in features]
    assert arrivals == printed["arrivals"].tolist()
    assert features[0]["geometry"] == {"type": "Point", "coordinates": [2.3, 48.06]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "2024-03-05"], "needs a week of stays"),
        (["--from", "2020-01-01"], "needs a week of stays"),
        (["--from", "2024-05-02", "--to", "2024-05-01"], "must run forward"),
        (["--to", "2030-01-01"], "366 days at most"),
        (["--out", "a.shp"], "End it in"),
        (["--out", "stays.csv"], "would change the data"),
        *((["--area-metres", width], "from 10 to") for width in ("0", "-5", "nan", "1e9")),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    assert message in run_cli_expecting_error("forecast", write_file(CLEAN_CSV), *arguments)
    assert Path("stays.csv").read_text() == CLEAN_CSV


@pytest.mark.parametrize("options", [{"min_people": 0}, {"min_people": 2.5}, {"area_metres": "1"}])
def test_python_api_rejects_invalid_options(options):
    with pytest.raises(mob.UserError, match="Give a"):
        mob.forecast(TOWN, **options)


def make_weekly_visits(*visits, weeks=6):
    """Return stays that repeat each Monday, from (area, hour, users) tuples."""
    rows = [
        (user, monday + pd.Timedelta(hours=hour), area, *h3.cell_to_latlng(area))
        for monday in pd.date_range("2024-01-01", periods=weeks, freq="7D")
        for area, hour, users in visits
        for user in users
    ]
    return pd.DataFrame(rows, columns=["user", "time", "place", "lat", "lon"])


def test_small_cells_merge_into_longer_periods_then_larger_areas():
    district = h3.latlng_to_cell(48.85, 2.35, 7)
    a, b, c, *_ = h3.cell_to_children(district)
    table = make_weekly_visits(
        (a, 9, range(5)),
        (a, 10, range(5, 8)),  # with 11:00, but not with 9:00, which is public by itself
        (a, 11, range(8, 10)),
        (a, 13, range(3)),  # three people, however often they come
        (a, 20, range(3)),
        (b, 13, range(10, 12)),
        (c, 2, range(20, 25)),
    )
    forecast = mob.forecast(table, "2024-02-12", "2024-02-13", area_metres=1000)
    rows = forecast.arrivals.assign(hour=forecast.arrivals["hour"].dt.hour)
    assert rows[["area", "hour", "hours"]].to_numpy().tolist() == [
        [district, 13, 1],
        [a, 9, 1],
        [a, 10, 2],
        [c, 2, 1],
    ]
    assert rows["area_metres"].tolist() == [2436, 920, 920, 920]
    assert rows["arrivals"].tolist() == pytest.approx([5] * 4, rel=0.2)
    assert forecast.withheld is None  # the three at 20:00


def test_withheld_share_is_none_if_it_depends_on_one_user():
    square, home = (h3.latlng_to_cell(latitude, 2.35, 8) for latitude in (48.85, 48.9))
    table = make_weekly_visits((square, 9, range(5)), (home, 20, [0]))
    forecast = mob.forecast(table, "2024-02-12 09:00", "2024-02-12 10:00")
    assert (len(forecast.arrivals), forecast.withheld) == (1, None)


def test_cli_reports_resolution_and_merges_homes():
    table = make_commuters(day_count=28)
    homes = table["category"] == "Home"
    table.loc[homes, "lon"] += (1 + table["user"].astype(int)) / 50
    printed = run_cli("forecast", write_csv(table), "--area-metres", 300, "--out", "a.csv")
    assert "resolution 9, about 348 m wide" in printed
    rows = pd.read_csv("a.csv", parse_dates=["hour"])
    evening = rows["hour"].dt.hour == 18
    assert evening.sum() == 7
    assert (rows["area_metres"] > 348).tolist() == evening.tolist()


@pytest.mark.parametrize("longitude", [2.3, 179.9999])
def test_geojson_polygon_contains_area_centre(longitude):
    run_cli(
        "forecast",
        write_csv(TOWN.assign(lon=longitude)),
        "--area-metres",
        1000,
        "--out",
        "a.geojson",
    )
    features = json.loads(Path("a.geojson").read_text())["features"]
    assert features
    for feature in features:
        hexagon = shape(feature["geometry"])
        latitude, centre_longitude = h3.cell_to_latlng(feature["properties"]["area"])
        assert hexagon.is_valid
        assert hexagon.exterior.is_ccw
        assert hexagon.contains(Point(centre_longitude, latitude))
        assert hexagon.length < 0.1


def test_areas_require_coordinates():
    table = TOWN.drop(columns=["lat", "lon"])
    assert "needs coordinates" in run_cli_expecting_error(
        "forecast", write_csv(table), "--area-metres", 500
    )
    assert "needs coordinates" in run_cli_expecting_error(
        "forecast", write_csv(table), "--out", "a.geojson"
    )
    source = write_csv(TOWN.assign(lat=TOWN["lat"].mask(TOWN["place"] == "market")))
    message = run_cli_expecting_error(
        "forecast", source, "--area-metres", 500, "--to", "2020-01-01"
    )
    assert "Left out 60 stays with no coordinates" in message


def make_overdispersed_visits(dispersion, places=20, weeks=10):
    """Return daily visits at noon, with negative binomial counts of mean 12."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01 12:00", periods=7 * weeks).repeat(places)
    counts = rng.poisson(12 * rng.gamma(1 / dispersion, dispersion, len(days)))
    cells = pd.DataFrame({"time": days, "place": np.arange(len(days)) % places})
    table = cells.loc[cells.index.repeat(counts)]
    return table.assign(user=rng.integers(5000, size=len(table)))


@pytest.mark.parametrize("dispersion", [0.001, 0.3])
def test_interval_coverage_is_near_90_percent(dispersion):
    table = make_overdispersed_visits(dispersion)
    forecast = mob.forecast(table, "2024-03-04")
    rows = forecast.arrivals.astype({"location_id": int})
    actual = table.value_counts(["place", "time"]).rename("actual")
    rows = rows.join(actual, on=["location_id", "hour"]).fillna(0)
    assert len(rows) == 140
    assert 0.85 < rows["actual"].between(rows["lower"], rows["upper"]).mean() < 0.98
    assert 0.87 < forecast.backtest["coverage"].dropna().item() < 0.94
    assert forecast.backtest["coverage_count"].max() == 4 * 140


@pytest.mark.parametrize("dispersion", [(1e-6, 1e-6), (0.5, 0.15), (0, 2), (5, 0.01)])
def test_interval_is_narrowest_with_90_percent_mass(dispersion):
    means = np.geomspace(1e-4, 200, 80)
    dispersion = Dispersion(*dispersion)
    for mean, lower, upper in zip(means, *compute_intervals(means, dispersion), strict=True):
        cumulative = nbinom.cdf(np.arange(-1, 2 * upper + 9), *dispersion.compute_shape(mean))
        assert cumulative[upper + 1] - cumulative[lower] >= 0.9
        narrower_masses = (
            cumulative[upper - lower :] - cumulative[: len(cumulative) - upper + lower]
        )
        assert narrower_masses.max() < 0.9


def test_coverage_excludes_small_cells():
    source = write_csv(make_commuters(3, 28))
    assert "are not judged" in run_cli("forecast", source, "--min-people", 3, "--out", "a.csv")


def test_subsampling_training_cells_preserves_total(monkeypatch):
    unsampled = mob.forecast("demo", min_people=1).arrivals["arrivals"].sum()
    monkeypatch.setattr("llm_mob_local.applications.forecast.mixture._MAX_TRAINING_CELLS", 200)
    sampled = mob.forecast("demo", min_people=1).arrivals["arrivals"].sum()
    assert sampled != unsampled
    assert sampled == pytest.approx(unsampled, rel=0.02)
