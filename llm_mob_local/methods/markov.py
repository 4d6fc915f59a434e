"""`markov`: the paper's 1-MMC, a first-order Markov chain of each user's training stays."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llm_mob_local.console.text import format_count
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, Window
from llm_mob_local.data.stays import Id, Stay
from llm_mob_local.methods.base import Answer, BaseMethod, MethodSettings
from llm_mob_local.options import option

if TYPE_CHECKING:
    from llm_mob_local.methods.counting import EncodedTargets, Ranks


class MarkovSettings(MethodSettings, frozen=True):
    paper_protocol: bool = option(False, "Move from each target to the next, as the paper did.")


class Markov(BaseMethod):
    name = "markov"
    summary = "Names the places where the user most often went from their last place."
    Settings = MarkovSettings
    answer_version = 1
    reads_target_time = False
    candidates = "past"

    def __init__(self, settings: MarkovSettings) -> None:
        super().__init__(settings)
        if settings.paper_protocol:
            self.label += "-paper"

    @property
    def window(self) -> Window:
        return Window(history=0, context=1, previous_target=self.settings.paper_protocol)

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        table = examples.get_per_user_training_table(targets_only=self.settings.paper_protocol)
        self._places = table["location_id"].to_numpy()
        self._rows_by_user = table.groupby("user_id").indices

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        last_stays = [question.past[-1] for question in questions]
        successors = self._count_successors(questions, [stay.place for stay in last_stays])
        for question, stay, (places, counts) in zip(questions, last_stays, successors, strict=True):
            reason = self._format_reason(stay, places, counts)
            yield Answer(question.id, places[: self.settings.top_k], reason)

    @classmethod
    def rank_targets(cls, targets: EncodedTargets, window: Window) -> Ranks:
        return targets.rank_by_transitions()

    def _count_successors(
        self, questions: Sequence[Question], origins: list[Id]
    ) -> Iterator[tuple[list[Id], list[int]]]:
        """For each question, yield its user's ranked destinations from its origin, and counts."""
        import numpy as np

        from llm_mob_local.methods.counting import NO_PLACE, TransitionCounts, encode_places

        if not questions:
            return
        user_ids = dict.fromkeys(question.user_id for question in questions)
        user_codes = {user_id: code for code, user_id in enumerate(user_ids)}
        rows = [np.asarray(self._rows_by_user.get(user_id, []), int) for user_id in user_ids]
        stay_users = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        stay_places, places = encode_places(self._places[np.concatenate(rows)])
        transitions = TransitionCounts(stay_users, stay_places, len(places))

        place_ids = places.tolist()
        place_codes = {place: code for code, place in enumerate(place_ids)}
        starts, ends = transitions.find_spans(
            np.array([user_codes[question.user_id] for question in questions]),
            np.array([place_codes.get(origin, NO_PLACE) for origin in origins]),
        )
        destinations = [place_ids[code] for code in transitions.destinations[:-1].tolist()]
        counts = transitions.counts.tolist()
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            yield destinations[start:end], counts[start:end]

    def _format_reason(self, last_stay: Stay, places: list[Id], counts: list[int]) -> str:
        source = "the training split" + ("'s targets" if self.settings.paper_protocol else "")
        if not places:
            return f"This user has no move from place {last_stay.label} in {source}."
        reason = (
            f"Place {places[0]} had {counts[0]} of this user's {format_count(sum(counts), 'move')} "
            f"from place {last_stay.label} in {source}."
        )
        if tie_count := counts.count(counts[0]) - 1:
            reason += (
                f" It ties with {format_count(tie_count, 'other place')}, and its ID is first."
            )
        return reason
