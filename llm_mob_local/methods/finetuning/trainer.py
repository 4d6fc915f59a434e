"""The resumable training loop, which keeps the checkpoint with the lowest validation loss."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple, Protocol

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from tqdm.contrib.logging import logging_redirect_tqdm

from llm_mob_local.console.progress import show_progress
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.engines.torch.lora import LoraModel, StateDict
from llm_mob_local.methods.finetuning.adapter import TrainingProgress, ValidationResult
from llm_mob_local.methods.finetuning.options import FinetuneOptions
from llm_mob_local.storage.files import write_atomically

log = logging.getLogger(__name__)

MIN_STEPS_BETWEEN_VALIDATIONS = 20
WARM_UP_STEPS = 5
SAVE_INTERVAL_S = 15


class TrainingStep(NamedTuple):
    rng: Random
    """Seeded by --seed and the step's index, so that resuming does not change it."""
    spent_fraction: float
    learning_rate: float


class StepResult(NamedTuple):
    loss: float
    stay_count: int
    """The number of stays that the step had labels for."""


class TrainingTask(Protocol):
    """What one method learns from one data set."""

    validation_count: int
    """The number of validations in a whole training, at equal intervals."""
    max_tokens: int
    """The length of the longest forward pass, for the memory plan."""
    reserved_stay_count: float
    """The cost of one step and one validation, as a number of trained stays."""

    def prepare_training(self, first_step: int) -> None:
        """Do any slow setup. `first_step` counts this task's steps before an interruption."""

    def train_step(self, model: LoraModel, step: TrainingStep) -> StepResult: ...

    def validate_model(self, model: LoraModel) -> tuple[float, float]:
        """Return the loss and Acc@1 on held-out stays."""


@dataclass
class Trainer:
    config: FinetuneOptions
    model: LoraModel
    tasks: Sequence[TrainingTask]
    """They take steps in turn, and have equal weight in the validation scores."""
    peak_learning_rate: float
    state: Path
    history: TrainingProgress = field(default_factory=TrainingProgress)
    best_weights: StateDict = field(default_factory=dict)

    def train(self) -> None:
        if self.state.exists():
            self._load_state()
            log.info("Resuming from step %d.", self.history.steps)
        history, spent_fraction = self.history, self._estimate_spent_fraction()
        for index, task in enumerate(self.tasks):
            task.prepare_training(len(range(index, history.steps, len(self.tasks))))
        start_time, last_save_s = time.perf_counter() - history.seconds, history.seconds
        bar_format = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with (
            show_progress(total=1, initial=spent_fraction, bar_format=bar_format) as bar,
            logging_redirect_tqdm([logging.getLogger("llm_mob_local")]),
        ):
            while spent_fraction < 1:
                loss = self._train_step(spent_fraction)
                if self._is_validation_due(spent_fraction):
                    self._validate()
                history.seconds = time.perf_counter() - start_time
                if history.seconds - last_save_s > SAVE_INTERVAL_S:
                    self._save_state()
                    last_save_s = history.seconds
                spent_fraction = self._estimate_spent_fraction()
                bar.set_postfix_str(f"step {history.steps}, loss {loss:.2f}", refresh=False)
                bar.update(max(0, spent_fraction - bar.n))
        if not history.checks or history.checks[-1].step < history.steps:
            self._validate()
        history.seconds = time.perf_counter() - start_time

    def _train_step(self, spent_fraction: float) -> float:
        history, rng = self.history, Random(f"{self.config.seed} {self.history.steps}")
        task = self.tasks[history.steps % len(self.tasks)]
        history.steps += 1
        schedule = min(history.steps / WARM_UP_STEPS, 1 - spent_fraction)
        step = TrainingStep(rng, spent_fraction, self.peak_learning_rate * schedule)
        loss, stay_count = task.train_step(self.model, step)
        history.stays += stay_count
        return loss

    def _estimate_spent_fraction(self) -> float:
        """Return the spent fraction of the budget, with one more step and validation reserved."""
        history = self.history
        reserved_stay_count = sum(task.reserved_stay_count for task in self.tasks)
        seconds = history.seconds * (1 + reserved_stay_count / max(1, history.stays))
        return min(1, self.config.compute_spent_fraction(history.steps, seconds))

    def _is_validation_due(self, spent_fraction: float) -> bool:
        checks = self.history.checks
        steps_since_validation = self.history.steps - (checks[-1].step if checks else 0)
        return (
            spent_fraction >= (len(checks) + 1) / self.tasks[0].validation_count
            and steps_since_validation >= MIN_STEPS_BETWEEN_VALIDATIONS
        )

    def _validate(self) -> None:
        """Score the checkpoint, and keep it if it is the best."""
        scores = [task.validate_model(self.model) for task in self.tasks]
        loss, accuracy = map(fmean, zip(*scores, strict=True))
        check = ValidationResult(step=self.history.steps, loss=loss, accuracy=accuracy)
        self.history.checks.append(check)
        if self.history.best is check:
            self.best_weights = self.model.copy_adapter_weights()
        log.info(f"Step {check.step}: validation loss {check.loss:.3f}, Acc@1 {check.accuracy:.1%}")

    def _save_state(self) -> None:
        parts = {
            "now": self.model.copy_adapter_weights(),
            "best": self.best_weights,
            "adam": self.model.get_optimizer_state(),
        }
        tensors = {f"{part}/{name}": t for part in parts for name, t in parts[part].items()}
        write_atomically(self.state, save(tensors, {"progress": self.history.model_dump_json()}))

    def _load_state(self) -> None:
        parts: dict[str, StateDict] = defaultdict(dict)
        try:
            with safe_open(self.state, "pt") as file:
                self.history = TrainingProgress.model_validate_json(file.metadata()["progress"])
                for key in file.keys():  # noqa: SIM118 (it is not a dict)
                    part, name = key.split("/")
                    parts[part][name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise UserError(
                f"{self.state} is damaged ({summarize_error(error)}). Delete it to start again."
            ) from error
        self.model.load_state(parts["now"], parts["adam"])
        self.best_weights = parts["best"]
