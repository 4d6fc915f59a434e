"""Repeating the command resumes an interrupted run, with no lost or duplicate predictions."""

import json
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.common import (
    COMMAND,
    ROOT,
    read_prediction_lines,
    read_run_record,
    replace_option,
    run_cli,
    run_cli_expecting_error,
)

from llm_mob_local.methods.markov import Markov

PREDICTIONS_PATH = Path("run/predictions.jsonl")
MARKOV_ARGUMENTS = ["run", "--method", "markov", "--limit", "100", "--out", "run"]


@pytest.fixture(scope="module")
def run_arguments(tiny):
    options = ["--limit", "24", "--batch-size", "2", "--history", "5", "--dtype", "float32"]
    return ["run", "--model", str(tiny), "--temperature", "0.8", "--reason-tokens", "16", *options]


@pytest.fixture(scope="module")
def expected_predictions(run_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_cli(*run_arguments, "--out", directory)
    return (directory / "predictions.jsonl").read_bytes()


def start_suspended_run(run_arguments):
    """Start a run in a subprocess, and suspend it once it has written three predictions."""
    process = subprocess.Popen(
        [*COMMAND, *run_arguments, "--out", "run"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (PREDICTIONS_PATH.exists() and PREDICTIONS_PATH.read_bytes().count(b"\n") >= 3):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    return process


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_run_resumes_after_signal(run_arguments, expected_predictions, stop_signal):
    process = start_suspended_run(run_arguments)
    try:
        assert "Another run is writing" in run_cli_expecting_error(*run_arguments, "--out", "run")
    finally:
        process.send_signal(stop_signal)
        process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate()[1]
    assert 3 <= len(read_prediction_lines("run")) < 24
    assert read_run_record("run")["status"] == "incomplete"
    assert "of its 24 predictions" in run_cli_expecting_error("evaluate", "run")

    run_cli(*replace_option(run_arguments, "--batch-size", 7), "--out", "run")
    assert PREDICTIONS_PATH.read_bytes() == expected_predictions
    assert read_run_record("run")["status"] == "complete"


@pytest.mark.parametrize("tail", [b"", b"\n", b"\0" * 50, b"\xe2\x82"])
def test_truncated_file_resumes_with_only_missing_predictions(tail):
    run_cli(*MARKOV_ARGUMENTS)
    expected = PREDICTIONS_PATH.read_bytes().replace(b"training", b"TRAINING", 1)
    PREDICTIONS_PATH.write_bytes(expected[: expected.index(b"\n", 3000) + 20] + tail)
    run_cli(*MARKOV_ARGUMENTS)
    assert PREDICTIONS_PATH.read_bytes() == expected


def test_hardware_is_updated_only_when_run_predicts():
    run_cli(*MARKOV_ARGUMENTS)
    local_hardware = read_run_record("run")["hardware"]
    other_hardware = {"machine": "another"}
    Path("run/run.json").write_text(
        json.dumps(read_run_record("run") | {"hardware": other_hardware})
    )
    run_cli(*MARKOV_ARGUMENTS)
    assert read_run_record("run")["hardware"] == other_hardware
    PREDICTIONS_PATH.unlink()
    run_cli(*MARKOV_ARGUMENTS)
    assert read_run_record("run")["hardware"] == local_hardware


def test_run_resumes_after_full_disk():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    process = subprocess.run(
        [*COMMAND, *MARKOV_ARGUMENTS], capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert process.returncode == 1
    assert "Free some disk space" in process.stderr
    assert "Traceback" not in process.stderr
    assert PREDICTIONS_PATH.stat().st_size == 5000

    run_cli(*MARKOV_ARGUMENTS)
    run_cli(*replace_option(MARKOV_ARGUMENTS, "--out", "expected"))
    assert read_prediction_lines("run") == read_prediction_lines("expected")


@pytest.mark.parametrize(
    "change", [["--top-k", 5], ["--limit", 99], ["--method", "frequency"], ["--split", "valid"]]
)
def test_different_configuration_is_rejected_without_writing(change):
    run_cli(*MARKOV_ARGUMENTS)
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    assert "another configuration" in run_cli_expecting_error(
        *replace_option(MARKOV_ARGUMENTS, *change)
    )
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before


def test_template_and_dtype_are_part_of_run_identity(tiny):
    arguments = ["run", "--model", tiny, "--template", "custom.txt", "--limit", 1, "--out", "run"]
    Path("custom.txt").write_text("Next? {{ context }}")
    run_cli(*arguments, "--dtype", "float32")
    assert "dtype float32 there" in run_cli_expecting_error(*arguments, "--dtype", "bfloat16")
    Path("custom.txt").write_text("Where next? {{ context }}")
    assert "prompt hash" in run_cli_expecting_error(*arguments, "--dtype", "float32")


def test_directory_with_other_files_is_rejected():
    Path("run").mkdir()
    PREDICTIONS_PATH.write_text("user content")
    assert "new or empty" in run_cli_expecting_error(*MARKOV_ARGUMENTS)
    assert PREDICTIONS_PATH.read_text() == "user content"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [('{"format', "damaged"), ("[]", "damaged"), (json.dumps({"format_version": 2}), "Upgrade")],
)
def test_unreadable_record_is_rejected(content, expected_message):
    run_cli(*MARKOV_ARGUMENTS)
    Path("run/run.json").write_text(content)
    assert expected_message in run_cli_expecting_error(*MARKOV_ARGUMENTS)
    assert expected_message in run_cli_expecting_error("evaluate", "run")


def test_edited_source_text_does_not_block_resuming():
    package = Path(shutil.copytree(ROOT / "llm_mob_local", "llm_mob_local"))
    Path("data").symlink_to(ROOT / "data")
    for module in "methods/markov.py", "data/questions.py":
        (package / module).write_text((package / module).read_text() + "# changed\n")

    run_cli(*MARKOV_ARGUMENTS)
    process = subprocess.run([*COMMAND, *MARKOV_ARGUMENTS], capture_output=True, text=True)
    assert "already holds 100" in process.stderr


def test_new_answer_version_blocks_resuming_but_not_evaluation(monkeypatch):
    run_cli(*MARKOV_ARGUMENTS)
    monkeypatch.setattr(Markov, "answer_version", Markov.answer_version + 1)
    assert "another version of the code" in run_cli_expecting_error(*MARKOV_ARGUMENTS)
    assert "markov" in run_cli("evaluate", "run")
