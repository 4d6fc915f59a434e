"""Application exports and research dataset formats are imported without options."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import geopandas
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.common import run_cli_expecting_error
from support.stay_files import (
    CASES,
    format_local_times,
    get_dropped_row_counts,
    import_text,
    write_file,
)

import llm_mob_local as mob

IMPORTS = CASES / "imports"
EXPECTED = pd.read_csv(IMPORTS / "expected.csv", index_col="file")
EXPECTED_ERRORS = {
    "silence-on-the-move.csv": "holds no stay",
    "projected.csv": "are not degrees. Name their coordinate reference system (CRS), as in --crs",
    "names-shift-jis.csv": "--encoding",
    "names-gbk.csv": "--encoding",
}
EXPECTED_START_TIMES = [
    {"06:00", "08:30", "17:30", "19:30"},
    {"06:00", "09:00", "17:30", "19:30"},
    {"06:00", "09:00", "18:00", "20:00"},
    {"09:00", "19:00"},
]


def load_table(name, **options):
    return mob.load(IMPORTS / name, **options).table


@pytest.mark.parametrize("name", EXPECTED.index.difference([*EXPECTED_ERRORS]))
def test_source_is_imported_without_options(name):
    stays = mob.load(IMPORTS / name)
    expected = EXPECTED.loc[name]
    table = stays.table
    counts = table["user_id"].nunique(), len(table), table["location_id"].nunique()
    assert counts == (expected["users"], expected["stays"], expected["places"])
    assert format_local_times(stays)[0] == (expected.fillna("2001-01-07 06:00")["first_start"])
    assert {time[-5:] for time in format_local_times(stays)} in EXPECTED_START_TIMES


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_unreadable_source_reports_cause(name):
    assert EXPECTED_ERRORS[name] in run_cli_expecting_error(
        "import", IMPORTS / name, "--out", "out"
    )


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("google-takeout.zip", "name", ["Home", "Office", "Gym"]),
        ("google-ios.json", "category", ["Home", "Work"]),
        ("google-android.json", "duration", [120, 510, 90]),
        ("google-android.json", "longitude", [12.3, 12.34, 12.37]),
        ("visits.kml", "location_id", ["Home", "Office", "Gym"]),
        ("waypoints.gpx", "location_id", ["Home", "Office", "Gym"]),
        ("getnext.csv", "category", ["Home", "Office", "Gym"]),
        ("libcity", "category", ["Home", "Office", "Gym"]),
        ("libcity/town.dyna", "latitude", [40.7, 40.73, 40.71]),
        ("e7.csv", "latitude", [51.3, 51.33, 51.31]),
        ("movebank.csv", "user_id", ["Wren"]),
        ("partitioned", "user_id", ["001"] * 10 + ["002"]),
        ("taps.csv", "user_id", ["K1"] * 10 + ["K2"]),
        ("yjmob.csv", "location_id", ["81_96", "87_104"]),
        ("twin-column-names.csv", "category", ["Home", "Office", "Gym"]),
        ("vehicles.csv", "user_id", ["501"] * 10 + ["502"]),
        ("zone-states.csv", "duration", [150, 510, 90]),
        ("zone-states.csv", "location_id", ["home", "office", "gym", "home"]),
    ],
)
def test_source_values_are_preserved(name, column, expected):
    assert load_table(name)[column].tolist()[: len(expected)] == expected


def test_encoding_option_decodes_asian_text():
    assert load_table("names-shift-jis.csv", encoding="cp932")["location_id"][0] == "桜台"
    assert load_table("names-gbk.csv", encoding="gbk")["location_id"][0] == "1号线青松路"


def test_projected_coordinates_are_converted():
    expected = load_table("projected.parquet")[["latitude", "longitude"]]
    assert expected.iloc[0].tolist() == pytest.approx([46.94, 7.45], abs=0.01)
    text = (IMPORTS / "projected.csv").read_text()
    xy_text = text.replace("geom", "x,y").replace("POINT (", "").replace(" ", ",").replace(")", "")
    geopandas.read_parquet(IMPORTS / "projected.parquet").to_file("stays.gpkg")
    for stays in (
        import_text(text, crs="EPSG:2056"),
        import_text(xy_text, crs="EPSG:2056"),
        import_text(text.replace("POINT", "SRID=2056;POINT")),
        mob.load("stays.gpkg"),
    ):
        pd.testing.assert_frame_equal(stays.table[["latitude", "longitude"]], expected)
    assert "--crs" in run_cli_expecting_error("import", write_file(xy_text), "--out", "out")
    assert "no known CRS" in run_cli_expecting_error(
        "import", write_file(text), "--out", "out", "--crs", "Bern"
    )


def test_full_takeout_yields_each_visit_once():
    shutil.copy(IMPORTS / "google-takeout.zip", "takeout.zip")
    with zipfile.ZipFile("takeout.zip", "a") as archive:
        archive.write(IMPORTS / "google-records.json", "Takeout/Location History/Records.json")
        archive.writestr("Takeout/Location History/Settings.json", '{"deviceSettings": []}')
        archive.writestr("Takeout/archive_browser.html", "<html>")
    table = mob.load("takeout.zip").table
    assert (table["user_id"].tolist(), table["name"][0]) == (["takeout"] * 10, "Home")


def test_old_takeout_millisecond_times_and_overflowed_coordinates():
    fix = {"latitudeE7": 407000000, "longitudeE7": 2**32 - 740000000}
    fixes = [fix | {"timestampMs": str(1719851400000 + 600_000 * step)} for step in range(9)]
    stays = import_text("\ufeff" + json.dumps({"locations": fixes}), "Records.json")
    assert (format_local_times(stays), stays.table["longitude"][0]) == (["2024-07-01 12:30"], -74)


def test_swarm_api_nested_position_and_category():
    venue = {"id": "v1", "location": {"lat": 40.7, "lng": -74}, "categories": [{"name": "Bar"}]}
    items = [{"createdAt": 1719851400, "timeZoneOffset": -240, "venue": venue}]
    stays = import_text(json.dumps({"response": {"checkins": {"items": items}}}), "swarm.json")
    assert format_local_times(stays) == ["2024-07-01 12:30"]
    assert stays.table.loc[0, ["category", "latitude"]].tolist() == ["Bar", 40.7]


def test_json_null_is_a_missing_value():
    visit = {"hierarchyLevel": None, "topCandidate": {"placeId": "a", "semanticType": None}}
    segment = {"startTime": "2024-06-03T09:00+02:00", "endTime": None, "visit": visit}
    segments = [None, segment, segment | {"visit": {"topCandidate": None}}]
    stays = import_text(json.dumps({"semanticSegments": segments}), "Timeline.json")
    assert stays.table["location_id"].tolist() == ["a"]
    check_in = {
        "createdAt": 1719851400,
        "timeZoneOffset": 0,
        "venue": {"id": 1, "categories": None},
    }
    assert len(import_text(json.dumps([check_in, None]), "swarm.json").table) == 1


def test_nested_visit_is_dropped_only_if_overlapped():
    segments = [
        {
            "startTime": f"2024-06-03T{start}:00+02:00",
            "endTime": f"2024-06-03T{end}:00+02:00",
            "visit": {"hierarchyLevel": level, "topCandidate": {"placeId": place}},
        }
        for place, level, start, end in [("a", 0, 10, 14), ("b", 1, 11, 12), ("c", 1, 14, 15)]
    ]
    assert import_text(json.dumps(segments), "a.json").table["location_id"].tolist() == ["a", "c"]


def test_tcx_track_equals_gpx_track():
    gpx = (IMPORTS / "leading-spaces.gpx").read_text()
    points = "".join(
        f"<Trackpoint><Time>{time}</Time><Position><LatitudeDegrees>{latitude}</LatitudeDegrees>"
        f"<LongitudeDegrees>{longitude}</LongitudeDegrees></Position></Trackpoint>"
        for latitude, longitude, time in re.findall(r'lat="(.*?)" lon="(.*?)"><time>(.*?)<', gpx)
    )
    tcx = f'\ufeff \n<?xml version="1.0"?><TrainingCenterDatabase>{points}</TrainingCenterDatabase>'
    assert import_text(tcx, "a.tcx").fingerprint == import_text(gpx, "a.gpx").fingerprint


def test_kml_may_start_with_whitespace():
    assert len(import_text("\n  " + (IMPORTS / "visits.kml").read_text(), "a.kml").table) == 10


def test_state_log_ignores_repeated_states_and_other_entities():
    log = (IMPORTS / "zone-states.csv").read_text()
    extra_rows = "person.sam,home,2024-06-03 07:00:00\nsensor.battery,80,2024-06-03 07:00:00\n"
    assert import_text(log + extra_rows).fingerprint == import_text(log).fingerprint


def test_kml_track_yields_fixes_and_route_is_dropped():
    fixes = pd.read_csv(IMPORTS / "stay-before-silence.csv")
    points = "".join(
        f"<when>{fix.time}</when><gx:coord>{fix.lon} {fix.lat} 0</gx:coord>"
        for fix in fixes.itertuples()
    )
    track = f'<kml xmlns:gx="urn:gx"><Placemark><gx:Track>{points}</gx:Track></Placemark></kml>'
    assert len(import_text(track, "track.kml").table) == 10
    route = (
        "<Placemark><name>Cycling</name><TimeSpan><begin>2024-06-03T06:00:00Z</begin></TimeSpan>"
        "<LineString><coordinates>12.3,51.3 12.34,51.33</coordinates></LineString></Placemark>"
    )
    text = (IMPORTS / "visits.kml").read_text().replace("</Document>", route + "</Document>")
    assert get_dropped_row_counts(import_text(text, "visits.kml")) == {"a route, and no visit": 1}


def test_logger_waypoint_does_not_replace_track():
    gpx = (IMPORTS / "daily-gpx/20240603.gpx").read_text()
    waypoint = '<wpt lat="51.33" lon="12.34"><time>2024-06-03T10:00:00Z</time></wpt><trk>'
    with_waypoint = import_text(gpx.replace("<trk>", waypoint), "a.gpx")
    assert with_waypoint.fingerprint == import_text(gpx, "a.gpx").fingerprint


def test_consecutive_yjmob_slots_form_one_stay():
    stays = import_text("uid,d,t,x,y\n0,0,47,1,2\n0,1,0,1,2\n0,1,9,1,2\n0,1,20,999,999\n")
    assert stays.table["duration"].tolist() == [60, 30]


@pytest.mark.parametrize("name", ["yjmob.csv", "movebank.csv", "libcity/town.dyna"])
def test_header_only_file_is_rejected(name):
    header = (IMPORTS / name).read_text().splitlines(keepends=True)[0]
    assert "It has no rows" in run_cli_expecting_error(
        "import", write_file(header, name), "--out", "out"
    )


_STRUCTURED_FILES = [
    name for name in EXPECTED.index if Path(name).suffix not in ("", ".csv", ".zip", ".parquet")
]
_REPLACEMENTS = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b"1e999",
    b'"x"',
    b"-",
    b"\xff",
    b"<a/>",
    b"\n",
    b"9" * 30,
]


@pytest.mark.parametrize(
    "name", [*_STRUCTURED_FILES, "yjmob.csv", "movebank.csv", "libcity/town.dyna"]
)
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_corrupted_file_yields_stays_or_user_error(name, data):
    content = (IMPORTS / name).read_bytes()
    tokens = [*re.finditer(rb'"[^"]*"|[\w.:+-]+', content[:3000])]
    token = data.draw(st.sampled_from(tokens))
    replacement = data.draw(st.sampled_from(_REPLACEMENTS))
    corrupted_path = write_file(
        content[: token.start()] + replacement + content[token.end() :], Path(name).name
    )
    try:
        outcome = mob.load(corrupted_path).report()
    except mob.UserError as error:
        outcome = str(error)
    assert re.search(r"gave \d+ stay|\. [A-Z]|--", outcome)
