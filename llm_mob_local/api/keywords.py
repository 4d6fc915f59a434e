"""Translate the command-line flags in a message into the Python API's keywords."""

import re
from functools import cache

from llm_mob_local.api.option_fields import get_choices, get_value_type
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.methods.registry import METHOD_NAMES, METHOD_OPTIONS

_FIELDS = FinetuneOptions.model_fields | RunOptions.model_fields | METHOD_OPTIONS
_PARAMETERS = {
    "area_metres",
    "at",
    "day",
    "figure_format",
    "figures",
    "individuals",
    "method",
    "min_people",
    "name",
    "out",
    "predictor",
    "row",
    "sample",
    "setting",
    "show",
    "start_time",
    "stays",
    "user",
}
"""Keywords that are parameters of an API function, and fields of no options model."""
_RENAMED_KEYWORDS = {"from": "start", "to": "end"}

_NUMBER = r"\d+(?:\.\d+)?"
_VALUE_PATTERNS = {
    "columns": r"\w+=(?:[^\s,]*,\w+=)*(?:[^\s,]*[^\s,.])?",
    "crs": r"EPSG:\d+",
    "encoding": r"cp\d+",
    "model": r"[^\s,]*[-:/\d][^\s,]*\w",
    "quantization": r"[a-z]+\d+",
    "recorded_in": r"UTC|\w+/\w+",
    "template": r"evidence",
    "timezone": r"UTC|\w+/\w+",
}
"""For text options with no fixed choices: what is a value, and not the sentence's next word."""

_QUOTED = r"""(?<!\w)'[^\n]*?'(?!\w)|"[^"\n]*"|`[^`\n]*`"""
_SHELL_COMMAND = r"(?m:^    \w.*)"
_FLAG = r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/=-]|\.\w)"
_VALUE_END = r"(?![\w/-]|\.\w)"

_SCANNER = re.compile(f"{_QUOTED}|{_SHELL_COMMAND}|{_FLAG}")


def translate_flags(message: str) -> str:
    """Replace flags with keywords: `--limit 5` with `limit=5`, `--no-reason` with `reason=False`.

    Unknown flags, quoted text, paths and indented shell commands are left unchanged.
    """
    parts = []
    position = 0
    while match := _SCANNER.search(message, position):
        parts.append(message[position : match.start()])
        replacement, position = _translate_match(match)
        parts.append(replacement)
    return "".join([*parts, message[position:]])


def _translate_match(match: re.Match[str]) -> tuple[str, int]:
    """Return the replacement for a match and any values after it, and the index where they end."""
    keyword = (match["flag"] or "").replace("-", "_")
    keyword = _RENAMED_KEYWORDS.get(keyword, keyword)
    if keyword.startswith("no_") and _is_keyword(keyword[3:]):
        return f"{keyword[3:]}=False", match.end()
    if not _is_keyword(keyword):
        return match[0], match.end()

    value = _get_value_pattern(keyword)
    value_list = re.compile(rf" ({value}(?:(?:, | or ){value})*)")
    if not (values := value_list.match(match.string, match.end())):
        return f"`{keyword}`", match.end()
    return f"{keyword}={re.sub(value, _format_value, values[1])}", values.end()


def _is_keyword(name: str) -> bool:
    return name in _FIELDS or name in _PARAMETERS or name in _RENAMED_KEYWORDS.values()


@cache
def _get_value_pattern(keyword: str) -> str:
    if keyword == "method":
        pattern = "|".join(METHOD_NAMES)
    elif keyword in _FIELDS and (choices := get_choices(get_value_type(_FIELDS[keyword]))):
        pattern = "|".join(map(re.escape, choices))
    elif keyword == "url":
        pattern = r"https?://\S*\w"
    else:
        pattern = _VALUE_PATTERNS.get(keyword, _NUMBER)
    return f"(?:{pattern}){_VALUE_END}"


def _format_value(match: re.Match[str]) -> str:
    return match[0] if re.fullmatch(_NUMBER, match[0]) else f'"{match[0]}"'
