"""Draw training questions whose prompts share most of their tokens, and build their reasons."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from random import Random

from llm_mob_local.data.examples import Example, Examples
from llm_mob_local.data.questions import Past, Question, get_shared_timeline
from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, Stay

CONTEXT_LENGTH_SPREAD = 2  # a context has up to this many stays more or fewer than --context
NEARBY_MINUTES = 60


class ExampleSampler:
    """Draws one user's examples at a time, from the stays that are not held out."""

    def __init__(self, examples: Examples) -> None:
        original, *pooled_variants = examples.build_training_timelines()
        self._window = examples.window
        self._timelines = [
            (user_id, timeline)
            for timelines in pooled_variants or [original]
            for user_id, timeline in timelines.items()
            if len(timeline) > 1
        ]

    def sample_examples(
        self, rng: Random, context_count: int, history_fraction: float = 1.0
    ) -> list[Example]:
        """Return examples with one history, of up to `history_fraction` of the window's length.

        Each of `context_count` contexts is asked at several lengths, which share their tokens.
        """
        stay_counts = [len(timeline) for _, timeline in self._timelines]
        ((user_id, timeline),) = rng.choices(self._timelines, stay_counts)
        window, stay_count = self._window, len(timeline)
        spread = CONTEXT_LENGTH_SPREAD if window.context else 0
        lengths = range(max(window.context - spread, min(1, spread)), window.context + spread + 1)

        min_history_end = max(1, stay_count // 3) if window.history else 0
        last_start = max(min_history_end, stay_count - 1 - lengths[-1])
        history_end = rng.randint(min_history_end, last_start)
        history_length = max(round(window.history * history_fraction), min(1, window.history))
        history = range(max(0, history_end - history_length), history_end)

        # As in a scored split, the context may start long after the history.
        starts = range(history_end, min(last_start, history_end + stay_count // 4) + 1)
        start_count = context_count * (1 if spread else 2 * CONTEXT_LENGTH_SPREAD + 1)
        bounds = {
            (start, min(start + length, stay_count - 1))
            for start in rng.sample(starts, min(start_count, len(starts)))
            for length in lengths
        }
        return [
            _build_example(user_id, Past(timeline, history, range(start, end)), timeline[end])
            for start, end in sorted(bounds)
        ]


def build_listed_examples(question: Question) -> list[Example]:
    """Return an example for each stay of `question.past` but the first, from those before it."""
    timeline, positions = get_shared_timeline([question]), question.past.positions
    history_length = len(question.past.history)

    def to_range(indices: Sequence[int]) -> range:
        return range(indices[0], indices[-1] + 1) if indices else range(0)

    examples = []
    for count in range(1, len(positions)):
        history = to_range(positions[: min(count, history_length)])
        past = Past(timeline, history, to_range(positions[history_length:count]))
        examples.append(_build_example(question.user_id, past, timeline[positions[count]]))
    return examples


def _build_example(user_id: Id, past: Past, stay: Stay) -> Example:
    return Example(Question(stay.id, user_id, past, stay.time), stay)


def build_reason(question: Question, place: Id) -> str:
    """Return a sentence for `place`, which is in `question.past`, that is true of that past.

    It has no counts, because a small model would imitate them without counting.
    """
    past, time = question.past, question.time
    visits = [stay for stay in past if stay.place == place]
    nearby_count = sum(
        (stay.minute - time.minute + NEARBY_MINUTES) % MINUTES_PER_DAY <= 2 * NEARBY_MINUTES
        for stay in visits
        if time
    )
    # A gap can separate the history from the context, so a pair must lie within one of them.
    pairs = [*pairwise(past.history), *pairwise(past.context)]
    if nearby_count > 1:
        return "The person has gone there at about this time more than once."
    if any((first.place, second.place) == (past[-1].place, place) for first, second in pairs):
        return "The person has gone there after the latest place before."
    if len(visits) == max(Counter(stay.place for stay in past).values()) > 1:
        return "The person visits no other place more often."
    if any(stay.place == place for stay in past.context):
        return "The person has been there recently."
    return "The person has been there before."
