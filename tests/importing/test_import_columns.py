"""Column roles are inferred from names and values, in tables and in JSON."""

import json

import pandas as pd
import pytest
from support.stay_files import CASES, format_local_times, import_text

import llm_mob_local as mob
from llm_mob_local.errors import disable_flag_translation

CHECK_INS = pd.read_csv(CASES / "imports/twin-column-names.csv", dtype=str)
CHECK_INS = CHECK_INS[["user_id", "time", "venue_id", "lat", "lon"]]
FIXES = pd.read_csv(CASES / "imports/pings-prefixed-names.csv", dtype=str)
FIXES = FIXES.set_axis(["user_id", "lat", "lon", "time"], axis="columns")
FIXES["time"] = FIXES["time"].str.removesuffix("+02:00")
UTC_TIMES = pd.to_datetime(FIXES["time"]) - pd.Timedelta(hours=2)
EPOCH_SECONDS = UTC_TIMES.astype("M8[s]").astype(int)


def assert_same_stays(stays, expected_source):
    expected = mob.load(expected_source).table.drop(columns="timezone")
    pd.testing.assert_frame_equal(stays.table.drop(columns="timezone"), expected)


@pytest.mark.parametrize(
    ("table", "header"),
    [
        (FIXES, "taxiNo,GPSLatitude,GPSLongitude,BaseDateTime"),
        (FIXES, "MMSI,position.lat,position.lng,# Fix"),
        (FIXES, "id,Y,X,t"),
        (FIXES, "Kunde,Breite,Länge,Zeit"),
        (FIXES, "用户,纬度,经度,时间"),
        (CHECK_INS, "respondent,when,store_id,store_lat,store_lon"),
        (CHECK_INS, "qui,quand,où,a,b"),
        (CHECK_INS.iloc[:, :3], "employee_number,swiped,room"),
    ],
)
def test_roles_are_inferred_from_nonstandard_names(table, header):
    assert_same_stays(import_text(table.to_csv(header=header.split(","), index=False)), table)


@pytest.mark.parametrize(
    ("table", "columns", "separator"),
    [
        (FIXES, "user_id time lat lon", ","),
        (FIXES, "lon lat time user_id", "\t"),
        (FIXES, "user_id time lon lat", " "),
        (FIXES.assign(speed=FIXES.index % 9), "user_id time lon lat speed", ","),
        (FIXES.assign(epoch=EPOCH_SECONDS), "user_id lat lon epoch", " "),
        (CHECK_INS, "user_id venue_id lat lon time", ";"),
        (CHECK_INS.iloc[:, :3], "user_id time venue_id", ","),
    ],
)
def test_roles_are_inferred_without_header(table, columns, separator):
    lines = (separator.join(row) + "\n" for row in table[columns.split()].astype(str).to_numpy())
    assert_same_stays(import_text("".join(lines)), table)


@pytest.mark.parametrize(
    "extra_columns",
    [
        {"utc_datetime": UTC_TIMES, "server_time": UTC_TIMES + pd.Timedelta("7s")},
        {"home_lat": "10.5", "home_lon": "20.5", "lat_error": "0.5"},
        {"vehicle_type": ["bus", "car"] * (len(FIXES) // 2), "row_id": FIXES.index},
        {"trip_id": FIXES.index // 50, "tag": ["a", "b"] * (len(FIXES) // 2)},
    ],
)
def test_similarly_named_columns_are_ignored(extra_columns):
    table = FIXES.set_axis(["vehicle_id", "dev_lat", "dev_lon", "local_datetime"], axis="columns")
    assert_same_stays(import_text(table.assign(**extra_columns).to_csv(index=False)), FIXES)


def test_exact_name_takes_precedence_over_decorated_names():
    table = CHECK_INS.assign(category_="near", category="exact", _category="near")
    assert {*mob.load(table).table["category"]} == {"exact"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            FIXES.rename(columns={"time": "fix_time"}).assign(log_time="2024-06-03 06:00:07"),
            "--columns time=fix_time or --columns time=log_time",
        ),
        (
            FIXES.rename(columns={"lat": "a_lat", "lon": "a_lon"}).assign(b_lat=51.5, b_lon=7.5),
            "latitude=a_lat,longitude=a_lon or --columns latitude=b_lat,longitude=b_lon",
        ),
        (
            FIXES.rename(columns={"user_id": "vehicle_id"}).assign(account_id=1),
            "--columns user=vehicle_id or --columns user=account_id",
        ),
        (  # Rome, or Ethiopia
            FIXES[["user_id", "time"]].assign(a="41.9028", b="12.4964"),
            "latitude=a,longitude=b or --columns latitude=b,longitude=a",
        ),
        (  # one person's trips, or one trip for each person
            FIXES[FIXES["user_id"] == "1"]
            .drop(columns="user_id")
            .assign(x_id=lambda rows: rows.index // 50),
            "--columns user=NAME",
        ),
    ],
)
def test_ambiguous_table_error_lists_candidate_columns(table, message):
    with disable_flag_translation(), pytest.raises(mob.UserError, match=message):
        mob.load(table)


def test_user_column_is_inferred_in_large_time_sorted_table():
    rows = [
        (f"u{user}", f"2024-06-03 {hour}:{user % 60:02}", 48 + hour / 100, 2.3, b"\xff")
        for hour in (10, 13, 16)
        for user in range(3000)
    ]
    table = pd.DataFrame(rows, columns=["xid", "time", "lat", "lon", "blob"])
    assert mob.load(table, columns="place=").table["user_id"].nunique() == 3000


def test_end_column_is_inferred_from_its_name():
    row = {"user": 1, "place": 2, "entered": "2024-06-03 09:00", "exited": "2024-06-03 09:45"}
    assert mob.load(pd.DataFrame([row])).table["duration"].tolist() == [45]


def test_utc_time_offset_is_local_time():
    stays = import_text("UserId,PoiId,UTCTimeOffset,lat,lon\n1,2,2018-03-05 09:11:00,40.72,-74\n")
    assert format_local_times(stays) == ["2018-03-05 09:11"]


def test_update_reuses_inferred_columns():
    table = CHECK_INS.set_axis(["qui", "quand", "où", "a", "b"], axis="columns")
    predictor = mob.predictor(table[:-1], "last-place")
    assert predictor.update(table[-1:]) == 1
    assert_same_stays(predictor.stays, CHECK_INS)


RECORDS = [
    {
        "user": {"id": int(row.user_id)},
        "time": row.time,
        "venue": {"id": row.venue_id, "location": {"lat": float(row.lat), "lng": float(row.lon)}},
        "photos": [{"url": "a", "createdAt": 1717387200}],
        "note": None,
    }
    for row in CHECK_INS.itertuples()
]
USER_RECORDS = [
    {"id": user, "visits": [{**r, "user": None} for r in RECORDS if r["user"]["id"] == user]}
    for user in (1, 2)
]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        "\ufeff" + json.dumps({"time": "2025-01-01 00:00", "data": {"item": [None, *RECORDS]}}),
        json.dumps({"links": [{"rel": "next"}], "features": ["a"], "results": RECORDS}),
        json.dumps({"users": USER_RECORDS}),
        "\n".join(map(json.dumps, RECORDS)),
        "\n".join(
            json.dumps({"user_id": user["id"], "a": user["visits"]}) for user in USER_RECORDS
        ),
    ],
    ids=["list", "wrapped", "other lists", "by user", "lines", "lines by user"],
)
def test_json_record_list_is_imported_at_any_depth(text):
    assert_same_stays(import_text(text, "a.json"), CHECK_INS)


def test_json_records_without_position_are_ignored():
    edits = json.loads((CASES / "imports/timeline-edits.json").read_text())["timelineEdits"]
    expected = import_text(json.dumps(edits), "a.json").fingerprint
    activity = {"signal": {"activityRecord": {"timestamp": "2024-06-03T04:05:00Z"}}}
    edits.append({"deviceId": "42", "rawSignal": activity})
    assert import_text(json.dumps(edits), "a.json").fingerprint == expected


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"alice": RECORDS, "bob": RECORDS}, "several lists of records: 'alice', 'bob'"),
        ({"version": 1}, "no list of records"),
        ([], "no list of records"),
        ([{}], "No column is named"),
        ([{"a": None}], "No column is named"),
    ],
)
def test_unsupported_json_error_states_cause(document, message):
    with pytest.raises(mob.UserError, match=message):
        import_text(json.dumps(document), "a.json")
