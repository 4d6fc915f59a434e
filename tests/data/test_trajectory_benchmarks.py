"""The built-in data sets `nyc` and `tokyo`: their download, their cache and their samples."""

import io
import shutil
import zipfile
from pathlib import Path

import pytest
from support.common import get_closed_port_url, run_cli, run_cli_expecting_error
from support.stay_files import BENCHMARK_DIRECTORY

import llm_mob_local as mob
from llm_mob_local.data import archive, benchmark_files
from llm_mob_local.evaluation.published import identify_benchmark
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.storage.files import compute_sha256

TOKYO_COMMAND = "run", "--dataset", "tokyo", "--method", "markov", "--past", "training"


def make_tokyo_zip():
    """Return a file like STHGCN's, with one user who checks in twice every other day."""
    lines = [
        f"7\tvenue{hour}\tid\tCafé\t35.7\t139.6\t540\tTue Apr {day:02} 0{hour}:00:00 +0000 2012\n"
        for day in range(1, 30, 2)
        for hour in (1, 2)
    ]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        text = "".join([*lines, lines[-1]])  # the last row is repeated
        file.writestr("raw/dataset_TSMC2014_TKY.txt", text.encode("latin-1"))
    return content.getvalue()


@pytest.fixture
def serve_files(monkeypatch, tmp_path, serve):
    """Return a function that serves a response for each file, and returns the request log."""
    content = make_tokyo_zip()

    def start_server(body=content, status=200):
        requests = []

        def handle_request(path):
            requests.append(path)
            return status, {}, body

        url = serve(handle_request)
        for name, file in benchmark_files.load_manifest().files.items():
            monkeypatch.setattr(file, "url", f"{url}/{name}")
            monkeypatch.setattr(file, "sha256", compute_sha256(content))
        monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("LLM_MOB_LOCAL_BENCHMARKS")
        return requests

    return start_server


def test_first_run_downloads_and_later_runs_read_prepared_table(serve_files):
    requests = serve_files()
    table = run_cli(*TOKYO_COMMAND, "--out", "run")
    assert "1 target whose previous check-in" in " ".join(table.split())
    Path("cache/tokyo-raw.zip").unlink()
    assert run_cli("evaluate", "run") == table
    samples = mob.samples("tokyo")
    assert (len(samples), *samples["category"].unique()) == (31, "Café")
    assert str(samples["started_at"][0]) == "2012-04-01 10:00:00"
    assert len(mob.load("tokyo").table) == 30
    assert requests == ["/tokyo"]


def test_damaged_cache_files_are_replaced(serve_files):
    requests = serve_files()
    expected = mob.samples("tokyo")
    for path in Path("cache").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert mob.samples("tokyo").equals(expected)
    assert requests == ["/tokyo", "/tokyo"]


def test_download_command_fetches_both_files_once(serve_files, monkeypatch):
    requests = serve_files()
    monkeypatch.setattr(archive, "download_archive", lambda: "")
    assert run_cli("download") == run_cli("download")
    assert requests == ["/nyc", "/tokyo"]


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [((b"version https://git-lfs.github.com/spec/v1",), "SHA-256"), ((b"", 404), "404")],
)
def test_invalid_file_is_rejected_and_not_cached(serve_files, response, expected_error):
    serve_files(*response)
    message = run_cli_expecting_error(*TOKYO_COMMAND)
    assert expected_error in message
    assert "LLM_MOB_LOCAL_BENCHMARKS" in message
    assert not Path("cache").exists()


def test_copy_in_mirror_directory_or_cache_needs_no_request(serve_files, monkeypatch):
    requests = serve_files()
    Path("mirror").mkdir()
    Path("mirror/tokyo-raw.zip").write_bytes(make_tokyo_zip())
    file = benchmark_files.load_manifest().files["tokyo"]
    monkeypatch.setattr(file, "sha256", compute_sha256(Path("mirror", file.name).read_bytes()))
    monkeypatch.setenv("LLM_MOB_LOCAL_BENCHMARKS", "mirror")
    expected = mob.samples("tokyo")
    shutil.rmtree("cache")
    shutil.move("mirror", "cache")
    monkeypatch.setenv("LLM_MOB_LOCAL_BENCHMARKS", get_closed_port_url())
    assert mob.samples("tokyo").equals(expected)
    assert not requests


@pytest.mark.parametrize("option", [("--targets", "paper"), ("--timezone", "UTC")])
def test_option_for_own_data_is_rejected(option):
    message = run_cli_expecting_error("samples", "--dataset", "nyc", *option)
    assert f"{option[0]} is for your own data" in message


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [("nyc", (103_941, 72_206, 1_400, 1_347)), ("tokyo", (405_000, 274_597, 6_868, 7_038))],
)
def test_counts_equal_those_of_sthgcn(trajectory_benchmarks, name, expected_counts):
    dataset = trajectory_benchmarks[name]
    counts = dataset.stays["split"][dataset.is_target].value_counts()
    assert (len(dataset.stays), *counts[["train", "valid", "test"]]) == expected_counts
    setting, _ = identify_benchmark(dataset, Setup(dataset=name, past="training"), counts["test"])
    assert setting == f"{name}/with_time"


def test_imported_getnext_files_are_identified(trajectory_benchmarks):
    with zipfile.ZipFile(BENCHMARK_DIRECTORY / "NYC.zip") as file:
        file.extractall(members=[f"NYC/NYC_{split}.csv" for split in ("train", "val", "test")])
    setup = Setup(dataset="NYC", targets="trajectories", past="training")
    assert identify_benchmark(setup.open(), setup, 1347)[0] == "nyc/with_time"
