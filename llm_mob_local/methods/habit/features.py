"""Habit features: for each question, one row per visited place and one for `NEW_PLACE`."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from llm_mob_local.data.questions import Question, get_shared_timeline
from llm_mob_local.data.stays import MINUTES_PER_DAY, SATURDAY, Id, Stay
from llm_mob_local.methods.calibration import NEW_PLACE
from llm_mob_local.methods.habit.city import (
    TIME_SLOT_KERNELS,
    Array,
    City,
    CityView,
    compute_time_slot,
)
from llm_mob_local.methods.habit.stay_pairs import (
    MAX_PAST_STAYS,
    StayArrays,
    StayPairs,
    compute_log1p,
    compute_similarity_weights,
)

_PAIRS_PER_BATCH = 20_000


class CandidateBatch(NamedTuple):
    """The feature rows of several questions, concatenated in order."""

    questions: Sequence[Question]
    row_counts: Array
    places: Array
    """The place ID of each row. A question's first row is `NEW_PLACE`."""
    features: Array
    feature_names: Sequence[str] = ()

    def iterate_row_slices(self) -> Iterator[tuple[Question, slice]]:
        """Yield each question with the slice of its rows."""
        ends = np.cumsum(self.row_counts).tolist()
        return zip(self.questions, map(slice, [0, *ends], ends, strict=False), strict=False)


def encode_visited_places(
    questions: Sequence[Question], pooled_place: int | None, city: City
) -> Iterator[CandidateBatch]:
    """Yield the features of `questions`, which must share one timeline."""
    stays, place_ids = _convert_timeline(get_shared_timeline(questions))
    city_view = CityView(city, questions[0].user_id)
    max_past_length = min(MAX_PAST_STAYS, max(len(question.past) for question in questions))
    batch_size = max(1, _PAIRS_PER_BATCH // max_past_length)
    for batch in batched(questions, batch_size, strict=False):
        pairs = StayPairs(stays, batch)
        yield CandidateBatch(batch, *_compute_rows(pairs, place_ids, pooled_place, city_view))


def _convert_timeline(timeline: list[Stay]) -> tuple[StayArrays, Array]:
    """Return the columns of `timeline`, and the place ID of each place code in them."""
    columns = zip(*timeline, strict=True)
    _, places, days, minutes, weekdays, durations, latitudes, longitudes, *_ = columns
    code_by_place: dict[Id, int] = {}
    codes = np.array([code_by_place.setdefault(place, len(code_by_place)) for place in places])
    starts = MINUTES_PER_DAY * np.array(days) + np.array(minutes)
    ends = starts + np.array([duration or 0 for duration in durations])
    points = _convert_to_points(latitudes, longitudes)
    stays = StayArrays(codes, starts, ends, np.array(weekdays), points)
    return stays, np.array([*code_by_place], object)


def _convert_to_points(latitudes: Sequence[float], longitudes: Sequence[float]) -> Array:
    """Return complex coordinates. Missing ones are forward-filled, and are 0 at the start."""
    points = np.array(longitudes, float) + 1j * np.array(latitudes, float)
    source_indices = np.maximum.accumulate(np.where(np.isnan(points), 0, np.arange(len(points))))
    filled = points[source_indices]
    return np.asarray(np.where(np.isnan(filled), 0, filled))


def _compute_log_distances(points: Array, other_points: Array) -> Array:
    return np.asarray(np.log(np.abs(points - other_points) + 1e-4))


class _RowIndex:
    """The mapping from pairs to feature rows, which are sorted by question and then by place."""

    def __init__(self, pairs: StayPairs, place_ids: Array) -> None:
        distinct_codes, place_indices = np.unique(pairs.places, return_inverse=True)
        self.candidate_ids = np.array([NEW_PLACE, *place_ids[distinct_codes].tolist()], object)
        width = len(self.candidate_ids)
        _, first_visits = np.unique(
            pairs.question_indices * width + place_indices, return_index=True
        )
        # A first visit counts for its place, and again for `NEW_PLACE`, which is candidate 0.
        pair_indices = np.concatenate([np.arange(len(place_indices)), np.sort(first_visits)])
        candidates = np.pad(place_indices + 1, (0, len(first_visits)))
        keys = pairs.question_indices[pair_indices] * width + candidates
        row_keys, self.row_by_pair = np.unique(keys, return_inverse=True)
        self.question_indices, self.candidate_indices = divmod(row_keys, width)
        ones = np.ones(len(pair_indices), np.float32)
        self.matrix = csr_array((ones, (self.row_by_pair, pair_indices)))
        """[rows, pairs]: 1 where the pair's stay counts for the row."""
        self.first_visits = self.matrix.indices[self.matrix.indptr[:-1]]
        self.last_visits = self.matrix.indices[self.matrix.indptr[1:] - 1]


def _compute_rows(
    pairs: StayPairs, place_ids: Array, pooled_place: int | None, city_view: CityView
) -> tuple[Array, Array, Array, list[str]]:
    """Return the `row_counts`, `places`, `features` and `feature_names` of a `CandidateBatch`.

    `attribution` groups the columns by their names. Saved weights depend on their order.
    """
    rows = _RowIndex(pairs, place_ids)
    questions, first_visits, last_visits = (
        rows.question_indices,
        rows.first_visits,
        rows.last_visits,
    )
    row_counts = np.bincount(questions)
    places = rows.candidate_ids[rows.candidate_indices]
    is_new_place = rows.candidate_indices == 0

    kernels = compute_similarity_weights(pairs)
    weights = rows.matrix @ np.array([*kernels.values()], np.float32).T
    visited_weights = np.where(is_new_place[:, None], 0, weights)
    totals = np.add.reduceat(visited_weights, row_counts.cumsum() - row_counts)[questions]
    previous_points = pairs.get_previous(pairs.points)
    log_gaps = compute_log1p(pairs.starts - pairs.get_previous(pairs.ends))
    log_durations = compute_log1p(pairs.ends - pairs.starts)
    log_steps = _compute_log_distances(pairs.points, previous_points)
    pair_values = np.array([log_gaps, log_gaps**2, log_durations, log_steps], np.float32).T
    means = rows.matrix @ pair_values / weights[:, :1]

    target_starts = pairs.target_starts[questions]
    target_weekdays = pairs.target_weekdays[questions]
    last_stays = pairs.last_indices[questions]
    last_place_rows = rows.row_by_pair[last_stays]
    target_log_gaps = compute_log1p(target_starts - pairs.ends[last_stays])
    points = pairs.points[last_visits]
    angles = target_starts * (2 * np.pi / MINUTES_PER_DAY)
    features = {
        "is new place": is_new_place,
        "is pooled place": places == pooled_place,
        **{f"last visited {age} stays ago": pairs.ages[last_visits] == age for age in range(3)},
        "stays since last visit": compute_log1p(pairs.ages[last_visits]),
        "stays since first visit": compute_log1p(pairs.ages[first_visits]),
        "minutes since last visit": compute_log1p(target_starts - pairs.starts[last_visits]),
        "minutes since first visit": compute_log1p(target_starts - pairs.starts[first_visits]),
        "distance from last stay": _compute_log_distances(points, pairs.points[last_stays]),
        "distance from second last": _compute_log_distances(points, previous_points[last_stays]),
        "duration of last visit": log_durations[last_visits],
        "deviation from mean gap": np.abs(means[:, 0] - target_log_gaps),
        **_compute_population_features(
            city_view,
            rows.candidate_ids,
            rows.candidate_indices,
            rows.candidate_indices[last_place_rows],
            compute_time_slot(target_starts % MINUTES_PER_DAY, target_weekdays),
        ),
        # The remaining features are constant across a question's rows.
        **{f"time of day, sine {harmonic}": np.sin(harmonic * angles) for harmonic in (1, 2)},
        **{f"time of day, cosine {harmonic}": np.cos(harmonic * angles) for harmonic in (1, 2)},
        "is weekend": target_weekdays >= SATURDAY,
        "gap after last stay": target_log_gaps,
        "gap before last stay": log_gaps[last_stays],
        "duration of last stay": log_durations[last_stays],
        "distance of last step": log_steps[last_stays],
        "last place is pooled": place_ids[pairs.places[last_stays]] == pooled_place,
        "visits to last place": compute_log1p(weights[last_place_rows, 0]),
        "stay count": compute_log1p(pairs.stay_counts[questions]),
        "place count": compute_log1p(row_counts[questions]),
    }
    other_features = np.array([*features.values()], np.float32).T
    shares = np.sqrt(weights / (totals + 0.1))
    columns = [np.log(weights + 0.02), shares, means, other_features]
    mean_names = ["mean gap", "mean squared gap", "mean duration", "mean step"]
    names = [*kernels, *kernels, *mean_names, *features]
    return row_counts, places, np.hstack(columns, dtype="f4"), names


def _compute_population_features(
    city_view: CityView, place_ids: Array, places: Array, origins: Array, slots: Array
) -> dict[str, Array]:
    """Return each row's features from other users' stays.

    `places` and `origins` index `place_ids`, and give each row's place and its user's last place.
    """
    codes = city_view.city.encode_places(place_ids)
    visits = city_view.visits[codes]
    visitors = city_view.visitors[codes]
    distinct_origins, origin_indices = np.unique(origins, return_inverse=True)
    by_origin = [city_view.count_transitions(code)[codes] for code in codes[distinct_origins]]
    transitions = np.array(by_origin)[origin_indices, places]
    kernel = TIME_SLOT_KERNELS["at this hour"] * TIME_SLOT_KERNELS["on this kind of day"]
    slot_shares = (city_view.count_slot_visits(codes) @ kernel + 0.3) / (visits[:, None] + 5)
    return {
        "visitors": compute_log1p(visitors)[places],
        "visits per visitor": np.log((visits + 1) / (visitors + 1))[places],
        "repeat visitor share": ((city_view.repeat_visitors[codes] + 0.3) / (visitors + 1))[places],
        "visit share in time slot": np.log(slot_shares[places, slots]),
        "transitions from last place": compute_log1p(transitions),
        "transitions per origin visitor": np.log((transitions + 0.05) / (visitors[origins] + 2)),
    }
