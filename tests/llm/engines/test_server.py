"""Error handling, against mock servers. test_vllm_server.py tests a real vLLM server."""

import json
import time
from pathlib import Path

import pytest
import urllib3
from support.common import (
    get_closed_port_url,
    open_checkpoint,
    read_prediction_lines,
    run_cli,
    run_cli_expecting_error,
)

import llm_mob_local as mob
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.engines.server import client
from llm_mob_local.llm.engines.server.vllm import resolve_served_model

API_KEY = "a-key-for-this-test"
META = "meta-llama/Llama-3.1-8B-Instruct"


@pytest.fixture(autouse=True)
def _disable_backoff_and_set_api_key(monkeypatch):
    monkeypatch.setattr(client, "RETRIES", client.RETRIES.new(backoff_factor=0, backoff_jitter=0))
    monkeypatch.setenv("LLM_MOB_LOCAL_API_KEY", API_KEY)


class MockVllm:
    """A mock vLLM server that records each request's body and Authorization header."""

    def __init__(self, model_directory, serve):
        self._model_directory = model_directory
        self._tokenizer = open_checkpoint(model_directory).tokenizer
        self._serve = serve
        self.authorizations = []
        self.requests = []

    def start_server(self, override=lambda request, count: None, model="someone/tiny"):
        """Return the arguments of a `run` command that uses the server.

        `override(request, count)` may return a text, or (status, headers, body). If it returns a
        false value, the response satisfies the request's constraint.
        """

        def handle_request(path, headers=None, body=None):
            if body is None:
                return 200, {}, json.dumps({"data": [{"id": "lab", "root": model}]}).encode()
            request = json.loads(body)
            self.authorizations.append(headers["Authorization"])
            self.requests.append(request)
            response = override(request, len(self.requests))
            response = response or request.get("allowed_token_ids", [])[:1] or ' goes home."}'
            if isinstance(response, tuple):
                return response
            tokens = (
                self._tokenizer.encode_continuation(response)
                if isinstance(response, str)
                else response
            )
            return 200, {}, json.dumps({"choices": [{"token_ids": tokens}]}).encode()

        url = self._serve(handle_request) + "/v1/"
        options = "--model", self._model_directory, "--limit", 3, "--top-k", 2, "--out", "run"
        return "run", *options, "--backend", "server", "--url", url


@pytest.fixture
def vllm(tiny, serve):
    return MockVllm(tiny, serve)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_transient_errors_are_retried_and_the_api_key_is_not_stored(vllm, status):
    run_cli(*vllm.start_server(lambda _, count: count <= 5 and (status, {}, b"busy")))
    assert [line["reason"] for line in read_prediction_lines("run")] == [" goes home."] * 3
    assert {*vllm.authorizations} == {f"Bearer {API_KEY}"}
    assert not any(API_KEY in path.read_text() for path in Path("run").iterdir())


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (lambda body, _: "allowed_token_ids" in body and " zebra", "ignores allowed_token_ids"),
        (
            lambda body, _: "structured_outputs" in body and ' a\tb."}',
            "ignores structured_outputs",
        ),
        (lambda body, _: "structured_outputs" in body and " goes", "ignores structured_outputs"),
        (lambda *_: (200, {}, b"<html>"), "does not return JSON"),
        (lambda *_: (200, {}, b'{"choices": [{"text": "1"}]}'), "does not return token IDs"),
        (lambda *_: (401, {}, b""), "Set LLM_MOB_LOCAL_API_KEY"),
        (lambda *_: (503, {}, f"down for {API_KEY}".encode()), "returned HTTP 503 (down for …)"),
    ],
)
def test_invalid_response_is_rejected(vllm, override, cause):
    assert cause in run_cli_expecting_error(*vllm.start_server(override))
    assert read_prediction_lines("run") == []


def test_rank_rejects_a_response_without_the_requested_logprobs(vllm):
    assert "ignores logprob_token_ids" in run_cli_expecting_error(
        *vllm.start_server(), "--method", "rank"
    )


def test_unresponsive_server_times_out(vllm, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", urllib3.Timeout(read=0.1))
    assert "timed out" in run_cli_expecting_error(*vllm.start_server(lambda *_: time.sleep(0.3)))


def test_proxies_and_redirects_are_not_followed(vllm, serve, monkeypatch):
    other_requests = []
    other = serve(lambda *request: other_requests.append(request) or (200, {}, b"{}"))
    for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY":
        monkeypatch.setenv(name, other)
    assert "returned HTTP 307" in run_cli_expecting_error(
        *vllm.start_server(lambda *_: (307, {"Location": other}, b""))
    )
    assert vllm.authorizations
    assert not other_requests


def test_no_prompt_is_sent_if_the_served_model_differs(vllm):
    assert "has someone/tiny-2, and not" in run_cli_expecting_error(
        *vllm.start_server(model="someone/tiny-2")
    )
    assert not vllm.authorizations


def test_server_sampling_defaults_are_overridden(vllm):
    run_cli(*vllm.start_server())
    expected = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    expected |= {"presence_penalty": 0, "frequency_penalty": 0}
    assert vllm.requests
    assert all(expected.items() <= request.items() for request in vllm.requests)


@pytest.mark.parametrize(
    ("served", "model"),
    [
        ({"id": META, "root": META}, "llama-3.1-8b"),
        ({"id": "lab", "root": META}, "lab"),
        (
            {"id": "lab", "root": "/hub/models--meta-llama--Llama-3.1-8B-Instruct/snapshots/a"},
            "lab",
        ),
    ],
)
def test_meta_repository_resolves_to_the_catalog_model(serve, served, model):
    url = serve(lambda _: (200, {}, json.dumps({"data": [served]}).encode()))
    assert resolve_served_model(client.ServerClient(url), model) == (
        served["id"],
        resolve_model("llama-3.1-8b"),
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": "0.11.4"}, "may silently truncate a prompt"),
        (
            {"models": [{"name": "big:latest", "remote_host": "https://far"}]},
            "prompts to https://far",
        ),
        ({"response": '{"prediction": [-5'}, "ignores the answer's schema"),
        ({"response": "Sure!"}, "ignores the answer's schema"),
        ({"response": None}, "responses in an unknown format"),
        ({"data": None}, "has no model"),
    ],
)
def test_unsupported_ollama_server_is_rejected(serve, changes, cause):
    response = {"data": [{"id": "big:latest"}], "version": "0.24.0", "model_info": {}}
    response |= {"models": [{"name": "big:latest", "digest": "1"}], "done_reason": "stop"}
    url = serve(lambda *_: (200, {}, json.dumps(response | changes).encode()))
    assert cause in run_cli_expecting_error(
        "run", "--backend", "server", "--url", url, "--model", "big"
    )


@pytest.mark.parametrize(
    ("entry", "probe_status"),
    [
        ({"owned_by": "sglang", "root": "big"}, 404),
        ({"owned_by": "organization_owner"}, 200),  # LM Studio answers any path
        ({"owned_by": "llamacpp"}, 404),
    ],
)
def test_openai_compatible_server_that_ignores_the_schema_is_rejected(serve, entry, probe_status):
    def handle_request(path, *_):
        reply = {"choices": [{"message": {"content": '{"prediction": [-5'}}]}
        reply["usage"] = {"prompt_tokens": 1, "completion_tokens": 1}
        responses = {"/v1/models": {"data": [{"id": "big"} | entry]}, "/v1/chat/completions": reply}
        status = 200 if path in responses else probe_status
        return status, {}, json.dumps(responses.get(path, {"error": "no such path"})).encode()

    url = serve(handle_request)
    assert "ignores the answer's schema" in run_cli_expecting_error(
        "run", "--backend", "server", "--url", url, "--model", "big", "--limit", 1
    )
    with pytest.raises(mob.UserError, match="needs a vLLM server"):
        mob.load_model("big", adapter="adapter", backend="server", url=url)


def test_invalid_server_options_are_rejected(tiny):
    arguments = "run", "--model", tiny, "--backend", "server"
    assert "No response from" in run_cli_expecting_error(*arguments, "--url", get_closed_port_url())
    assert "omit any key" in run_cli_expecting_error(
        *arguments, "--url", "http://me:secret@localhost"
    )
    assert "such as http://" in run_cli_expecting_error(*arguments, "--url", "localhost:8000")
    assert "--dtype is set where" in run_cli_expecting_error(
        *arguments, "--url", get_closed_port_url(), "--dtype", "float16"
    )
    assert "go together" in run_cli_expecting_error(*arguments)
    assert "go together" in run_cli_expecting_error("run", "--url", get_closed_port_url())
