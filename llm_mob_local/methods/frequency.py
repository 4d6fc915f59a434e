"""`frequency`: the window's places by visit count. A tie goes to the later visit."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llm_mob_local.data.questions import Question, Window
from llm_mob_local.data.stays import get_place_label
from llm_mob_local.methods.base import Answer, BaseMethod

if TYPE_CHECKING:
    from llm_mob_local.methods.counting import EncodedTargets, Ranks


class Frequency(BaseMethod):
    name = "frequency"
    summary = "Names the places that the user has visited most."
    answer_version = 1
    reads_target_time = False

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        from llm_mob_local.methods.counting import VisitCounts, rank_visited_places

        pasts = (question.past for question in questions)
        rankings = rank_visited_places(pasts, VisitCounts.score_by_frequency, self.settings.top_k)
        for question, (places, visit_count) in zip(questions, rankings, strict=True):
            label = get_place_label(places[0], question.past)
            reason = f"Place {label} has {visit_count} of the {len(question.past)} stays shown."
            yield Answer(question.id, places, reason)

    @classmethod
    def rank_targets(cls, targets: EncodedTargets, window: Window) -> Ranks:
        return targets.rank_in_windows(window).frequency
