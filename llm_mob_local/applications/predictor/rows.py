"""Convert answers to the rows that a predictor returns, without other users' private places."""

from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.internals import create_dataframe_from_blocks

from llm_mob_local.applications.predictor.snapshot import PlaceDetails, Snapshot, User
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import Answer, BaseMethod

type Row = dict[str, Any]

MAX_EXPLAINED_PLACES = 3
START_COLUMNS = ("start", "start_low", "start_high")
"""The likeliest start of the next stay, and the bounds of its 80% interval."""
_WITHHELD_REASON = "The first choice is left out, as it is a private place."
_DETAIL_SOURCE_COLUMNS = {
    "description": {"name", "category"},
    "latitude": {"latitude"},
    "longitude": {"longitude"},
}
_EXPLODED_DTYPES = {
    "probability": "float",
    "latitude": "float",
    "longitude": "float",
    "after": "M8[s]",
    "at": "M8[s]",
    **dict.fromkeys(START_COLUMNS, "M8[s]"),
    "timezone": "str",
    "description": "str",
}


def build_rows(
    answers: dict[Id, Answer],
    users: dict[Id, User],
    snapshot: Snapshot,
    time: pd.Timestamp | None,
    uses_other_users: bool,
) -> dict[Id, Row]:
    """Return one row for each user ID in `answers`. `users` has only those with a stay.

    If the method `uses_other_users`, the `basis` of a user with a single stay is "everyone".
    """
    predicted_places = {place for answer in answers.values() for place in answer.places}
    public_details = snapshot.get_place_details(predicted_places)
    fields = list_detail_fields(snapshot)
    min_own_stays = 2 if uses_other_users else 1
    rows = {}
    for user_id, answer in answers.items():
        user = users.get(user_id)
        stays = user.stays if user else []
        last_stays = {stay.place: stay for stay in stays}
        details: list[PlaceDetails | None] = [
            last_stays[place]._asdict() if place in last_stays else public_details[place]
            for place in answer.places
        ]
        is_visible = [entry is not None for entry in details]
        row: Row = {
            "user_id": user_id,
            "after": user.last_start if user else None,
            "at": time and time.replace(microsecond=0),
            "timezone": user.zone if user else snapshot.zone,
            "basis": "own" if len(stays) >= min_own_stays else "everyone",
            "prediction": [*compress(answer.places, is_visible)],
            "reason": answer.reason if all(is_visible[:1]) else _WITHHELD_REASON,
            "probabilities": answer.probabilities and [*compress(answer.probabilities, is_visible)],
        }
        for field in fields:
            row[f"{field}s"] = [entry.get(field) for entry in details if entry is not None]
        rows[user_id] = row
    return rows


def list_detail_fields(snapshot: Snapshot) -> list[str]:
    """Return the fields of `Stay` that describe a place, if the data has their columns."""
    columns = set(snapshot.stays.table)
    return [field for field, sources in _DETAIL_SOURCE_COLUMNS.items() if sources & columns]


def add_reasons(
    rows: dict[Id, Row], method: BaseMethod, questions: Sequence[Question], snapshot: Snapshot
) -> None:
    """Set each row's `reasons` for its first places, and make `reason` the first of them."""
    for row in rows.values():
        row["reasons"] = [row["reason"]]
    public_places = snapshot.privacy.public_places
    for question in questions:
        row = rows[question.user_id]
        places = row["prediction"][:MAX_EXPLAINED_PLACES]
        if places and (reasons := method.explain_places(question, places, public_places)):
            row["reason"] = reasons[0]
            row["reasons"] = reasons


def to_frame(rows: list[Row]) -> pd.DataFrame:
    """Build a DataFrame from blocks, as dtype inference would take a fifth of a call's time."""
    names = list(rows[0])
    blocks = [
        (_to_array([row[name] for row in rows])[None], np.array([index]))
        for index, name in enumerate(names)
    ]
    columns = pd.Index(names, dtype="object")
    frame: pd.DataFrame = create_dataframe_from_blocks(blocks, pd.RangeIndex(len(rows)), columns)
    return frame


def _to_array(values: list[Any]) -> NDArray[Any]:
    if any(isinstance(value, datetime) for value in values):
        return np.array(values, "M8[s]")
    if all(isinstance(value, int) for value in values):
        return np.array(values)
    return np.fromiter(values, object)


def explode_predictions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row per predicted place, with its `rank` and any `reason`."""
    list_columns = {"prediction": "location_id", "probabilities": "probability"}
    for field in _DETAIL_SOURCE_COLUMNS:
        if f"{field}s" in predictions:
            list_columns[f"{field}s"] = field
    table = predictions[predictions["prediction"].map(bool)].reset_index(drop=True)
    table["probabilities"] = [
        probabilities or [None] * len(places)
        for places, probabilities in zip(table["prediction"], table["probabilities"], strict=True)
    ]
    reasons = table.pop("reasons") if "reasons" in table else table["reason"].map(lambda r: [r])
    table["reason"] = [
        [*texts, *[None] * (len(places) - len(texts))]
        for places, texts in zip(table["prediction"], reasons, strict=True)
    ]
    table = table.explode([*list_columns, "reason"]).rename(columns=list_columns)
    table.insert(5, "rank", table.groupby(level=0).cumcount() + 1)
    table = table.astype({name: dtype for name, dtype in _EXPLODED_DTYPES.items() if name in table})
    for column in "user_id", "location_id":
        ids = table[column].infer_objects()
        # An unknown user's ID can be a string among integers.
        table[column] = ids.astype("str") if ids.dtype == object else ids
    return table.assign(reason=table.pop("reason").astype("str")).reset_index(drop=True)
