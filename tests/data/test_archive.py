"""Downloading, verifying and caching the benchmark archive."""

import io
import zipfile

import pytest
from support.common import ARCHIVE, get_closed_port_url, run_cli, run_cli_expecting_error

from llm_mob_local.data import archive
from llm_mob_local.errors import UserError

FILES = {"01.csv": b"id\n1\n", "toy_test.csv": b"id\n2\n"}


def make_zip(files, root="repo-abc", compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as file:
        file.writestr(f"{root}/script.py", "print()")
        for name, data in files.items():
            file.writestr(f"{root}/data/toy/{name}", data)
    return content.getvalue()


@pytest.fixture(autouse=True)
def _use_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("llm_mob_local.cli.data.TRAJECTORY_BENCHMARKS", ())


@pytest.fixture
def serve_archive(monkeypatch, serve):
    """Return a function that serves `body` at the manifest's URL and returns the request log."""

    def start_server(body, status=200, headers=None):
        requests = []

        def handle_request(path):
            requests.append(path)
            return status, headers or {}, body

        cached_manifest = archive.load_manifest()
        monkeypatch.setattr(cached_manifest, "url", f"{serve(handle_request)}/a.zip")
        monkeypatch.setattr(cached_manifest, "terms", "Toy terms.")
        monkeypatch.setattr(cached_manifest, "digests", {"data/toy": archive.compute_digest(FILES)})
        monkeypatch.delenv("LLM_MOB_LOCAL_ARCHIVE")
        return requests

    return start_server


def test_first_use_downloads_once(serve_archive):
    requests = serve_archive(make_zip(FILES))
    assert archive.read_directory("data/toy") == archive.read_directory("data/toy") == FILES
    run_cli("download")
    assert requests == ["/a.zip"]


def test_download_prints_license_terms(serve_archive):
    serve_archive(b"")
    assert "Toy terms." in run_cli_expecting_error("download")


def test_digest_is_independent_of_zip_layout(serve_archive):
    serve_archive(make_zip(FILES, "other-name", zipfile.ZIP_STORED))
    assert archive.read_directory("data/toy") == FILES


def test_unread_files_are_not_verified(serve_archive):
    serve_archive(make_zip(FILES | {"tv_data.csv": b"id\n", "toy_test.pk": b"", "old/01.csv": b""}))
    assert archive.read_directory("data/toy") == FILES


def test_download_follows_redirect(benchmarks, monkeypatch, serve):
    """GitHub redirects /archive/COMMIT.zip to another server, where the path has no suffix."""
    codeload = serve(lambda _: (200, {"Content-Type": "application/zip"}, ARCHIVE.read_bytes()))
    github = serve(lambda _: (302, {"Location": f"{codeload}/LLM-Mob/zip/9ace25f"}, b""))
    monkeypatch.setattr(archive.load_manifest(), "url", f"{github}/archive/9ace25f.zip")
    monkeypatch.delenv("LLM_MOB_LOCAL_ARCHIVE")
    assert not archive.get_cache_path().exists()
    assert "GPT-3.5 top1" in run_cli(
        "run", "--dataset", "fsq", "--method", "frequency", "--limit", 9
    )


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        ((make_zip(FILES | {"toy_test.csv": b"id\n3\n"}),), "do not match their hashes"),
        ((make_zip({"01.csv": FILES["01.csv"]}),), "do not match their hashes"),
        ((make_zip(FILES)[:-40],), "is damaged"),
        ((b"<html>Sign in</html>",), "is damaged"),
        ((make_zip(FILES)[:50], 200, {"Content-Length": 999}), "cannot be fetched"),
        ((b"", 404), "404"),
    ],
)
def test_invalid_download_is_rejected_and_not_cached(serve_archive, response, expected_error):
    serve_archive(*response)
    message = run_cli_expecting_error("download")
    assert expected_error in message
    assert "LLM_MOB_LOCAL_ARCHIVE" in message
    assert not archive.get_cache_path().exists()


def test_damaged_cache_is_detected_and_replaced_by_download(serve_archive):
    serve_archive(make_zip(FILES))
    archive.download_archive().write_bytes(make_zip(FILES | {"01.csv": b"edited"}))
    with pytest.raises(UserError, match="llm-mob-local download"):
        archive.read_directory("data/toy")
    run_cli("download")
    assert archive.read_directory("data/toy") == FILES


@pytest.mark.parametrize("source", [get_closed_port_url(), "missing.zip"], ids=["server", "file"])
def test_unreachable_source_error_names_environment_variable(monkeypatch, source):
    monkeypatch.setenv("LLM_MOB_LOCAL_ARCHIVE", source)
    assert "set LLM_MOB_LOCAL_ARCHIVE" in run_cli_expecting_error("run", "--dataset", "fsq")


def test_cached_archive_needs_no_network(benchmarks, monkeypatch, serve):
    monkeypatch.setenv("LLM_MOB_LOCAL_ARCHIVE", serve(lambda _: (200, {}, ARCHIVE.read_bytes())))
    run_cli("download")
    monkeypatch.setenv("LLM_MOB_LOCAL_ARCHIVE", get_closed_port_url())
    assert "45.1" in run_cli("evaluate", "gpt-3.5:geolife/top1")
