"""`habit` for start times: a small neural network scores bins of the gap to the next stay."""

import logging
from collections.abc import Iterator, Sequence

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, group_by_user
from llm_mob_local.methods.habit.single_network import SingleNetworkMethod
from llm_mob_local.methods.start_time.answer import StartAnswer

log = logging.getLogger(__name__)


class HabitStartTime(SingleNetworkMethod[StartAnswer]):
    summary = "A small neural network, trained on this data, predicts when the next stay starts."

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        from llm_mob_local.methods.start_time.training import train_on_gaps

        log.info("Fitting start times.")
        self._weights = train_on_gaps(examples.sample_timelines().values(), self.settings.seed)

    def predict(self, questions: Sequence[Question]) -> Iterator[StartAnswer]:
        from llm_mob_local.methods.start_time.inference import predict_gaps

        for user_questions in group_by_user(questions):
            yield from predict_gaps(user_questions, self._weights)
