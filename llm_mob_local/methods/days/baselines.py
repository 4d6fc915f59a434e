"""The counting baselines for a day: `usual-place`, `last-week` and `frequency`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llm_mob_local.data.questions import Question, group_by_past
from llm_mob_local.methods.base import BaseMethod, MethodSettings
from llm_mob_local.methods.days.answer import DayAnswer

if TYPE_CHECKING:
    from llm_mob_local.methods.days.slot_counts import SlotCounts


class DayBaseline(BaseMethod[DayAnswer]):
    Settings = MethodSettings
    unused_options = frozenset({"top_k"})

    def predict(self, questions: Sequence[Question]) -> Iterator[DayAnswer]:
        from llm_mob_local.methods.days.slot_counts import SlotCounts

        for group in group_by_past(questions):
            counts = SlotCounts(list(group[0].past))
            yield from (self._answer_question(question, counts) for question in group)

    def _answer_question(self, question: Question, counts: SlotCounts) -> DayAnswer:
        raise NotImplementedError


class UsualPlace(DayBaseline):
    name = "usual-place"
    summary = "Names the user's usual place at each time of a weekday, or of a weekend."

    def _answer_question(self, question: Question, counts: SlotCounts) -> DayAnswer:
        shares = [*map(counts.get_usual_shares, question.slots)]
        return DayAnswer(question.id, [next(iter(by_place)) for by_place in shares], shares)


class LastWeek(DayBaseline):
    name = "last-week"
    summary = "Repeats the user's last recorded day with the same weekday."

    def _answer_question(self, question: Question, counts: SlotCounts) -> DayAnswer:
        return DayAnswer(question.id, counts.repeat_last_day(question.slots))


class DayFrequency(DayBaseline):
    name = "frequency"
    summary = "Names the place of most of the user's half hours, all day."

    def _answer_question(self, question: Question, counts: SlotCounts) -> DayAnswer:
        return DayAnswer(question.id, [counts.modal_place] * len(question.slots))
