"""`help()`, `inspect` and editors show the keywords that the options' fields define."""

import doctest
import inspect
import pydoc
import runpy
import subprocess
import sys
import typing

import click
import pytest
from support.common import ROOT

import llm_mob_local as mob
from llm_mob_local.cli.main import main
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.methods.registry import METHOD_OPTIONS

FUNCTION_NAMES = [name for name in mob.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_every_parameter_is_typed_and_documented(name):
    function = getattr(mob, name)
    parameters = inspect.signature(function).parameters
    assert typing.get_type_hints(function).keys() == {*parameters, "return"}
    help_text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    for parameter in parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert f"\n    {parameter.name}: " in function.__doc__
        assert f"{parameter.name}: " in help_text.partition(") ->")[0]
    assert "--" not in help_text


@pytest.mark.parametrize(
    ("name", "fields"),
    [("run", METHOD_OPTIONS | RunOptions.model_fields), ("finetune", FinetuneOptions.model_fields)],
)
def test_defaults_match_fields(name, fields):
    parameters = inspect.signature(getattr(mob, name)).parameters
    conditional_defaults = {"history", "context", "seed"} if name == "run" else set()
    for option in fields.keys() - {"dataset"}:
        expected = None if option in conditional_defaults else fields[option].default
        assert parameters[option].default == expected


@pytest.mark.parametrize(
    ("command", "name", "command_only"),
    [
        ("import", "load", {"out"}),
        ("fit", "predictor", {"out"}),
        (
            "predict",
            "predictor",
            {"out", "users", "times", "start_time", "day", "fill_masked", "predictor", "as_json"},
        ),
        ("forecast", "forecast", {"out"}),
        ("describe", "describe", {"as_json"}),
        ("run", "run", set()),
        ("prompt", "prompt", {"dataset"}),
        ("finetune", "finetune", set()),
        ("evaluate", "score", {"dataset", "as_json"}),
        ("report", "report", set()),
        ("study", "study", {"table_format", "figure"}),
        ("samples", "samples", set()),
    ],
)
def test_signature_has_command_options(command, name, command_only):
    parameters = main.commands[command].params
    options = {parameter.name for parameter in parameters if isinstance(parameter, click.Option)}
    assert options - inspect.signature(getattr(mob, name)).parameters.keys() == command_only


def test_editor_signatures_are_up_to_date():
    expected = runpy.run_path(ROOT / "scripts/api_signatures.py")["generate_signatures"]() + "\n"
    assert (ROOT / "llm_mob_local/__init__.pyi").read_text() == expected, (
        "Run `python scripts/api_signatures.py > llm_mob_local/__init__.pyi`."
    )


@pytest.mark.parametrize("name", sorted({*FUNCTION_NAMES, "RunResult"} - {"finetune", "predictor"}))
def test_docstring_example_runs(name):
    examples = doctest.DocTestParser().get_examples(getattr(mob, name).__doc__)
    assert examples
    exec("".join(example.source for example in examples), {"mob": mob})


def test_dir_lists_api_without_importing_it():
    script = "import sys, llm_mob_local as mob; print(*dir(mob)); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    names, modules = (line.split() for line in output.splitlines())
    assert {name for name in names if not name.startswith("__")} == set(mob.__all__)
    assert not {"llm_mob_local.api", "pandas", "pydantic"} & set(modules)


def test_unknown_keyword_error_suggests_closest_name():
    with pytest.raises(mob.UserError, match=r"`topk`: .* for run\(\)\. Did you mean `top_k`\?"):
        mob.run("demo", "markov", topk=5)
    with pytest.raises(mob.UserError, match=r"`colour`: .* See help\(compare\)"):
        mob.compare("run", colour=True)


def test_dataset_keyword_is_passed_as_data():
    assert mob.run(dataset="demo", method="markov", limit=5).result.setup.dataset == "demo"
    sample_id = mob.samples(dataset="demo").query("target")["sample_id"].iloc[0]
    assert mob.prompt(dataset="demo", sample=sample_id) == mob.prompt("demo", sample_id)
    with pytest.raises(mob.UserError, match="Give only one of them"):
        mob.run("demo", dataset="geolife")


def test_none_selects_default():
    result = mob.run("demo", "markov", dataset=None, history=None, split=None, limit=5)
    assert result.result.setup.split == "test"


def test_invalid_data_type_is_rejected():
    with pytest.raises(mob.UserError, match="`data` is of type list"):
        mob.load([1, 2])
