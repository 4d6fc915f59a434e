"""Train the network of `network.py` with PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from llm_mob_local.data.examples import Example
from llm_mob_local.data.questions import Question
from llm_mob_local.errors import UserError
from llm_mob_local.methods.calibration import NEW_PLACE
from llm_mob_local.methods.habit.city_history import CityHistory
from llm_mob_local.methods.habit.features import CandidateBatch
from llm_mob_local.methods.habit.network import encode_habits, fold_last_feature, run_network
from llm_mob_local.methods.habit.stay_pairs import MAX_PAST_STAYS
from llm_mob_local.methods.weights import Weights

HIDDEN_SIZE = 64
MAX_BATCH_SIZE = 128  # examples
MAX_MEAN_BATCH_ROWS = 12_000
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1
MAX_EXAMPLES = 100_000
MAX_ROWS_PER_USER = 300_000
MIN_EPOCHS = 8
MIN_STEPS = 30
MAX_STEPS = 3000
MAX_TRAJECTORY_STEPS = 6000

type QuestionEncoder = Callable[[Sequence[Question]], Iterable[CandidateBatch]]


class TorchBackend:
    linear = staticmethod(nn.functional.linear)
    silu = staticmethod(nn.functional.silu)
    exp = staticmethod(torch.exp)

    def __init__(self, row_counts: Tensor) -> None:
        self._segment_count = len(row_counts)
        self._segment_ids = torch.repeat_interleave(row_counts)

    def log_softmax(self, logits: Tensor) -> Tensor:
        logits = logits.double()  # so that exp cannot overflow
        return (logits - self.expand_segments(self.sum_segments(logits.exp()).log())).float()

    def sum_segments(self, rows: Tensor) -> Tensor:
        sums = rows.new_zeros(self._segment_count, rows.shape[1])
        return sums.index_add(0, self._segment_ids, rows)

    def expand_segments(self, values: Tensor) -> Tensor:
        return values.index_select(0, self._segment_ids)


def train_on_habits(
    timelines: Sequence[list[Example]],
    pooled_place: int | None,
    cities: CityHistory,
    seed: int,
    trajectory_ends: frozenset[int] = frozenset(),
) -> Weights:
    """Return the weights of the network that scores visited places.

    If a protocol scores only stays that end a trajectory, `trajectory_ends` has the IDs of such
    training stays. The network learns from all stays, with an indicator of those as an extra
    feature, which is then fixed at 1.
    """
    if not timelines:
        raise UserError("There are too few stays before this split to fit habits on. Add more.")
    encode = partial(encode_habits, pooled_place=pooled_place, cities=cities)
    sampled_timelines = _subsample_timelines(timelines, Random(seed), trajectory_ends)
    if not trajectory_ends:
        return train_network(sampled_timelines, encode, seed)

    def encode_with_indicator(questions: Sequence[Question]) -> Iterator[CandidateBatch]:
        for batch in encode(questions):
            is_end = [question.id in trajectory_ends for question in batch.questions]
            indicator = np.repeat(is_end, batch.row_counts)
            yield batch._replace(features=np.column_stack([batch.features, indicator]))

    weights = train_network(sampled_timelines, encode_with_indicator, seed, MAX_TRAJECTORY_STEPS)
    return fold_last_feature(weights, 1.0)


def train_network(
    timelines: Iterable[list[Example]],
    encode: QuestionEncoder,
    seed: int,
    max_steps: int = MAX_STEPS,
) -> Weights:
    """Train a network on each timeline's examples, and return its weights as NumPy arrays."""
    return fit_weights(*_encode_examples(timelines, encode), seed, max_steps)


def fit_weights(
    examples: list[Tensor],
    labels: Tensor,
    seed: int,
    max_steps: int,
    hidden_size: int = HIDDEN_SIZE,
    max_batch_size: int = MAX_BATCH_SIZE,
) -> Weights:
    """Train a network to select row `labels[i]` of each `examples[i]`, [candidates, features]."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        stride = len(examples) // 2000 + 1
        weights = _initialize_weights(torch.cat(examples[::stride]), hidden_size)
        _optimize_weights(weights, examples, labels, max_steps, max_batch_size)
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def _subsample_timelines(
    timelines: Sequence[list[Example]], rng: Random, preferred_ids: frozenset[int]
) -> Iterator[list[Example]]:
    """Drop examples at random to meet `MAX_EXAMPLES` and `MAX_ROWS_PER_USER` in expectation.

    The stays of `preferred_ids` are exempt from `MAX_EXAMPLES`.
    """
    overall_rate = MAX_EXAMPLES / sum(map(len, timelines))
    for examples in timelines:
        rows_per_example = len({stay.place for _, stay in examples[-MAX_PAST_STAYS:]})
        user_rate = MAX_ROWS_PER_USER / (rows_per_example * len(examples))
        rate = min(overall_rate, user_rate)
        sample = [
            example
            for example in examples
            if rng.random() < (user_rate if example.stay.id in preferred_ids else rate)
        ]
        if sample:
            yield sample


def _encode_examples(
    timelines: Iterable[list[Example]], encode: QuestionEncoder
) -> tuple[list[Tensor], Tensor]:
    """Return each example's feature rows, and the row index of each example's true place."""
    examples = []
    labels = []
    for stay_by_question in map(dict, timelines):
        for batch in encode([*stay_by_question]):
            features = torch.from_numpy(batch.features).half().contiguous()
            for question, rows in batch.iterate_row_slices():
                places = batch.places[rows].tolist()
                truth = stay_by_question[question].place
                examples.append(features[rows])
                labels.append(places.index(truth if truth in places else NEW_PLACE))
    return examples, torch.tensor(labels)


def _initialize_weights(sample_rows: Tensor, hidden_size: int) -> dict[str, Tensor]:
    """Return random layers, and the `mean` and `scale` that standardize `sample_rows`."""
    chunks = sample_rows.split(16, dim=1)
    moments = (torch.std_mean(chunk.float(), dim=0, correction=0) for chunk in chunks)
    deviation, mean = map(torch.cat, zip(*moments, strict=True))
    scale = torch.where(deviation > 1e-3, 1 / deviation, 0)  # 0 disables a constant feature
    layers = {
        "alone": nn.Linear(len(mean), hidden_size),
        "first_guess": nn.Linear(hidden_size, 1),
        "own": nn.Linear(hidden_size, hidden_size),
        "rivals": nn.Linear(hidden_size, hidden_size, bias=False),
        "second_guess": nn.Linear(hidden_size, 1),
    }
    return {"mean": mean, "scale": scale, **dict(nn.ModuleDict(layers).named_parameters())}


def _optimize_weights(
    weights: dict[str, Tensor],
    examples: list[Tensor],
    labels: Tensor,
    max_steps: int,
    max_batch_size: int,
) -> None:
    """Minimize the cross-entropy loss, updating `weights` in place."""
    row_counts = torch.tensor([len(rows) for rows in examples])
    batch_size = min(max_batch_size, MAX_MEAN_BATCH_ROWS * len(examples) // int(row_counts.sum()))
    epoch_count = max(MIN_EPOCHS, MIN_STEPS * batch_size // len(examples))
    order = torch.cat([torch.randperm(len(examples)) for _ in range(epoch_count)])
    batches = order.split(batch_size)[:max_steps]
    parameters = [tensor for tensor in weights.values() if tensor.requires_grad]
    optimizer = _AdamW(parameters)
    # One-cycle schedule: the learning rate peaks, and the momentum is lowest, at 10% of the steps.
    milestones = 0, 0.1 * len(batches) - 1, len(batches) - 1
    for step, batch in enumerate(batches):
        features = torch.cat([examples[index] for index in batch.tolist()]).float()
        counts = row_counts[batch]
        true_rows = counts.cumsum(0) - counts + labels[batch]
        loss = -run_network(weights, features, TorchBackend(counts))[true_rows].mean()
        rate_factor = float(np.interp(step, milestones, (1 / 25, 1, 1 / 250_000)))
        optimizer.step(
            torch.autograd.grad(loss, parameters),
            learning_rate=LEARNING_RATE * rate_factor,
            momentum=float(np.interp(step, milestones, (0.95, 0.85, 0.95))),
        )


class _AdamW:
    """Fused AdamW. `torch.optim.AdamW` imports the compiler, which is slower than a small fit."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._step_counts = [torch.zeros(()) for _ in parameters]
        self._first_moments = [*map(torch.zeros_like, parameters)]
        self._second_moments = [*map(torch.zeros_like, parameters)]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float, momentum: float) -> None:
        adamw(
            params=self._parameters,
            grads=[gradient.contiguous() for gradient in gradients],
            exp_avgs=self._first_moments,
            exp_avg_sqs=self._second_moments,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
            fused=True,
            amsgrad=False,
            beta1=momentum,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=WEIGHT_DECAY,
            eps=1e-8,
            maximize=False,
        )
