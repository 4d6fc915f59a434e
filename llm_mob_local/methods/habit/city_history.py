"""Snapshots of `City` over time, so that a question reads only stays that precede its target.

Later stays would leak a companion's next visit into a training example. The network would learn to
rely on that signal, which no scored question has.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from llm_mob_local.data.questions import Question, group_by_key
from llm_mob_local.data.table import UTC_START
from llm_mob_local.methods.habit.city import City
from llm_mob_local.methods.habit.features import CandidateBatch

PERIOD_COUNT = 8

type CityEncoder = Callable[[Sequence[Question], City], Iterable[CandidateBatch]]


class CityHistory:
    """The fitted stays in periods of equal size. An example reads the periods before its own.

    A question about a later stay reads `latest`, and so does every question without dates.
    """

    def __init__(self, stays: pd.DataFrame, fit_starts: pd.Series[Any] | None) -> None:
        """`fit_starts` is the UTC start of every fitted stay, indexed by stay ID."""
        self.latest = City(stays)
        self._cities: list[City] = []
        self._period_by_stay_id = pd.Series(dtype=int)
        if fit_starts is not None and len(fit_starts):
            cutoffs = fit_starts.quantile(np.arange(PERIOD_COUNT) / PERIOD_COUNT, "higher")
            self._cities = [City(stays[stays[UTC_START] < cutoff]) for cutoff in cutoffs]
            periods = cutoffs.searchsorted(fit_starts, "right") - 1
            self._period_by_stay_id = pd.Series(periods, fit_starts.index)

    def encode_questions(
        self, encode: CityEncoder, questions: Sequence[Question]
    ) -> Iterator[CandidateBatch]:
        """Call `encode` for each group of one user's `questions` that read the same city."""
        for city, group in group_by_key(questions, self._get_city).items():
            yield from encode(group, city)

    def _get_city(self, question: Question) -> City:
        period = self._period_by_stay_id.get(question.id) if self._cities else None
        return self.latest if period is None else self._cities[period]
