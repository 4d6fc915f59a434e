"""A command's help describes only options and defaults that apply to that command."""

import pytest
from support.common import run_cli


def get_help(command):
    return " ".join(run_cli(command, "--help").split())


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_help_omits_unavailable_targets_option(command):
    assert "--targets" not in get_help(command)


@pytest.mark.parametrize("command", ["fit", "predict", "run", "prompt"])
def test_history_help_states_conditional_default(command):
    help_text = get_help(command)
    assert "[default: 40]" not in help_text
    assert "rank, habit, blend see all earlier stays. Otherwise the default is 40." in help_text
