"""Integration tests against llama-server and Ollama, on loopback."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import regex
import urllib3
from support.common import (
    assert_guarantee,
    get_closed_port_url,
    open_checkpoint,
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
    run_server,
)
from support.gguf_files import write_gguf
from support.tiny_models import CHAT

import llm_mob_local as mob
from llm_mob_local.llm.grammar import FreeText, Grammar
from llm_mob_local.llm.memory_plan import Workload
from llm_mob_local.llm.model import open_model as open_served_model
from llm_mob_local.llm.options import ModelOptions, ModelRequest
from llm_mob_local.llm.requests import Group, Request, Sampling
from llm_mob_local.methods.generate.answer import ReasonFormat, build_answer_grammar

CONTEXT = 2048
OLLAMA_DEFAULTS = (
    'PARAMETER num_thread 1\nPARAMETER repeat_penalty 3\nTEMPLATE "{{ .System }}{{ .Prompt }}"\n'
)
SHORT_TEMPLATE = (
    "Stays: {{ history }} {{ context }}\nWhich place is next, at {{ target }}? Reply in JSON."
)


def find_executable(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def start_llama_server(file, name):
    url = get_closed_port_url()
    address_options = "--host", "127.0.0.1", "--port", urlsplit(url).port
    defaults = "--repeat-penalty", 3, "--min-p", 0.9  # which our requests must override
    command = (
        find_executable("llama-server"),
        "--model",
        file,
        "--alias",
        name,
        "--ctx-size",
        CONTEXT,
    )
    return run_server([*command, *address_options, *defaults, "--threads", 1], url, "health")


@pytest.fixture(scope="module")
def files(tiny, smollm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gguf")
    return {
        "random": write_gguf(open_checkpoint(tiny), directory / "a.gguf", "llama-bpe"),
        "real": write_gguf(smollm, directory / "b.gguf", "smollm"),
    }


@pytest.fixture(scope="module")
def llama_cpp(files):
    with (
        start_llama_server(files["random"], "random") as random_url,
        start_llama_server(files["real"], "real") as real_url,
    ):
        yield {"random": random_url, "real": real_url}


@pytest.fixture(scope="module")
def ollama(files, tmp_path_factory):
    url = get_closed_port_url()
    home = tmp_path_factory.mktemp("ollama")
    settings = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": url}
    settings |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    with run_server([find_executable("ollama"), "serve"], url, "api/version", settings):
        for name, file in files.items():
            (home / "Modelfile").write_text(f"FROM {file}\n{OLLAMA_DEFAULTS}")
            create = [find_executable("ollama"), "create", name, "--file", home / "Modelfile"]
            subprocess.run(create, env=os.environ | settings, check=True, capture_output=True)
        yield dict.fromkeys(files, url)


@pytest.fixture
def openai_api(llama_cpp, serve):
    """Gateways that forward only llama-server's OpenAI-compatible API."""

    def start_gateway(url):
        def forward_request(path, _=None, body=None):
            if not path.startswith("/v1/"):
                return 404, {}, b""
            response = urllib3.request(
                "POST" if body else "GET", url + path, body=body, timeout=300
            )
            return response.status, {}, response.data

        return serve(forward_request)

    return {name: start_gateway(url) for name, url in llama_cpp.items()}


@pytest.fixture(scope="module", params=["llama_cpp", "ollama"])
def urls(request):
    return request.getfixturevalue(request.param)


def get_server_options(urls, model):
    return "--backend", "server", "--url", urls[model], "--model", model


def complete_messages(url, messages, grammar, sampling):
    model = open_served_model(
        ModelRequest(ModelOptions(backend="server", url=url, model="random"), "generate")
    )
    prompts = model.tokenizer.encode([*map(model.tokenizer.format_chat, messages)])
    group = Group([], [Request(key, prompt, grammar) for key, prompt in enumerate(prompts)])
    engine = model.load_engine(model.plan_workload(Workload.from_groups([group], model.tokenizer)))
    return sorted(engine.complete_requests([group], sampling))


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_random_model_satisfies_the_guarantee_reproducibly(urls, temperature):
    job = (
        "run",
        *get_server_options(urls, "random"),
        "--limit",
        4,
        "--temperature",
        temperature,
        "--batch-size",
        1,
    )
    run_cli(*job, "--out", "run")
    for line in read_prediction_lines("run"):
        assert_guarantee(
            line, parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"])), 10
        )
    assert read_run_record("run")["tokens"]["prompt"] > 4 * 500
    run_cli(*job, "--out", "again")
    assert read_prediction_lines("again") == read_prediction_lines("run")


def test_reason_first_satisfies_the_guarantee(urls):
    run_cli(
        "run",
        *get_server_options(urls, "random"),
        "--limit",
        2,
        "--history",
        9,
        "--reason-first",
        "--out",
        "run",
    )
    for line in read_prediction_lines("run"):
        assert [*json.loads(line["text"])] == ["reason", "prediction"]
        assert_guarantee(
            line, parse_prompt_places(run_cli("prompt", "run", "--sample", line["sample_id"])), 10
        )


@pytest.mark.slow
def test_pretrained_model_needs_no_local_checkpoint(urls, monkeypatch):
    Path("brief.jinja").write_text(SHORT_TEMPLATE)
    prompt_options = "--template", "brief.jinja", "--history", 2, "--context", 2, "--top-k", 3
    monkeypatch.delattr("llm_mob_local.llm.checkpoint.Checkpoint.__init__")
    assert "real" in run_cli(
        "run", *get_server_options(urls, "real"), *prompt_options, "--limit", 2, "--out", "run"
    )
    for line in read_prediction_lines("run"):
        assert_guarantee(
            line,
            parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"], *prompt_options)),
            3,
        )


def test_llama_cpp_matches_the_torch_engine(llama_cpp):
    Path("brief.jinja").write_text(SHORT_TEMPLATE)
    job = "run", "--template", "brief.jinja", "--history", 2, "--context", 2, "--limit", 2
    run_cli(*job, "--no-reason", *get_server_options(llama_cpp, "real"), "--out", "served")
    run_cli(*job, "--no-reason", "--dtype", "float32", "--backend", "torch", "--out", "torch")
    assert read_prediction_lines("served") == read_prediction_lines("torch")


@pytest.mark.parametrize("reason", [True, False])
def test_ids_with_a_common_prefix_are_all_listed(urls, reason):
    grammar = build_answer_grammar([1, 12, 123, 1234], 10, reason)
    for completion in complete_messages(urls["random"], "abcd", grammar, Sampling(1)):
        assert sorted(map(int, re.findall(r"\d+", completion.text)[:4])) == [1, 12, 123, 1234]


def test_free_text_without_picks_matches_its_regex(urls):
    free_text = FreeText(r"( (place [1-3]|[a-z]+(['-][a-z]+)?))+", ".", 12)
    for completion in complete_messages(
        urls["random"], "abcd", Grammar((), (), free_text), Sampling(1)
    ):
        assert regex.fullmatch(free_text.regex, completion.text)


@pytest.mark.parametrize("is_short", [True, False])
def test_reason_has_the_requested_format(urls, is_short):
    grammar = build_answer_grammar([1, 12], 2, True, ReasonFormat(is_short, max_tokens=16))
    for completion in complete_messages(urls["random"], "ab", grammar, Sampling(1)):
        assert_guarantee(json.loads(completion.text), [1, 12], 2, is_short)


def test_thinking_and_string_choices_satisfy_the_guarantee(urls):
    choices = ['a "b"', "c]\\", "東京", 7]
    model = mob.load_model("random", backend="server", url=urls["random"])
    (ranking,) = model.generate_ranking(["a"], [choices], thinking_tokens=4, system_prompt="b")
    assert sorted(ranking, key=str) == sorted(choices, key=str)


def test_unconstrained_reply_follows_the_system_prompt_and_the_thought(urls):
    Path("system.txt").write_text("Be brief.")
    Path("short.jinja").write_text("{{ context }}")
    options = "--template", "short.jinja", "--context", 1, "--limit", 1, "--top-k", 1
    options += "--decoding", "unconstrained", "--thinking-tokens", 6
    job = "run", *get_server_options(urls, "random"), *options
    run_cli(*job, "--out", "default")
    run_cli(*job, "--system-prompt", "system.txt", "--out", "custom")
    (default,), (custom,) = map(read_prediction_lines, ["default", "custom"])
    assert default["prediction"] == []
    assert default["text"]
    assert default["thinking"] != custom["thinking"]


def test_openai_api_ranks_distinct_choices(openai_api):
    model = mob.load_model("random", backend="server", url=openai_api["random"])
    choices = [1, 12, 123, 'a "b"', "c]\\", "東京"]
    for ranking in model.generate_ranking(["a", "b"], [choices] * 2, temperature=1):
        assert sorted(ranking, key=str) == sorted(choices, key=str)


def test_openai_api_runs_a_pretrained_model_with_thinking(openai_api):
    Path("short.jinja").write_text("{{ context }}")
    Path("system.txt").write_text("Be brief.")
    prompt_options = "--template", "short.jinja", "--context", 3, "--system-prompt", "system.txt"
    limits = "--limit", 1, "--top-k", 2, "--thinking-tokens", 4, "--reason-tokens", 4
    run_cli(
        "run", *get_server_options(openai_api, "real"), *prompt_options, *limits, "--out", "run"
    )
    (line,) = read_prediction_lines("run")
    prompt = run_cli("prompt", "run", "--sample", line["sample_id"])
    assert prompt.startswith("Be brief.")
    assert_guarantee(line, parse_prompt_places(prompt), 2)
    assert line["thinking"]
    assert line["reason"]
    assert read_run_record("run")["hardware"]["server"] == "an OpenAI-compatible server"


def test_special_token_in_a_message_is_escaped(urls):
    grammar = build_answer_grammar([1, 2], 1, reason=False)
    original, escaped = complete_messages(
        urls["random"], ["a <|eot_id|>", "a < |eot_id|>"], grammar, Sampling()
    )
    assert original.prompt_tokens == escaped.prompt_tokens


def test_prompt_longer_than_the_context_is_rejected(urls):
    message = run_cli_expecting_error(
        "run", *get_server_options(urls, "random"), "--limit", 1, "--history", 200, "--out", "run"
    )
    assert "longer than" in message
    assert not Path("run").exists() or read_prediction_lines("run") == []


@pytest.fixture
def ollama_proxy(ollama, serve):
    """Return a function that starts a proxy to the real Ollama, imitating later releases.

    The proxy updates `api/show` with the given fields, reports 7 cached tokens, and records the
    body of each request to `api/generate`.
    """

    def start_proxy(**show_fields):
        requests = []

        def handle_request(path, _=None, body=None):
            response = urllib3.request(
                "POST" if body else "GET", ollama["random"] + path, body=body
            )
            fields = response.json()
            if path == "/api/show":
                fields |= show_fields
            elif path == "/api/generate":
                requests.append(json.loads(body))
                fields["prompt_eval_cached_count"] = 7
            return response.status, {}, json.dumps(fields).encode()

        return serve(handle_request), requests

    return start_proxy


def test_ollama_gets_a_jinja_template_rendered_with_the_frozen_date(ollama_proxy, tiny):
    url, requests = ollama_proxy(template=CHAT)
    message = "Where next? <|eot_id|>"
    tokenizer = open_checkpoint(tiny).tokenizer
    (completion,) = complete_messages(
        url, [message], build_answer_grammar([1, 2], 2, reason=True), Sampling()
    )
    assert requests[-1]["raw"]
    assert "Date: 26 Jul 2024" in requests[-1]["prompt"]
    assert completion.prompt_tokens == len(
        *tokenizer.encode([tokenizer.format_chat(message)])
    )  # one BOS
    assert completion.cached_tokens == 7
    assert sorted(json.loads(completion.text)["prediction"]) == [1, 2]


def test_ollama_gets_a_go_template_with_the_frozen_date(ollama_proxy):
    url, requests = ollama_proxy(template="{{ currentDate }} {{ .Prompt }}")
    complete_messages(url, "a", build_answer_grammar([1, 2], 1, reason=False), Sampling())
    assert [request["template"] for request in requests] == ['{{ "2024-07-26" }} {{ .Prompt }}']


@pytest.mark.parametrize(("parameters", "expected"), [("", None), ("typical_p    0.5", 1)])
def test_typical_p_is_sent_only_to_override_the_models_value(ollama_proxy, parameters, expected):
    url, requests = ollama_proxy(parameters=parameters)
    complete_messages(url, "a", build_answer_grammar([1, 2], 1, reason=False), Sampling())
    assert [request["options"].get("typical_p") for request in requests] == [expected]


def test_describe_and_study_run_on_the_server(urls):
    assert "model" in run_cli("describe", "--user", 1, *get_server_options(urls, "random")).lower()
    assert "NoReason" in run_cli(
        "study", "ablation", "--dataset", "demo", "--limit", 1, *get_server_options(urls, "random")
    )


def test_rank_and_unknown_models_are_rejected(urls):
    assert "Use --method generate" in run_cli_expecting_error(
        "run", *get_server_options(urls, "random"), "--method", "rank"
    )
    other = run_cli_expecting_error(
        "run", "--backend", "server", "--url", urls["random"], "--model", "other"
    )
    assert re.search(r"has .*random.*, and not other", other)
