import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import settings
from support.common import ARCHIVE
from support.stay_files import BENCHMARK_DIRECTORY
from support.tiny_models import build_model

from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.trajectory_benchmarks import load_trajectory_benchmark
from llm_mob_local.llm.catalog import resolve_model
from llm_mob_local.llm.checkpoint import Checkpoint

pytest_plugins = ["support.browsers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLM_MOB_LOCAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("LLM_MOB_LOCAL_ARCHIVE", str(ARCHIVE))
        patch.setenv("LLM_MOB_LOCAL_BENCHMARKS", str(BENCHMARK_DIRECTORY))
        yield


@pytest.fixture(autouse=True)
def _isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def benchmarks():
    if not ARCHIVE.exists():
        pytest.skip("needs the authors' archive: set LLM_MOB_LOCAL_ARCHIVE to a copy")
    return {name: load_dataset(name) for name in ("fsq", "geolife")}


@pytest.fixture(scope="session")
def trajectory_benchmarks():
    if not BENCHMARK_DIRECTORY.exists():
        pytest.skip("needs NYC.zip and tokyo-raw.zip: set LLM_MOB_LOCAL_BENCHMARKS to a directory")
    return {name: load_trajectory_benchmark(name) for name in ("nyc", "tokyo")}


@pytest.fixture(scope="session")
def demo():
    return load_dataset("demo")


@pytest.fixture(scope="session")
def smollm():
    return Checkpoint(resolve_model("smollm2-135m"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The directory of a small model with random weights and a tokenizer like Llama 3's."""
    return build_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def serve():
    """Start a loopback server on which `respond(path)` gives (status, headers, body).

    For a POST it is `respond(path, headers, body)`.
    """
    servers = []

    def start_server(respond):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.do_GET(self.headers, self.rfile.read(int(self.headers["Content-Length"])))

            def do_GET(self, *request):
                status, headers, body = respond(self.path, *request)
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            def do_HEAD(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
