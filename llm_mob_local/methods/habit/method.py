"""`habit`: a small neural network ranks a user's places by features of their habits."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import MethodSettings, SeedSettings, WindowSettings
from llm_mob_local.methods.calibrated import CalibratedMethod
from llm_mob_local.methods.reasons import explain_places
from llm_mob_local.methods.scoring_model import ScoringModel
from llm_mob_local.methods.usage import Usage
from llm_mob_local.methods.weights import Weights, add_key_prefix, select_by_key_prefix
from llm_mob_local.options import option

if TYPE_CHECKING:
    from llm_mob_local.methods.calibration import PlaceScorer

log = logging.getLogger(__name__)

_HABIT_PREFIX = "habits"
_NEW_PLACE_PREFIX = "new places"


class NewOnlySettings(MethodSettings, frozen=True):
    new: bool = option(False, "List only places that are new to the user.")


class HabitSettings(NewOnlySettings, SeedSettings, WindowSettings, frozen=True):
    pass


class HabitModel(ScoringModel):
    """Two networks: one scores the user's visited places, and one scores new places."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._habit_weights: Weights = {}
        self._new_place_weights: Weights = {}

    def set_examples(self, examples: Examples) -> None:
        from llm_mob_local.methods.habit.city_history import CityHistory
        from llm_mob_local.methods.habit.new_places import NewPlaceEncoder

        super().set_examples(examples)
        self._cities = CityHistory(examples.sample_population_stays(), examples.get_fit_starts())
        self._new_place_encoder = NewPlaceEncoder(self._cities.latest, examples.min_visitors)

    def fit(self) -> None:
        from llm_mob_local.methods.habit.exploration import train_on_first_visits
        from llm_mob_local.methods.habit.training import train_on_habits

        log.info("Fitting habits.")
        timelines = self._examples.build_training_examples(self._seed)
        trajectory_ends = self._examples.find_trajectory_ends()
        self._habit_weights = train_on_habits(
            timelines, self._examples.pooled_place, self._cities, self._seed, trajectory_ends
        )
        self._new_place_weights = train_on_first_visits(
            timelines, self._new_place_encoder, self._cities, self._seed
        )

    def get_state(self) -> Weights:
        habit_state = add_key_prefix(_HABIT_PREFIX, self._habit_weights)
        return habit_state | add_key_prefix(_NEW_PLACE_PREFIX, self._new_place_weights)

    def load_state(self, state: Weights) -> None:
        self._habit_weights = select_by_key_prefix(_HABIT_PREFIX, state)
        self._new_place_weights = select_by_key_prefix(_NEW_PLACE_PREFIX, state)

    def create_scorer(
        self, questions: Sequence[Question], answer_count: int, usage: Usage
    ) -> PlaceScorer:
        from llm_mob_local.methods.habit.network import HabitScorer

        examples = self._examples
        return HabitScorer(
            self._habit_weights, examples.pooled_place, self._cities, examples.excluded_places
        )

    def predict_new_places(self, questions: Sequence[Question]) -> Iterable[Mapping[Id, float]]:
        from llm_mob_local.methods.habit.exploration import predict_new_place_shares

        return predict_new_place_shares(self._new_place_encoder, self._new_place_weights, questions)

    def explain_ranking(self, question: Question, places: list[Id]) -> str:
        if not places:
            return "No place that enough others have visited is new to this user."
        if places[0] in question.past.list_places():
            return super().explain_ranking(question, places)
        return self._new_place_encoder.explain_place(question, places[0])

    def explain_places(
        self, question: Question, places: list[Id], public_places: Container[Id]
    ) -> list[str]:
        from llm_mob_local.methods.habit.attribution import attribute_scores
        from llm_mob_local.methods.habit.network import encode_habits

        past_places = set(question.past.list_places())
        visited = [place for place in places if place in past_places]
        (batch,) = encode_habits([question], self._examples.pooled_place, self._cities)
        visitor_counts = {
            place: self._new_place_encoder.count_other_visitors(question.user_id, place)
            for place in visited
            if place in public_places
        }
        attributions = attribute_scores(self._habit_weights, batch, visited, visitor_counts)
        sentences = explain_places([*question.past], question.time, visited, attributions)
        reasons = dict(zip(visited, sentences, strict=True))
        return [
            reasons.get(place) or self._new_place_encoder.explain_place(question, place)
            for place in places
        ]

    def close(self) -> None:
        for attribute in "_cities", "_new_place_encoder":
            vars(self).pop(attribute, None)


class Habit(CalibratedMethod):
    name = "habit"
    summary = "A small neural network, trained on this data, ranks places by the user's habits."
    Settings = HabitSettings
    answer_version = 2
    trained = True
    candidates = "everyone"

    def __init__(self, settings: HabitSettings) -> None:
        super().__init__(settings, [HabitModel(settings.seed)])
        self.new_only = settings.new
