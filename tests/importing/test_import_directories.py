"""Importing a directory yields each record once, and skips auxiliary files."""

import shutil
from pathlib import Path

import pytest
from support.stay_files import CASES, CLEAN_CSV, write_file

import llm_mob_local as mob

IMPORTS = CASES / "imports"
VISITS = "time,place\n2024-03-04 08:05,a\n2024-03-05 09:00,b\n"


@pytest.mark.parametrize("target", [".", "..", "../..", "../alice", "visits.csv"])
def test_cyclic_or_duplicate_symlink_adds_no_user(target):
    write_file(VISITS, "data/alice/visits.csv")
    write_file(VISITS, "outside.csv")
    Path("data/alice/a-link" + Path(target).suffix).symlink_to(target)
    stays = mob.load("data")
    assert (stays.table["user_id"].tolist(), stays.summary.rows) == (["alice"] * 2, 2)


def test_symlink_to_other_data_is_followed():
    write_file(VISITS, "data/alice/visits.csv")
    write_file(VISITS, "elsewhere/visits.csv")
    Path("data/bob").symlink_to("../elsewhere")
    assert {*mob.load("data").table["user_id"]} == {"alice", "bob"}


@pytest.mark.parametrize("json_name", ["checkins1.json", "swarm.json"])
@pytest.mark.parametrize("header", ["id,createdAt,venue.id", "id,a,b"])
def test_swarm_export_yields_each_check_in_once(json_name, header):
    write_file((IMPORTS / "swarm.json").read_bytes(), f"export/{json_name}")
    write_file(f"{header}\n1,2024-06-03 04:00:00,v1\n", "export/checkins1.csv")
    write_file('[{"createdAt": "2024-06-03 05:00", "venue": {"id": "v1"}}]', "export/tips.json")
    assert load_start_times("export") == load_start_times(IMPORTS / "swarm.json")


def load_start_times(source):
    return mob.load(source).table["started_at"].tolist()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.csv", "", "no rows"),
        ("empty.json", "", "no rows"),
        ("empty.gpx", "<gpx/>", "no rows"),
        ("users.csv", "user_id,age\n1,30\n2,40\n", "no table of stays"),
        ("notes.txt", "Exported by hand\n", "no table of stays"),
        ("settings.json", '{"theme": "dark"}', "no table of stays"),
        ("summary.csv", "date,distance\n2024-03-04 08:05,3.5\n", "no table of stays"),
        ("list.csv", "time,place,file\n2024-03-04 08:05,x,data/a.csv\n", "no table of stays"),
    ],
)
def test_auxiliary_files_are_skipped_and_counted(name, content, cause):
    expected = mob.load(write_file(CLEAN_CSV, "data/a.csv")).fingerprint
    write_file(content, f"data/{name}")
    stays = mob.load("data")
    assert stays.fingerprint == expected
    assert f"Skipped 1 file with {cause}: {name}." in stays.report()


@pytest.mark.parametrize(
    "content",
    [
        "user,time,where\n3,2024-03-04 08:05,a\n",
        "who,time,place\n3,2024-03-04 08:05,a\n4,2024-03-04 09:05,a\n",
    ],
)
def test_invalid_data_file_is_not_skipped(content):
    write_file(CLEAN_CSV, "data/a.csv")
    write_file(content, "data/b.csv")
    with pytest.raises(mob.UserError, match=r"b\.csv: No column is named"):
        mob.load("data")


def test_numbered_track_files_are_separate_users():
    Path("tracks").mkdir()
    for number, day in enumerate(sorted((IMPORTS / "daily-gpx").iterdir()), 101):
        shutil.copy(day, f"tracks/{number}.gpx")
    assert {*mob.load("tracks").table["user_id"]} == {"101", "102", "103"}


def test_license_plates_file_is_not_documentation():
    write_file(CLEAN_CSV, "data/license_plates.csv")
    write_file("user,time,place\n9,2024-03-04 08:05,a\n", "data/LICENSE.txt")
    assert len(mob.load("data").table) == 4
