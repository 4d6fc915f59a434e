"""Choose the method that predicts start times or itineraries beside a next-place method."""

import logging

from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.days.answer import DayAnswer
from llm_mob_local.methods.days.baselines import UsualPlace
from llm_mob_local.methods.days.habit import HabitDays, HabitItinerary
from llm_mob_local.methods.registry import AnyMethod, takes_option
from llm_mob_local.methods.start_time.answer import StartAnswer
from llm_mob_local.methods.start_time.generate import GenerateStartTime
from llm_mob_local.methods.start_time.habit import HabitStartTime
from llm_mob_local.methods.start_time.median_gap import MedianGap
from llm_mob_local.options import format_flag

log = logging.getLogger(__name__)


def create_start_method(method: BaseMethod) -> BaseMethod[StartAnswer]:
    """Return `generate` for itself, unless an adapter has tuned it for places."""
    if method.name != GenerateStartTime.name or method.next_stay_only:
        return _create_with_options(MedianGap if _only_counts(method) else HabitStartTime, method)
    companion = _create_with_options(GenerateStartTime, method)
    if companion.language_model and method.language_model:
        companion.language_model.model = method.language_model.model
    return companion


def create_itinerary_method(method: BaseMethod) -> BaseMethod[DayAnswer]:
    return _create_with_options(UsualPlace if _only_counts(method) else HabitItinerary, method)


def create_days_method(method: BaseMethod) -> BaseMethod[DayAnswer]:
    return _create_with_options(UsualPlace if _only_counts(method) else HabitDays, method)


def warn_of_unused_options(method: BaseMethod, companion: AnyMethod) -> None:
    """Say so if `companion` answers alone, and is not `method` with all of its options."""
    names = method.settings.model_fields_set - companion.settings.model_fields_set - {"top_k"}
    flags = [format_flag(name) for name in sorted(names)]
    if method.name != companion.name or flags:
        unused = ", ".join(flags if method.name == companion.name else [method.label])
        log.warning(f"The day is predicted by {companion.label}. It does not use {unused}.")


def _only_counts(method: BaseMethod) -> bool:
    """Such a method's companions count too, so that its predictor never trains a network."""
    return method.can_be_saved and not (method.trained or method.language_model)


def _create_with_options(method_type: type[AnyMethod], source: BaseMethod) -> AnyMethod:
    """Create a method with those of the options set on `source` that it takes."""
    settings = source.settings
    names = [name for name in settings.model_fields_set if takes_option(method_type, name)]
    options = {name: value for name in names if (value := getattr(settings, name)) is not None}
    return method_type(method_type.Settings(**options))
