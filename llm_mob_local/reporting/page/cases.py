"""Serialize the case browser's data: timelines, places and answers, as compressed JSON."""

import gzip
import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from llm_mob_local.data.dataset import MAX_DURATION_MINUTES, Dataset
from llm_mob_local.data.stays import MINUTES_PER_DAY, Id
from llm_mob_local.data.table import COORDINATES, describe_places
from llm_mob_local.data.targets import Target
from llm_mob_local.evaluation.breakdowns import compute_target_attributes
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.tasks.next_place import Prediction

MAX_CASES = 20_000
_MAX_RANKED_PLACES = 10


def serialize_cases(dataset: Dataset, samples: Sequence[Target], results: Sequence[Result]) -> str:
    """Return base64-encoded, gzipped JSON.

    A place is encoded as its index in `places`. Each run has one answer per element of `cases`:
    [ranking, probabilities in thousandths, reason, and the thinking if there is any], or null if
    it is for another target.
    """
    stays = dataset.stays[dataset.stays["user_id"].isin({sample.user_id for sample in samples})]
    cases = compute_target_attributes(dataset, [sample.id for sample in samples]).drop(
        columns="history"
    )
    cases = cases.assign(row=pd.Index(stays["id"]).get_indexer(cases.index)).sort_values("row")
    truths = {sample.id: sample.place for sample in samples}
    place_codes = {place: code for code, place in enumerate(stays["location_id"].unique().tolist())}
    user_codes, user_ids = pd.factorize(stays["user_id"])

    def encode_answer(prediction: Prediction) -> list[Any] | None:
        if prediction.truth != truths[prediction.sample_id]:
            return None
        ranking = [
            place_codes.setdefault(place, len(place_codes))
            for place in prediction.prediction[:_MAX_RANKED_PLACES]
        ]
        probabilities = (prediction.probabilities or ())[:_MAX_RANKED_PLACES]
        answer = [ranking, [round(1000 * value) for value in probabilities], prediction.reason]
        return [*answer, prediction.thinking] if prediction.thinking else answer

    def encode_answers(result: Result) -> list[list[Any] | None]:
        predictions = {prediction.sample_id: prediction for prediction in result.predictions}
        return [encode_answer(predictions[sample_id]) for sample_id in cases.index]

    # Encoding the answers adds to `place_codes`, so it must precede `_encode_places`.
    runs = [{"name": result.name, "answers": encode_answers(result)} for result in results]
    content = {
        "runs": runs,
        "users": [str(user_id) for user_id in user_ids],
        "stays": {
            "user": user_codes.tolist(),
            "place": stays["location_id"].astype(object).map(place_codes).tolist(),
            "start": _compute_start_minutes(dataset, stays).tolist(),
            "minutes": stays["duration"].tolist() if "duration" in stays else None,
        },
        "cases": cases.reset_index().to_dict("records"),
        "places": _encode_places(dataset, stays, list(place_codes)),
        "inDegrees": dataset.is_imported,  # FSQ's coordinates are scaled
        "maxMinutes": MAX_DURATION_MINUTES,
    }
    return b64encode(gzip.compress(json.dumps(content).encode(), 6, mtime=0)).decode()


def _compute_start_minutes(dataset: Dataset, stays: pd.DataFrame) -> Any:
    """Return each stay's start, in local minutes since the Monday of its user's first week."""
    time = stays["started_at"].dt
    day = stays["start_day"] + (time.day_of_week - stays["start_day"]) % 7
    return day * MINUTES_PER_DAY + 60 * time.hour + time.minute + dataset.local_offset_minutes


def _encode_places(dataset: Dataset, stays: pd.DataFrame, places: list[Id]) -> list[dict[str, Any]]:
    """Return each place's latest details. A position is [longitude, latitude], or None."""
    if dataset.has_descriptions:
        stays = stays.assign(description=describe_places(stays))
    columns = [*COORDINATES, "description", "category"]
    by_place = stays.groupby(stays["location_id"].astype(object), sort=False)
    table = by_place[list(stays.filter(columns))].last()
    table = table.reindex(pd.Index(places, dtype=object), columns=columns)
    records = []
    for place, latitude, longitude, description, category in table.itertuples(name=None):
        record: dict[str, Any] = {
            "id": str(place),
            "description": description if isinstance(description, str) else "",
            "category": category if isinstance(category, str) else "",
            "position": None,
        }
        if place == dataset.pooled_place:  # it represents many places, so it has no position
            record["description"] = "pooled"
        elif not np.isnan(longitude + latitude):
            record["position"] = [round(longitude, 5), round(latitude, 5)]
        records.append(record)
    return records
