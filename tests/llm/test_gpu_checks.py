"""The checks that precede a run on a GPU, with a mocked GPU and driver."""

import logging
import os
from pathlib import Path

import pytest
import torch
from support.common import (
    make_short_requests,
    make_test_plan,
    open_checkpoint,
    run_cli_expecting_error,
)
from support.tiny_models import build_model

from llm_mob_local.errors import UserError
from llm_mob_local.llm import runtime
from llm_mob_local.llm.engines.loading import load_engine
from llm_mob_local.llm.hardware import Device, find_device

GPU = Device("cuda", "mock GPU", 24 << 30, 23 << 30, "bfloat16")
DRIVER_ERROR = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update it."
)


@pytest.fixture
def outdated_driver(monkeypatch):
    def raise_driver_error():
        raise RuntimeError(DRIVER_ERROR)

    Path("nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 3090, 535.183.01'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raise_driver_error)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


@pytest.fixture
def captured_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("llm_mob_local"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture
def mock_gpu(monkeypatch):
    """Mock a usable GPU, with 20 GiB held by PyTorch's caching allocator."""
    cached = [20 << 30]
    mocks = {
        "is_available": lambda: True,
        "get_arch_list": lambda: ["sm_75", "sm_90", "sm_100a", "compute_120"],
        "get_device_capability": lambda: (8, 6),
        "get_device_name": lambda: "NVIDIA GPU",
        "is_bf16_supported": lambda **_: True,
        "empty_cache": cached.clear,
        "mem_get_info": lambda: (GPU.free_bytes - sum(cached), GPU.total_bytes),
    }
    for name, function in mocks.items():
        monkeypatch.setattr(torch.cuda, name, function)


def test_outdated_driver_is_reported_with_gpu_name_and_fix(outdated_driver, captured_log, tiny):
    assert find_device().type == "cpu"
    for message in (
        captured_log.text,
        run_cli_expecting_error("run", "--model", tiny, "--device", "cuda"),
    ):
        assert "NVIDIA GeForce RTX 3090 with driver 535.183.01" in message
        assert "too old (found version 12020)). Update the driver to one for CUDA 13.0" in message


def test_disabled_gpu_logs_no_warning(outdated_driver, captured_log, monkeypatch):
    find_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    find_device()
    assert not captured_log.text


def test_pytorch_build_without_cuda_is_reported(outdated_driver, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(UserError, match="this build of PyTorch has no CUDA"):
        find_device("cuda")


def test_unsupported_compute_capability_is_reported(mock_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    with pytest.raises(UserError, match=r"compute capability 6\.1, too old"):
        find_device("cuda")


def test_memory_cached_by_pytorch_counts_as_free(mock_gpu):
    assert find_device().free_bytes == GPU.free_bytes


@pytest.mark.parametrize("requirement", ["a C compiler", "Python.h"])
def test_vllm_requirements_are_checked_before_downloading_weights(requirement, demo, monkeypatch):
    checkpoint = open_checkpoint(build_model(Path("model"), weights=False))
    monkeypatch.setattr(runtime, "find_spec", lambda name: object())
    plan = make_test_plan(
        checkpoint, make_short_requests(checkpoint, demo), hardware=GPU, backend="vllm"
    )
    if requirement == "Python.h":
        monkeypatch.setattr("sysconfig.get_path", lambda name: "nowhere")
    else:
        monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(UserError, match=f"vLLM needs .*{requirement}"):
        load_engine(checkpoint, plan)
