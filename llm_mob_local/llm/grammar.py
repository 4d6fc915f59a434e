"""The constraint that every engine decodes under: distinct picks from a set, then free text.

A pick is one selected choice. A JSON schema cannot enforce distinct picks, and a regular expression
would need a state for every subset of the choices. So a token mask constrains the picks, and
Outlines constrains the free text.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llm_mob_local.llm.tokenizer import Encoder, Tokenizer

type ChoiceTokens = Mapping[str, tuple[int, ...]]
"""The token IDs of each choice."""

_REPLACEMENT_CHARACTER = "\ufffd"
# The syntax is common to Python, Outlines, XGrammar and GBNF. A lone surrogate is excluded, because
# it cannot be encoded in UTF-8.
_HEX = "[0-9a-fA-F]"
_BMP_ESCAPE = rf"\\u([0-9a-cA-CefEF]{_HEX}|[dD][0-7]){_HEX}{_HEX}"
_SURROGATE_PAIR = rf"\\u[dD][89abAB]{_HEX}{_HEX}\\u[dD][c-fC-F]{_HEX}{_HEX}"
_JSON_CONTENT = re.compile(rf'([^"\\\x00-\x1f]|\\["\\/bfnrt]|{_BMP_ESCAPE}|{_SURROGATE_PAIR})*')


class Slot(NamedTuple):
    """The fixed text around one pick. `after` distinguishes a complete "1" from a partial "12"."""

    before: str
    after: str


class FreeText(NamedTuple):
    pattern: str
    """A regular expression that never matches the first character of `ending`."""
    ending: str
    max_tokens: int
    """After this many tokens, only `ending` may follow."""

    @property
    def regex(self) -> str:
        return self.pattern + re.escape(self.ending)

    def is_finished(self, output: str, remaining_tokens: int) -> bool:
        # Stop up to two tokens early, so that the ending never follows a comma or a space.
        return self.ending[0] in output or (remaining_tokens <= 2 and output[-1:].isalnum())

    def extract_content(self, output: str) -> str:
        """Return `output` without its ending, which may be partial or missing."""
        return output.partition(self.ending[0])[0]


class JsonString(NamedTuple):
    """The rest of any JSON string, after its opening quote.

    A token with part of a UTF-8 character decodes to U+FFFD on its own, so the regex allows it.
    """

    ending: str
    """The closing quote, and any text after it."""
    max_tokens: int

    @property
    def regex(self) -> str:
        return _JSON_CONTENT.pattern + re.escape(self.ending)

    def is_finished(self, output: str, remaining_tokens: int) -> bool:
        return '"' in output and output.startswith('"', len(_match_json_content(output)))

    def extract_content(self, output: str) -> str:
        """Return the string's JSON text, without a truncated last escape or character."""
        return _match_json_content(output).rstrip(_REPLACEMENT_CHARACTER)


class OpenText(NamedTuple):
    """Unconstrained text. It ends at a special token, at `stop` or after `max_tokens`."""

    max_tokens: int
    stop: str = ""

    @property
    def regex(self) -> None:
        return None

    @property
    def ending(self) -> str:
        return ""

    def is_finished(self, output: str, remaining_tokens: int) -> bool:
        return bool(self.stop) and self.stop in output

    def extract_content(self, output: str) -> str:
        content = output.partition(self.stop)[0] if self.stop else output
        return content.rstrip(_REPLACEMENT_CHARACTER)


def _match_json_content(output: str) -> str:
    """Return the longest prefix of `output` that is valid within a JSON string."""
    return next(_JSON_CONTENT.finditer(output))[0]


@dataclass(frozen=True, slots=True)
class Grammar:
    choices: tuple[str, ...]
    slots: tuple[Slot, ...]
    free_text: FreeText | JsonString | OpenText

    def tokenize_choices(self, tokenizer: Encoder) -> dict[Slot, ChoiceTokens]:
        """Return the token IDs of each choice in each distinct slot, with the slot's fixed text."""
        return {
            slot: {
                pick: tokenizer.encode_continuation(slot.before + pick + slot.after)
                for pick in self.choices
            }
            for slot in set(self.slots)
        }

    def count_max_tokens(self, tokenizer: Encoder) -> int:
        pick_token_count = _count_pick_tokens(self.slots, self.tokenize_choices(tokenizer))
        return pick_token_count + self.free_text.max_tokens

    def format_answer(self, picks: Sequence[str], free_text: str) -> str:
        """Return the text of a complete answer. `free_text` must exclude its ending."""
        pairs = zip(self.slots, picks, strict=True)
        picks_text = "".join(slot.before + pick + slot.after for slot, pick in pairs)
        return picks_text + free_text + self.free_text.ending


def _count_pick_tokens(slots: Sequence[Slot], tokens_by_slot: Mapping[Slot, ChoiceTokens]) -> int:
    """Return the token count of `slots` with the longest choice in each."""
    max_lengths = {slot: max(map(len, tokens.values())) for slot, tokens in tokens_by_slot.items()}
    return sum(map(max_lengths.__getitem__, slots))


class PartialAnswer:
    """An answer during decoding. Forced tokens, which have no alternative, are added eagerly."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer) -> None:
        self.grammar = grammar
        self.tokens: list[int] = []
        self.allowed_tokens: list[int] = []
        """The valid next tokens. Empty once the picks are complete and the free text begins."""
        self.is_done = False
        self._tokenizer = tokenizer
        self._tokens_by_slot = grammar.tokenize_choices(tokenizer)
        self._picks: list[str] = []
        self._remaining_tokens = self._get_available_choices()  # of each choice that still matches
        self._free_text_tokens: list[int] = []
        self._token_texts = ""  # each token decoded on its own, as the regex's automaton reads them
        self._append_forced_tokens()

    def append_token(self, token: int) -> None:
        """Append a sampled token: one of `allowed_tokens`, or one that the free text allows."""
        if self.allowed_tokens:
            self._append_pick_token(token)
            self._append_forced_tokens()
            return
        free_text = self.grammar.free_text
        self.tokens.append(token)
        if isinstance(free_text, OpenText) and token in self._tokenizer.special_ids:
            self.is_done = True
            return
        self._free_text_tokens.append(token)
        self._token_texts += self._tokenizer.decode_token(token)
        remaining_count = free_text.max_tokens - len(self._free_text_tokens)
        is_finished = free_text.is_finished(self._token_texts, remaining_count)
        self.is_done = is_finished or not remaining_count

    @property
    def remaining_choice_tokens(self) -> list[ChoiceTokens]:
        """For each unfilled slot, the tokens of each choice that are not yet in the answer."""
        if not self._remaining_tokens:
            return []
        later_slots = self.grammar.slots[len(self._picks) + 1 :]
        return [self._remaining_tokens, *map(self._tokens_by_slot.__getitem__, later_slots)]

    @property
    def max_picks_length(self) -> int:
        """The maximum number of tokens before the free text."""
        return _count_pick_tokens(self.grammar.slots, self._tokens_by_slot)

    @property
    def pick_vocabulary(self) -> list[int]:
        """The sorted token IDs that can occur in the remaining picks and their fixed text."""
        sequences = (
            tokens
            for choice_tokens in self._tokens_by_slot.values()
            for choice, tokens in choice_tokens.items()
            if choice not in self._picks
        )
        return sorted(set().union(*sequences))

    @property
    def free_text(self) -> str:
        return self._tokenizer.decode(self._free_text_tokens)

    @property
    def text(self) -> str:
        """The complete answer. A partial or missing `ending` is replaced with the full one."""
        free_text = self.grammar.free_text.extract_content(self.free_text)
        return self.grammar.format_answer(self._picks, free_text)

    def _append_forced_tokens(self) -> None:
        while len(allowed := {tokens[0] for tokens in self._remaining_tokens.values()}) == 1:
            self._append_pick_token(*allowed)
        self.allowed_tokens = sorted(allowed)

    def _append_pick_token(self, token: int) -> None:
        self.tokens.append(token)
        self._remaining_tokens = {
            choice: tokens[1:]
            for choice, tokens in self._remaining_tokens.items()
            if tokens[0] == token
        }
        # No choice's tokens are a prefix of another's, so a finished choice is the only one left.
        if () in self._remaining_tokens.values():
            self._picks += self._remaining_tokens.keys()
            self._remaining_tokens = self._get_available_choices()

    def _get_available_choices(self) -> ChoiceTokens:
        """Return the unpicked choices of the next slot. Empty if every slot is filled."""
        if len(self._picks) == len(self.grammar.slots):
            return {}
        choices = self._tokens_by_slot[self.grammar.slots[len(self._picks)]]
        return {choice: tokens for choice, tokens in choices.items() if choice not in self._picks}
