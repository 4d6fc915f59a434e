"""A real vLLM server on loopback returns the same answers as the torch engine."""

import sys
from urllib.parse import urlsplit

import pytest
from support.common import (
    get_closed_port_url,
    read_prediction_lines,
    run_cli,
    run_cli_expecting_error,
    run_server,
)
from support.tiny_models import build_adapter

import llm_mob_local as mob
from llm_mob_local.llm.adapter import hash_adapter
from llm_mob_local.llm.engines.vllm.launch import ENVIRONMENT

pytestmark = pytest.mark.vllm

API_KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapter")
    build_adapter(tiny, directory, target_modules="all-linear", rank_pattern={"v_proj": 2})
    return directory


@pytest.fixture(scope="module")
def url(tiny, adapter):
    url = get_closed_port_url()
    options = {
        "host": "127.0.0.1",
        "port": urlsplit(url).port,
        "model": tiny,
        "served-model-name": "lab",
        "api-key": API_KEY,
        "dtype": "float32",
        "max-model-len": 4096,
        "kv-cache-memory-bytes": 2**28,
        "distributed-executor-backend": "uni",
        "lora-modules": f"lora-{hash_adapter(adapter)[:12]}={adapter}",
    }
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--enforce-eager"]
    command += ["--enable-lora"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = {"VLLM_NO_USAGE_STATS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with run_server(command, url, "health", ENVIRONMENT | environment):
        yield url


@pytest.mark.parametrize(
    "options",
    [
        "generate",
        "generate --reason-first",
        "generate --thinking-tokens 8 --reason-tokens 8",
        "generate --decoding unconstrained --top-k 1",
        "rank",
    ],
)
def test_server_matches_the_torch_engine(tiny, url, options, monkeypatch):
    method, *extra_options = options.split()
    job = "run", "--method", method, "--limit", 2 if extra_options else 6, *extra_options
    if method == "generate":
        job += "--history", 12
    if options == "generate":
        job += "--reason-tokens", 32
    name = "lab" if method == "generate" else tiny  # its served name, or a copy of it
    remote = "--backend", "server", "--url", url, "--model", name, "--out", "server"
    assert "requires a valid API key" in run_cli_expecting_error(*job, *remote)
    monkeypatch.setenv("LLM_MOB_LOCAL_API_KEY", API_KEY)
    run_cli(*job, *remote)
    run_cli(*job, "--model", tiny, "--backend", "torch", "--dtype", "float32", "--out", "torch")
    for actual, expected in zip(
        read_prediction_lines("server"), read_prediction_lines("torch"), strict=True
    ):
        assert actual.pop("probabilities", []) == pytest.approx(
            expected.pop("probabilities", []), abs=2e-3
        )
        assert actual == expected


def test_adapter_must_be_served_and_matches_the_torch_engine(tiny, url, adapter, monkeypatch):
    monkeypatch.setenv("LLM_MOB_LOCAL_API_KEY", API_KEY)
    server = {"backend": "server", "url": url}
    served, base, local = (
        mob.load_model(tiny, directory, **options).generate_text(["Where next?"], 12)
        for directory, options in [
            (adapter, server),
            (None, server),
            (adapter, {"backend": "torch", "dtype": "float32"}),
        ]
    )
    assert served == local != base
    build_adapter(tiny, "other", target_modules=["q_proj"])
    with pytest.raises(
        mob.UserError, match=r"--enable-lora --max-lora-rank 8 --lora-modules lora-"
    ):
        mob.load_model(tiny, "other", **server)
