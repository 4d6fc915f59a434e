"""The predictions and the scores of `--task days`. A sample is one user's day."""

from collections.abc import Iterable
from itertools import batched, chain
from typing import Self

import numpy as np
import pandas as pd
from msgspec import Struct

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.sequence_metrics import (
    Array,
    compute_distances,
    compute_dtw,
    compute_geo_bleu,
)
from llm_mob_local.data.slots import SLOT_MINUTES, parse_cells
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import Target
from llm_mob_local.methods.days.answer import DayAnswer

_BATCH_DAYS = 2000


class DayPrediction(Struct, frozen=True, gc=False):
    sample_id: int
    user_id: Id
    day: int
    slots: list[int]
    """The recorded half hours, from 0 to 47."""
    truth: list[Id]
    prediction: list[Id]
    """Like `truth`, a cell for each of `slots`."""

    @classmethod
    def from_target(cls, dataset: Dataset, target: Target, answer: DayAnswer) -> Self:
        question, truth = dataset.get_day(target.user_id, target.position, target.history_end)
        slots = [time.minute // SLOT_MINUTES for time in question.slots]
        return cls(target.id, target.user_id, question.slots[0].day, slots, truth, answer.places)


def tabulate_day_scores(predictions: Iterable[DayPrediction]) -> pd.DataFrame:
    """Return a row for each prediction, with its `id`, its `user` and its value of each metric."""
    days_by_length = group_by_key(predictions, lambda day: len(day.slots))
    batches = (batched(days, _BATCH_DAYS, strict=False) for days in days_by_length.values())
    tables = [*map(_score_days, chain.from_iterable(batches))]
    return pd.concat(tables) if tables else pd.DataFrame(columns=["id"])


def _score_days(days: tuple[DayPrediction, ...]) -> pd.DataFrame:
    """Score `days`, which have equally many slots."""
    distances = compute_distances(
        _parse_sequences([day.prediction for day in days]),
        _parse_sequences([day.truth for day in days]),
    )
    columns = {
        "id": [day.sample_id for day in days],
        "user": pd.Series([day.user_id for day in days], dtype=object),
        "geo_bleu_3": compute_geo_bleu(distances, 3),
        "geo_bleu_5": compute_geo_bleu(distances, 5),
        "dtw": compute_dtw(distances),
    }
    return pd.DataFrame(columns)


def _parse_sequences(sequences: list[list[Id]]) -> Array:
    codes, cells = pd.factorize(np.array(sequences, object).ravel())
    return parse_cells(cells)[codes].reshape(len(sequences), -1, 2)
