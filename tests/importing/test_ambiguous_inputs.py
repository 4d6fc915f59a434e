"""Inputs that, if parsed naively, would give a wrong result, leak data or overwrite a file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import (
    CASES,
    format_local_times,
    get_dropped_row_counts,
    import_text,
    make_commuters,
    write_file,
)

import llm_mob_local as mob

INPUTS = CASES / "faults"
TOWN_CSV = (INPUTS / "town.csv").read_text()


def load_user_ids(source, **options):
    return sorted(mob.load(source, **options).table["user_id"].unique())


@pytest.mark.parametrize("output_path", ["town.csv", "other.csv", "city/stays.parquet", "link.csv"])
def test_forecast_does_not_overwrite_existing_file(output_path):
    run_cli("import", write_file(TOWN_CSV, "town.csv"), "--out", "city")
    Path("link.csv").symlink_to(write_file("mine", "other.csv"))
    original_content = Path(output_path).read_bytes()
    run_cli_expecting_error("forecast", "city", "--out", output_path)
    assert Path(output_path).read_bytes() == original_content


def test_previous_output_is_overwritten_unless_modified():
    command = "forecast", INPUTS / "town.csv", "--out", "out.csv"
    run_cli(*command)
    first_output = Path("out.csv").read_text()
    run_cli(*command, "--from", "2024-04-02")
    assert Path("out.csv").read_text() != first_output
    write_file(first_output + "my note\n", "out.csv")
    assert "is not replaced" in run_cli_expecting_error(*command)


@pytest.mark.parametrize("existing_path", ["page.html", "figures/scores.svg"])
def test_report_does_not_overwrite_existing_file(existing_path):
    run_cli("run", "--method", "frequency", "--limit", 20, "--out", "run")
    write_file("mine", existing_path)
    assert "is not replaced" in run_cli_expecting_error(
        "report", "run", "--out", "page.html", "--figures", "figures"
    )
    assert [path.read_text() for path in Path().glob("**/*.[hs][tv]*")] == ["mine"]


def test_study_does_not_overwrite_existing_figure():
    assert "is not replaced" in run_cli_expecting_error(
        "study", "ablation", "--figure", write_file("mine", "a.svg")
    )


@pytest.mark.parametrize("column", ["place_name", "place", "location_id"])
def test_name_at_distant_positions_is_split_into_places(column):
    stays = import_text((INPUTS / "six-homes.csv").read_text().replace("place_name", column))
    homes = stays.table[stays.table["location_id"].str.startswith("Home")]
    assert homes.groupby("location_id")["user_id"].nunique().tolist() == [1] * 6
    assert {*mob.forecast(stays).arrivals["location_id"]} == {"office", "cafe"}


def test_numeric_place_ids_are_split_only_if_user_specific():
    table = make_commuters(day_count=14).assign(
        place=lambda rows: (rows["category"] == "Home").astype(int)
    )
    user_specific = table.assign(lat=48 + table["user"].astype(int) / 50 + table["place"] / 100)
    assert mob.load(user_specific).table["location_id"].nunique() == 12
    moved = table.assign(lat=48 + table["place"] / 100 + (table["time"].dt.day > 7) / 50)
    assert mob.load(moved).table["location_id"].nunique() == 2


@pytest.mark.parametrize("min_people", [1, 5])
def test_forecast_omits_positions_of_individual_users(min_people):
    table = make_commuters(day_count=21)
    table["lat"] += table["user"].astype(int) * 1e-4
    arrivals = mob.forecast(table, min_people=min_people).arrivals
    assert not np.isclose(arrivals["latitude"].to_numpy()[:, None], table["lat"], 0, 1e-6).any()
    office = arrivals[arrivals["location_id"] == "office"]
    assert office["latitude"].tolist() == pytest.approx([48.06025] * len(office))


def test_forecast_omits_place_name_from_single_user():
    table = make_commuters(day_count=21)
    table["place_name"] = table["place"].mask(table["user"] == "005", "Where I hide the key")
    assert "key" not in mob.forecast(table).arrivals.to_csv()


@pytest.mark.parametrize("name", ["town-one-late-year.csv", "town-one-unset-clock.csv"])
def test_date_outlier_is_dropped_and_counted(name):
    stays = mob.load(INPUTS / name)
    assert get_dropped_row_counts(stays) == {"a stray date, far from all the others": 1}
    assert stays.fingerprint == import_text(TOWN_CSV).fingerprint


def test_rows_from_reset_clock_are_dropped():
    rows = "".join(f"u0,2000-01-01 0{hour}:07:00,cafe,40.751,-73.98\n" for hour in range(0, 10, 2))
    assert import_text(TOWN_CSV + rows).fingerprint == import_text(TOWN_CSV).fingerprint


def test_single_late_row_does_not_change_forecast():
    late = import_text(TOWN_CSV + "u0,2024-04-20 09:00:00,cafe,40.751,-73.98\n")
    assert not get_dropped_row_counts(late)
    assert mob.forecast(late).arrivals.equals(mob.forecast(import_text(TOWN_CSV)).arrivals)


def test_three_rows_after_long_gap_are_kept():
    later_rows = "".join(f"u0,2026-05-0{day} 09:00:00,cafe,40.751,-73.98\n" for day in (4, 5, 6))
    assert not get_dropped_row_counts(import_text(TOWN_CSV + later_rows))


def test_per_user_date_outlier_does_not_change_splits():
    table = pd.concat([make_commuters(1), make_commuters(2, 500).query("user == '001'")])
    outlier = table.iloc[[0]].assign(time=pd.Timestamp("2025-02-02 09:00"))
    splits = [
        mob.samples(source).query("user_id == '000'")["split"].tolist()
        for source in (table, pd.concat([table, outlier]))
    ]
    assert splits[0] == splits[1][:-1]


def test_short_dataset_error_names_split_length():
    command = "run", "--method", "frequency", "--dataset", INPUTS / "town.csv"
    assert "Each split is too short" in run_cli_expecting_error(*command)


@pytest.mark.parametrize(
    ("paths", "expected_users"),
    [
        ("alice/2024/march bob/2024/march", "alice bob"),
        ("2024/03/alice 2024/03/bob", "alice bob"),
        ("alice/phone/a bob/phone/a", "alice bob"),
        ("alice/pixel/a bob/pixel/a", "alice bob"),
        ("north/001/a south/001/a", "north south"),
        ("cohort/alice cohort/bob", "alice bob"),
        ("2001/track 2002/track", "2001 2002"),
        ("alice_2024-03 bob_2024-03", "alice bob"),
        ("001 002", "001 002"),
    ],
)
def test_paths_of_different_people_give_separate_users(paths, expected_users):
    for path, (_, rows) in zip(paths.split(), make_commuters(2, 7).groupby("user"), strict=True):
        write_file(rows.drop(columns="user").to_csv(index=False), f"study/{path}.csv")
    assert load_user_ids("study") == expected_users.split()


@pytest.mark.parametrize(
    ("paths", "expected_user"),
    [
        ("2024-01-01 2024-01-02", "study"),
        ("2024/01/01 2024/01/02", "study"),
        ("track_1 track_2", "study"),
        ("alice/first alice/second", "alice"),
        ("2023/alice/a 2024/alice/a", "alice"),
        ("alice_20240101 alice_20240102", "alice"),
    ],
)
def test_paths_of_one_person_give_one_user(paths, expected_user):
    days = make_commuters(1, 2).drop(columns="user")
    for path, (_, rows) in zip(paths.split(), days.groupby(days["time"].dt.day), strict=True):
        write_file(rows.to_csv(index=False), f"study/{path}.csv")
    assert load_user_ids("study") == [expected_user]


def test_users_are_inferred_from_nested_directories():
    assert load_user_ids(INPUTS / "nested") == ["alice", "bob"]


def test_stationary_device_ids_are_rejected_as_users():
    taps = (CASES / "imports/taps.csv").read_text().replace("card_id", "pass")
    assert "look like gates" in run_cli_expecting_error("import", write_file(taps), "--out", "out")


def test_placeholder_user_ids_are_dropped():
    assert "4 rows: no user" in run_cli_expecting_error(
        "import", INPUTS / "null-users.csv", "--out", "out"
    )
    rows = "user,time,place\nNA,2024-07-04 9:00,x\n{},2024-07-04 9:00,x\n"
    assert load_user_ids(write_file(rows.format("17"))) == ["17"]
    assert load_user_ids(write_file(rows.format("JB"))) == ["JB", "NA"]


def test_built_in_name_does_not_shadow_directory():
    run_cli("import", INPUTS / "town.csv", "--out", "demo")
    message = run_cli_expecting_error("run", "--method", "frequency", "--dataset", "demo")
    assert "Give ./demo for yours, or builtin:demo" in message
    assert [len(load_user_ids(name)) for name in ("./demo", Path("demo"), "builtin:demo")] == [
        6,
        6,
        24,
    ]


def test_run_directory_does_not_conflict_with_built_in_name():
    run_cli("run", "--method", "frequency", "--limit", 20, "--out", "run")
    shutil.move("run", "demo")
    assert len(load_user_ids("demo")) == 24


def test_formula_escaped_ids_are_scored():
    command = "evaluate", INPUTS / "dash-ids-answers.csv", "--dataset", INPUTS / "dash-ids.csv"
    assert json.loads(run_cli(*command, "--json"))["acc@1"] == 1


def test_recording_gap_does_not_extend_stay():
    stays = mob.load(INPUTS / "logger-off-at-night.csv")
    assert stays.table["duration"].tolist() == [60, 480] * 15
    description = mob.describe(stays, "a")
    assert (description.home.place, description.work.place) == (None, "spot-2")


@pytest.mark.parametrize(
    ("name", "options", "expected_times"),
    [
        ("year-first.csv", {}, ["2024-03-04 09:00", "2024-03-05 10:00", "2024-03-15 11:00"]),
        ("compact-hours.csv", {"timezone": "Asia/Shanghai"}, ["2024-07-04 09:00"]),
        ("unrelated-offset.csv", {}, ["2024-07-04 05:00", "2024-07-05 06:00", "2024-07-06 06:00"]),
        ("am-pm-column.csv", {}, ["2024-07-04 15:00", "2024-07-05 09:00"]),
        ("dotted-time.csv", {}, ["2024-07-04 09:30", "2024-07-15 10:15"]),
        ("zone-abbreviation.csv", {}, ["2024-03-04 09:00", "2024-03-05 10:00"]),
    ],
)
def test_ambiguous_time_formats_are_parsed(name, options, expected_times):
    stays = mob.load(INPUTS / name, **options)
    assert format_local_times(stays)[: len(expected_times)] == expected_times


def test_report_states_inferred_date_order_and_duration_unit():
    assert "were read day-first" in mob.load(INPUTS / "dotted-time.csv").report()
    stays = mob.load(INPUTS / "duration-in-seconds.csv")
    assert stays.table["duration"].tolist() == [60, 30, 120]
    assert "Durations were read as seconds" in stays.report()


def test_stay_in_skipped_dst_hour_is_kept():
    stays = mob.load(INPUTS / "spring-night.csv", timezone="America/New_York")
    assert stays.table["duration"].tolist() == [260, 40, 40]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("swapped.csv", "look swapped"), ("mixed-date-order.csv", "is ambiguous")],
)
def test_inconsistent_file_is_rejected(name, expected_message):
    assert expected_message in run_cli_expecting_error("import", INPUTS / name, "--out", "out")


@pytest.mark.parametrize("position", ["48.85,2.35", "35.68,139.69", "-23.55,-46.63"])
def test_swapped_coordinates_are_rejected_unless_columns_are_explicit(position):
    text = f"user,time,place,lon,lat\na,2024-07-04 9:00,x,{position}\n"
    assert "look swapped" in run_cli_expecting_error("import", write_file(text), "--out", "out")
    stays = import_text(text, columns="latitude=lon,longitude=lat")
    assert stays.table["latitude"][0] == float(position.split(",")[0])
