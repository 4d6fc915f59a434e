"""Small files that expand in memory are rejected early, with a message that states the limit."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stay_files import CASES

from llm_mob_local.errors import UserError
from llm_mob_local.importing import limits
from llm_mob_local.importing.formats import json_files

HEADER, ROW = b"user,time,place\n", b"a,2024-05-01 09:00,x\n"
WORKBOOK = (CASES / "faults/far-cell.xlsx").read_bytes()
DEEP_JSON = (CASES / "faults/deep.json").read_bytes()
# Imports each path under a memory cap, and prints the error and the process's peak memory in kB.
IMPORT_SCRIPT = """
import json, re, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
import llm_mob_local as mob
for path in sys.argv[1:]:
    try:
        message = mob.load(path).report()
    except mob.UserError as error:
        message = str(error)
    peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
    print(json.dumps([Path(path).name, message, int(peak)]), flush=True)
"""


def compress_repeated(start, item, megabytes):
    return gzip.compress(start) + gzip.compress(item * (10**6 // len(item))) * megabytes


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def move_far_cell(reference):
    archive = zipfile.ZipFile(io.BytesIO(WORKBOOK))
    members = {name: archive.read(name) for name in archive.namelist()}
    return make_zip({name: xml.replace(b"CQ1048576", reference) for name, xml in members.items()})


def make_parquet(value, row_count, group_count=1, **options):
    column = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int8), [value])
    table = pa.table({"user": column, "time": column, "place": column})
    buffer = io.BytesIO()
    with pyarrow.parquet.ParquetWriter(buffer, table.schema, store_schema=False, **options) as file:
        for _ in range(group_count):
            file.write_table(table)
    return buffer.getvalue()


def make_sparse_geojson():
    point = {"type": "Point", "coordinates": [1, 1]}
    features = [
        {"type": "Feature", "geometry": point, "properties": {f"key{index}": 1}}
        for index in range(2500)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


FILE_FACTORIES = {
    "deep.json": lambda: DEEP_JSON,
    "deep-record.json": lambda: b'{"locations": [{"latitudeE7": 1, "a": ' + DEEP_JSON,
    "deep.gpx": lambda: b"<a>" * 10**5,
    "deep.zip": lambda: make_zip({"a/" * 20_000 + "a.csv": HEADER}),
    "far-cell.xlsx": lambda: WORKBOOK,
    "last-cell.xlsx": lambda: move_far_cell(b"XFD1048576"),
    "equal-rows.parquet": lambda: make_parquet("a", 10**6, group_count=10),
    "long-strings.parquet": lambda: make_parquet("a" * 10**5, 20_000, write_statistics=False),
    "equal-rows.csv.gz": lambda: compress_repeated(HEADER, b"\n", 200),
    "equal-rows.zip": lambda: make_zip({"a.csv": HEADER + b"\n" * 70 * 10**6}),
    "short-rows.csv": lambda: HEADER.replace(b"\n", b",a" * 1500 + b"\n") * 3 + b"a\n" * 10**5,
    "wide.csv": lambda: (HEADER + ROW).replace(b"\n", b",a" * 20_000 + b"\n"),
    "long-line.csv.gz": lambda: compress_repeated(HEADER + ROW, b"a", 20),
    "empty-objects.json.gz": lambda: compress_repeated(b"[", b"{},", 40),
    "many-keys.json": lambda: json.dumps([{f"key{i}": 1} for i in range(30_000)]).encode(),
    "many-keys.geojson": make_sparse_geojson,
    "empty-points.gpx.gz": lambda: compress_repeated(b"<gpx>", b"<trkpt/>", 20),
    "short-lines.rec.gz": lambda: compress_repeated(b"", b"a\n", 20),
    "entities.gpx": lambda: b'<!DOCTYPE a [<!ENTITY b "c">]><gpx>&b;</gpx>',
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA and /proc")
def test_expanding_files_are_rejected_within_500_mb(tmp_path):
    for name, make_content in FILE_FACTORIES.items():
        (tmp_path / name).write_bytes(make_content())
    command = [sys.executable, "-c", IMPORT_SCRIPT, *(tmp_path / name for name in FILE_FACTORIES)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    assert len(lines) == len(FILE_FACTORIES)
    for name, message, peak_kb in map(json.loads, lines):
        assert "limit" in message.partition(name)[2], message
        assert peak_kb < 500_000, name


json_values = st.recursive(
    st.text('"\\[]{}', max_size=4),
    lambda values: st.lists(values) | st.dictionaries(st.text('"\\[', max_size=3), values),
    max_leaves=8,
)


def get_depth(value):
    children = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(get_depth, children), default=0)


@given(json_values, st.integers(1, 9))
def test_json_depth_is_exact_across_chunks_and_escapes(value, chunk_bytes):
    def check_with_limit(max_depth):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_files, "_CHUNK_BYTES", chunk_bytes)
            patch.setattr(limits, "MAX_DEPTH", max_depth)
            json_files.check_structure(io.BytesIO(json.dumps(value).encode()), limits.SizeBudget())

    check_with_limit(get_depth(value))
    with pytest.raises(UserError, match="nested too deeply"):
        check_with_limit(get_depth(value) - 1)
