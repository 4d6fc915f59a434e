"""A bootstrap over users, vectorized across resamples.

One user's targets are strongly correlated, so a resample draws users with all their targets.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from llm_mob_local.methods.calibration import Floats

RESAMPLE_COUNT = 1000
SMALL_SAMPLE_USERS = 30  # with fewer, bootstrap percentiles alone undercover
_PLACES_PER_CHUNK = 250
_Z = ndtri(0.975)


@lru_cache(maxsize=3)  # a table's rows have the same users: on all targets and in two scopes
def draw_user_weights(user_count: int) -> Floats:
    """Return each user's multiplicity in seeded resamples, as [users, 1 + RESAMPLE_COUNT].

    Column 0 is all ones, which is the original sample.
    """
    probabilities = np.full(user_count, 1 / user_count)
    resamples = np.random.RandomState(0).multinomial(user_count, probabilities, RESAMPLE_COUNT)
    return np.column_stack([np.ones(user_count), resamples.T]).astype(np.float32, order="C")


def sum_resamples(values: Floats | None, user_codes: NDArray[Any], weights: Floats) -> Floats:
    """Sum the per-target `values` for each column of `weights`. With None, count the targets."""
    user_totals = np.bincount(user_codes, values).astype(float)
    return np.asarray(np.einsum("u,ud->d", user_totals, weights))


def sum_weighted_f1(
    truths: pd.Categorical[Any],
    predicted_codes: NDArray[Any],
    user_codes: NDArray[Any],
    weights: Floats,
) -> Floats:
    """Sum each place's F1 times its support, for each column of `weights`.

    Divided by the number of targets, this is scikit-learn's weighted F1.
    """
    is_hit = truths.codes == predicted_codes
    hit_places = np.unique(predicted_codes[is_hit])  # every other place's F1 is 0

    def count_by_place_and_user(place_codes: Any, mask: Any = True) -> Any:
        mask = (place_codes >= 0) & mask
        shape = len(truths.categories), len(weights)
        ones = np.ones(mask.sum(), np.float32)  # float32 sums are exact up to 16 million
        return csr_array((ones, (place_codes[mask], user_codes[mask])), shape)[hit_places]

    truth_counts = count_by_place_and_user(truths.codes)
    predicted_counts = count_by_place_and_user(predicted_codes)
    hit_counts = count_by_place_and_user(predicted_codes, is_hit)
    total = np.zeros(weights.shape[1])
    for start in range(0, len(hit_places), _PLACES_PER_CHUNK):
        chunk = slice(start, start + _PLACES_PER_CHUNK)
        support = truth_counts[chunk] @ weights
        predicted = predicted_counts[chunk] @ weights
        hits = hit_counts[chunk] @ weights
        f1 = np.divide(2 * hits, np.maximum(support + predicted, 1), dtype=float)
        total += np.einsum("pd,pd->d", support, f1)
    return total


def resample_median(values: Floats, user_codes: NDArray[Any], weights: Floats) -> Floats:
    """Return the median of the per-target `values` for each column of `weights`."""
    distinct_values, value_codes = np.unique(values, return_inverse=True)
    counts = csr_array((np.ones(len(values), np.float32), (value_codes, user_codes)))
    cumulative_counts = (counts @ weights).cumsum(axis=0)
    half_count = cumulative_counts[-1] / 2
    lower = distinct_values[(cumulative_counts >= half_count).argmax(axis=0)]
    upper = distinct_values[(cumulative_counts > half_count).argmax(axis=0)]
    return np.asarray((lower + upper) / 2)


def compute_percentiles(values: Floats, user_count: int) -> list[float]:
    """Return the 95% interval of the estimate `values[0]` from its resamples `values[1:]`.

    Below `SMALL_SAMPLE_USERS`, the percentiles are moved away from the estimate by Bessel's
    correction and the ratio of Student's quantile to the normal one.
    """
    percentiles = np.quantile(values[1:], [0.025, 0.975])
    if user_count < SMALL_SAMPLE_USERS:
        degrees_of_freedom = user_count - 1
        scale = stdtrit(degrees_of_freedom, 0.975) / _Z * np.sqrt(user_count / degrees_of_freedom)
        percentiles = values[0] + scale * (percentiles - values[0])
    return [*map(float, percentiles)]


def compute_interval(
    values: Floats, user_count: int, sample_count: int, is_difference: bool
) -> list[float]:
    """Return `compute_percentiles` for a score from 0 to 1, or for a difference of two.

    A few users can have equal scores by chance. So below `SMALL_SAMPLE_USERS`, a score's interval
    also contains Wilson's for independent samples.
    """
    low, high = compute_percentiles(values, user_count)
    if user_count >= SMALL_SAMPLE_USERS:
        return [low, high]
    if not is_difference:
        estimate = values[0]
        variance = sample_count * estimate * (1 - estimate)
        center = sample_count * estimate + _Z**2 / 2
        radius = _Z * np.sqrt(variance + _Z**2 / 4)
        low = min(low, (center - radius) / (sample_count + _Z**2))
        high = max(high, (center + radius) / (sample_count + _Z**2))
    return [*map(float, np.clip([low, high], -1 if is_difference else 0, 1))]
