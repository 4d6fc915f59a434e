"""`habit` for whole days: a small neural network scores the places of each half hour."""

import logging
from collections.abc import Iterator, Sequence

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, group_by_past
from llm_mob_local.methods.days.answer import DayAnswer
from llm_mob_local.methods.habit.single_network import SingleNetworkMethod

log = logging.getLogger(__name__)


class HabitDays(SingleNetworkMethod[DayAnswer]):
    """Predicts the cells of a day's recorded slots."""

    summary = (
        "A small neural network scores each half hour's cells by the user's similar earlier days,"
        " and the day with the highest expected GEO-BLEU is chosen."
    )

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        from llm_mob_local.methods.days.training import DAYS_PLAN, train_on_days

        log.info("Fitting daily habits.")
        timelines = examples.sample_timelines().values()
        self._weights = train_on_days(timelines, DAYS_PLAN, self.settings.seed)

    def predict(self, questions: Sequence[Question]) -> Iterator[DayAnswer]:
        from llm_mob_local.methods.days.inference import predict_cells

        for group in group_by_past(questions):
            yield from predict_cells(self._weights, group, self.settings.seed)


class HabitItinerary(SingleNetworkMethod[DayAnswer]):
    """Predicts the probabilities of a user's own places in each slot of a day."""

    summary = "A small neural network scores each half hour's places by the user's earlier days."

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        from llm_mob_local.methods.days.training import ITINERARY_PLAN, train_on_days

        log.info("Fitting daily habits.")
        timelines = examples.sample_timelines().values()
        self._weights = train_on_days(timelines, ITINERARY_PLAN, self.settings.seed)

    def predict(self, questions: Sequence[Question]) -> Iterator[DayAnswer]:
        from llm_mob_local.methods.days.inference import predict_itineraries

        for group in group_by_past(questions):
            yield from predict_itineraries(self._weights, group)
