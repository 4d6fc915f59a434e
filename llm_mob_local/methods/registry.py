"""The built-in methods, by name."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from llm_mob_local.console.text import format_alternatives
from llm_mob_local.data.splits import Task
from llm_mob_local.errors import UserError
from llm_mob_local.methods.base import BaseMethod, CandidateScope
from llm_mob_local.methods.blend import Blend
from llm_mob_local.methods.custom import (
    BaseCustomMethod,
    CustomMethod,
    TrainedCustomMethod,
    UserMethod,
)
from llm_mob_local.methods.days.baselines import DayFrequency, LastWeek, UsualPlace
from llm_mob_local.methods.days.custom import CustomDays
from llm_mob_local.methods.days.habit import HabitDays
from llm_mob_local.methods.deep.method import DeepMove, Lstm, LstmAttention, Mhsa, MobTcast
from llm_mob_local.methods.frequency import Frequency
from llm_mob_local.methods.generate.method import Generate
from llm_mob_local.methods.habit.method import Habit
from llm_mob_local.methods.last_place import LastPlace
from llm_mob_local.methods.markov import Markov
from llm_mob_local.methods.rank.method import Rank
from llm_mob_local.methods.start_time.custom import CustomStartTime
from llm_mob_local.methods.start_time.generate import GenerateStartTime
from llm_mob_local.methods.start_time.habit import HabitStartTime
from llm_mob_local.methods.start_time.median_gap import MedianGap
from llm_mob_local.methods.tallies import Tallies
from llm_mob_local.options import format_flag, validate_options

type AnyMethod = BaseMethod[Any]


def _index_by_name(*methods: type[AnyMethod]) -> dict[str, type[AnyMethod]]:
    return {method.name: method for method in methods}


METHODS = _index_by_name(
    Generate,
    Rank,
    Habit,
    Blend,
    Tallies,
    Frequency,
    LastPlace,
    Markov,
    Lstm,
    LstmAttention,
    DeepMove,
    MobTcast,
    Mhsa,
)
"""The methods that predict the next place."""
METHODS_BY_TASK: dict[Task, dict[str, type[AnyMethod]]] = {
    "next-place": METHODS,
    "start-time": _index_by_name(HabitStartTime, GenerateStartTime, MedianGap),
    "days": _index_by_name(HabitDays, UsualPlace, LastWeek, DayFrequency),
}
"""Each task's first method is the default of `run`."""
METHOD_NAMES = [*dict.fromkeys(chain(*METHODS_BY_TASK.values()))]
METHOD_OPTIONS = {
    name: field
    for method in METHODS.values()
    for name, field in method.Settings.model_fields.items()
}
DEFAULT_PREDICT_METHOD = Habit.name
_CUSTOM_METHODS: dict[Task, type[AnyMethod]] = {
    "next-place": CustomMethod,
    "start-time": CustomStartTime,
    "days": CustomDays,
}


def create_method(
    method: str | UserMethod | None,
    options: Mapping[str, Any],
    default: str | None = None,
    task: Task = "next-place",
) -> AnyMethod:
    """Create a method from a name or a user-defined function or object. None options are unset."""
    options = {name: value for name, value in options.items() if value is not None}
    if method is None and "adapter" in options and task == "next-place":
        method = get_adapter_method(options["adapter"])
    elif method is None:
        method = default or next(iter(METHODS_BY_TASK[task]))
    method_type = get_method_class(method, task)
    for name, value in options.items():
        if name in METHOD_OPTIONS and not takes_option(method_type, name):
            label = method if isinstance(method, str) else "Your own method"
            raise _build_option_error(label, name, value, task)
    settings = validate_options(method_type.Settings, **options)
    if issubclass(method_type, BaseCustomMethod):
        return method_type(settings, method)
    return method_type(settings)


def create_task_baselines(task: Task) -> list[AnyMethod]:
    """Return the methods of `task` that need neither training nor a language model."""
    methods = METHODS_BY_TASK[task].values()
    return [type_(type_.Settings()) for type_ in methods if not (type_.trained or type_.generative)]


def get_adapter_method(adapter: Any) -> str:
    """Return the method that --adapter selects by itself."""
    from llm_mob_local.methods.finetuning.loading import find_tuned_method  # slow to import

    settings = validate_options(Rank.Settings, adapter=adapter)
    tuned_method = find_tuned_method(settings.model_dump()["adapter"])
    return Blend.name if tuned_method == Rank.name else tuned_method


def get_method_class(method: str | UserMethod, task: Task = "next-place") -> type[AnyMethod]:
    if not isinstance(method, str):
        is_trained = task == "next-place" and hasattr(method, "fit")
        return TrainedCustomMethod if is_trained else _CUSTOM_METHODS[task]
    methods = METHODS_BY_TASK[task]
    if method in methods:
        return methods[method]
    cause = f"There is no method {method!r}."
    if tasks := [name for name, others in METHODS_BY_TASK.items() if method in others]:
        cause = f"{method} is for --task {format_alternatives(tasks)}, and not for {task}."
    raise UserError(f"{cause} Give --method {format_alternatives([*methods])}.")


def list_methods_with_option(option: str, task: Task = "next-place") -> list[str]:
    return [name for name, method in METHODS_BY_TASK[task].items() if takes_option(method, option)]


def takes_option(method: type[AnyMethod], option: str) -> bool:
    return option in method.Settings.model_fields and option not in method.unused_options


def _build_option_error(label: str, option: str, value: object, task: Task) -> UserError:
    flag = format_flag(option, enabled=value is not False or not METHOD_OPTIONS[option].default)
    methods = list_methods_with_option(option, task)
    scope = f"--method {format_alternatives(methods)}" if methods else "--task next-place"
    return UserError(f"{label} takes no {flag}. Leave it out: {flag} is for {scope}.")


class MethodTraits(NamedTuple):
    """The properties of a method that the evaluator needs to score its predictions."""

    candidates: CandidateScope = "window"
    trained: bool = False
    generative: bool = False
    has_generated_reasons: bool = False

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> MethodTraits:
        """Derive the traits from a run's stored `config`.

        An unknown method is assumed to be trained, and to predict any user's places. The other
        tasks' scores depend on no trait.
        """
        if config.get("task", "next-place") != "next-place":
            return cls()
        known_methods = METHODS | {CustomMethod.name: CustomMethod}
        method = known_methods.get(config["method"], TrainedCustomMethod)
        scope = method.candidates or ("past" if config.get("whole_past") else "window")
        return cls(
            candidates="prompt" if config.get("candidates") else scope,
            trained=method.trained or bool(config.get("adapter") or config.get("candidates")),
            generative=method.generative,
            has_generated_reasons=method.generative and config.get("reason", True),
        )
