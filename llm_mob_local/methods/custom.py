"""Adapt a user-defined function or object to the `BaseMethod` interface."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, ClassVar
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, get_shared_timeline, group_by_user
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.methods.base import Answer, BaseMethod, Method, WindowSettings
from llm_mob_local.methods.place_ids import PlaceIdConverter

log = logging.getLogger(__name__)

UserMethod = Method | Callable[[Question], Iterable[Id] | Mapping[Id, float]]

_PLACE_LIST = TypeAdapter(list[Id])
_PROBABILITY_DICT = TypeAdapter(dict[Id, float])
_MISSING: Any = object()


class CustomSettings(WindowSettings, frozen=True):
    seed: int | None = None


class BaseCustomMethod[AnswerType](BaseMethod[AnswerType]):
    """Calls a user-defined method. Each task's subclass validates and converts the outputs."""

    name = "own"
    Settings = CustomSettings
    reads_whole_past = True
    can_be_saved = False
    _expected_output: ClassVar[str]

    def __init__(self, settings: Any, implementation: Any) -> None:
        if isinstance(implementation, type):
            raise UserError(f"Give an object of the class, as in {implementation.__name__}().")
        if not (callable(implementation) or hasattr(implementation, "predict")):
            raise UserError(
                f"{implementation!r:.80} is no method. Give a name, a function, or a `Method`."
            )
        if settings.seed is not None:
            if not hasattr(implementation, "seed"):
                raise UserError(
                    "Your own method takes no --seed, unless it has a `seed` attribute."
                )
            implementation.seed = settings.seed
        super().__init__(settings)
        self.label = getattr(implementation, "__name__", type(implementation).__name__)
        self._implementation = implementation

    def compute_hashes(self) -> dict[str, str]:
        """Return a random hash, so that no run resumes: changes to user code are undetectable."""
        return {"function": uuid4().hex}

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        if hasattr(self._implementation, "fit"):
            self._implementation.fit(examples)

    def predict(self, questions: Sequence[Question]) -> Iterator[AnswerType]:
        outputs = self._call_implementation(questions)
        for question, output in zip_longest(questions, outputs, fillvalue=_MISSING):
            if question is _MISSING or output is _MISSING:
                raise UserError(
                    f"{self.label}.predict must give one answer for each of the "
                    f"{len(questions):,} questions, in their order."
                )
            yield self._parse_output(question, output)

    def close(self) -> None:
        if hasattr(self._implementation, "close"):
            self._implementation.close()

    def _call_implementation(self, questions: Sequence[Question]) -> Iterable[Any]:
        if not hasattr(self._implementation, "predict"):
            return map(self._implementation, questions)
        outputs = self._implementation.predict(questions)
        return outputs if isinstance(outputs, Iterable) else ()

    def _parse_output(self, question: Question, output: Any) -> AnswerType:
        raise NotImplementedError

    def _validate_output[Value](self, adapter: TypeAdapter[Value], output: object) -> Value:
        try:
            return adapter.validate_python(output)
        except ValidationError as error:
            raise self._build_output_error(output) from error

    def _build_output_error(self, output: object) -> UserError:
        return UserError(f"The method gave {output!r:.80}. It must give {self._expected_output}.")


class CustomMethod(BaseCustomMethod[Answer]):
    """A user-defined method that predicts the next place."""

    _expected_output = (
        "a list of places, or a dict from places to probabilities that sum to 1 at most"
    )
    _place_ids = PlaceIdConverter(())

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        self._place_ids = PlaceIdConverter(examples.collect_place_ids())
        super().fit(examples)

    def predict(self, questions: Sequence[Question]) -> Iterator[Answer]:
        # `Predictor.update` adds places without calling `fit` again.
        visited = {
            stay.place for group in group_by_user(questions) for stay in get_shared_timeline(group)
        }
        if not visited <= self._place_ids.places:
            self._place_ids = PlaceIdConverter(self._place_ids.places | visited)
        predicted_places: set[Id] = set()
        for answer in super().predict(questions):
            predicted_places.update(answer.places)
            yield answer
        if predicted_places and predicted_places.isdisjoint(self._place_ids.places):
            log.warning(
                f"{self.label} named no place of the data, so every answer is a miss. It gave "
                f"{predicted_places.pop()!r:.80}, and place IDs look like "
                f"{questions[0].past[-1].place!r}."
            )

    def _parse_output(self, question: Question, output: Any) -> Answer:
        """Convert a list, a dict or an `Answer` to an `Answer` with the dataset's place IDs."""
        reason = ""
        if isinstance(output, Answer):
            if output.question_id != question.id:
                raise UserError(f"{self.label}.predict must answer the questions in their order.")
            reason = output.reason
            if output.probabilities:
                output = dict(zip(output.places, output.probabilities, strict=True))
            else:
                output = output.places
        top_k = self.settings.top_k
        if not isinstance(output, Mapping):
            converted = map(self._place_ids.convert_id, self._validate_output(_PLACE_LIST, output))
            return Answer(question.id, [*dict.fromkeys(converted)][:top_k], reason)

        validated = self._validate_output(_PROBABILITY_DICT, output)
        if not (min(validated.values(), default=0) >= 0 and sum(validated.values()) <= 1.001):
            raise self._build_output_error(output)
        probabilities = defaultdict[Id, float](float)
        for place, probability in validated.items():
            probabilities[self._place_ids.convert_id(place)] += probability
        places = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[:top_k]
        listed_probabilities = [probabilities[place] for place in places] or None
        remainder = max(0, 1 - sum(probabilities.values()))
        return Answer(question.id, places, reason, listed_probabilities, remainder)


class TrainedCustomMethod(CustomMethod):
    """A user-defined method that has `fit`, and so may have learned any user's places."""

    name = "own-fitted"
    trained = True
    candidates = "everyone"
