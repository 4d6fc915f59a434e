"""The settings of a chat prompt, and the text that delimits a model's thought."""

import re
from typing import NamedTuple


class ChatOptions(NamedTuple):
    system_prompt: str = ""
    """Empty for the chat template's default."""
    thinking: bool = False
    """Whether the prompt ends with the opening of a thought."""


DEFAULT_CHAT_OPTIONS = ChatOptions()


def build_messages(system_prompt: str, message: str) -> list[dict[str, str]]:
    system_messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return [*system_messages, {"role": "user", "content": message}]


class ThoughtMarkers(NamedTuple):
    opening: str
    stop: str
    """The string with which the model ends its thought."""
    closing: str
    """The text between a thought and the answer. It contains `stop`."""


THINK_TAGS = ThoughtMarkers("<think>\n", "</think>", "\n</think>\n\n")
HEADINGS = ThoughtMarkers("## Reasoning\n", "## Answer", "\n\n## Answer\n")


def get_thought_markers(template: str | None) -> ThoughtMarkers:
    """Return think tags if the chat `template` has them, and otherwise Markdown headings."""
    return THINK_TAGS if re.search("</?think>", template or "") else HEADINGS
