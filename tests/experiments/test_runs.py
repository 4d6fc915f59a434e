"""The `run`, `evaluate` and `compare` commands, and the run directory."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from support.common import (
    assert_guarantee,
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)

from llm_mob_local.experiments import run_directory


def test_run_with_real_model_writes_table_predictions_and_record(smollm):
    table = run_cli("run", "--model", "smollm2-135m", "--limit", 3, "--out", "run")
    assert "synthetic" in table
    for row_name in "smollm2-135m", "frequency", "last-place", "markov", "chance", "ceiling":
        assert row_name in table

    lines = read_prediction_lines("run")
    assert len(lines) == 3
    for line in lines:
        assert list(line)[:6] == ["sample_id", "user_id", "truth", "prediction", "reason", "text"]
        assert_guarantee(
            line, parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"])), 10
        )

    record = read_run_record("run")
    assert (record["format_version"], record["status"]) == (1, "complete")
    assert record["model"]["revision"] == smollm.directory.name
    assert set(record["hashes"]) == {"data", "code", "prompt"}
    assert {"torch", "transformers", "outlines-core"} <= set(record["versions"])
    assert record["tokens"]["prompt"] > record["tokens"]["cached"] > record["tokens"]["written"] > 0
    assert min(record["timing"]["load_s"], record["timing"]["predict_s"]) > 0

    assert run_cli("evaluate", "run") == table
    assert json.loads(run_cli("evaluate", "run", "--json")) == json.loads(
        Path("run/metrics.json").read_text()
    )


def test_top_1_prediction_is_list_and_deeper_metrics_are_null(tiny):
    run_cli("run", "--model", tiny, "--limit", 2, "--top-k", 1, "--no-target-time", "--out", "run")
    assert [len(line["prediction"]) for line in read_prediction_lines("run")] == [1, 1]
    scores = json.loads(run_cli("evaluate", "run", "--json"))
    assert scores["acc@5"] is scores["known_places"]["ndcg@10"] is None
    assert scores["synthetic"]


def test_limit_selects_same_samples_for_every_method(tiny):
    run_cli("run", "--model", tiny, "--limit", 12, "--seed", 5, "--history", 3, "--out", "a")
    run_cli("run", "--method", "markov", "--limit", 12, "--out", "b")
    generate_ids, markov_ids = (
        [line["sample_id"] for line in read_prediction_lines(run)] for run in "ab"
    )
    assert generate_ids == markov_ids


def test_default_directory_name_depends_on_configuration():
    for limit in (5, 5, 6):
        run_cli("run", "--method", "markov", "--limit", limit, "--name", "../a b")
    assert [path.name[:11] for path in Path("runs").iterdir()] == ["demo-..-a-b"] * 2


def test_evaluate_recomputes_scores_from_predictions():
    run_cli("run", "--method", "last-place", "--limit", 20, "--out", "run")
    correct_lines = [
        line | {"prediction": [line["truth"]]} for line in read_prediction_lines("run")
    ]
    Path("run/predictions.jsonl").write_text("\n".join(map(json.dumps, correct_lines)))
    assert json.loads(run_cli("evaluate", "run", "--json"))["acc@1"] == 1


def test_evaluate_decodes_each_prediction_once(monkeypatch):
    run_cli("run", "--method", "frequency", "--limit", 20, "--out", "run")
    decoder = Mock(wraps=run_directory.RunDirectory(Path("run"))._decoder)
    monkeypatch.setattr(run_directory.RunDirectory, "_decoder", decoder)
    run_cli("evaluate", "run")
    assert decoder.decode.call_count == 20


def test_compare_pairs_runs_on_shared_samples():
    run_cli("run", "--method", "frequency", "--limit", 60, "--out", "a")
    run_cli("run", "--method", "markov", "--limit", 90, "--out", "b")
    comparison = json.loads(run_cli("compare", "a", "b", "--json"))
    first, second = comparison["runs"]
    (difference,) = comparison["differences"]
    assert first["samples"] == second["samples"] == 60
    assert difference["acc@1"] == pytest.approx(second["acc@1"] - first["acc@1"])
    low, high = difference["intervals"]["acc@1"]
    assert low < difference["acc@1"] < high
    assert "synthetic" in run_cli("compare", "a", "b")


def test_compare_rejects_different_splits():
    run_cli("run", "--method", "markov", "--out", "a")
    run_cli("run", "--method", "markov", "--split", "valid", "--out", "b")
    assert "same data" in run_cli_expecting_error("compare", "a", "b")


def test_run_directory_of_format_1_opens():
    directory = Path(__file__).parents[1] / "formats" / "run-1"
    scores = json.loads(run_cli("evaluate", directory, "--json"))
    assert (scores["acc@1"], scores["known_places"]["samples"]) == (0.5, 1)
    assert "stands alone" in " ".join(run_cli("evaluate", directory).split())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run", "--dataset", "paris"], "demo, fsq, geolife"),
        (["run", "--top-k", 0], "--top-k"),
        (["run", "--limit", -1], "--limit"),
        (["run", "--temperature", "nan"], "--temperature"),
        (["run", "--history", 0, "--context", 0], "both be 0"),
        (["run", "--template", "missing.txt"], "Check --template"),
        (["evaluate", "nowhere"], "not a run"),
        (["evaluate", "gpt-3.5:fsq"], "top1, top10, top10_wot"),
    ],
)
def test_invalid_arguments_are_reported_and_write_nothing(arguments, expected_message):
    assert expected_message in run_cli_expecting_error(*arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [(["run", "--help"], {"pandas", "numpy", "torch"}), (["run", "--method", "markov"], {"torch"})],
)
def test_slow_modules_are_imported_lazily(arguments, forbidden_modules):
    program = (
        "import sys; from llm_mob_local.cli.main import main;"
        f"main({arguments}, standalone_mode=False); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1]
    assert "click" in imported.split()
    assert not forbidden_modules & set(imported.split())
