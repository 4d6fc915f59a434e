"""Encode a timeline with a few tokens per stay, in a configurable vocabulary."""

from collections.abc import Container, Sequence
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple, Self

import yaml
from pydantic import AfterValidator, BaseModel, Field, PositiveInt, ValidationError, model_validator

from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, StartTime, Stay
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.requests import MAX_PROBE_TOKENS, Probe, ProbedText
from llm_mob_local.llm.tokenizer import Tokenizer
from llm_mob_local.storage.files import BUNDLED_DIRECTORY, read_yaml

MIN_ALIASES = 10
DESCRIPTION_TOKENS = 8  # with its brackets


def _check_word_boundary(word: str) -> str:
    if word[:1].isalpha():
        raise ValueError(f"{word!r} would run into the word before it: begin it with a space")
    return word


Word = Annotated[str, AfterValidator(_check_word_boundary)]


class TimelineVocabulary(BaseModel, frozen=True, extra="forbid"):
    opening: Annotated[str, Field(min_length=1)]
    weekdays: Annotated[list[Word], Field(min_length=7, max_length=7)]
    """Written when the day changes."""
    gaps: dict[PositiveInt, Word]
    """The word for a gap of under so many minutes since the stay before. Longer gaps have none."""
    times: Annotated[list[Word], Field(min_length=1)]
    """For equal parts of the day, from midnight."""
    aliases: list[str]
    """Groups of names for places, with spaces between them. One is used up before the next."""
    pooled: Annotated[Word, Field(min_length=1)]
    new: Annotated[Word, Field(min_length=1)]
    """Never written. Its logit is the score of an unvisited place."""
    span: PositiveInt
    """The maximum number of stays before a target."""
    stride: PositiveInt
    """The number of stays by which a full window advances."""

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.stride > self.span:
            raise ValueError("stride must not be more than span")
        return self


def read_vocabulary(path: Path | None) -> TimelineVocabulary:
    try:
        return TimelineVocabulary.model_validate(
            read_yaml(path or BUNDLED_DIRECTORY / "prompts" / "timeline.yaml")
        )
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise UserError(
            f"Cannot use {path} as a timeline's vocabulary ({summarize_error(error)}). "
            "Start from a copy of prompts/timeline.yaml."
        ) from error


class EncodedTimeline(NamedTuple):
    text: ProbedText
    places: list[list[Id]]
    """The place of each token of each probe. A probe's last token is for an unvisited place."""


class TimelineEncoder:
    """A vocabulary tokenized for one model, with `span` reduced to fit its context length."""

    def __init__(
        self,
        vocabulary: TimelineVocabulary,
        tokenizer: Tokenizer,
        context_length: float,
        described: bool = False,
    ) -> None:
        """With `described`, each stay's token budget includes a description."""

        def encode_words(words: Sequence[str]) -> list[list[int]]:
            return [list(tokenizer.encode_continuation(word)) for word in words]

        self._tokenizer = tokenizer
        self._opening = tokenizer.encode_document(vocabulary.opening)
        self._weekdays, self._times = (
            encode_words(vocabulary.weekdays),
            encode_words(vocabulary.times),
        )
        self._gaps = sorted(
            zip(vocabulary.gaps, encode_words([*vocabulary.gaps.values()]), strict=True)
        )

        # A name must be one token, to have one logit. A longer name is cut to its last.
        names = [[vocabulary.new], [vocabulary.pooled]]
        names += [[f" {name}" for name in group.split()] for group in vocabulary.aliases]
        group_by_token: dict[int, int] = {}
        for group, words in enumerate(names):
            for *_, token in encode_words(words):
                group_by_token.setdefault(token, group)
        if len(group_by_token) < MIN_ALIASES + 2:
            raise UserError(
                f"The vocabulary's aliases come to fewer than {MIN_ALIASES} different tokens for "
                "this model. Give it more."
            )
        (self._new, _), (self._pooled, _), *self._aliases = [*group_by_token.items()][
            :MAX_PROBE_TOKENS
        ]

        fields = self._weekdays, self._times, [word for _, word in self._gaps]
        tokens_per_stay = 1 + sum(max(map(len, words), default=0) for words in fields)
        tokens_per_stay += DESCRIPTION_TOKENS if described else 0
        self.span = int(
            min(vocabulary.span, (context_length - len(self._opening)) / tokens_per_stay - 1)
        )
        if self.span < 1:
            raise UserError(
                f"One stay needs {tokens_per_stay} tokens after an opening of "
                f"{len(self._opening)}, and the model's context has {context_length}. Shorten the "
                "words in --template."
            )
        self.stride = max(1, vocabulary.stride * self.span // vocabulary.span)
        self.longest = len(self._opening) + (self.span + 1) * tokens_per_stay

    def encode(
        self,
        stays: Sequence[Stay],
        probed_indices: Container[int],
        next_time: StartTime | None,
        pooled: int | None,
        rng: Random,
    ) -> EncodedTimeline:
        """Encode `stays`, with a probe before each place in `probed_indices` and the next place.

        A stay's time precedes its place if `next_time` is given, and otherwise follows it. On its
        first visit, a place gets a random free alias, or that of the least recently visited place,
        followed by its description.
        """
        tokens, probes, places = list(self._opening), [], []
        free_aliases = [
            token for token, _ in sorted(self._aliases, key=lambda a: rng.random() - a[1])
        ]
        aliases: dict[Id, int] = {}  # ordered from least to most recently visited

        def add_probe() -> None:
            probes.append(Probe(len(tokens), [*aliases.values(), self._new]))
            places.append(list(aliases))

        for index, stay in enumerate(stays):
            time_tokens = self._encode_time(stay, stays[index - 1] if index else None)
            tokens += time_tokens if next_time else []
            if index in probed_indices:
                add_probe()
            description = [] if stay.place in aliases else self._encode_description(stay)
            if stay.place == pooled:
                aliases[stay.place] = aliases.pop(stay.place, self._pooled)
            elif stay.place in aliases:
                aliases[stay.place] = aliases.pop(stay.place)
            else:
                least_recent_places = (place for place in aliases if place != pooled)
                aliases[stay.place] = (
                    free_aliases.pop() if free_aliases else aliases.pop(next(least_recent_places))
                )
            tokens += [aliases[stay.place], *description, *([] if next_time else time_tokens)]
        tokens += self._encode_time(next_time, stays[-1]) if next_time else []
        add_probe()
        return EncodedTimeline(ProbedText(tokens, probes), places)

    def _encode_description(self, stay: Stay) -> list[int]:
        if not stay.description:
            return []
        closing = self._tokenizer.encode_continuation(")")
        text = self._tokenizer.encode_continuation(f" ({stay.description}")
        return [*text[: DESCRIPTION_TOKENS - len(closing)], *closing]

    def _encode_time(self, stay: Stay | StartTime, previous: Stay | None) -> list[int]:
        weekday = [] if previous and previous.day == stay.day else self._weekdays[stay.weekday]
        gaps = (word for end, word in self._gaps if previous and stay.start - previous.end < end)
        return [
            *weekday,
            *next(gaps, []),
            *self._times[stay.minute * len(self._times) // MINUTES_PER_DAY],
        ]
