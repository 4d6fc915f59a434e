"""Each encoding, delimiter and compression of a file yields the same stays, or an error."""

import bz2
import gzip
import io
import json
import lzma
import stat
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.common import ROOT, run_cli, run_cli_expecting_error
from support.stay_files import (
    CLEAN_CSV,
    format_local_times,
    get_dropped_row_counts,
    import_text,
    write_file,
)

import llm_mob_local as mob
from llm_mob_local.importing import limits

HEADER, *ROWS = CLEAN_CSV.splitlines(keepends=True)
TABLE = pd.read_csv(io.StringIO(CLEAN_CSV), dtype={"user_id": str}, parse_dates=["time"])


def capture_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def write_zip(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("export/a.csv", HEADER + "".join(ROWS[:2]))
        archive.writestr("export/b.csv", HEADER + "".join(ROWS[2:]))
        archive.writestr("export/README.txt", "Two files.")


def write_workbook(buffer):
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"Notes": ["None"]}).to_excel(writer, sheet_name="About")
        TABLE.to_excel(writer, sheet_name="Stays", startrow=2, startcol=1, index=False)


VARIANTS = {
    "windows.csv": ("\ufeff" + CLEAN_CSV.replace("\n", "\r\n")).encode(),
    "western.csv": CLEAN_CSV.encode("cp1252"),
    "unicode.txt": TABLE.to_csv(sep="\t", index=False).encode("utf-16"),
    "unended.txt": TABLE.to_csv(sep="\t", index=False).rstrip().encode("utf-16"),
    "german.csv": TABLE.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False),
    "american.csv": TABLE.to_csv(date_format="%m/%d/%y %I:%M %p", index=False),
    "words.csv": TABLE.to_csv(date_format="%A, %d %B %Y at %H:%M", index=False),
    "midnight.csv": CLEAN_CSV.replace(" 00:00:00", ""),
    "titled.csv": "My stays\nExported,2024-04-01 10:00\n\n" + CLEAN_CSV + "\n,,,,,\n   \n",
    "typed.csv": "User ID, TIME, Place-ID, Category, Lat, Lon\n"
    + "".join(row.replace(",", ", ").replace(",  small", ", small") for row in ROWS),
    "trailing.csv": HEADER + "".join(row.replace("\n", ",\n") for row in ROWS),
    "unsorted.csv": HEADER + "".join(ROWS[::-1] + ROWS[:1]),
    "pointed.csv": CLEAN_CSV.replace("12:00:00,17,", "12:00:00,17.0,"),
    "split.csv": CLEAN_CSV.replace("time", "date,time").replace(" 0", ",0").replace(" 1", ",1"),
    "a.csv.gz": gzip.compress(CLEAN_CSV.encode()),
    "a.CSV.BZ2": bz2.compress(CLEAN_CSV.encode()),
    "a.csv.xz": lzma.compress(CLEAN_CSV.encode()),
    "a.csv.zst": pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True),
    "a.zip": capture_bytes(write_zip),
    "a.parquet": capture_bytes(TABLE.to_parquet),
    "a.xlsx": capture_bytes(write_workbook),
}


def test_clean_file_is_imported():
    stays = import_text(CLEAN_CSV)
    assert stays.table["user_id"].tolist() == ["2", "001", "001", "001"]
    assert stays.table["location_id"].tolist() == ["17", "4f0fd5a8e4b03856eeb6c8cb", "17", "1"]
    assert stays.table["category"].tolist() == ["Office", "Café", "Office", "Bar, small"]
    assert format_local_times(stays)[:2] == ["2024-03-05 12:00", "2024-03-04 08:05"]
    assert "user = user_id, time = time, place = place_id" in stays.report()


@pytest.mark.parametrize("name", VARIANTS)
def test_format_variant_yields_same_stays(name):
    pd.testing.assert_frame_equal(
        import_text(VARIANTS[name], name).table, import_text(CLEAN_CSV).table
    )


@pytest.mark.parametrize(("text", "encoding"), [("郎釜浚盯" * 8, None), ("東京駅", "cp932")])
def test_non_latin_text_is_decoded(text, encoding):
    content = CLEAN_CSV.replace("Café", text).encode(encoding or "utf-8")
    assert text in import_text(content, encoding=encoding).table["category"].tolist()


def test_headerless_snap_and_foursquare_layouts_are_detected():
    snap = import_text("0\t2010-10-12T00:21:28Z\t40.64\t-73.78\t23261\n" * 2, "snap.txt")
    assert format_local_times(snap) == ["2010-10-11 20:21"]
    line = "470\t49bbd6\t4bf58d\tCafé\t40.7\t-74.0\t-240\tTue Apr 03 18:00:09 +0000 2012\n"
    foursquare = import_text(line.encode("latin-1"), "TSMC.txt")
    assert format_local_times(foursquare) == ["2012-04-03 14:00"]
    assert foursquare.table.loc[0, ["location_id", "category"]].tolist() == ["49bbd6", "Café"]


def test_columns_are_selected_by_name_or_number():
    body = "a,2024-03-04 08:05,x\nb,2024-03-05 09:00,y\n"
    assert "--columns user=NAME,time=NAME,place=NAME" in run_cli_expecting_error(
        "import", write_file("qui,quand,où\n" + body), "--out", "out"
    )
    by_name = import_text("qui,quand,où\n" + body, columns="User=Qui, time=quand, place=où")
    by_number = import_text(body, columns={"user": 1, "time": 2, "place": 3})
    assert by_name.table["location_id"].tolist() == ["x", "y"]
    assert by_number.fingerprint == by_name.fingerprint


def test_unrecognized_user_column_is_an_error():
    content = "respondent,time,place\na,2024-03-04 08:05,x\nb,2024-03-05 09:00,y\n"
    with pytest.raises(mob.UserError, match='columns="user="'):
        import_text(content)
    assert import_text(content, "me.csv", columns="user=").table["user_id"].tolist() == ["me", "me"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("3,2024-02-30 10:00,5,Gym,48.8,2.3\n", "the time cannot be read"),
        ("3,2024-02-03 10:00 XYZ,5,Gym,48.8,2.3\n", "the time cannot be read"),
        ("3,1970-01-01 00:00,5,Gym,48.8,2.3\n", "the date is impossible"),
        ("3,2924-03-01 10:00,5,Gym,48.8,2.3\n", "the date is impossible"),
        ("3,,5,Gym,48.8,2.3\n", "no time"),
        ("3,2024-03-01 10:00,,Gym,48.8,2.3\n", "no place"),
        ("3,2024-03-01 10:00,00000000000000000000,,0,0\n", "the place is given as unknown"),
        ("3,2024-03-01 10:00,Unknown,,,\n", "the place is given as unknown"),
        (",2024-03-01 10:00,5,Gym,48.8,2.3\n", "no user"),
        ("3,2024-03-01 10:00,5,Gym,big,48.8,2.3\n", "more fields than columns"),
        ("3,2024-03-01 10:00,5", "the last line is cut off"),
        (ROWS[0], "the same as another row"),
    ],
)
def test_invalid_row_is_dropped_and_counted(line, rule):
    stays = import_text(CLEAN_CSV + line)
    assert (stays.summary.rows, get_dropped_row_counts(stays)) == (5, {rule: 1})
    assert stays.fingerprint == import_text(CLEAN_CSV).fingerprint


def test_file_truncated_within_a_character_is_decoded_as_utf8():
    stays = import_text((CLEAN_CSV + "3,2024-03-01 10:00,5,Café").encode()[:-1])
    assert stays.fingerprint == import_text(CLEAN_CSV).fingerprint


def test_unusual_but_valid_rows_are_kept():
    extra_rows = (
        "NA,2019-01-01 10:00,NA,Gym,48.8,2.3\nNA,2024-03-01 10:00,5,Gym,0,0\nNA,2024-03-02 9:00,6\n"
    )
    stays = import_text(CLEAN_CSV + extra_rows)
    user_stays = stays.table[stays.table["user_id"] == "NA"]
    assert user_stays["location_id"].tolist() == ["NA", "5", "6"]
    assert user_stays["latitude"].isna().tolist() == [False, True, True]


def test_unicode_normalization_merges_equivalent_ids():
    rows = "user,time,place\n1,2024-03-04 08:05,Cafe\u0301\n1,2024-03-05 08:05,Caf\u00e9\n"
    assert import_text(rows).table["location_id"].tolist() == ["Caf\u00e9"] * 2


def test_report_names_dropped_user():
    assert "With them went 1 user: 3." in import_text(CLEAN_CSV + "3,never,5,Gym,1,1\n").report()


_IDS = st.text("0159abE.-=' ,;\"é", min_size=1, max_size=6).filter(
    lambda text: text == text.strip() and "0" not in text[-1:] and text != "-1"
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(_IDS, _IDS), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_ids_round_trip_unchanged(pairs, separator):
    table = pd.DataFrame(pairs, columns=["user", "place"])
    table["time"] = pd.date_range("2024-03-04 08:00", periods=len(table), freq="h")
    stays = import_text(table.to_csv(sep=separator, index=False)).table
    assert sorted(zip(stays["user_id"], stays["location_id"], strict=True)) == sorted(pairs)


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.csv", "", "It is empty"),
        ("a.csv", HEADER, "It has no rows"),
        ("a.csv", "just some words\n", "It holds no table"),
        ("a.csv", bytes(range(256)) * 9, "a.csv"),
        ("a.csv", CLEAN_CSV.replace("Café", '"Café'), "A quote is never closed"),
        ("a.csv", CLEAN_CSV.replace(",17,", ",1.23457E+17,"), "A spreadsheet has rounded"),
        ("a.csv", CLEAN_CSV.replace("category", "Time"), "Two columns are named 'time'"),
        ("a.csv", HEADER + "1,soon,2,Gym,1,1\n", "the time cannot be read, such as 'soon'"),
        ("a.csv", 'user,time,place,duration\n1,2024-03-04 8:00,2,"1,250"\n', "is unclear"),
        ("a.csv.gz", gzip.compress(CLEAN_CSV.encode())[:-9], "Check that it is complete"),
        *(
            (f"a.{suffix}", CLEAN_CSV, "Cannot read")
            for suffix in ("zip", "xlsx", "parquet", "gpx")
        ),
    ],
)
def test_failed_import_reports_cause_and_writes_nothing(name, content, expected_error):
    source = write_file(content, name)
    assert expected_error in run_cli_expecting_error("import", source, "--out", "out")
    assert [*Path().iterdir()] == [source]


def test_input_above_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    with pytest.raises(mob.UserError, match="The limit is"):
        import_text(gzip.compress(CLEAN_CSV.encode()), "a.csv.gz")


def test_import_directory_is_complete_private_and_never_overwritten():
    source = write_file(CLEAN_CSV)
    assert "4 rows gave 4 stays of 2 users at 3 places" in run_cli("import", source, "--out", "out")
    assert source.read_text() == CLEAN_CSV
    paths = [Path("out"), *Path("out").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}
    assert mob.load("out").table.to_csv() == mob.load(source).table.to_csv()
    assert mob.load("out").fingerprint == mob.load(source).fingerprint

    run_cli("import", source, "--out", "out")
    assert "holds another import" in run_cli_expecting_error(
        "import", write_file(HEADER + ROWS[0]), "--out", "out"
    )
    assert "is in use" in run_cli_expecting_error("import", source, "--out", source)
    assert "another --timezone" in run_cli_expecting_error(
        "predict", "out", "--timezone", "Asia/Tokyo"
    )
    assert len(mob.load("out").table) == 4


def test_integer_ids_survive_save_and_load():
    stays = mob.load("demo")
    stays.save("out")
    assert mob.load("out").fingerprint == stays.fingerprint
    assert mob.predictor("out", "frequency").predict(3)["user_id"].tolist() == [3]


def test_modified_or_newer_import_directory_is_rejected():
    import_text(CLEAN_CSV).save("out")
    Path("out/stays.parquet").write_bytes(b"PAR1")
    assert "missing or changed" in run_cli_expecting_error("predict", "out")
    Path("out/import.json").write_text(json.dumps({"format_version": 2}))
    assert "Upgrade" in run_cli_expecting_error("predict", "out")


def test_format_version_1_opens():
    stays = mob.load(ROOT / "tests/formats/import-1")
    assert stays.table["user_id"].tolist() == ["2", "001", "001", "001"]
    assert format_local_times(stays)[0] == "2024-03-05 12:00"
    assert stays.fingerprint == "642fcd1574f4753d8aebf5a1ac6a706154b57af402601bec5b8d456d5bd902ee"
