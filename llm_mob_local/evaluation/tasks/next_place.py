"""The predictions and the ranks of `--task next-place`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import Target
from llm_mob_local.methods.base import Answer

_UNKNOWN_COUNT = -1
_COLUMN_DTYPES = {
    "id": int,
    "user": object,
    "truth": object,
    "earlier_stays": np.int32,
    "earlier_visits": np.int32,
    "rank": np.int32,
    "first": object,
    "probability": float,
    "rank_without_model": np.int32,
    "first_without_model": object,
    "reason": object,
}


class Prediction(Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of `predictions.jsonl`."""

    sample_id: int
    user_id: Id
    truth: Id
    prediction: list[Id]
    """Places, most likely first. An empty list counts as a miss."""
    reason: str
    probabilities: list[float] | None = None
    """One for each place in `prediction`."""
    without_model: list[Id] | None = None
    """For `blend`, the ranking without the language model."""
    text: str | None = None
    """For `generate`, the model's raw output."""
    thinking: str | None = None
    """For `generate` with `thinking_tokens`, the model's thought before `text`."""
    candidates: list[Id] | None = None
    """With --candidates, all the places that the prompt showed."""
    first_shown: Id | None = None
    """For a generated answer, the place that its prompt shows first."""
    unlisted: list[Id] | None = None
    """The places in `prediction` that the prompt does not show, if there are any."""
    earlier_stays: int = _UNKNOWN_COUNT
    """The number of the user's stays before the target."""
    earlier_visits: int = _UNKNOWN_COUNT
    """The number of those stays at the true place."""

    @classmethod
    def from_answer(cls, target: Target, answer: Answer) -> Prediction:
        return cls(
            sample_id=target.id,
            user_id=target.user_id,
            truth=target.place,
            prediction=answer.places,
            reason=answer.reason,
            probabilities=answer.probabilities,
            without_model=answer.without_model,
            text=answer.text,
            thinking=answer.thinking,
            candidates=answer.candidates,
            first_shown=answer.first_shown,
            unlisted=answer.unlisted,
            earlier_stays=target.position,
            earlier_visits=target.earlier_visits,
        )


def tabulate_predictions(
    predictions: Iterable[Prediction], include_reasons: bool = False
) -> pd.DataFrame:
    """Reduce `predictions` to the columns that scoring needs, with a row per sorted sample ID."""

    def get_rank_and_first(places: list[Id] | None, truth: Id) -> tuple[int, Id | None]:
        """Return the 1-based rank of `truth` (0 for a miss), and the top-ranked place."""
        if not places:
            return 0, None
        rank = places.index(truth) + 1 if truth in places else 0
        return rank, places[0]

    def to_record(prediction: Prediction) -> tuple[Any, ...]:
        return (
            prediction.sample_id,
            prediction.user_id,
            prediction.truth,
            prediction.earlier_stays,
            prediction.earlier_visits,
            *get_rank_and_first(prediction.prediction, prediction.truth),
            prediction.probabilities[0] if prediction.probabilities else np.nan,
            *get_rank_and_first(prediction.without_model, prediction.truth),
            include_reasons and prediction.reason,
        )

    records = np.fromiter(map(to_record, predictions), [*_COLUMN_DTYPES.items()])
    rows = pd.DataFrame({name: _categorize_objects(records[name]) for name in _COLUMN_DTYPES})
    return rows.drop_duplicates("id").sort_values("id", ignore_index=True)


def _categorize_objects(values: Any) -> Any:
    return pd.Categorical(pd.Series(values, dtype=object)) if values.dtype == object else values
