"""The training task of `rank`: predict each stay of a timeline window."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from random import Random
from statistics import fmean

from llm_mob_local.data.examples import Example, Examples
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.stays import MINUTES_PER_DAY, Stay
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.torch.lora import LoraModel
from llm_mob_local.llm.requests import ProbedText
from llm_mob_local.methods.calibration import compute_log_probabilities
from llm_mob_local.methods.finetuning.trainer import StepResult, TrainingStep
from llm_mob_local.methods.rank.scorer import TimelineScorer, WindowEncoder
from llm_mob_local.methods.rank.timeline import TimelineEncoder, TimelineVocabulary

VALIDATION_TARGET_COUNT = 500
STAYS_PER_STEP = 64  # at least
UNTIMED_FRACTION = 1 / 8  # of the windows, so that one adapter also serves --no-target-time


class RankTask:
    """A `TrainingTask` on one data set."""

    validation_count = 4

    def __init__(
        self, examples: Examples, checkpoint: Checkpoint, vocabulary: TimelineVocabulary, seed: int
    ) -> None:
        encoder = TimelineEncoder(
            vocabulary, checkpoint.tokenizer, checkpoint.context_length, examples.has_descriptions
        )
        self._examples = examples
        self._seed = seed
        self._windows = WindowEncoder(encoder, examples.pooled_place)
        self._validation = _select_validation_users(examples.build_held_out_examples())
        self._batches: Iterator[list[Sequence[Stay]]] = iter(())
        self.max_tokens = encoder.longest
        validation_stay_count = sum(
            self._windows.count_input_stays([*dict(group)]) for group in self._validation
        )
        # Scoring a stay takes about 0.6 times as long as training on it.
        self.reserved_stay_count = encoder.span + 0.6 * validation_stay_count

    def prepare_training(self, first_step: int) -> None:
        batches = iterate_batches(self._examples, self._windows.encoder.span, self._seed)
        self._batches = islice(batches, first_step, None)

    def train_step(self, model: LoraModel, step: TrainingStep) -> StepResult:
        encoder, pooled_place = self._windows.encoder, self._windows.pooled_place
        texts = [
            encode_window(window, encoder, pooled_place, step.rng) for window in next(self._batches)
        ]
        stay_count = sum(len(labels) for _, labels in texts)
        return StepResult(model.train_batch(texts, step.learning_rate), stay_count)

    def validate_model(self, model: LoraModel) -> tuple[float, float]:
        losses, hits = [], []
        users = [[question for question, _ in user_examples] for user_examples in self._validation]
        scored = TimelineScorer(self._windows, model).score(users)
        for user_examples, logits in zip(self._validation, scored, strict=True):
            for question, stay in user_examples:
                places, true_place = [p for p in logits[question] if p is not None], stay.place
                log_probs = compute_log_probabilities(logits[question], places)
                losses.append(-log_probs[[*places, true_place].index(true_place)])
                hits.append(places[log_probs[:-1].argmax()] == true_place)
        return fmean(losses), fmean(hits)


def _select_validation_users(held_out: list[Example]) -> list[list[Example]]:
    selected: list[list[Example]] = []
    for user_examples in group_by_key(held_out, lambda example: example.question.user_id).values():
        if sum(map(len, selected)) < VALIDATION_TARGET_COUNT:
            selected.append(user_examples)
    return selected


def iterate_batches(examples: Examples, span: int, seed: int) -> Iterator[list[Sequence[Stay]]]:
    """Yield each step's windows. Each epoch splits and shuffles all training stays again."""
    versions, rng = examples.build_training_timelines(), Random(seed)
    step: list[Sequence[Stay]] = []
    while True:
        windows = [
            w
            for user in versions[0]
            for w in _split_timeline(rng.choice(versions)[user], span, rng)
        ]
        rng.shuffle(windows)
        for window in windows:
            step.append(window)
            if sum(map(len, step)) >= STAYS_PER_STEP:
                yield step
                step = []


def _split_timeline(stays: Sequence[Stay], span: int, rng: Random) -> list[Sequence[Stay]]:
    cuts = range(rng.randint(1, span), len(stays), span) if len(stays) > span else ()
    return [
        stays[start : end + 1] for start, end in pairwise([0, *cuts, len(stays) - 1]) if end > start
    ]


def encode_window(
    window: Sequence[Stay], encoder: TimelineEncoder, pooled: int | None, rng: Random
) -> tuple[ProbedText, list[int]]:
    """Return a text with a probe at every stay but the first, and each probe's true token index.

    The aliases and the time zone are randomized, so that the adapter transfers to other cities.
    """
    shift, timed = (
        rng.randint(-MINUTES_PER_DAY // 2, MINUTES_PER_DAY // 2),
        rng.random() >= UNTIMED_FRACTION,
    )
    stays = [_shift_stay(stay, shift) for stay in window]
    next_time = stays[-1].time if timed else None
    encoded = encoder.encode(stays[:-1], range(1, len(stays)), next_time, pooled, rng)
    labels = [
        [*places, stay.place].index(stay.place)
        for places, stay in zip(encoded.places, stays[1:], strict=True)
    ]
    return encoded.text, labels


def _shift_stay(stay: Stay, minutes: int) -> Stay:
    days, minute = divmod(stay.minute + minutes, MINUTES_PER_DAY)
    return stay._replace(day=stay.day + days, minute=minute, weekday=(stay.weekday + days) % 7)
