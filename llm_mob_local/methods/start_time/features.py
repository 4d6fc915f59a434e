"""The features of each gap bin, from the start times and places of a user's stays.

The current stay is the last one of a question's past. Each earlier stay was followed by a gap and
by a next start at some time of day. Most features are kernel density estimates of these two, with
the earlier stays weighted by their similarity to the current stay. No feature reads a duration.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY
from llm_mob_local.data.stays import MINUTES_PER_DAY, SATURDAY, Id, Stay, compute_start_gap
from llm_mob_local.methods.start_time.bins import (
    CENTERS,
    CLOCK_HORIZON,
    EDGES,
    WIDTHS,
    Array,
    find_bins,
    find_slots,
)

MAX_PAST_STAYS = 1000
_BATCH_POSITIONS = 128
_HAS_CLOCK_TIME = CENTERS < CLOCK_HORIZON
_IS_WEEKEND = np.arange(7) >= SATURDAY
_IS_SAME_DAY_TYPE = np.equal.outer(_IS_WEEKEND, _IS_WEEKEND)
_WEEKDAY_SIMILARITY = np.select([np.eye(7, dtype=bool), _IS_SAME_DAY_TYPE], [1, 0.5], 0.075)


def _normalize_rows(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _compute_gaussian(differences: Array, bandwidth: Array | float) -> Array:
    return np.asarray(np.exp(-np.minimum((differences / bandwidth) ** 2 / 2, 30)))


def _build_gap_kernel(min_bandwidth: float, relative_bandwidth: float) -> Array:
    """Return [bins, bins], where row `i` is the smoothed distribution of a gap in bin `i`."""
    bandwidths = min_bandwidth + relative_bandwidth * CENTERS[:, None]
    return _normalize_rows(WIDTHS * _compute_gaussian(CENTERS - CENTERS[:, None], bandwidths))


def _build_clock_kernel(bandwidth: float) -> Array:
    """Return [slots, slots], where row `i` is the smoothed distribution of a start in slot `i`."""
    minutes = np.arange(0, MINUTES_PER_DAY, SLOT_MINUTES)
    differences = np.abs(minutes - minutes[:, None])
    distances = np.minimum(differences, MINUTES_PER_DAY - differences)
    return _normalize_rows(_compute_gaussian(distances, bandwidth))


_NARROW_GAP_KERNEL = _build_gap_kernel(3, 0.06)
_WIDE_GAP_KERNEL = _build_gap_kernel(6, 0.25)
_NARROW_CLOCK_KERNEL = _build_clock_kernel(30)
_HOUR_CLOCK_KERNEL = _build_clock_kernel(60)
_WIDE_CLOCK_KERNEL = _build_clock_kernel(180)
# A log-logistic distribution with a median of 400 minutes.
_GAP_PRIOR = _normalize_rows(np.diff(EDGES / (EDGES + 400)))


class Timeline(NamedTuple):
    """The columns of one user's stays. Times are in minutes."""

    starts: Array
    places: Array
    previous_places: Array
    weekdays: Array
    slots: Array
    log_previous_gaps: Array
    next_gap_bins: Array
    """The label of each stay. It is a placeholder for the last stay."""

    @classmethod
    def from_stays(cls, stays: Sequence[Stay]) -> Self:
        starts = np.array([stay.start for stay in stays])
        codes: dict[Id, int] = {}
        places = np.array([codes.setdefault(stay.place, len(codes)) for stay in stays])
        gaps = list(starmap(compute_start_gap, pairwise(stays)))
        return cls(
            starts=np.maximum.accumulate(starts),  # sorted, despite changes of time zone
            places=places,
            previous_places=np.append(-1, places[:-1]),
            weekdays=np.array([stay.weekday for stay in stays]),
            slots=find_slots(starts),
            log_previous_gaps=np.log(np.append(0, gaps) + 10),
            next_gap_bins=find_bins(np.append(gaps, 0)),
        )

    def select_rows(self, rows: Array) -> Timeline:
        return Timeline(*(column[rows] for column in self))


class BinBatch(NamedTuple):
    features: Array
    """[positions, bins, features]"""
    baselines: Array
    """[positions, bins]: an untrained estimate of each bin's probability."""
    clock_densities: Array
    """[positions, slots]: the distribution of the user's earlier starts over the day."""


def encode_bins(timeline: Timeline, positions: Sequence[int]) -> Iterator[BinBatch]:
    """Encode the bins of the gap that follows each of `positions`, in the same order."""
    for _, group in groupby(positions, lambda position: position // _BATCH_POSITIONS):
        yield _BatchEncoder(timeline, np.array([*group])[:, None]).encode_bins()


class _BatchEncoder:
    """Encodes nearby `positions` [positions, 1] against one shared range of past stays.

    A stay has weight 0 for a position unless it precedes it. Sums are in float64, so that their
    rounding errors, which depend on the batch's shape, vanish in the float32 features.
    """

    def __init__(self, timeline: Timeline, positions: Array) -> None:
        past_positions = np.arange(max(0, positions.min() - MAX_PAST_STAYS), positions.max())
        self._timeline = timeline
        self._positions = positions
        self._current = timeline.select_rows(positions)
        self._past = timeline.select_rows(past_positions)
        self._next = timeline.select_rows(past_positions + 1)
        self._ages = (positions - past_positions).clip(min=0)
        is_known = (self._ages > 0) & (self._ages <= MAX_PAST_STAYS)
        self._recency = is_known / np.sqrt(1 + self._ages / 20)

        self._bin_times = self._current.starts % MINUTES_PER_DAY + CENTERS
        self._bin_slots = find_slots(self._bin_times)
        bin_days = self._bin_times.astype(int) // MINUTES_PER_DAY
        self._bin_weekdays = (self._current.weekdays + bin_days) % 7

        gap_counts = self._recency @ _WIDE_GAP_KERNEL[self._past.next_gap_bins]
        slot_counts = self._recency @ _HOUR_CLOCK_KERNEL[self._next.slots]
        self._gap_density = _normalize_rows(gap_counts + 2 * _GAP_PRIOR)
        self._clock_density = _normalize_rows(slot_counts + 3 / SLOTS_PER_DAY)

    def encode_bins(self) -> BinBatch:
        log_clock_ratios = _gather_logs(self._clock_density * SLOTS_PER_DAY, self._bin_slots)
        # Saved weights depend on the order of the columns.
        columns = [
            np.log(self._gap_density),
            np.log(self._gap_density / _GAP_PRIOR),
            log_clock_ratios,
            *self._encode_similar_stays(),
            *self._encode_weekly_pattern(),
            *self._encode_bin_times(),
            *self._encode_current_stay(),
        ]
        features = np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.float32)
        baselines = _normalize_rows(self._gap_density * np.exp(log_clock_ratios))
        return BinBatch(features.transpose(0, 2, 1), baselines, self._clock_density)

    def _encode_similar_stays(self) -> Iterator[Array]:
        """For each similarity, yield its total weight and the log ratios of its densities.

        Each density is shrunk toward the user's overall density, and then divided by it.
        """
        narrow_gaps = _NARROW_GAP_KERNEL[self._past.next_gap_bins]
        wide_gaps = _WIDE_GAP_KERNEL[self._past.next_gap_bins]
        next_slots = _NARROW_CLOCK_KERNEL[self._next.slots]
        for similarity in self._compute_similarities():
            weights = self._recency * similarity
            total = weights.sum(axis=1, keepdims=True)
            yield np.log1p(total)
            for gaps in narrow_gaps, wide_gaps:
                yield np.log((weights @ gaps / self._gap_density + 1) / (total + 1))
            clock_ratios = (weights @ next_slots / self._clock_density + 2) / (total + 2)
            yield _gather_logs(clock_ratios, self._bin_slots)

    def _compute_similarities(self) -> list[Array]:
        """Return weights [positions, past stays] between 0 and 1."""
        current, past = self._current, self._past
        same_place = current.places == past.places
        same_hour = _HOUR_CLOCK_KERNEL[current.slots, past.slots] / _HOUR_CLOCK_KERNEL.max()
        same_period = _WIDE_CLOCK_KERNEL[current.slots, past.slots] / _WIDE_CLOCK_KERNEL.max()
        same_day = _WEEKDAY_SIMILARITY[current.weekdays, past.weekdays]
        return [
            np.exp(-self._ages / 10),
            same_place,
            same_hour,
            same_place * same_period,
            same_period * same_day,
            same_place * same_hour * same_day,
            same_place & (current.previous_places == past.previous_places),
            _compute_gaussian(current.log_previous_gaps - past.log_previous_gaps, 0.7),
        ]

    def _encode_weekly_pattern(self) -> Iterator[Array]:
        """Yield the log ratio of the starts on each bin's weekday, then on its type of day."""
        next_slots = _NARROW_CLOCK_KERNEL[self._next.slots]
        counts = [(self._recency * (self._next.weekdays == day)) @ next_slots for day in range(7)]
        weekday_counts = np.stack(counts, axis=1)
        day_type_counts = _normalize_rows(_IS_SAME_DAY_TYPE) @ weekday_counts
        total = self._recency.sum(axis=1, keepdims=True)
        week_slots = self._bin_weekdays * SLOTS_PER_DAY + self._bin_slots
        for slot_counts in weekday_counts, day_type_counts:
            ratios = (7 * slot_counts / self._clock_density[:, None]).reshape(len(total), -1)
            yield _gather_logs((ratios + 5) / (total + 5), week_slots)

    def _encode_bin_times(self) -> list[Array]:
        angles = 2 * np.pi * self._bin_times / MINUTES_PER_DAY
        return [
            np.log(CENTERS),
            np.log(WIDTHS),
            np.minimum(CENTERS, CLOCK_HORIZON),
            np.exp(-CENTERS / 30),
            np.cos(2 * np.pi * CENTERS / MINUTES_PER_DAY) * _HAS_CLOCK_TIME,
            np.sin(angles) * _HAS_CLOCK_TIME,
            np.cos(angles) * _HAS_CLOCK_TIME,
            _IS_WEEKEND[self._bin_weekdays] * _HAS_CLOCK_TIME,
        ]

    def _encode_current_stay(self) -> Iterator[Array]:
        current = self._current
        angles = 2 * np.pi * current.slots / SLOTS_PER_DAY
        yield np.sin(angles)
        yield np.cos(angles)
        yield _IS_WEEKEND[current.weekdays]
        yield current.log_previous_gaps
        yield current.places == current.previous_places
        for period in 3 * 60, MINUTES_PER_DAY, 7 * MINUTES_PER_DAY:
            first_positions = self._timeline.starts.searchsorted(current.starts - period)
            yield np.log1p(self._positions - first_positions)  # the number of stays in `period`


def _gather_logs(values: Array, bin_slots: Array) -> Array:
    """Return the log of `values` at each bin's slot, or 0 for a bin without a time of day."""
    return np.asarray(np.take_along_axis(np.log(values), bin_slots, axis=1) * _HAS_CLOCK_TIME)
