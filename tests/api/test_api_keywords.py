"""Messages name keywords in Python, and flags on the command line."""

import inspect
import pickle

import pytest
from support.common import run_cli_expecting_error

import llm_mob_local as mob
from llm_mob_local.api.keywords import translate_flags
from llm_mob_local.options import format_flag


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --out a new directory.", "Give `out` a new directory."),
        ("Lower --batch-size.", "Lower `batch_size`."),
        ("Try --area-metres 1000.", "Try area_metres=1000."),
        ("Use --backend torch, or not.", 'Use backend="torch", or not.'),
        ("Give --method generate, rank or blend.", 'Give method="generate", "rank" or "blend".'),
        ("Give --model a directory.", "Give `model` a directory."),
        ("Try --model smollm2-135m.", 'Try model="smollm2-135m".'),
        ("--reason-first and --no-reason", "`reason_first` and reason=False"),
        ("Give --columns date=A,time=B.", 'Give columns="date=A,time=B".'),
        ("Give --columns split= to do it.", 'Give columns="split=" to do it.'),
        ("Check --from and --to.", "Check `start` and `end`."),
        ("The user's (see --limit) isn't set", "The user's (see `limit`) isn't set"),
    ],
)
def test_flags_become_keywords(message, expected):
    assert translate_flags(message) == expected
    assert translate_flags(expected) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Start llama-server with a larger --ctx-size.",
        "Run:\n\n    llama-server --model a.gguf",
        "Run `run --adapter a`.",
        "There is no column 'a --limit b'.",
        "There is no /data/--limit, a--limit, --limit.csv or --limit/a.",
    ],
)
def test_other_text_is_unchanged(message):
    assert translate_flags(message) == message


def test_flag_of_every_keyword_is_translated():
    functions = [getattr(mob, name) for name in mob.__all__ if name.islower()]
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    untranslated = {name for name in keywords if translate_flags(format_flag(name)) != f"`{name}`"}
    assert untranslated == {"data", "folder", "predictions", "run", "runs"}  # positional arguments


def test_error_names_keyword_in_python_and_flag_in_command():
    assert "markov takes no --history" in run_cli_expecting_error(
        "run", "--method", "markov", "--history", 3
    )
    with pytest.raises(mob.UserError, match="markov takes no `history`") as raised:
        mob.run("demo", "markov", history=3)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
