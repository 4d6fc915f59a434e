"""`Predictor.update` gives the same stays and predictions as loading all rows at once."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stay_files import (
    CASES,
    CLEAN_CSV,
    make_check_ins,
    make_commuters,
    make_track,
    write_file,
)

import llm_mob_local as mob
from llm_mob_local.importing.updates import append_rows, convert_to_source

TABLE = make_check_ins().drop(columns="trajectory_id")


def assert_updates_equal_fresh_load(*parts, **options):
    predictor = mob.predictor(parts[0], "frequency", **options)
    for part in parts[1:]:
        predictor.update(part)
    fresh = mob.load(pd.concat(parts, ignore_index=True), **options)
    pd.testing.assert_frame_equal(predictor.stays.table, fresh.table)


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "predictor"
    mob.predictor(TABLE[:500]).save(directory)
    return directory


def test_updated_predictions_equal_fresh_load_without_refit(saved_directory, monkeypatch):
    monkeypatch.setattr("llm_mob_local.methods.habit.training.train_network", None)
    late = TABLE[100:110]
    new_user_rows = TABLE.tail(2).assign(user_id=99, POI_id=["new", "p0"])
    predictor = mob.load_predictor(saved_directory, TABLE[:500].drop(late.index))
    before = predictor.predict()
    added = [predictor.update(rows) for rows in (TABLE[500:], new_user_rows, late, TABLE[490:510])]
    assert added == [len(TABLE) - 500, 2, 10, 0]
    fresh = mob.load_predictor(saved_directory, pd.concat([TABLE, new_user_rows]))
    for time in None, "9:00", "Friday 13:00", "2024-02-07 12:00":
        pd.testing.assert_frame_equal(predictor.predict(at=time), fresh.predict(at=time))
    assert "new" in predictor.predict(99)["prediction"][0]
    assert predictor.predict(0)["probabilities"][0] != before["probabilities"][0]


def test_place_becomes_public_with_fifth_visitor(saved_directory):
    predictor = mob.load_predictor(saved_directory, TABLE, new=True, top_k=99)
    visit = TABLE.tail(1)
    for user, is_public in (1, False), (1, False), (2, False), (3, False), (4, False), (5, True):
        visit = visit.assign(user_id=user, POI_id="a bar", latitude=40.5)
        visit = visit.assign(local_time=visit["local_time"] + pd.Timedelta("1h"))
        predictor.update(visit)
        answer = predictor.predict(0).iloc[0]
        assert ("a bar" in answer["prediction"]) == (40.5 in answer["latitudes"]) == is_public


def test_concurrent_predictions_see_atomic_updates(saved_directory):
    predictor = mob.load_predictor(saved_directory, TABLE[:500])
    batches = [TABLE[500:600], TABLE[600:]]
    fresh = (mob.load_predictor(saved_directory, TABLE[:end]) for end in (500, 600, None))
    expected = {time: [] for time in (None, "2024-03-01 09:00")}
    for reference in fresh:
        for time, answers in expected.items():
            answers.append(reference.predict(3, time).to_dict("records"))
    with ThreadPoolExecutor(4) as executor:
        updates = [executor.submit(lambda: [*map(predictor.update, batches)])]

        def predict_during_updates(time):
            while not updates[0].done():
                assert predictor.predict(3, time).to_dict("records") in expected[time]
            return predictor.predict(3, time).to_dict("records")

        assert [*executor.map(predict_during_updates, expected)] == [
            answers[-1] for answers in expected.values()
        ]
    assert updates[0].result() == [100, len(TABLE) - 600]


dst_night_rows = st.lists(
    st.tuples(
        st.sampled_from(["1", "2", "10"]),
        st.integers(0, 8).map(lambda half: f"2024-10-27T{half // 2:02}:{half % 2 * 30:02}:10Z"),
        st.sampled_from([("Home", 48.8), ("Home", 48.9), ("Shop", 48.85)]),
    ).map(lambda row: {"user": row[0], "time": row[1], "place": row[2][0], "lat": row[2][1]}),
    min_size=1,
    max_size=4,
    unique_by=lambda row: (row["user"], row["time"]),
)


@settings(max_examples=15)
@given(dst_night_rows, st.data())
def test_updates_handle_duplicate_place_names_and_dst_transition(rows, data):
    table = pd.DataFrame(rows).assign(lon=2.3)
    duplicates = data.draw(st.lists(st.sampled_from(table.index.tolist()), min_size=1, max_size=3))
    split_index = data.draw(st.integers(1, len(table)))
    assert_updates_equal_fresh_load(
        table[:split_index], table.loc[duplicates], table[split_index:], timezone="Europe/Paris"
    )


# Each is (ID, latitude, longitude, name). The harbour is at sea, and on land if swapped.
PLACES = [
    ("11", 48.85, 2.35, "Office"),
    ("11.0", 48.85, 2.35, "Office"),
    (11, None, None, None),
    (11.0, 48.85, 2.35, " Office "),
    ("07", 48.86, 2.36, "Gym"),
    (7, 0, 0, None),
    ("Home", 48.8, 2.3, None),
    ("Home", 48.9, 2.3, None),
    (" Home", None, None, None),
    ("Gate (2)", 48.7, 2.3, None),
    ("Gate", 48.6, 2.3, None),
    ("harbour", 43, 7.5, "Harbour"),
    ("typo", 488.5, 2.35, None),
    ("far", 40.7, -74, None),
    ("unknown", 48.1, 2.1, None),
    ("-1", None, None, None),
]
FIRST_ROWS = [
    (user, f"2024-10-{day}T09:00:00Z", *place)
    for day, place in enumerate([PLACES[0], PLACES[4], PLACES[6], ("-1", 48.5, 2.5, None)], 20)
    for user in ("001", "002")
] + [("001", "2024-10-24T09:00:00Z", "unknown", latitude, 2.1, None) for latitude in (48, 49)]
new_rows = st.builds(
    lambda user, time, place: (user, time, *place),
    st.sampled_from(["001", 1, 1.0, " 002", 2, "003", "NA", "NULL", None]),
    st.sampled_from(
        [f"2024-10-27T0{hour}:30:00Z" for hour in range(3)]
        + ["2024-10-21T09:00:00Z", "2026-01-05T10:00:00Z", "2924-01-05T10:00:00Z", "never"]
    ),
    st.sampled_from(PLACES),
)


def make_table(rows):
    return pd.DataFrame(rows, None, ["user", "time", "place", "lat", "lon", "name"], object)


@settings(max_examples=15)
@given(st.lists(st.lists(new_rows, min_size=1, max_size=4), min_size=1, max_size=3))
def test_updates_equal_a_fresh_load(batches):
    stays = mob.load(make_table(FIRST_ROWS))
    for batch in batches:
        try:
            stays = append_rows(stays, make_table(batch))
        except mob.UserError as error:  # the fresh load must then drop the entire batch
            assert "None of the new rows is a stay" in str(error)  # noqa: PT017
    fresh = mob.load(make_table([*FIRST_ROWS, *chain(*batches)]))
    pd.testing.assert_frame_equal(stays.table, fresh.table)


@pytest.mark.parametrize(("user", "place"), [(1, "11.0"), ("001", 11), (1.0, 11.0), (" 001", "11")])
def test_known_ids_are_recognized_in_any_type(user, place):
    predictor = mob.predictor(CASES / "faults/numbered.csv", "last-place")
    before = predictor.stays.table
    assert (
        predictor.update({"user_id": user, "time": "2027-01-09 09:00", "location_id": place}) == 1
    )
    for column in "user_id", "location_id":
        assert {*predictor.stays.table[column]} == {*before[column]}
    assert predictor.predict("001")["prediction"][0][0] == "11"


def test_integer_ids_stay_integers():
    stays = mob.load(pd.DataFrame({"user": [1], "time": ["2024-03-04 09:00"], "place": [11]}))
    row = {"user": "001", "time": "2024-03-05 09:00", "place": "12.0"}
    table = append_rows(stays, convert_to_source(row)).table
    assert table[["user_id", "location_id"]].to_numpy().tolist() == [[1, 11], [1, 12]]


def test_missing_value_does_not_round_large_ids():
    user = 2**60 + 1
    row = {"time": "2024-03-05 09:00", "place": "a"}
    stays = mob.load(pd.DataFrame({"user": [str(user)], "time": "2024-03-04 09:00", "place": "a"}))
    table = append_rows(stays, convert_to_source([row | {"user": user}, row])).table
    assert table["user_id"].tolist() == [str(user)] * 2


def test_id_of_split_place_is_recognized():
    homes = {"user": ["a", "b"], "time": "2024-03-04 09:00", "place": "Home", "lat": [48.8, 48.9]}
    stays = mob.load(pd.DataFrame(homes).assign(lon=2.3))
    for day, place in (5, "Home (2)"), (6, "Home"):
        row = {"user": "a", "time": f"2024-03-0{day} 09:00", "place": place}
        stays = append_rows(stays, convert_to_source(row))
    assert stays.table["location_id"].tolist() == ["Home (1)", *["Home (2)"] * 3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"user": "a", "time": "2024-03-15 09:00", "place": "p"}, None],
            "is None, and not a dict",
        ),
        ([("a", "2024-03-15 09:00", "p")], "and not a dict"),
        (b"rows", "and not a dict"),
        ({"user": ["a", "b"], "time": ["2024-03-15 09:00"]}, "same length"),
        ({"user": "a", "time": "2024-03-15 09:00", "place": "p", "name": "\ud83d"}, "surrogate"),
        ({"user": "\udc80", "time": "2024-03-15 09:00", "place": "p"}, "surrogate"),
        ({"user": "a", "time": "2024-03-15 09:00", "place": "p", "\ud83d": 1}, "surrogate"),
        ({"user": 1, "time": "2024-03-15 09:00", "place": "p"}, "both '001' and '01'"),
        (pd.DataFrame({"user": [2.0**60], "time": "2024-03-15 9:00", "place": "p"}), "too large"),
        ({"user": "01", "time": "2024-03-15 09:00", "place_name": "Gym"}, "name of place 'p'"),
    ],
)
def test_invalid_rows_raise_a_user_error(rows, message):
    known = {"user": ["01", "001"], "time": "2024-03-04 09:00", "place": "p", "name": "Gym"}
    stays = mob.load(pd.DataFrame(known))
    with pytest.raises(mob.UserError, match=message):
        append_rows(stays, convert_to_source(rows))


def test_update_reuses_date_order_and_duration_unit():
    table = make_commuters(1, 20).assign(duration=3600)
    table["time"] = table["time"].dt.strftime("%d/%m/%Y %H:%M")
    new_row = table.tail(1).assign(time="03/02/2024 09:00")
    assert_updates_equal_fresh_load(table, new_row)


def test_date_outlier_is_deferred_until_confirmed():
    table = make_commuters(2, 40)
    later = [table.tail(1).assign(time=pd.Timestamp(2025, 6, day, 9)) for day in (1, 2, 3)]
    assert_updates_equal_fresh_load(table, later[0])
    assert_updates_equal_fresh_load(table, *later)
    assert_updates_equal_fresh_load(pd.concat([table, later[0]]), *later[1:])


def test_update_accepts_dicts_lists_and_files():
    predictor = mob.predictor(write_file(CLEAN_CSV.replace(":00,", ":00Z,")), "last-place")
    assert predictor.update({"user": 2, "time": "2024-03-15 09:00", "place": 17}) == 1
    assert predictor.update([{"user": "2", "time": "2024-03-15T08:00Z", "place": "17"}]) == 0
    assert predictor.update(write_file("user,time,place\n2,2024-03-15 10:00,gym\n", "new.csv")) == 1
    assert predictor.update([]) == 0
    assert predictor.update({"user": [2], "time": ["2024-03-15 09:30"], "place": [17]}) == 1
    answer = predictor.predict(2).iloc[0]
    assert answer["prediction"] == ["gym", "17"]
    assert (answer["latitudes"][1], answer["descriptions"][1]) == (48.86, "Office")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_track([(40, 60)]).assign(user="2"), "with its place"),
        (None, "Give a DataFrame"),
        ({"time": "2024-03-15 09:00", "place": "gym"}, "no user column"),
        ({"user": 2, "time": "never", "place": "gym"}, "the time cannot be read"),
    ],
)
def test_rejected_update_leaves_stays_unchanged(rows, message):
    predictor = mob.predictor(write_file(CLEAN_CSV), "last-place")
    before = predictor.stays
    with pytest.raises(mob.UserError, match=message):
        predictor.update(rows)
    assert predictor.stays is before
