"""Encode stays as tensors. Every vocabulary and scale comes from the training split alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Stay
from llm_mob_local.data.table import COORDINATES

MAX_PLACES = 20_000
UNKNOWN = 0
"""The code of a value that is not in the training split. Other codes start at 1."""
MAX_DURATION_CODE = 96  # half hours


class EncodedStays(NamedTuple):
    codes: dict[str, Tensor]  # each [stays]
    days: Tensor  # [stays]
    positions: Tensor
    """[stays, 2]: standardised, and NaN where a stay has none."""


class Batch(NamedTuple):
    """Windows of stays, oldest first and padded at the end."""

    users: Tensor  # [windows]
    lengths: Tensor  # [windows]
    codes: dict[str, Tensor]  # each [windows, stays]
    days: Tensor  # [windows, stays]
    positions: Tensor  # [windows, stays, 2]


class Windows(NamedTuple):
    """All windows of a data set, as row indices into one table of encoded stays."""

    users: Tensor
    lengths: Tensor
    rows: Tensor
    """[windows, stays]: each stay's row in `stays`."""
    stays: EncodedStays

    def get_batch(self, indices: Tensor | slice, device: str) -> Batch:
        lengths, (codes, days, positions) = self.lengths[indices], self.stays
        rows = self.rows[indices, : int(lengths.max())]
        return Batch(
            self.users[indices].to(device),
            lengths.to(device),
            {name: values[rows].to(device) for name, values in codes.items()},
            days[rows].to(device),
            positions[rows].nan_to_num().to(device),
        )


class Encoding:
    def __init__(self, training: pd.DataFrame) -> None:
        """`training` is the training split's rows of the table of stays."""
        self.users = _build_vocabulary(training["user_id"])
        self.places = _build_vocabulary(training["location_id"])[:MAX_PLACES]
        self.visits = (
            _encode_values(self.users, training["user_id"]),
            _encode_values(self.places, training["location_id"]),
        )
        self.code_counts = {"place": len(self.places) + 1, "hour": 24, "quarter": 4, "weekday": 7}
        """The number of codes of each field."""
        if "duration" in training:
            self.code_counts["duration"] = MAX_DURATION_CODE + 1
        if "category" in training:
            self._categories = _build_vocabulary(training["category"])
            self.code_counts["category"] = len(self._categories) + 1
        positions = training.reindex(columns=COORDINATES).astype(float)
        self._mean, self._deviation = positions.mean(), positions.std().clip(lower=1e-6)
        self.has_coordinates = bool(self._deviation.notna().any())

    def encode(self, stays: Sequence[Stay]) -> EncodedStays:
        table = pd.DataFrame(stays, columns=Stay._fields)
        codes = {
            "place": _encode_values(self.places, table["place"]),
            "hour": _to_long_tensor(table["minute"] // 60),
            "quarter": _to_long_tensor(table["minute"] % 60 // 15),
            "weekday": _to_long_tensor(table["weekday"]),
        }
        if "duration" in self.code_counts:
            codes["duration"] = _to_long_tensor(
                (table["duration"] // 30).clip(0, MAX_DURATION_CODE)
            )
        if "category" in self.code_counts:
            codes["category"] = _encode_values(self._categories, table["category"])
        scaled = (table[COORDINATES].astype(float) - self._mean) / self._deviation
        positions = torch.tensor(scaled.clip(-10, 10).to_numpy(np.float32))
        return EncodedStays(codes, _to_long_tensor(table["day"]), positions)

    def encode_windows(self, questions: Sequence[Question]) -> Windows:
        lengths = torch.tensor([len(question.past) for question in questions])
        is_valid = torch.arange(int(lengths.max())) < lengths[:, None]
        stays = [stay for question in questions for stay in question.past]
        _, first_indices, rows = np.unique([stay.id for stay in stays], True, True)
        return Windows(
            _encode_values(self.users, [question.user_id for question in questions]),
            lengths,
            torch.zeros(is_valid.shape, dtype=torch.long).masked_scatter(
                is_valid, _to_long_tensor(rows)
            ),
            self.encode([stays[index] for index in first_indices]),
        )


def _build_vocabulary(column: pd.Series[Any]) -> pd.Index[Any]:
    """Return the distinct values of `column`, the most frequent first."""
    counts = column.astype(object).value_counts(sort=False)
    return counts.sort_values(ascending=False, kind="stable").index


def _encode_values(vocabulary: pd.Index[Any], values: Any) -> Tensor:
    return _to_long_tensor(vocabulary.get_indexer(pd.Index(values, dtype=object)) + 1)


def _to_long_tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.long)
