import pytest

from llm_mob_local.errors import UserError
from llm_mob_local.llm.chat import ChatOptions
from llm_mob_local.llm.tokenizer import render_chat

TURN = "<user>{{ messages[0].content }}<model>"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ strftime_now('%d %B %Y') }}", "26 July 2024"),
        ("{% set form = '%b %-d, %Y' %}{{ strftime_now(form) }}", "Jul 26, 2024"),
        (
            "{% if strftime_now is defined %}{{ 'on ' + strftime_now('%F') }}{% endif %}",
            "on 2024-07-26",
        ),
        ("\n{{ bos_token }}" + TURN, "\n<s><user>hi<model>"),
        ("{{ '/think' if enable_thinking is not defined or enable_thinking else '/no' }}", "/no"),
        (TURN + "<think>\n\n", "<user>hi<model><think>\n\n</think>\n\n"),
        (None, "<s>hi\n"),
    ],
)
def test_render_chat_freezes_the_date_and_disables_thinking(template, expected):
    assert render_chat(template, "hi", {"bos_token": "<s>"}) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TURN + "{{ '' if enable_thinking else '<think></think>' }}", "<user>hi<model><think>\n"),
        (TURN + "<think>\n\n", "<user>hi<model><think>\n"),
        (TURN, "<user>hi<model>## Reasoning\n"),
    ],
)
def test_thinking_opens_exactly_one_thought(template, expected):
    assert render_chat(template, "hi", {}, ChatOptions(thinking=True)) == expected


def test_system_prompt_is_rendered_or_rejected():
    options = ChatOptions(system_prompt="Be brief.")
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    assert render_chat(template, "hi", {}, options) == "<system>Be brief.<user>hi"
    assert render_chat(None, "hi", {}, options) == "Be brief.\n\nhi\n"
    with pytest.raises(UserError, match="ignores a system message"):
        render_chat("{{ messages[-1].content }}", "hi", {}, options)


def test_template_error_is_reported_with_its_cause():
    with pytest.raises(UserError, match="needs a system message"):
        render_chat("{{ raise_exception('needs a system message') }}", "hi", {})
