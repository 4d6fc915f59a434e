"""The manual agrees with the code, and its Python examples run unmodified."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from support.common import COMMAND, ROOT

MANUAL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES_BY_PAGE = {
    page.name: examples
    for page in MANUAL_PAGES
    if (examples := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
SEPARATELY_TESTED_PAGES = {
    "architecture.md",
    "python.md",
    "running-a-service.md",
    "times-and-days.md",
    "writing-a-paper.md",
}


@pytest.mark.parametrize("page", sorted(EXAMPLES_BY_PAGE.keys() - SEPARATELY_TESTED_PAGES))
def test_examples_run_in_order(page, capsys):
    exec("\n".join(EXAMPLES_BY_PAGE[page]), {})
    assert capsys.readouterr().out


def test_python_reference_shows_actual_output(capsys):
    text = (ROOT / "docs/reference/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(examples) == len(EXAMPLES_BY_PAGE["python.md"])
    namespace = {}
    for code, expected_output in examples:
        exec(code, namespace)
        assert capsys.readouterr().out.split() == expected_output.split()


def test_command_reference_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts/command_reference.py")
    expected = script["generate_reference"]() + "\n"
    assert (ROOT / "docs/reference/commands.md").read_text() == expected


def test_architecture_diagram_matches_packages():
    diagram_packages = re.findall(r'\["(\w+)/', (ROOT / "docs/architecture.md").read_text())
    packages = {path.parent.name for path in ROOT.glob("llm_mob_local/*/__init__.py")}
    assert set(diagram_packages) == packages


def test_architecture_example_adds_method():
    package = Path(shutil.copytree(ROOT / "llm_mob_local", "llm_mob_local"))
    Path("data").symlink_to(ROOT / "data")
    (package / "methods/dwell.py").write_text(*EXAMPLES_BY_PAGE["architecture.md"])
    registry = package / "methods/registry.py"
    source = registry.read_text().replace("    Mhsa,\n", "    Mhsa,\n    Dwell,\n")
    registry.write_text(f"from llm_mob_local.methods.dwell import Dwell\n{source}")

    def run_command(command):
        process = subprocess.run([*COMMAND, *command.split()], capture_output=True, text=True)
        return process.stdout + process.stderr

    assert "\ndwell " in run_command("run --method dwell --longest 240")
    assert "User 1, next" in run_command("predict demo --method dwell")
    assert "--longest is for --method dwell" in run_command("run --method markov --longest 240")


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            assert anchor in anchors


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert all(f"({page.relative_to(ROOT)})" in readme for page in MANUAL_PAGES[1:])
