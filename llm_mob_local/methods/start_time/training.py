"""Train the network that scores gap bins."""

from collections.abc import Iterable
from math import isqrt
from random import Random

import numpy as np
import torch

from llm_mob_local.data.stays import Stay
from llm_mob_local.methods.habit.network import use_one_blas_thread
from llm_mob_local.methods.habit.training import fit_weights
from llm_mob_local.methods.start_time.bins import CENTERS, Array
from llm_mob_local.methods.start_time.features import Timeline, encode_bins
from llm_mob_local.methods.weights import Weights

HIDDEN_SIZE = 32
MAX_EXAMPLES = 30_000
MAX_STEPS = 600
_BASELINE_PSEUDOCOUNT = 100
"""With this many examples, the network has the same weight as the untrained baseline."""
_TAIL_PSEUDOCOUNT = 5


@use_one_blas_thread
def train_on_gaps(stay_lists: Iterable[list[Stay]], seed: int) -> Weights:
    """Return the weights fitted on a sample of each user's gaps, or `{}` if there is no gap."""
    timelines = [Timeline.from_stays(stays) for stays in stay_lists if len(stays) > 1]
    if not timelines:
        return {}
    rng = Random(seed)
    sampling_rate = MAX_EXAMPLES / sum(len(timeline.starts) - 1 for timeline in timelines)
    examples: list[torch.Tensor] = []
    labels: list[int] = []
    for timeline in timelines:
        gap_count = len(timeline.starts) - 1
        positions = [position for position in range(gap_count) if rng.random() < sampling_rate]
        labels += timeline.next_gap_bins[positions].tolist()
        for batch in encode_bins(timeline, positions):
            examples += torch.from_numpy(batch.features).half().contiguous().unbind()
    max_batch_size = 2 * isqrt(len(examples))  # small data gets cheap steps
    weights = fit_weights(
        examples, torch.tensor(labels), seed, MAX_STEPS, HIDDEN_SIZE, max_batch_size
    )
    return weights | {"mixture_weights": _compute_mixture_weights(labels)}


def _compute_mixture_weights(labels: list[int]) -> Array:
    """Return the network's weight in each bin, relative to the baseline's.

    It falls to 0 at the longest training gap, beyond which the network's output is arbitrary.
    """
    tail_counts = np.bincount(labels, minlength=len(CENTERS))[::-1].cumsum()[::-1]
    tail_factors = tail_counts / (tail_counts + _TAIL_PSEUDOCOUNT)
    return np.asarray(tail_factors * len(labels) / _BASELINE_PSEUDOCOUNT)
