"""The options that define an evaluation: the dataset, the split and the method's inputs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PositiveInt, model_validator

from llm_mob_local.data.questions import Window
from llm_mob_local.data.splits import (
    RANDOM_SPLIT_RULES,
    TRAIL_RULES,
    TRAJECTORY_RULES,
    PastScope,
    Task,
)
from llm_mob_local.importing.options import DatasetOptions
from llm_mob_local.methods.base import WindowSettings
from llm_mob_local.methods.registry import get_method_class
from llm_mob_local.options import option

if TYPE_CHECKING:
    from llm_mob_local.data.dataset import Dataset
    from llm_mob_local.importing.loading import InMemorySource
    from llm_mob_local.methods.custom import UserMethod

_TRAIL_WINDOW_STAYS = 1000
"""A history and context length that does not truncate the trails of "trails-sample"."""


class SplitOptions(DatasetOptions, frozen=True):
    split: Literal["test", "valid"] = option("test", "Make choices on valid, and score on test.")


class SettingOptions(SplitOptions, frozen=True):
    """Options that set what a method predicts, and what it sees of a target and its past."""

    task: Task = option(
        "next-place",
        "What to predict: the next stay's place, its start time, or whole days ahead, by the "
        "HuMob challenge's protocol.",
    )
    known_days: PositiveInt | None = option(
        None,
        "For --task days: the days before the test. The default leaves 15, or a fifth if fewer.",
    )
    target_time: bool = option(True, "Say when the target stay starts.")
    past: PastScope = option(
        "all", "training shows only that split and the target's own trajectory."
    )

    @model_validator(mode="before")
    @classmethod
    def _add_implied_past(cls, values: dict[str, Any]) -> dict[str, Any]:
        has_random_split = values.get("targets") in RANDOM_SPLIT_RULES
        return {"past": "training"} | values if has_random_split else values

    @model_validator(mode="before")
    @classmethod
    def _add_task_targets(cls, values: dict[str, Any]) -> dict[str, Any]:
        has_own_targets = values.get("task", "next-place") != "next-place"
        return {"targets": "loose"} | values if has_own_targets else values

    @model_validator(mode="after")
    def _check_task_options(self) -> Self:
        if self.known_days and self.task != "days":
            raise ValueError("--known-days is for --task days: give that too")
        is_set_by_flag = {
            "--targets": self.targets != "loose",
            "--past": self.past != "all",
            "--no-target-time": not self.target_time,
        }
        flags = [flag for flag, is_set in is_set_by_flag.items() if is_set]
        if flags and self.task != "next-place":
            raise ValueError(f"--task {self.task} has its own protocol: leave out {flags[0]}")
        return self

    @model_validator(mode="after")
    def _check_past_option(self) -> Self:
        if self.past == "training" and self.targets not in TRAJECTORY_RULES:
            raise ValueError("--past training is for --targets trajectories: give that too")
        if self.past == "all" and self.targets in RANDOM_SPLIT_RULES:
            raise ValueError(f"--targets {self.targets} implies --past training: leave out --past")
        return self

    def open(
        self,
        in_memory_data: InMemorySource = None,
        log_summary: bool = True,
        stored_fingerprint: str | None = None,
    ) -> Dataset:
        """Open the dataset for `task`, and apply the `past` option to it."""
        from llm_mob_local.importing import loading

        if self.task == "start-time":
            return loading.open_start_dataset(self, in_memory_data, log_summary)
        if self.task == "days":
            return loading.open_day_dataset(self, self.known_days, in_memory_data, log_summary)
        dataset = loading.open_dataset(self, in_memory_data, log_summary, stored_fingerprint)
        return dataset if self.past == dataset.past else replace(dataset, past=self.past)


class RunOptions(SettingOptions, frozen=True):
    """The options of a run that are the same for every method."""

    limit: PositiveInt | None = option(None, "Take so many samples, the same for every method.")

    def get_method_defaults(self, method: str | UserMethod | None = None) -> dict[str, int]:
        """Return the options of `method` that the published protocol of `targets` implies.

        None stands for the default method, which has a window.
        """
        if self.targets == "trajectories":
            return {"top_k": 20}
        if self.targets not in TRAIL_RULES:
            return {}
        has_window = method is None or issubclass(get_method_class(method).Settings, WindowSettings)
        if self.targets == "trails-sample" and has_window:
            return {"top_k": 5, "history": _TRAIL_WINDOW_STAYS, "context": _TRAIL_WINDOW_STAYS}
        return {"top_k": 5}


class Setup(SettingOptions, WindowSettings, frozen=True):
    """The data and the input window that a result was made with. The defaults are the paper's."""

    whole_past: bool = False
    """Whether the method saw every earlier stay, and not just the history and the context."""

    @property
    def window(self) -> Window:
        return Window(self.history, self.context)
