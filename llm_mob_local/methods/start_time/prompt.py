"""The prompt that asks for the gap, and the gaps that an answer may name."""

from collections.abc import Sequence
from itertools import pairwise

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import (
    MINUTES_PER_DAY,
    WEEKDAYS,
    Id,
    Stay,
    compute_start_gap,
    format_12_hour_time,
)
from llm_mob_local.methods.generate.candidates import Candidate
from llm_mob_local.methods.generate.prompt import Prompt, Template, assign_aliases

_DAY = MINUTES_PER_DAY
GAP_CHOICES = (
    *range(15, 240, 15),
    *range(240, _DAY, 30),
    *range(_DAY, 3 * _DAY, 120),
    *range(3 * _DAY, 14 * _DAY, _DAY),
    *range(14 * _DAY, 57 * _DAY, 7 * _DAY),
)


class GapTemplate(Template):
    """A template whose answers are gaps in minutes, which stand for themselves."""

    default_file = "start_time.jinja"

    def get_aliases(self, question: Question) -> dict[Id, int]:
        return {gap: gap for gap in _list_choices(question.elapsed)}

    def _render(self, question: Question, candidates: list[Candidate]) -> Prompt:
        past, settings = question.past, self.settings
        aliases = assign_aliases(past)
        text = self._template.render(
            history=_format_transitions(past.history, aliases),
            context=_format_transitions(past.context, aliases),
            current=repr(_list_fields(past[-1], aliases)),
            elapsed=question.elapsed,
            k=settings.top_k,
            descriptions=past[-1].description is not None,
            guidance=settings.guidance,
            reason=settings.reason,
            reason_first=settings.reason_first,
        )
        choices = _list_choices(question.elapsed)
        return Prompt(text.strip(), choices, choices[0])


def _list_choices(elapsed: int) -> list[int]:
    """Return the choices above `elapsed`, or if there are none, all of them added to it."""
    return [gap for gap in GAP_CHOICES if gap > elapsed] or [elapsed + gap for gap in GAP_CHOICES]


def _format_transitions(stays: Sequence[Stay], aliases: dict[Id, int]) -> str:
    """Format each stay but the last with its gap, rounded so that the model can copy it."""
    transitions = [
        (*_list_fields(stay, aliases), _round_to_choice(compute_start_gap(stay, next_stay)))
        for stay, next_stay in pairwise(stays)
    ]
    return repr(transitions)


def _round_to_choice(gap: int) -> int:
    return min(GAP_CHOICES, key=lambda choice: abs(choice - gap))


def _list_fields(stay: Stay, aliases: dict[Id, int]) -> tuple[object, ...]:
    fields = format_12_hour_time(stay.minute), WEEKDAYS[stay.weekday], aliases[stay.place]
    return (*fields, stay.description) if stay.description else fields
