"""Pack a user's questions into as few windows as possible, and score them with a model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from random import Random
from typing import NamedTuple

from llm_mob_local.data.questions import Question, get_shared_timeline
from llm_mob_local.llm.requests import Scorer, batch_by_size, find_shared_prefixes
from llm_mob_local.methods.calibration import NEW_PLACE, Logits
from llm_mob_local.methods.rank.timeline import EncodedTimeline, TimelineEncoder

EncodedWindows = list[tuple[EncodedTimeline, list[Question]]]
"""Each window, with one question for each of its probes, in order."""


class _PackedWindow(NamedTuple):
    positions: list[int]
    """The indices of the window's stays in the user's timeline."""
    questions: dict[int, Question]
    """The questions, keyed by the number of the window's stays that precede their target."""


@dataclass(frozen=True)
class WindowEncoder:
    """Encodes one user's questions as timeline windows. `seed` selects the place aliases."""

    encoder: TimelineEncoder
    pooled_place: int | None
    seed: int = 0

    def encode(self, questions: Sequence[Question]) -> EncodedWindows:
        timeline = get_shared_timeline(questions)
        encoded_windows = []
        for positions, by_length in self._pack_questions(questions):
            last_question = by_length[len(positions)]
            rng = Random(f"{self.seed} {last_question.user_id} {positions[0]}")
            stays = [timeline[position] for position in positions]
            encoded = self.encoder.encode(
                stays, by_length, last_question.time, self.pooled_place, rng
            )
            encoded_windows.append((encoded, [by_length[length] for length in sorted(by_length)]))
        return encoded_windows

    def count_input_stays(self, questions: Sequence[Question]) -> int:
        """Count the stays that the model reads for `questions`, with shared prefixes once."""
        windows = [window.positions for window in self._pack_questions(questions)]
        repeated_count = sum(
            length * (count - 1) for count, length in find_shared_prefixes(windows)
        )
        return sum(map(len, windows)) + len(windows) - repeated_count

    def _pack_questions(self, questions: Sequence[Question]) -> list[_PackedWindow]:
        """Return the windows for `questions`, in time order.

        A question joins a later question's window if its own positions are a prefix of that
        window, and the window's next stay is its target.
        """
        timeline = get_shared_timeline(questions)
        windows: list[_PackedWindow] = []
        for question in sorted(questions, key=lambda q: (q.past.positions[-1], q.id), reverse=True):
            positions = self._select_positions(question)
            length = len(positions)
            later_positions = windows[-1].positions if windows else []
            can_join = (
                len(later_positions) > length
                and timeline[later_positions[length]].id == question.id
                and later_positions[:length] == positions
            )
            if not can_join:
                windows.append(_PackedWindow(positions, {}))
            windows[-1].questions[length] = question
        return windows[::-1]

    def _select_positions(self, question: Question) -> list[int]:
        """Drop whole strides from the start of the past until at most `span` stays remain.

        The result depends only on `question`, and not on the others that are asked with it.
        """
        positions = question.past.positions
        excess = max(0, len(positions) - self.encoder.span)
        start = ceil(excess / self.encoder.stride) * self.encoder.stride
        return [*positions[start:]]


@dataclass(frozen=True)
class TimelineScorer:
    """A `PlaceScorer` that reads the logits of the place aliases from `engine`."""

    windows: WindowEncoder
    engine: Scorer
    token_counts: Counter[str] = field(default_factory=Counter)
    """Incremented in place, under "prompt" and "cached"."""

    def score(self, users: Iterable[Sequence[Question]]) -> Iterator[dict[Question, Logits]]:
        encoded_users = map(self.windows.encode, users)
        for batch in batch_by_size(encoded_users, self.engine.batch_tokens, _count_tokens):
            result = self.engine.score([window.text for user in batch for window, _ in user])
            self.token_counts.update(prompt=result.prompt_tokens, cached=result.cached_tokens)
            logits = iter(result.logits)
            for user in batch:
                yield {
                    question: dict(zip([*places, NEW_PLACE], next(logits), strict=True))
                    for window, questions in user
                    for question, places in zip(questions, window.places, strict=True)
                }


def _count_tokens(windows: EncodedWindows) -> int:
    return sum(len(window.text.tokens) for window, _ in windows)
