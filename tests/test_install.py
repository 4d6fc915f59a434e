"""An installed copy of the package works outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.common import ROOT, read_prediction_lines

UV_COMMAND = [ROOT / "scripts/uv", "--quiet"]
BUILD_OPTIONS = ["--python", sys.executable, "--no-build-isolation"]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_package_runs_and_reports(source, tiny):
    if source == "wheel":
        subprocess.run(
            [*UV_COMMAND, "build", *BUILD_OPTIONS, "--wheel", "--out-dir", ".", ROOT], check=True
        )
        (package,) = Path().glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    subprocess.run(
        [*UV_COMMAND, "pip", "install", *BUILD_OPTIONS, "--no-deps", "--target", "site", package],
        check=True,
    )

    def run_installed(*command):
        environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
        return subprocess.check_output(command, env=environment, text=True)

    bundled_directory = run_installed(
        sys.executable, "-c", "from llm_mob_local.storage.files import *; print(BUNDLED_DIRECTORY)"
    )
    assert Path(bundled_directory.strip()) == Path("site/llm_mob_local/bundled").resolve()
    output = run_installed(
        "site/bin/llm-mob-local", "run", "--model", tiny, "--limit", "2", "--out", "run"
    )
    assert "ceiling" in output
    assert len(read_prediction_lines("run")) == 2
    run_installed("site/bin/llm-mob-local", "report", "run", "--out", "report.html")
    assert "ceiling" in Path("report.html").read_text()
