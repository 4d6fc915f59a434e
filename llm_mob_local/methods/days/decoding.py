"""Choose the day with the highest expected GEO-BLEU: minimum Bayes risk decoding.

GEO-BLEU matches n-grams one to one, wherever they are in the day. Each slot's likeliest cell is
therefore not the best answer: it repeats home and work, and omits the usual route between them.
"""

import numpy as np
from scipy.special import softmax

from llm_mob_local.data.sequence_metrics import match_greedily
from llm_mob_local.methods.days.records import Array

MAX_ORDER = 3
STEP_COUNT = 6
SAMPLES_PER_STEP = 32
_STEP_SIZE = 4
_MAX_CELLS = 32
_PROXIMITY_SMOOTHING = 0.01  # so that a distant cell has a gradient too
_UNKNOWN_PROXIMITY = 0.01  # of a cell that is not a candidate, to any other
_UNKNOWN_AFFINITY = 500  # of an unknown cell to follow another
_TRANSITION_WEIGHT = 100
_PROXIMITY_WEIGHT = 10
_COUNT_SMOOTHING = 3
_SINKHORN_ITERATIONS = 5


def decode_day(
    probabilities: Array, proximities: Array, affinities: Array, rng: np.random.Generator
) -> Array:
    """Return the index of a cell for each slot.

    Args:
        probabilities: [slots, cells]. The remainder of each row belongs to unknown cells.
        proximities: GEO-BLEU's, [cells, cells].
        affinities: The result of `compute_affinities`.
        rng: Samples the possible days.
    """
    cells = np.argsort(-probabilities.sum(axis=0), kind="stable")[:_MAX_CELLS]
    pairs = np.ix_(cells, cells)
    # The last state represents all other cells.
    known = probabilities[:, cells]
    marginals = np.column_stack([known, 1 - known.sum(axis=1)]).clip(1e-9)
    affinities = np.pad(affinities[pairs], (0, 1), constant_values=1)
    affinities[-1, -1] = _UNKNOWN_AFFINITY
    proximities = np.pad(proximities[pairs], ((0, 1), (0, 0)), constant_values=_UNKNOWN_PROXIMITY)
    proximities += _PROXIMITY_SMOOTHING
    days = sample_days(marginals, affinities, STEP_COUNT * SAMPLES_PER_STEP, rng)

    # Relax each slot's answer to a distribution, and run exponentiated gradient ascent on it.
    logits = np.log(known + 1e-3, dtype=np.float32)
    for batch in np.split(days, STEP_COUNT):
        choices = softmax(logits, axis=1)
        gradient = compute_gradient(choices, proximities[batch])
        logits += _STEP_SIZE * gradient / np.sum(gradient * choices, axis=1, keepdims=True)
    return np.asarray(cells[logits.argmax(axis=1)])


def compute_affinities(transition_counts: Array, proximities: Array) -> Array:
    """Return how much likelier than by chance each cell is to follow each cell, up to a factor."""
    totals = transition_counts.sum(axis=0) + _COUNT_SMOOTHING
    lifts = transition_counts * transition_counts.sum() / np.outer(totals, totals)
    return np.asarray(1 + _TRANSITION_WEIGHT * lifts + _PROXIMITY_WEIGHT * proximities)


def sample_days(
    marginals: Array, affinities: Array, day_count: int, rng: np.random.Generator
) -> Array:
    """Sample [days, slots] from a Markov chain that has each slot's `marginals`, [slots, states].

    The joint distribution of two consecutive slots is `affinities`, rescaled by Sinkhorn's
    algorithm to have their marginals.
    """
    previous, following = marginals[:-1], marginals[1:]
    scales = following
    for _ in range(_SINKHORN_ITERATIONS):
        scales = following / (previous / (scales @ affinities.T) @ affinities)
    states = [_sample_indices(np.tile(marginals[0], (day_count, 1)), rng)]
    for scale in scales:
        states.append(_sample_indices(affinities[states[-1]] * scale, rng))
    return np.column_stack(states)


def _sample_indices(weights: Array, rng: np.random.Generator) -> Array:
    """Sample one column for each row, in proportion to `weights`."""
    cumulative = weights.cumsum(axis=1)
    thresholds = rng.random((len(weights), 1)) * cumulative[:, -1:]
    return np.asarray((cumulative >= thresholds).argmax(axis=1))


def compute_gradient(choices: Array, proximities: Array) -> Array:
    """Return the gradient of GEO-BLEU by `choices`, up to a factor, with the matching held fixed.

    Args:
        choices: The probability of answering each cell, [slots, cells].
        proximities: From each slot of each sampled day to each cell, [days, slots, cells].
    """
    length = len(choices)
    order_count = min(MAX_ORDER, length)
    points = proximities @ choices.T  # [days, true slots, predicted slots]
    ngrams = np.zeros((order_count, *points.shape), np.float32)  # zero-padded to one shape
    ngrams[0] = points
    for offset in range(1, order_count):
        shorter = ngrams[offset - 1, :, :-offset, :-offset]
        ngrams[offset, :, :-offset, :-offset] = shorter * points[:, offset:, offset:]

    matches = match_greedily(ngrams.reshape(-1, length, length)).reshape(ngrams.shape)
    precisions = matches.sum(axis=(2, 3), keepdims=True)
    scores = precisions.prod(axis=0) ** (1 / order_count)
    # Each point of a matched n-gram is credited with that n-gram's share of its precision.
    shares = matches / precisions
    credits = shares.sum(axis=0)
    for offset in range(1, order_count):
        credits[:, offset:, offset:] += shares[offset:, :, :-offset, :-offset].sum(axis=0)
    return np.tensordot(scores * credits / points, proximities, axes=([0, 1], [0, 1]))
