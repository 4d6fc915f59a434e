"""The grammar of an answer, and the parsing of its list and its reason.

An answer is `{"prediction": [12, 5], "reason": "The person goes there on Fridays."}`, or has the
reason first.
"""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from llm_mob_local.llm.grammar import FreeText, Grammar, JsonString, OpenText, Slot

DEFAULT_REASON_TOKENS = 64

# Unconstrained, a small model lists weekdays as its reason and never stops. With a forced subject
# and at most two commas, it writes a sentence.
_SUBJECT = "The person"
_WORDS = r"( [A-Za-z0-9]+([':-][A-Za-z0-9]+)*)+"
REASON = FreeText(pattern=rf" [a-z]+{_WORDS}(,{_WORDS}){{0,2}}", ending='."}', max_tokens=64)
NO_REASON = FreeText(pattern="", ending="\n", max_tokens=1)
# An unconstrained answer's allowance beside its reason, so that a valid one is rarely truncated.
_SPARE_TOKENS = 256
_TOKENS_PER_PLACE = 8
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_PLACE_ID = r"\d{1,18}(?![\d:%]|\.\d|\s?(?:[ap]m|minute|hour|day|time|visit|most|st|nd|rd|th)s?\b)"
_LINKING_WORD = r"(?:ids?|is|are|be|will|would|could|includes?|including|like|such as|with)\b"
_PLACE_PHRASE = re.compile(
    rf"\b(?:place|location)s?(?:[\s_:(#\[']+{_LINKING_WORD})*[\s:(#\[']*"
    rf"({_PLACE_ID}(?:(?:,? and|,? or|,) {_PLACE_ID})*)",
    re.IGNORECASE,
)


class ReasonFormat(NamedTuple):
    is_short: bool
    """Whether the reason is a sentence that matches `REASON`, instead of any JSON string."""
    max_tokens: int = DEFAULT_REASON_TOKENS

    @property
    def subject(self) -> str:
        return _SUBJECT if self.is_short else ""

    @property
    def opening(self) -> str:
        """The fixed start of an answer that has its reason first."""
        return f'{{"reason": "{self.subject}'

    def build_free_text(self, trailing_text: str) -> FreeText | JsonString:
        """`trailing_text` follows the reason's closing quote."""
        if self.is_short:
            return FreeText(REASON.pattern, f'."{trailing_text}', self.max_tokens)
        return JsonString(f'"{trailing_text}', self.max_tokens)


SHORT_REASON = ReasonFormat(is_short=True)


def build_answer_grammar(
    places: Sequence[int | str],
    top_k: int,
    reason: bool = True,
    reason_format: ReasonFormat = SHORT_REASON,
) -> Grammar:
    slots = _build_slots(min(top_k, len(places)), reason_format.subject if reason else None)
    free_text = reason_format.build_free_text("}") if reason else NO_REASON
    return Grammar(tuple(map(_format_choice, places)), slots, free_text)


def build_reason_grammar(reason_format: ReasonFormat = SHORT_REASON) -> Grammar:
    """Return the grammar of the text after `reason_format.opening`."""
    return Grammar((), (), reason_format.build_free_text(""))


def build_grammar_after_reason(written_text: str, places: Sequence[int], top_k: int) -> Grammar:
    """Return the grammar of an answer that starts with `written_text`, up to its reason's end."""
    first_slot, *other_slots = _build_slots(min(top_k, len(places)), subject=None)
    opening = f"{written_text}, {first_slot.before.removeprefix('{')}"
    return Grammar(
        tuple(map(str, places)), (first_slot._replace(before=opening), *other_slots), NO_REASON
    )


def build_unconstrained_grammar(top_k: int, reason_tokens: int) -> Grammar:
    return Grammar((), (), OpenText(_SPARE_TOKENS + _TOKENS_PER_PLACE * top_k + reason_tokens))


def _format_choice(choice: int | str) -> str:
    return json.dumps(choice, ensure_ascii=False) if isinstance(choice, str) else str(choice)


@cache
def _build_slots(count: int, subject: str | None) -> tuple[Slot, ...]:
    """`subject` is the fixed start of the reason, or None if no reason follows."""
    before = ['{"prediction": [', *[" "] * (count - 1)]
    after = [*[","] * (count - 1), "]}" if subject is None else f'], "reason": "{subject}']
    return tuple(map(Slot, before, after, strict=True))


def describe_grammar() -> str:
    """Return a serialization of the grammar, which is part of a run's prompt hash."""
    return json.dumps([_build_slots(3, _SUBJECT), REASON])


def parse_answer(text: str) -> tuple[list[int], str]:
    """Return the places and the reason, or `([], "")` if `text` is not a valid answer.

    As in the paper's code, the whole text must be one object, in JSON or as a Python literal. Its
    "prediction" is an integer or a list of them, with or without quotes. Nothing is corrected.
    """
    answer = _parse_literal(text.strip())
    if not isinstance(answer, dict) or "prediction" not in answer:
        return [], ""
    prediction, reason = answer["prediction"], answer.get("reason")
    items = prediction if isinstance(prediction, list) else [prediction]
    if not all(isinstance(item, int | str) and _INTEGER.fullmatch(str(item)) for item in items):
        return [], ""
    # An escape can produce a lone surrogate, which could not be stored as UTF-8.
    reason = reason.encode(errors="replace").decode() if isinstance(reason, str) else ""
    return [*map(int, items)], reason


def _parse_literal(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    errors = ValueError, TypeError, SyntaxError, MemoryError, RecursionError
    with suppress(*errors), warnings.catch_warnings(action="ignore"):  # of invalid escapes
        return ast.literal_eval(text)
    return None


def find_named_places(reason: str) -> set[int]:
    """Return the IDs in phrases such as "place ID 12" and "places 3, 4 and 17"."""
    return {
        int(place)
        for id_list in _PLACE_PHRASE.findall(reason)
        for place in re.findall(r"\d+", id_list)
    }


def rename_places(reason: str, names: Mapping[int, str]) -> str:
    def rename_in_phrase(phrase: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda alias: names.get(int(alias[0]), alias[0]), phrase[0])

    return _PLACE_PHRASE.sub(rename_in_phrase, reason)
