"""Stay detection and place clustering, on GPS fixes, trackintel's tables and real files."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import trackintel
from support.common import ARCHIVE, run_cli, run_cli_expecting_error
from support.stay_files import (
    CASES,
    format_local_times,
    get_dropped_row_counts,
    import_text,
    make_track,
    write_file,
)

import llm_mob_local as mob

HOME, WORK = 39.9, 39.95  # latitudes
COMMUTE_FIXES = make_track([(HOME, 60), (39.92, 5), (WORK, 120), (39.93, 10), (HOME + 0.0001, 45)])
RAW_DIRECTORY = ARCHIVE.parent / "raw"


def assert_commute_stays(stays, expected_user):
    assert stays.table["user_id"].tolist() == [expected_user] * 3
    assert stays.table["location_id"].tolist() == ["spot-1", "spot-2", "spot-1"]
    assert format_local_times(stays) == ["2024-03-04 15:00", "2024-03-04 16:05", "2024-03-04 18:15"]
    assert stays.table["duration"].tolist() == [60, 120, 40]
    assert get_dropped_row_counts(stays)["on the move"] == 3


def test_stays_are_detected_in_csv_fixes():
    assert_commute_stays(
        import_text(COMMUTE_FIXES.assign(uid="007").to_csv(index=False), recorded_in="UTC"), "007"
    )


def test_stays_are_detected_in_geolife_directory():
    lines = (
        f"{f.lat},{f.lon},0,492,0,{f.time:%Y-%m-%d,%H:%M:%S}\r\n"
        for f in COMMUTE_FIXES.itertuples()
    )
    write_file("header\r\n" * 6 + "".join(lines), "Data/007/Trajectory/a.plt")
    write_file("Start Time\tEnd Time\tTransportation Mode\n", "Data/007/labels.txt")
    assert_commute_stays(mob.load("Data"), "007")


def test_stays_are_detected_in_gpx_track():
    points = "".join(
        f'<trkpt lat="{f.lat}" lon="{f.lon}"><time>{f.time.isoformat()}Z</time></trkpt>'
        for f in COMMUTE_FIXES.itertuples()
    )
    text = f'<gpx xmlns="urn:x"><trk><trkseg><trkpt lat="1" lon="1"/>{points}</trkseg></trk></gpx>'
    stays = import_text(text, "walk.gpx")
    assert_commute_stays(stays, "walk")
    assert get_dropped_row_counts(stays)["no time"] == 1


def test_empty_result_error_names_threshold_option():
    source = write_file(COMMUTE_FIXES.to_csv(index=False))
    assert "--stay-minutes" in run_cli_expecting_error(
        "import", source, "--out", "out", "--stay-minutes", 600
    )


def test_sparse_rows_are_not_parsed_as_fixes():
    table = COMMUTE_FIXES.assign(user=1, shop="a").iloc[::20]
    with pytest.raises(mob.UserError, match='columns="place=NAME", with one of shop'):
        mob.load(table)
    assert len(mob.load(table, columns="place=").table) == len(table)


def make_random_track(seed, fix_count=400):
    """Return one fix per minute, in stationary and moving segments, with no gaps or spikes."""
    rng = np.random.default_rng(seed)
    speeds = np.repeat(rng.choice([2e-6, 5e-4], fix_count // 20), 20)
    times = pd.date_range("2024-03-04", periods=fix_count, freq="min", tz="Asia/Shanghai")
    return pd.DataFrame({"tracked_at": times, "lat": 39.9 + speeds.cumsum(), "lon": 116.3})


@pytest.mark.parametrize("seed", range(4))
def test_stays_match_trackintel_on_track_without_gaps(seed):
    fixes = make_random_track(seed).assign(user_id=0)
    points = geopandas.points_from_xy(fixes["lon"], fixes["lat"], crs="EPSG:4326")
    _, expected = trackintel.preprocessing.generate_staypoints(
        geopandas.GeoDataFrame(fixes, geometry=points),
        dist_threshold=200,
        time_threshold=30,
        include_last=True,
    )
    actual = mob.load(fixes, place_metres=20).table
    assert actual["started_at"].tolist() == expected["started_at"].dt.tz_localize(None).tolist()
    expected_durations = (expected["finished_at"] - expected["started_at"]).dt.total_seconds() / 60
    assert actual["duration"].tolist() == expected_durations.tolist()


def test_place_metres_selects_dbscan():
    stays = mob.load(CASES / "imports/drift.csv", place_metres=20)
    assert stays.table["location_id"].nunique() == 8


@pytest.mark.parametrize(
    ("metres", "hours", "expected_durations"),
    [(0, 8, [590]), (2000, 8, [55, 55]), (0, 30, [55, 55])],
)
def test_gap_extends_stay_only_between_close_fixes(metres, hours, expected_durations):
    second_start = pd.Timestamp("2024-03-04 07:55") + pd.Timedelta(hours=hours)
    fixes = pd.concat(
        [make_track([(HOME, 60)]), make_track([(HOME + metres / 111_000, 60)], second_start)]
    )
    assert mob.load(fixes).table["duration"].tolist() == expected_durations


def test_position_spike_does_not_split_stay():
    stays = mob.load(make_track([(HOME, 25), (WORK, 5), (HOME, 25)]))
    assert stays.table["duration"].tolist() == [50]


def test_clusters_do_not_chain_along_street():
    starts = pd.date_range("2024-03-04", periods=100, freq="2h")
    street = pd.DataFrame({"time": starts, "minutes": 60, "lon": 116.3})
    table = mob.load(street.assign(lat=HOME + np.arange(100) * 15 / 111_000)).table
    extent = table.groupby("location_id")["latitude"].agg(np.ptp) * 111_000
    assert 100 < extent.max() < 250


def test_repeated_check_ins_are_not_merged():
    days = pd.date_range("2024-03-04 09:00", periods=20)
    assert len(mob.load(pd.DataFrame({"user": 1, "time": days, "venue": "cafe"})).table) == 20


def test_trackintel_staypoints_are_imported():
    starts = pd.date_range("2024-03-04 08:00", periods=3, freq="5h", tz="Asia/Shanghai")
    columns = {"user_id": 7, "started_at": starts, "finished_at": starts + pd.Timedelta("1h")}
    points = geopandas.points_from_xy([116.3] * 3, [HOME, WORK, HOME], crs="EPSG:4326")
    frame = geopandas.GeoDataFrame(columns, geometry=points).to_crs("EPSG:3857")
    stays = mob.load(trackintel.Staypoints(frame.assign(location_id=[4, 5, 4])))
    assert stays.table[["user_id", "location_id"]].to_numpy().tolist() == [[7, 4], [7, 5], [7, 4]]
    assert stays.table["latitude"].tolist() == pytest.approx([HOME, WORK, HOME])
    assert format_local_times(stays)[0] == "2024-03-04 08:00"

    with_missing_id = mob.load(frame.assign(location_id=[4, None, 4]))
    assert with_missing_id.table["location_id"].tolist() == ["4", "spot-1", "4"]


@pytest.mark.skipif(
    not RAW_DIRECTORY.exists(), reason="needs data files that cannot be redistributed"
)
@pytest.mark.parametrize(
    ("name", "stay_count", "user_count"),
    [
        ("brightkite_sample.tsv", 7873, 5),
        ("foursquare_tokyo_head.csv", 8235, 1467),
        ("geolife_plt.zip", 185, 10),
        ("gowalla_nyc.csv.gz", 138951, 7115),
        ("korita-zbevnica.gpx", 1, 1),
        ("skmob_geolife_sample.txt.gz", 248, 2),
        ("trackintel_staypoints.csv", 58, 2),
    ],
)
def test_real_files_give_expected_counts(name, stay_count, user_count):
    run_cli("import", RAW_DIRECTORY / name, "--out", "out")
    table = mob.load("out").table
    assert (len(table), table["user_id"].nunique()) == (stay_count, user_count)
