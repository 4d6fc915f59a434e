"""Pairs of a question and a stay of its past, and kernels that weight each pair by similarity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import MINUTES_PER_DAY, SATURDAY
from llm_mob_local.methods.habit.city import Array

MAX_PAST_STAYS = 1000  # a place whose last visit is older ranks last


class StayArrays(NamedTuple):
    """The columns of one timeline. Times are in minutes, and points are complex coordinates."""

    places: Array
    starts: Array
    ends: Array
    weekdays: Array
    points: Array


class StayPairs:
    """One entry per question and past stay, grouped by question, with the oldest stay first."""

    def __init__(self, stays: StayArrays, questions: Sequence[Question]) -> None:
        positions = [question.past.positions[-MAX_PAST_STAYS:] for question in questions]
        self.stay_counts = np.array([*map(len, positions)])
        rows = np.concatenate(positions)
        self.places = stays.places[rows]
        self.starts = stays.starts[rows]
        self.ends = stays.ends[rows]
        self.weekdays = stays.weekdays[rows]
        self.points = stays.points[rows]

        indices = np.arange(len(rows))
        self.question_indices = np.repeat(np.arange(len(questions)), self.stay_counts)
        self.last_indices = self.stay_counts.cumsum() - 1
        self.ages = self.repeat_per_pair(self.last_indices) - indices
        """The number of later stays in the same past."""
        self.offsets = self.repeat_per_pair(self.stay_counts - 1) - self.ages
        """The number of earlier stays in the same past."""
        self._lagged_indices = {
            lag: np.where(self.offsets >= lag, indices - lag, indices) for lag in (1, 2)
        }

        # A target without a time is assumed to start when the last stay ends.
        known_starts = [question.time.start for question in questions if question.time]
        self.target_starts = (
            np.array(known_starts) if known_starts else self.ends[self.last_indices]
        )
        day_zero_weekdays = (self.weekdays - self.starts // MINUTES_PER_DAY)[self.last_indices]
        self.target_weekdays = (day_zero_weekdays + self.target_starts // MINUTES_PER_DAY) % 7

    def repeat_per_pair(self, question_values: Array) -> Array:
        return np.repeat(question_values, self.stay_counts)

    def get_last(self, values: Array) -> Array:
        """For each pair, return the value of its question's last stay."""
        return self.repeat_per_pair(values[self.last_indices])

    def get_previous(self, values: Array, lag: int = 1) -> Array:
        """For each pair, return the value `lag` stays earlier, or its own if there is none."""
        return np.asarray(values[self._lagged_indices[lag]])


def compute_log1p(values: Array) -> Array:
    """Return log(1 + max(values, 0)) in float32."""
    return np.asarray(np.log1p(np.maximum(values, 0), dtype=np.float32))


def compute_similarity_weights(pairs: StayPairs) -> dict[str, Array]:
    """Return, for each kernel, a weight per pair that is high if the stay resembles the target.

    The keys are only labels. Saved weights depend on the order of the values.
    """
    target_starts = pairs.repeat_per_pair(pairs.target_starts)
    target_weekdays = pairs.repeat_per_pair(pairs.target_weekdays)
    age_days = (target_starts - pairs.starts) / MINUTES_PER_DAY
    fast_decay = _compute_exponential_decay(age_days, 10)
    slow_decay = 1 / np.sqrt(1 + pairs.ages / 20, dtype=np.float32)

    time_differences = _wrap_minutes(pairs.starts - target_starts)
    same_minute = _compute_gaussian_kernel(time_differences, 15)
    same_hour = _compute_gaussian_kernel(time_differences, 50)
    same_period = _compute_gaussian_kernel(time_differences, 150)
    is_same_weekday = pairs.weekdays == target_weekdays
    is_same_day_type = (pairs.weekdays >= SATURDAY) == (target_weekdays >= SATURDAY)

    last_places = pairs.get_last(pairs.places)
    origins = pairs.get_previous(pairs.places)
    second_origins = pairs.get_previous(pairs.places, 2)
    follows_last = (origins == last_places) & (pairs.offsets >= 1)
    is_two_after_second_last = (second_origins == pairs.get_last(origins)) & (pairs.offsets >= 2)
    is_two_after_last = (second_origins == last_places) & (pairs.offsets >= 2)
    precedes_last = (np.roll(pairs.places, -1) == last_places) & (pairs.ages >= 1)

    next_gap_hours = np.where(pairs.ages >= 1, np.roll(pairs.starts, -1) - pairs.ends, 0) / 60
    departures = pairs.get_previous(pairs.ends)
    target_departures = pairs.get_last(pairs.ends)
    log_gaps = compute_log1p(pairs.starts - departures)
    gap_differences = log_gaps - compute_log1p(target_starts - target_departures)
    same_gap = _compute_gaussian_kernel(gap_differences, 0.3)
    similar_gap = _compute_gaussian_kernel(gap_differences, 1)
    similar_departure = _compute_gaussian_kernel(_wrap_minutes(departures - target_departures), 60)
    log_durations = compute_log1p(pairs.ends - pairs.starts)
    duration_differences = pairs.get_previous(log_durations) - pairs.get_last(log_durations)
    similar_duration = _compute_gaussian_kernel(duration_differences, 0.5)
    distances = np.abs(pairs.points - pairs.get_last(pairs.points))
    mean_distances = np.bincount(pairs.question_indices, distances) / pairs.stay_counts + 1e-9
    origin_distances = pairs.get_previous(distances) / pairs.repeat_per_pair(mean_distances)
    nearby_origin = _compute_exponential_decay(origin_distances, 0.2)

    hour = slow_decay * same_hour
    transition = _apply_mask(follows_last, slow_decay)
    return {
        "uniform": np.ones(len(age_days), np.float32),
        **{f"decay, {n} stays": _compute_exponential_decay(pairs.ages, n) for n in (3, 12, 50)},
        **{f"decay, {n} days": _compute_exponential_decay(age_days, n) for n in (0.3, 2, 10, 45)},
        "same date": pairs.starts // MINUTES_PER_DAY == target_starts // MINUTES_PER_DAY,
        "minute": slow_decay * same_minute,
        "hour": hour,
        "period": slow_decay * same_period,
        "weekday": _apply_mask(is_same_weekday, slow_decay),
        "day type": _apply_mask(is_same_day_type, slow_decay),
        "same gap": slow_decay * same_gap,
        "similar gap": slow_decay * similar_gap,
        "transition": transition,
        "two after the second last place": _apply_mask(is_two_after_second_last, slow_decay),
        "two after the last place": _apply_mask(is_two_after_last, slow_decay),
        "reverse transition": _apply_mask(precedes_last, slow_decay),
        "recent, hour, day type": fast_decay * _apply_mask(is_same_day_type, same_hour),
        "recent, period": fast_decay * same_period,
        "recent, transition": _apply_mask(follows_last, fast_decay),
        "recent, similar gap": fast_decay * similar_gap,
        "recent, transition, similar gap": fast_decay * _apply_mask(follows_last, similar_gap),
        "hour, weekday": _apply_mask(is_same_weekday, hour),
        "hour, day type": _apply_mask(is_same_day_type, hour),
        "hour, similar gap": hour * similar_gap,
        "hour, similar departure": hour * similar_departure,
        "transition, period": transition * same_period,
        "transition, same gap": transition * same_gap,
        "transition, similar gap": transition * similar_gap,
        "second-order transition": _apply_mask(is_two_after_second_last, transition),
        "transition, similar duration": transition * similar_duration,
        "transition, similar gap, period": transition * similar_gap * same_period,
        "period, weekday": _apply_mask(is_same_weekday, slow_decay * same_period),
        "reverse transition, same gap": _apply_mask(precedes_last, slow_decay) * same_gap,
        "nearby origin, similar gap": slow_decay * nearby_origin * similar_gap,
        "similar departure": slow_decay * similar_departure,
        **{f"next gap over {n} h": _apply_mask(next_gap_hours > n, slow_decay) for n in (6, 20)},
        "transition, next gap over 6 h": _apply_mask(next_gap_hours > 6, transition),
        "period, next gap over 6 h": _apply_mask(next_gap_hours > 6, slow_decay * same_period),
    }


def _compute_gaussian_kernel(differences: Array, bandwidth: float) -> Array:
    squares = np.square(differences / bandwidth, dtype=np.float32)
    return np.asarray(np.exp(-np.minimum(squares / 2, 20)))


def _compute_exponential_decay(values: Array, scale: float) -> Array:
    return np.exp(-np.minimum(values / scale, 20), dtype=np.float32)


def _wrap_minutes(minutes: Array) -> Array:
    """Wrap time differences into the range [-12 h, 12 h)."""
    return np.asarray(
        (minutes + MINUTES_PER_DAY // 2) % MINUTES_PER_DAY - MINUTES_PER_DAY // 2, np.float32
    )


def _apply_mask(mask: Array, weights: Array) -> Array:
    return np.where(mask, weights, np.float32(0))
