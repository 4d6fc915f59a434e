"""Helpers that several test files share."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
import urllib3
from click.testing import CliRunner

from llm_mob_local.cli.main import main
from llm_mob_local.data.questions import Window
from llm_mob_local.data.targets import build_questions, list_targets, sample_targets
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.loading import load_scorer
from llm_mob_local.llm.grammar import FreeText
from llm_mob_local.llm.hardware import find_device
from llm_mob_local.llm.memory_plan import Workload, make_plan
from llm_mob_local.llm.options import EngineOptions
from llm_mob_local.llm.runtime import choose_runtime
from llm_mob_local.methods.rank.timeline import read_vocabulary
from llm_mob_local.methods.registry import create_method

ROOT = Path(__file__).parents[2]
ARCHIVE = Path(os.environ.get("LLM_MOB_LOCAL_ARCHIVE", ROOT.parent / "shared/data/LLM-Mob.zip"))
COMMAND = [sys.executable, "-m", "llm_mob_local"]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]


def run_cli(*arguments):
    """Run a command that must succeed, and return its stdout."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_cli_expecting_error(*arguments):
    """Run a command that must fail with no traceback and no stdout, and return its stderr."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 0
    assert not result.stdout
    return result.stderr


def replace_option(arguments, option, value):
    """Return `arguments` with `option` set to `value`. An option may not be given twice."""
    index = arguments.index(option) if option in arguments else len(arguments)
    return [*arguments[:index], option, value, *arguments[index + 2 :]]


def read_prediction_lines(run):
    return [json.loads(line) for line in Path(run, "predictions.jsonl").read_bytes().splitlines()]


def read_run_record(run):
    return json.loads(Path(run, "run.json").read_text())


def get_closed_port_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{unused.getsockname()[1]}"


@contextmanager
def run_server(command, url, health_path, environment_variables=()):
    """Start a server, wait until `url`/`health_path` returns 200, and kill it on exit."""

    def is_ready():
        try:
            return urllib3.request("GET", f"{url}/{health_path}", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    environment = os.environ | dict(environment_variables)
    process = psutil.Popen([*map(str, command)], env=environment, stdin=subprocess.DEVNULL)
    try:
        while not is_ready():
            assert process.poll() is None
            time.sleep(0.2)
        yield url
    finally:
        if process.is_running():
            for descendant in [*process.children(recursive=True), process]:
                descendant.kill()


def open_checkpoint(model):
    return Checkpoint(resolve_model(str(model)))


def make_short_requests(checkpoint, dataset, user_count=3, questions_per_user=3, top_k=10):
    targets = sample_targets(
        list_targets(dataset, "valid"), user_count * questions_per_user, questions_per_user
    )
    questions = build_questions(dataset, targets, Window(history=12, context=3))
    return create_method("generate", {"top_k": top_k}).build_requests(
        questions, checkpoint.tokenizer
    )


def make_test_plan(checkpoint, groups, batch_size=None, hardware=None, **options):
    options = EngineOptions(**{"backend": "torch", "dtype": "float32"} | options)
    runtime = choose_runtime(checkpoint, options, hardware or find_device(options.device))
    return make_plan(
        checkpoint, runtime, Workload.from_groups(groups, checkpoint.tokenizer), batch_size
    )


def load_test_scorer(checkpoint, adapter=None, **options):
    options = EngineOptions(**{"backend": "torch", "dtype": "float32"} | options)
    runtime = choose_runtime(checkpoint, options, find_device(options.device))
    plan = make_plan(checkpoint, runtime, Workload(16, 2000, 2000, 64, 0), None)
    return load_scorer(checkpoint, plan, adapter)


def make_small_vocabulary():
    """Return a timeline vocabulary with short windows and only twelve aliases."""
    changes = {"span": 40, "stride": 15, "aliases": ["A B C D E F", "G H I J K L"]}
    return read_vocabulary(None).model_copy(update=changes)


def assert_guarantee(answer, shown, top_k, short_reason=False):
    places, reason = answer["prediction"], answer["reason"]
    assert len(places) == len(set(places)) == min(top_k, len(set(shown)))
    assert set(places) <= set(shown)
    if short_reason:
        assert re.fullmatch(r"The person [A-Za-z0-9 ,':-]*[A-Za-z0-9]\.", reason), reason
    assert len(reason.encode()) < 4000


def assert_all_guaranteed(texts, groups, top_k=10):
    requests = [request for group in groups for request in group.requests]
    assert sorted(texts) == sorted(request.key for request in requests)
    for request in requests:
        answer = json.loads(texts[request.key])
        assert list(answer) == ["prediction", "reason"]
        short_reason = isinstance(request.grammar.free_text, FreeText)
        assert_guarantee(answer, list(map(int, request.grammar.choices)), top_k, short_reason)


def generate_texts(engine, groups, sampling):
    return {
        completion.key: completion.text for completion in engine.complete_requests(groups, sampling)
    }


def parse_prompt_places(prompt):
    """Return the place IDs in the stay lists of `prompt`."""
    return [int(place) for place in re.findall(r"(\d+)\)", prompt)]
