"""`last-place`: the window's places, the most recently visited first."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llm_mob_local.data.questions import Question, Window
from llm_mob_local.methods.base import Answer, BaseMethod

if TYPE_CHECKING:
    from llm_mob_local.methods.counting import EncodedTargets, Ranks


class LastPlace(BaseMethod):
    name = "last-place"
    summary = "Names the user's latest places, the last one first."
    answer_version = 1
    reads_target_time = False

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        from llm_mob_local.methods.counting import VisitCounts, rank_visited_places

        pasts = (question.past for question in questions)
        rankings = rank_visited_places(pasts, VisitCounts.score_by_recency, self.settings.top_k)
        for question, (places, _) in zip(questions, rankings, strict=True):
            reason = f"The latest stay shown is at place {question.past[-1].label}."
            yield Answer(question.id, places, reason)

    @classmethod
    def rank_targets(cls, targets: EncodedTargets, window: Window) -> Ranks:
        return targets.rank_in_windows(window).last_place
