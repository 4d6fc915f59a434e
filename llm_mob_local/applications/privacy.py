"""The privacy threshold that predictors and forecasts share.

A group of stays, such as those of a place or of a forecast's cell, is public if both hold:

- It has at least `min_people` users. A user with under 1/`GUEST_RATIO` as many stays as its most
  frequent user is a guest, and is not counted.
- No user has more than half of its stays, or of its minutes where durations are known.

With `min_people=1`, every group is public.
"""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError

GUEST_RATIO = 10


def check_min_people(min_people: object) -> None:
    if not isinstance(min_people, Integral) or min_people < 1:
        raise UserError(f"--min-people is {min_people!r}. Give a whole number, 1 or more.")


def find_public_groups(
    group: NDArray[Any],
    user: NDArray[Any],
    group_count: int,
    min_people: int,
    minutes: NDArray[Any] | None = None,
) -> NDArray[np.bool_]:
    """Return a mask of `group_count` groups. `group`, `user` and `minutes` have a row per stay."""
    if min_people == 1:
        return np.ones(group_count, bool)
    if not len(group):
        return np.zeros(group_count, bool)
    shape = group_count, int(user.max()) + 1
    stay_counts = csr_array((np.ones(len(group), np.int32), (group, user)), shape)
    row = np.repeat(np.arange(group_count), np.diff(stay_counts.indptr))
    is_regular = GUEST_RATIO * stay_counts.data >= _compute_row_maxima(stay_counts)[row]
    is_public = np.bincount(row[is_regular], minlength=group_count) >= min_people
    is_public &= ~_has_majority_user(stay_counts)
    if minutes is not None:
        is_public &= ~_has_majority_user(csr_array((minutes, (group, user)), shape))
    return np.asarray(is_public)


class PlacePrivacy:
    """The public places of a table of stays."""

    def __init__(self, table: pd.DataFrame, min_people: int) -> None:
        place = table["location_id"].cat.codes.to_numpy()
        user = table["user_id"].cat.codes.to_numpy()
        minutes = get_minutes(table)
        self._places = table["location_id"].cat.categories
        is_public = find_public_groups(place, user, len(self._places), min_people, minutes)
        self.public_places = frozenset[Id](self._places[is_public].tolist())

    def is_private(self, place: Id) -> bool:
        """Return False also for an ID not in the table, which only a custom method can predict."""
        return place not in self.public_places and place in self._places


def get_minutes(table: pd.DataFrame) -> NDArray[np.float32] | None:
    """Return the duration of each stay, or None for check-ins."""
    return table["duration"].to_numpy(np.float32, na_value=0) if "duration" in table else None


def _compute_row_maxima(matrix: Any) -> NDArray[Any]:
    return np.asarray(matrix.max(axis=1).toarray())


def _has_majority_user(totals: Any) -> NDArray[np.bool_]:
    """Return a mask of the rows of sparse [groups, users] `totals` where one user has over half."""
    return np.asarray(2 * _compute_row_maxima(totals) > totals.sum(axis=1))
