"""Run the network that scores gap bins, in NumPy, and summarize its distribution."""

from collections.abc import Iterator, Sequence

import numpy as np

from llm_mob_local.data.questions import Question, get_shared_timeline
from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY
from llm_mob_local.methods.habit.network import NumpyBackend, run_network, use_one_blas_thread
from llm_mob_local.methods.start_time.answer import QUANTILE_LEVELS, TOLERANCE_MINUTES, StartAnswer
from llm_mob_local.methods.start_time.bins import CENTERS, CLOCK_HORIZON, EDGES, Array, find_slots
from llm_mob_local.methods.start_time.features import Timeline, encode_bins
from llm_mob_local.methods.weights import Weights

CALIBRATION_GAPS = 60
_CALIBRATION_PSEUDOCOUNT = 40
_PEAK_MINUTES = 20
_PEAK_WEIGHT = 0.07
_WEEK_OF_SLOT_EDGES = SLOT_MINUTES * np.arange(7 * SLOTS_PER_DAY + 1)
_TAIL_START = EDGES[-2]
_TAIL_EDGE_FACTORS = np.geomspace(1.25, 32, 16)
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@use_one_blas_thread
def predict_gaps(questions: Sequence[Question], weights: Weights) -> list[StartAnswer]:
    """Answer one user's `questions` with the `weights` from `train_on_gaps`."""
    timeline = Timeline.from_stays(get_shared_timeline(questions))
    # Data on a grid, such as half hours, has only gaps that are multiples of its resolution.
    resolutions = np.gcd(np.gcd.accumulate(timeline.starts), SLOT_MINUTES)
    # Check-ins have many gaps of 0 or 1 minute. These low-discrepancy offsets in [0, 1)
    # break such ties, so that P(gap < quantile) equals its level on average.
    offsets = np.arange(1, len(timeline.starts) + 1) * _GOLDEN_RATIO % 1
    jittered_gaps = np.diff(timeline.starts) + (offsets * resolutions)[:-1]

    is_needed = np.zeros(len(timeline.starts), bool)
    for question in questions:
        is_needed[max(0, len(question.past) - 1 - CALIBRATION_GAPS) : len(question.past)] = True
    estimates = dict(_estimate_bins(timeline, np.flatnonzero(is_needed).tolist(), weights))
    realized_survivals = np.zeros(len(jittered_gaps))
    for position in np.flatnonzero(is_needed[:-1]).tolist():
        probabilities, _ = estimates[position]
        realized_survivals[position] = _compute_survival(probabilities, jittered_gaps[position])

    answers = []
    for question in questions:
        position = len(question.past) - 1
        probabilities, clock_density = estimates[position]
        resolution = resolutions[position]
        min_gap = (question.elapsed // resolution + 1) * resolution if question.elapsed else 0
        edges, cdf = _compute_cdf(probabilities, min_gap, clock_density, question.past[-1].start)
        levels = _calibrate_levels(
            realized_survivals[max(0, position - CALIBRATION_GAPS) : position],
            _compute_survival(probabilities, min_gap),
        )
        quantiles = (np.interp(levels, cdf, edges) + offsets[position]).astype(int)
        quantiles -= quantiles % resolution
        likeliest = _find_likeliest_gap(edges, cdf, resolution)
        answers.append(StartAnswer(question.id, likeliest, quantiles.tolist()))
    return answers


def _estimate_bins(
    timeline: Timeline, positions: list[int], weights: Weights
) -> Iterator[tuple[int, tuple[Array, Array]]]:
    """Yield each position with its bins' probabilities, and the user's starts by time of day."""
    batches = encode_bins(timeline, positions)
    encodings = (encoding for batch in batches for encoding in zip(*batch, strict=True))
    backend = NumpyBackend(np.array([len(CENTERS)]))
    for position, (features, baseline, clock_density) in zip(positions, encodings, strict=True):
        scores = baseline  # the only estimate if there was no gap to train on
        if weights:
            network = np.exp(run_network(weights, features, backend))
            scores = baseline + weights["mixture_weights"] * network
        yield position, (scores / scores.sum(), clock_density)


def _compute_survival(probabilities: Array, gaps: Array | int) -> Array:
    """Return the probability of a gap above each of `gaps`. The last bin is a Pareto tail."""
    survival = np.interp(gaps, EDGES[:-1], probabilities[::-1].cumsum()[::-1])
    return np.asarray(survival * (_TAIL_START / np.maximum(gaps, _TAIL_START)) ** 2)


def _compute_cdf(
    probabilities: Array, min_gap: int, clock_density: Array, last_start: int
) -> tuple[Array, Array]:
    """Return increasing gaps from `min_gap`, and the CDF at each, given a gap of at least that."""
    slot_edges = max(min_gap, CLOCK_HORIZON) + _WEEK_OF_SLOT_EDGES
    tail_edges = max(min_gap, _TAIL_START) * _TAIL_EDGE_FACTORS
    edges = np.unique(np.concatenate([EDGES, slot_edges, tail_edges]).clip(min=min_gap))
    masses = -np.diff(_compute_survival(probabilities, edges))

    # Bins past `CLOCK_HORIZON` have no time of day, so the first week of them gets the user's.
    midpoints = (edges[:-1] + edges[1:]) / 2
    in_week = (slot_edges[0] < midpoints) & (midpoints < slot_edges[-1])
    masses[in_week] *= SLOTS_PER_DAY * clock_density[find_slots(last_start + midpoints[in_week])]
    return edges, np.append(0, masses.cumsum() / masses.sum())


def _calibrate_levels(realized_survivals: Array, elapsed_survival: Array) -> Array:
    """Return the levels of the predicted CDF that this user's gaps reach at `QUANTILE_LEVELS`.

    `realized_survivals` are the predicted probabilities of exceeding each of the user's latest
    gaps. A calibrated model makes them uniform, so their own CDF, shrunk toward that, corrects it.
    They are mirrored, so that only the spread is corrected: a shift is too noisy to estimate.
    `elapsed_survival` is the predicted probability of exceeding the time that has passed.
    """
    predicted = np.sort([*realized_survivals, *(1 - realized_survivals)])
    counts = np.arange(len(predicted)) + 0.5 + _CALIBRATION_PSEUDOCOUNT * predicted
    observed = counts / (len(predicted) + _CALIBRATION_PSEUDOCOUNT)
    predicted, observed = (np.concatenate([[0], knots, [1]]) for knots in (predicted, observed))
    targets = np.interp(elapsed_survival, predicted, observed) * (1 - np.array(QUANTILE_LEVELS))
    return np.asarray(1 - np.interp(targets, observed, predicted) / elapsed_survival)


def _find_likeliest_gap(edges: Array, cdf: Array, resolution: int) -> int:
    """Return the center of the likeliest two hours of a `cdf` that is linear between `edges`.

    Every window that contains a narrow peak is about as likely, so the one centered on it gets a
    small bonus. A gap's probability is spread over the `resolution` minutes from it.
    """
    centers = np.concatenate([edges, edges + TOLERANCE_MINUTES])

    def compute_masses(radius: int) -> Array:
        starts, ends = centers - radius, centers + radius + resolution
        return np.asarray(np.interp(ends, edges, cdf) - np.interp(starts, edges, cdf))

    scores = compute_masses(TOLERANCE_MINUTES) + _PEAK_WEIGHT * compute_masses(_PEAK_MINUTES)
    return int(centers[scores.argmax()])
