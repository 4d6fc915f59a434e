"""Two workers on a local Ray instance return the same results as a single process."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.common import (
    COMMAND,
    ROOT,
    get_closed_port_url,
    open_checkpoint,
    read_prediction_lines,
    read_run_record,
    replace_option,
    run_cli,
    run_cli_expecting_error,
)

from llm_mob_local.errors import UserError
from llm_mob_local.llm.engines.ray.cluster import allocate_workers
from llm_mob_local.llm.engines.ray.engine import Worker, get_input_versions
from llm_mob_local.llm.options import ModelOptions, ModelRequest

pytestmark = pytest.mark.skipif(psutil.cpu_count() < 2, reason="needs two cores")

# Ray's command line. A second node needs cluster mode, in which Ray would replace 127.0.0.1 with
# the address of the interface that routes to the internet.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_, **__: "127.0.0.1"
main()
"""


def create_home(path):
    """Create a home with the file that disables a head node's cloud metadata queries."""
    path.mkdir()
    (path / "ray_bootstrap_config.yaml").touch()
    return path


@pytest.fixture(autouse=True)
def _isolate_ray(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(create_home(tmp_path / "home")))
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # `ray start` reports even an opt-out
    for name in "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH":
        monkeypatch.delenv(name, raising=False)


def get_listening_addresses(processes):
    sockets = [socket for process in processes for socket in process.net_connections()]
    return {
        socket.laddr.ip.removeprefix("::ffff:") for socket in sockets if socket.status == "LISTEN"
    }


def test_killed_worker_causes_no_lost_or_duplicate_predictions(tiny):
    job = ["run", "--model", str(tiny), "--limit", "160", "--history", "5", "--batch-size", "2"]
    job += ["--reason-tokens", "8", "--temperature", "0.8", "--dtype", "float32", "--device", "cpu"]
    process = psutil.Popen([*COMMAND, *job, "--workers", "2", "--out", "ray"])
    predictions = Path("ray/predictions.jsonl")
    while not (predictions.exists() and predictions.stat().st_size):
        assert process.poll() is None
        time.sleep(0.01)
    descendants = process.children(recursive=True)
    workers = [
        child
        for child in descendants
        if child.cmdline()[:1] and "ray::Worker" in child.cmdline()[0]
    ]
    assert len(workers) == 2
    workers[0].kill()
    assert predictions.read_text().count("\n") < 100

    services = [child for child in descendants if child not in workers]
    listening = get_listening_addresses(services)
    assert not any("dashboard.py" in part for child in services for part in child.cmdline())
    assert process.wait() == 0
    assert listening <= {"127.0.0.1", "::1"}

    run_cli(*job, "--out", "single")
    assert predictions.read_bytes() == Path("single/predictions.jsonl").read_bytes()
    assert (
        read_run_record("ray")["tokens"]["written"]
        == read_run_record("single")["tokens"]["written"]
    )


@pytest.mark.slow
def test_rank_and_predict_match_a_single_process(tiny):
    program = """
import os, sys, llm_mob_local as mob
options = {"model": sys.argv[1], "dtype": "float32", "device": "cpu", "workers": 2}
mob.run("demo", "rank", out="ray", **options)
with mob.predictor("demo", "rank", **options) as predictor:
    print(predictor.predict()["prediction"].to_json(orient="values"))
import ray
assert not ray._private.worker.global_worker.node.webui_url
assert not ray.get_runtime_context().runtime_env.get("working_dir")
assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
"""
    output = subprocess.check_output([sys.executable, "-c", program, tiny])
    options = "--method", "rank", "--model", tiny, "--dtype", "float32", "--device", "cpu"
    run_cli("run", *options, "--out", "single")
    for actual, expected in zip(
        read_prediction_lines("ray"), read_prediction_lines("single"), strict=True
    ):
        assert actual == expected | {
            "probabilities": pytest.approx(expected["probabilities"], abs=1e-4)
        }
    records = json.loads(run_cli("predict", "demo", *options, "--json"))
    assert json.loads(output) == [record["prediction"] for record in records]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA")
@pytest.mark.slow
def test_non_cuda_gpu_is_not_reserved_by_workers():
    """Ray counts one GPU on Apple Silicon."""
    program = """
import os
os.environ["RAY_USAGE_STATS_ENABLED"] = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
import ray
ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.llm.engines.ray.cluster import Cluster
cluster = Cluster(EngineOptions(workers=2), 1)
assert cluster.worker_resources == {"num_cpus": 1, "num_gpus": 0}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_ray_address_requires_workers():
    assert "needs --workers" in run_cli_expecting_error("run", "--ray-address", "auto")


@contextmanager
def start_node(arguments, home):
    """Run `ray start` with one CPU until the block ends."""
    command = [sys.executable, "-u", "-c", RAY_ON_LOOPBACK, *arguments, "--block", "--num-cpus=1"]
    command += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    environment = os.environ | {"HOME": str(home)}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ray runtime started" in line for line in process.stdout)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


@pytest.mark.slow
def test_documented_cluster_setup_runs_on_two_nodes(tiny, tmp_path, monkeypatch):
    port = urlsplit(get_closed_port_url()).port
    guide = (ROOT / "docs/guides/models-and-machines.md").read_text().partition("### A cluster")[2]
    guide = guide.replace("HEAD", "127.0.0.1").replace("6379", str(port))
    # `_isolate_ray` has created the empty file and set the empty variable.
    commands = [line.split()[1:] for line in re.findall(r"^    (\S.*)", guide, re.MULTILINE)]
    generate_token, _, (_, *start_head), start_worker, job = commands
    job = replace_option(replace_option(job, "--dataset", "demo"), "--workers", "2")
    options = ["--model", str(tiny), "--limit", "8", "--history", "5", "--dtype", "float32"]
    options += ["--device", "cpu"]
    head_home, worker_home = tmp_path / "home", create_home(tmp_path / "worker")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # every service binds to loopback
    monkeypatch.setenv("RAY_health_check_failure_threshold", "1000")  # for a loaded machine

    with ExitStack() as stack:
        # `tmp_path` is too long for a Unix socket's path.
        ray_directory = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        monkeypatch.setenv("RAY_TMPDIR", ray_directory)
        subprocess.run([sys.executable, "-c", RAY_ON_LOOPBACK, *generate_token], check=True)
        head = stack.enter_context(start_node(start_head, head_home))
        shutil.copytree(head_home / ".ray", worker_home / ".ray")
        worker = stack.enter_context(start_node(start_worker, worker_home))
        services = [*head.children(recursive=True), *worker.children(recursive=True)]
        assert get_listening_addresses(services) <= {"127.0.0.1", "::1"}
        subprocess.run([*COMMAND, *job, *options, "--out", "cluster"], check=True)

        program = "from llm_mob_local.llm.engines.ray.connection import connect_to_ray\n"
        program += f"connect_to_ray('127.0.0.1:{port}')"
        for credentials in {"HOME": str(tmp_path)}, {"RAY_AUTH_TOKEN": "incorrect"}:
            client = subprocess.run(
                [sys.executable, "-c", program], env=os.environ | credentials, capture_output=True
            )
            assert b"UserError: Token authentication failed" in client.stderr

    run_cli("run", *options, "--out", "single")
    assert read_prediction_lines("cluster") == read_prediction_lines("single")


@pytest.mark.parametrize(
    ("changed_file", "expected_name"),
    [
        ("adapter/adapter_model.safetensors", "adapter"),
        ("adapter/adapter_config.json", "adapter"),
        ("model/generation_config.json", "model"),
        (None, "llm-mob-local package"),
    ],
)
def test_worker_with_different_inputs_is_rejected(
    tiny, tmp_path, monkeypatch, changed_file, expected_name
):
    model = shutil.copytree(tiny, tmp_path / "model")
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_model.safetensors").write_bytes(b"weights")
    (adapter / "adapter_config.json").write_text('{"r": 16}')
    checkpoint = open_checkpoint(model)
    expected = get_input_versions(checkpoint, adapter)
    request = ModelRequest(ModelOptions(model=model), "score", adapter)
    worker = Worker(checkpoint.spec, None, request, torch.get_num_threads())
    worker.check_inputs(expected)

    if changed_file:
        (tmp_path / changed_file).write_text("{}")
    else:
        monkeypatch.setattr("llm_mob_local.llm.engines.ray.engine.__version__", "0.0.0")
    with pytest.raises(UserError, match=f"The {expected_name} on the Ray node"):
        worker.check_inputs(expected)


@given(st.lists(st.integers(0, 16), min_size=1, max_size=4), st.integers(1, 8))
def test_every_worker_fits_on_a_node_or_the_job_is_rejected(core_counts, worker_count):
    nodes = [{"CPU": float(count)} if count else {} for count in core_counts]
    if worker_count > sum(core_counts):
        with pytest.raises(UserError, match=f"capacity for {sum(core_counts)}"):
            allocate_workers(nodes, worker_count, 0)
    else:
        threads, _ = allocate_workers(nodes, worker_count, 0)
        assert sum(count // threads for count in core_counts) >= worker_count


def test_gpus_of_a_worker_must_be_on_one_node():
    nodes = [{"CPU": 8.0, "GPU": 1.0}] * 2
    assert allocate_workers(nodes, 2, 1) == (8, 1)
    with pytest.raises(UserError, match="needs 2 GPUs and a CPU on one node"):
        allocate_workers(nodes, 1, 2)
