"""What the code assumes of its libraries. This runs in vLLM's environment too."""

import ast
import re
import sys
import sysconfig
import tomllib
from importlib.metadata import distributions, packages_distributions

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.common import ROOT

SOURCES = [path.read_text() for path in ROOT.glob("llm_mob_local/**/*.py")]
OPERATORS = {name for text in SOURCES for name in re.findall(r"torch\.ops\.(\w+)\.(\w+)", text)}


@pytest.mark.parametrize(("library", "name"), sorted(OPERATORS))
def test_pytorch_still_has_each_private_operator(library, name):
    if library != "aten" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of PyTorch has no oneDNN")
    assert hasattr(getattr(torch.ops, library), name), (
        f"PyTorch {torch.__version__} has no {library}.{name}. "
        "Replace the call, or lower the bound on torch in pyproject.toml."
    )


def test_each_imported_package_is_declared():
    def normalize_name(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {
        normalize_name(entry)
        for extra in project["optional-dependencies"].values()
        for entry in extra
    }
    declared = {*map(normalize_name, project["dependencies"])}
    nodes = [node for text in SOURCES for node in ast.walk(ast.parse(text))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    ]
    imported = {module.partition(".")[0] for module in modules}
    providers = packages_distributions()
    for package in imported - sys.stdlib_module_names - extras - {"llm_mob_local"}:
        assert declared & {*map(normalize_name, providers[package])}, package


def read_pins(name):
    return [*map(Requirement, (ROOT / "constraints" / f"{name}.txt").read_text().splitlines())]


@pytest.mark.parametrize("name", ["default", "gpu", "vllm-cpu"])
def test_constraints_hold_exact_versions_and_no_addresses(name):
    for pin in read_pins(name):
        assert [specifier.operator for specifier in pin.specifier] == ["=="], pin
        assert pin.url is None


def test_each_installed_package_has_its_pinned_version():
    # Importing setuptools puts its own vendored packages on `sys.path`.
    packages = distributions(path=[sysconfig.get_path("purelib")])
    installed = {canonicalize_name(package.name): package.version for package in packages}
    del installed["llm-mob-local"]
    name = "vllm-cpu" if "vllm-cpu" in installed else "gpu" if "vllm" in installed else "default"
    pins = {p.name: p.specifier for p in read_pins(name) if not p.marker or p.marker.evaluate()}
    assert {p: v for p, v in installed.items() if v not in pins.get(p, ())} == {}
