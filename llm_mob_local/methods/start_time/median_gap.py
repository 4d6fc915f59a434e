"""`median-gap`: the median and the quantiles of the user's earlier gaps."""

from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from statistics import median

from llm_mob_local.data.questions import Question, get_shared_timeline, group_by_user
from llm_mob_local.data.stays import MINUTES_PER_DAY, compute_start_gap
from llm_mob_local.methods.base import BaseMethod, MethodSettings
from llm_mob_local.methods.start_time.answer import QUANTILE_LEVELS, StartAnswer


class MedianGap(BaseMethod[StartAnswer]):
    name = "median-gap"
    summary = "Predicts the median of the user's earlier gaps between stays."
    Settings = MethodSettings
    unused_options = frozenset({"top_k"})

    def predict(self, questions: Sequence[Question]) -> Iterator[StartAnswer]:
        for user_questions in group_by_user(questions):
            timeline = get_shared_timeline(user_questions)
            sorted_gaps: list[int] = []
            for question in sorted(user_questions, key=lambda question: len(question.past)):
                for stay, next_stay in pairwise(timeline[len(sorted_gaps) : len(question.past)]):
                    insort(sorted_gaps, compute_start_gap(stay, next_stay))
                yield _summarize_gaps(question, sorted_gaps)


def _summarize_gaps(question: Question, sorted_gaps: list[int]) -> StartAnswer:
    """Use the gaps above `question.elapsed`. If there are none, every gap starts anew from then."""
    elapsed = question.elapsed
    gaps = sorted_gaps[bisect_right(sorted_gaps, elapsed) :] if elapsed else sorted_gaps
    gaps = gaps or [elapsed + gap for gap in sorted_gaps or [MINUTES_PER_DAY]]
    quantiles = [gaps[ceil(level * len(gaps)) - 1] for level in QUANTILE_LEVELS]
    return StartAnswer(question.id, round(median(gaps)), quantiles)
