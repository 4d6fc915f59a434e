"""The interface between a calibrated method and each model that scores places for it."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.language_model import LanguageModel
from llm_mob_local.methods.reasons import explain_places
from llm_mob_local.methods.usage import Usage
from llm_mob_local.methods.weights import Weights

if TYPE_CHECKING:
    from llm_mob_local.methods.calibration import PlaceScorer


class ScoringModel:
    """A source of logits for a user's places. Most methods mirror those of `BaseMethod`.

    A subclass rebinds its attributes and never mutates them, so a shallow copy is independent.
    """

    language_model: LanguageModel | None = None
    has_adapter = False

    def compute_hashes(self) -> dict[str, str]:
        return {}

    def check_inputs(self, examples: Examples) -> list[str]:
        return []

    def set_examples(self, examples: Examples) -> None:
        self._examples = examples

    def fit(self) -> None:
        """Train on the examples passed to `set_examples`."""

    def get_state(self) -> Weights:
        return {}

    def load_state(self, state: Weights) -> None:
        """Restore this model's entries of `state`, ignoring the others."""

    def create_scorer(
        self, questions: Sequence[Question], answer_count: int, usage: Usage
    ) -> PlaceScorer:
        """Return a scorer planned for `questions`, of which `answer_count` will be answered."""
        raise NotImplementedError

    def predict_new_places(self, questions: Sequence[Question]) -> Iterable[Mapping[Id, float]]:
        """For each question of one user, return P(place | the target is a new place) by place."""
        return repeat({})

    def explain_ranking(self, question: Question, places: list[Id]) -> str:
        """Return the reason for the first of `places`."""
        return explain_places([*question.past], question.time, places[:1])[0]

    def explain_places(
        self, question: Question, places: list[Id], public_places: Container[Id]
    ) -> list[str]:
        return explain_places([*question.past], question.time, places)

    def render_prompt(self, examples: Examples, question: Question) -> str:
        raise NotImplementedError

    def close(self) -> None:
        """Release what `set_examples` built."""
