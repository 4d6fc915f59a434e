"""Resolving, downloading and validating a model."""

import json
import os
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file, save_file
from support.common import (
    COMMAND,
    get_closed_port_url,
    open_checkpoint,
    run_cli,
    run_cli_expecting_error,
)
from support.tiny_models import build_model

from llm_mob_local.llm.catalog import ModelSpec, read_catalog, resolve_model
from llm_mob_local.llm.engines.torch.llama import Llama

COMMIT = "a" * 40


def test_models_command_lists_licence_and_memory():
    specs = read_catalog()
    table = run_cli("models")
    assert {"llama-3-8b", "llama-3.1-70b", "llama-3.2-1b", "smollm2-1.7b"} < set(specs)
    for name, spec in specs.items():
        assert name in table
        assert spec.licence in table
        assert spec.memory_gb
    assert not any(spec.source.startswith("meta-llama/") for spec in specs.values())  # gated


def test_yaml_source_is_resolved_relative_to_the_file():
    Path("lab/weights").mkdir(parents=True)
    Path("lab/one.yaml").write_bytes(b"\xef\xbb\xbfmine:\r\n  source: weights\r\n")
    Path("two.yml").write_text("a: {source: x/a}\nb: {source: x/b, tensor_parallel: 2}")
    assert resolve_model("lab/one.yaml").source == str(Path("lab/weights").resolve())
    assert resolve_model("two.yml:b") == ModelSpec(source="x/b", tensor_parallel=2)
    assert "two.yml:NAME" in run_cli_expecting_error("run", "--model", "two.yml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: [", "line 1"),
        ("", "dictionary"),
        ("a: {source: x/y, tp: 2}", "a.tp"),
        ("a: {}", "source"),
    ],
)
def test_invalid_yaml_is_reported_with_its_cause(content, cause):
    Path("custom.yaml").write_text(content)
    assert cause in run_cli_expecting_error("run", "--model", "custom.yaml")


def test_misspelled_name_gets_a_suggestion():
    assert "Did you mean llama-3-8b?" in run_cli_expecting_error("run", "--model", "llama3-8b")


def run_with_hub(url, *arguments):
    hub = {"HF_ENDPOINT": url, "HF_HOME": str(Path("hub").resolve()), "HF_HUB_OFFLINE": "0"}
    hub |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
    return subprocess.run(
        [*COMMAND, *arguments], env=os.environ | hub, capture_output=True, text=True
    )


def make_hub_handler(files, requests, gated=False):
    def handle_request(path):
        requests.append(path)
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": COMMIT}
                for name, content in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        if path.startswith("/api/models/"):
            return 200, {}, json.dumps({"id": "lab/tiny", "sha": COMMIT}).encode()
        if gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        body = files.get(path.rpartition("/")[2], b"")
        return 200, {"X-Repo-Commit": COMMIT, "ETag": sha256(body).hexdigest()}, body

    return handle_request


def test_hub_download_skips_code_and_pickles_and_is_cached(serve, tiny):
    files = {path.name: path.read_bytes() for path in tiny.iterdir()}
    requests = []
    url = serve(make_hub_handler(files | {"custom.py": b"1", "pytorch_model.bin": b"1"}, requests))
    first = run_with_hub(url, "run", "--model", "lab/tiny", "--limit", "1", "--out", "first")
    assert first.returncode == 0, first.stderr
    assert {path.name for path in Path("hub").glob("**/snapshots/*/*")} == set(files)
    assert first.stderr.count("Fetching") == 1

    requests.clear()
    assert run_with_hub(url, "run", "--model", "lab/tiny", "--limit", "1").stdout == first.stdout
    assert requests == []


@pytest.mark.parametrize(
    "cached", [["config.json"], ["config.json", "tokenizer.json", "model.safetensors"]], ids=len
)
@pytest.mark.slow
def test_partial_hub_cache_is_completed(serve, tiny, cached):
    repository = Path("hub/hub/models--lab--tiny")
    (snapshot := repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    for name in cached:
        shutil.copy(tiny / name, snapshot)
    files = {path.name: path.read_bytes() for path in tiny.iterdir()}
    process = run_with_hub(
        serve(make_hub_handler(files, [])), "prompt", "--model", "lab/tiny", "--sample", "240"
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == run_cli("prompt", "--model", tiny, "--sample", 240)


def test_gguf_path_error_includes_the_server_command():
    assert "There is no my model.gguf" in run_cli_expecting_error("run", "--model", "my model.gguf")
    Path("my model.gguf").touch()
    message = run_cli_expecting_error("run", "--model", "my model.gguf")
    assert f"llama-server --model '{Path.cwd()}/my model.gguf' --host 127.0.0.1" in message
    assert "--url http://127.0.0.1:8080 --model 'my model.gguf'" in message


@pytest.mark.parametrize(
    ("handle_request", "advice"),
    [
        (make_hub_handler({"config.json": b"{}"}, [], gated=True), "is gated"),
        (lambda _: (404, {"X-Error-Code": "RepoNotFound"}, b""), "Check the spelling"),
        (None, "Check the connection"),
    ],
    ids=["gated", "unknown", "no network"],
)
@pytest.mark.slow
def test_hub_errors_suggest_a_fix(serve, handle_request, advice):
    process = run_with_hub(
        serve(handle_request) if handle_request else get_closed_port_url(),
        "run",
        "--model",
        "lab/tiny",
    )
    assert process.returncode == 1
    assert advice in process.stderr
    assert "Traceback" not in process.stderr


def test_unexpected_download_error_is_reported_with_its_cause(monkeypatch):
    def raise_overflow(*_, **__):
        raise LocalEntryNotFoundError("no connection") from OverflowError("timeout is too large")

    monkeypatch.setattr("llm_mob_local.llm.hub.snapshot_download", raise_overflow)
    message = run_cli_expecting_error("run", "--model", "lab/tiny")
    assert "unexpected OverflowError in the download libraries (timeout is too large)" in message
    assert "connection" not in message


@pytest.fixture
def model_copy(tiny):
    return shutil.copytree(tiny, Path("model"))


def run_expecting_error(model, *options):
    message = run_cli_expecting_error(
        "run", "--model", model, "--limit", 2, "--out", "run", *options
    )
    assert not Path("run").exists()
    return message


def test_pickled_weights_are_not_loaded(model_copy):
    (model_copy / "model.safetensors").rename(model_copy / "pytorch_model.bin")
    assert "Pickled weights" in run_expecting_error(model_copy)


def test_custom_model_code_is_not_executed(model_copy):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (model_copy / "config.json").write_text(json.dumps(config))
    (model_copy / "custom.py").write_text("open('ran', 'w')")
    assert "custom code are not run" in run_expecting_error(model_copy)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_truncated_file_is_rejected(model_copy, name):
    (model_copy / name).write_bytes((model_copy / name).read_bytes()[:-100])
    assert "damaged" in run_expecting_error(model_copy)


def test_missing_weight_is_rejected(model_copy):
    weights = load_file(model_copy / "model.safetensors")
    del weights["lm_head.weight"]
    (model_copy / "model.safetensors").unlink()
    save_file(weights, model_copy / "model.safetensors")
    assert "lack lm_head.weight" in run_expecting_error(model_copy, "--backend", "torch")


def test_weight_shape_mismatch_is_rejected(model_copy):
    build_model(model_copy, weights=False, intermediate_size=64)
    assert "does not match the config" in run_expecting_error(model_copy, "--backend", "torch")


def test_local_revision_depends_on_file_contents(tiny, model_copy):
    assert open_checkpoint(model_copy).revision == open_checkpoint(tiny).revision
    build_model(model_copy, initializer_range=0.1)
    assert open_checkpoint(model_copy).revision != open_checkpoint(tiny).revision


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_position_embeddings": 500}, "is 500. Lower --history"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "is quantized"),
        ({"hidden_size": 2**18, "intermediate_size": 2**20}, "Too little memory"),
    ],
)
def test_unsupported_model_is_rejected_before_loading_weights(changes, cause):
    model = build_model(Path("model"), weights=False, **changes)
    assert cause in run_expecting_error(model, "--backend", "torch")


def test_out_of_memory_during_a_run_suggests_a_smaller_batch(tiny, monkeypatch):
    monkeypatch.setattr(Llama, "__call__", lambda *_: torch.empty(2**50))
    message = run_cli_expecting_error("run", "--model", tiny, "--limit", 8, "--backend", "torch")
    assert "--batch-size below 8" in message
