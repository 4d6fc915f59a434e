"""The vectorized implementation of `frequency`, `last-place` and `markov`.

`predict` runs it on the pasts of questions. The evaluator runs it on `EncodedTargets`, because
every table has these rows and building a million questions would take a minute.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import Window
from llm_mob_local.data.stays import Id, Stay

type Integers = NDArray[np.integer[Any]]

NO_PLACE = -1
_CHUNK_CELLS = 200_000  # windows times width, so that a chunk fits the CPU cache


class Ranks(NamedTuple):
    """One method's outcome for each target."""

    rank: Integers
    """The 1-based rank of the true place, or 0 if it is not listed."""
    first: Integers
    """The code of the first place, or `NO_PLACE`."""


class WindowRanks(NamedTuple):
    frequency: Ranks
    last_place: Ranks
    place_counts: Integers
    """The number of distinct places in each window."""


def encode_places(places: Any) -> tuple[Integers, pd.Index[Any]]:
    """Return each place's code, and the sorted distinct places that the codes index."""
    codes, distinct = pd.factorize(places)
    distinct_ids = np.asarray(distinct, object)
    order = np.argsort(distinct_ids)
    return np.argsort(order).astype(np.int32)[codes], pd.Index(distinct_ids[order])


class VisitCounts:
    """The visits to each place in a batch of windows. Every array has the shape [windows, width].

    Each row is sorted by place code. Only the cell of a place's latest stay has a non-zero score.
    """

    def __init__(self, windows: Integers) -> None:
        """`windows` holds place codes, the latest stay first, padded with `NO_PLACE`."""
        self._width = width = windows.shape[1]
        self._age_bits = bits = width.bit_length()
        keys = np.sort(windows.astype(np.int64) << bits | np.arange(width)).ravel()
        codes = keys >> bits
        is_latest_stay = np.diff(codes, prepend=NO_PLACE) != 0
        is_latest_stay[::width] = True
        starts = np.flatnonzero(is_latest_stay)
        visits = np.zeros_like(codes)
        visits[starts] = np.diff(starts, append=len(codes))
        self.codes: Integers = codes.reshape(windows.shape)
        self.visits: Integers = visits.reshape(windows.shape)
        self._ages: Integers = (keys & (1 << bits) - 1).reshape(windows.shape)
        self.is_listed = (self.visits > 0) & (self.codes != NO_PLACE)

    def score_by_frequency(self) -> Integers:
        """Score places by visit count, with ties going to the later visit."""
        return np.asarray(((self.visits << self._age_bits) - self._ages) * self.is_listed)

    def score_by_recency(self) -> Integers:
        """Score places by their latest visit."""
        return np.asarray((self._width - self._ages) * self.is_listed)


def rank_visited_places(
    pasts: Iterable[Sequence[Stay]], score: Callable[[VisitCounts], Integers], top_k: int
) -> Iterator[tuple[list[Id], int]]:
    """For each non-empty past, yield its `top_k` places by `score` and the first's visit count."""
    for chunk, lengths in _split_into_chunks(pasts):
        code_by_place = defaultdict[Id, int](count().__next__)
        places = map(attrgetter("place"), chain.from_iterable(map(reversed, chunk)))
        is_stay = np.arange(max(lengths)) < np.array(lengths)[:, None]
        windows = np.full(is_stay.shape, NO_PLACE)
        windows[is_stay] = np.fromiter(map(code_by_place.__getitem__, places), int, sum(lengths))

        counts = VisitCounts(windows)
        scores = score(counts)
        columns = scores.argmax(axis=1)[:, None] if top_k == 1 else np.argsort(-scores)[:, :top_k]
        rows = np.arange(len(chunk))
        rankings = np.array([*code_by_place], object)[counts.codes[rows[:, None], columns]].tolist()
        place_counts = counts.is_listed.sum(axis=1).tolist()
        first_visits = counts.visits[rows, columns[:, 0]].tolist()
        for ranking, place_count, visits in zip(rankings, place_counts, first_visits, strict=True):
            yield ranking[:place_count], visits


def _split_into_chunks(
    pasts: Iterable[Sequence[Stay]],
) -> Iterator[tuple[list[Sequence[Stay]], list[int]]]:
    """Yield consecutive pasts and their lengths, up to `_CHUNK_CELLS` once padded."""
    chunk: list[Sequence[Stay]] = []
    lengths: list[int] = []
    width = 0
    for past in pasts:
        length = len(past)
        width = max(width, length)
        if chunk and width * (len(chunk) + 1) > _CHUNK_CELLS:
            yield chunk, lengths
            chunk, lengths, width = [], [], length
        chunk.append(past)
        lengths.append(length)
    if chunk:
        yield chunk, lengths


class TransitionCounts:
    """How often each user went from one place to the next. Users and places are integer codes.

    `destinations` and `counts` are grouped by state, which is a user at a place. Within a state
    they are sorted by descending count, then by place code.
    """

    def __init__(self, users: Integers, places: Integers, place_count: int) -> None:
        """`users` and `places` have one entry per stay, sorted by user and then by time."""
        self._place_count = place_count
        origins = np.flatnonzero(users[1:] == users[:-1])
        states, state_keys = pd.factorize(users[origins] * place_count + places[origins])
        self._state_keys = pd.Index(state_keys)
        keys, counts = np.unique(states * place_count + places[origins + 1], return_counts=True)
        key_states = keys // place_count
        order = np.argsort(key_states * len(users) - counts, kind="stable")
        # The last entry of each array is a sentinel, which an unknown state (-1) selects.
        self.destinations: Integers = np.append(keys[order] % place_count, NO_PLACE)
        self.counts: Integers = np.append(counts[order], 0)
        sizes = np.bincount(key_states, minlength=len(state_keys) + 1)
        self._ends = sizes.cumsum()
        self._starts = self._ends - sizes
        self._keys = np.append(keys, np.iinfo(np.int64).max)
        self._index_by_key = np.append(np.argsort(order), 0)

    def find_spans(self, users: Integers, origins: Integers) -> tuple[Integers, Integers]:
        """Return the start and end index in `destinations` for each user at each origin."""
        states = self._find_states(users, origins)
        return self._starts[states], self._ends[states]

    def rank_destinations(self, users: Integers, origins: Integers, truths: Integers) -> Ranks:
        """Return the rank of each of `truths` among its user's destinations from its origin."""
        states = self._find_states(users, origins)
        starts = self._starts[states]
        truth_keys = states * self._place_count + truths
        key_indices = self._keys.searchsorted(truth_keys)
        is_listed = self._keys[key_indices] == truth_keys
        ranks = np.where(is_listed, self._index_by_key[key_indices] - starts + 1, 0)
        return Ranks(ranks, self.destinations[starts])

    def _find_states(self, users: Integers, origins: Integers) -> Integers:
        keys = np.where(origins == NO_PLACE, -1, users * self._place_count + origins)
        return self._state_keys.get_indexer(pd.Index(keys))


class EncodedTargets:
    """A split's targets as integer arrays. A place's code is its index in the sorted `places`."""

    def __init__(self, dataset: Dataset, targets: pd.DataFrame) -> None:
        """`targets` are rows of `target_table`. The row attributes index `dataset.stays`."""
        self.dataset = dataset
        self.place_codes, self.places = encode_places(dataset.stays["location_id"])
        self.rows: Integers = targets["row"].to_numpy()
        self.user_start_rows: Integers = self.rows - targets["position"].to_numpy()
        self.history_end_rows: Integers = self.user_start_rows + targets["history_end"].to_numpy()
        self.context_start_rows: Integers = (
            self.user_start_rows + targets["context_start"].to_numpy()
        )
        self.truths = self.place_codes[self.rows]
        self._ranks_by_window: dict[tuple[int, int], WindowRanks] = {}

    def decode_places(self, codes: Integers) -> pd.Categorical[Any]:
        return pd.Categorical.from_codes(codes, self.places)

    def encode_users(self) -> Integers:
        """Return the user code of each row of `dataset.stays`."""
        return pd.factorize(self.dataset.stays["user_id"])[0]

    def rank_in_windows(self, window: Window) -> WindowRanks:
        """Rank the places in each target's history and context. The result is cached."""
        key = window.history, window.context
        if key not in self._ranks_by_window:
            with ThreadPoolExecutor(2) as executor:
                chunks = self._build_windows(window)
                results = executor.map(lambda chunk: _rank_truths(*chunk), chunks, buffersize=4)
                *ranks, place_counts = map(np.concatenate, zip(*results, strict=True))
            frequency, last_place = Ranks(*ranks[:2]), Ranks(*ranks[2:])
            self._ranks_by_window[key] = WindowRanks(frequency, last_place, place_counts)
        return self._ranks_by_window[key]

    def rank_by_transitions(self) -> Ranks:
        """Rank the destinations from each target's previous place, by the training split."""
        users = self.encode_users()
        is_training = (self.dataset.stays["split"] == "train").to_numpy()
        transitions = TransitionCounts(
            users[is_training], self.place_codes[is_training], len(self.places)
        )
        origins = self.place_codes[self.rows - 1]
        return transitions.rank_destinations(users[self.rows], origins, self.truths)

    def _build_windows(self, window: Window) -> Iterator[tuple[Integers, Integers]]:
        """Yield chunks of the place codes of `Window.past`, the latest first, with their truths."""
        history_lengths = np.minimum(window.history, self.history_end_rows - self.user_start_rows)
        context_lengths = np.minimum(window.context, self.rows - self._find_recent_start_rows())
        context_lengths[history_lengths + context_lengths == 0] = 1
        lengths = history_lengths + context_lengths
        offsets = np.arange(1, lengths.max() + 1)
        chunk_size = _CHUNK_CELLS // len(offsets) + 1
        for start in range(0, len(self.rows), chunk_size):
            chunk = slice(start, start + chunk_size), None
            context_rows = self.rows[chunk] - offsets
            history_rows = self.history_end_rows[chunk] + context_lengths[chunk] - offsets
            rows = np.where(offsets <= context_lengths[chunk], context_rows, history_rows)
            codes = self.place_codes.take(rows, mode="clip")
            yield np.where(offsets <= lengths[chunk], codes, NO_PLACE), self.truths[chunk]

    def _find_recent_start_rows(self) -> Integers:
        """Return each target's first row within `dataset.recent_days`, by binary search."""
        low, high = self.context_start_rows, self.rows
        if self.dataset.recent_days is None:
            return low
        days = self.dataset.stays["start_day"].to_numpy()
        first_days = days[self.rows] - self.dataset.recent_days
        while (is_searching := low < high).any():
            middle = (low + high) // 2
            is_early = is_searching & (days[middle] < first_days)
            low = np.where(is_early, middle + 1, low)
            high = np.where(is_early, high, middle)
        return low


def _rank_truths(windows: Integers, truths: Integers) -> tuple[Integers, ...]:
    """Return the five arrays of a `WindowRanks` for one chunk. `truths` is [windows, 1]."""
    counts = VisitCounts(windows)
    rows = np.arange(len(windows))
    is_truth = counts.is_listed & (counts.codes == truths)
    truth_columns = is_truth.argmax(axis=1)

    def compute_ranks(scores: Integers) -> Ranks:
        ranks = (scores >= scores[rows, truth_columns, None]).sum(axis=1)
        first_codes = counts.codes[rows, scores.argmax(axis=1)]
        return Ranks(np.where(is_truth[rows, truth_columns], ranks, 0), first_codes)

    frequency = compute_ranks(counts.score_by_frequency())
    last_place = compute_ranks(counts.score_by_recency())
    return *frequency, *last_place, counts.is_listed.sum(axis=1)
