"""The interface of every method, for both `run` and `predict`.

The command line imports every method for its options. A method's module therefore imports slow
dependencies, such as NumPy, only inside the functions that use them.
"""

from collections.abc import Container, Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST, Question, Window
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.language_model import LanguageModel
from llm_mob_local.methods.usage import Usage
from llm_mob_local.methods.weights import Weights
from llm_mob_local.options import option
from llm_mob_local.storage.files import compute_sha256

if TYPE_CHECKING:
    from llm_mob_local.methods.counting import EncodedTargets, Ranks

CandidateScope = Literal["window", "past", "everyone", "prompt"]
"""The places that a method may predict: those in its window, those in all the user's earlier
stays, those plus every place in the earlier splits, or those in each answer's `candidates`."""


class Answer(NamedTuple):
    """A ranked list of places for one question.

    Attributes:
        question_id: The `id` of the question.
        places: Place IDs, the most likely first. They are distinct, unless `generate` decodes
            without constraints.
        reason: A sentence that explains the first place.
        probabilities: One probability for each of `places`, or None.
        new_place: The probability of a place that is new to the user and not in `places`. It sums
            to 1 with the probabilities of the listed new places and of all visited places.
        without_model: For `blend`, the ranking without its language model.
        text: The language model's raw output, with the prompt's aliases for places.
        thinking: The language model's thought before its answer, with the same aliases.
        candidates: With --candidates, all the places that the prompt showed.
        first_shown: For a generated answer, the place that its prompt shows first.
        unlisted: Those of `places` that the prompt does not show, if there are any.

    Example:
        >>> Answer(7, ["home", "work"], "It is evening.", [0.6, 0.3]).places[0]
        'home'
    """

    question_id: int
    places: list[Id]
    reason: str = ""
    probabilities: list[float] | None = None
    new_place: float = 0.0
    without_model: list[Id] | None = None
    text: str | None = None
    thinking: str | None = None
    candidates: list[Id] | None = None
    first_shown: Id | None = None
    unlisted: list[Id] | None = None


def floor_probability(probability: float) -> float:
    """Round down to six decimals, so that an answer's probabilities never sum to more than 1."""
    return probability * 1e6 // 1 / 1e6


class Method(Protocol):
    """The interface of a user-defined method.

    Only `predict` is required. An optional `fit(examples)` is called before it, with an iterable
    of `(question, true place)` pairs. An optional `close()` is called at the end.

    Example:
        >>> class MostRecent:
        ...     def predict(self, questions):
        ...         return [question.past.places() for question in questions]
        >>> result = mob.run("demo", MostRecent())  # doctest: +SKIP
    """

    def predict(self, questions: Sequence[Question]) -> Iterable[Any]:
        """Answer each question.

        Args:
            questions: Each has a `user_id`, the user's earlier stays in `past`, and the target's
                start in `time`.

        Returns:
            One item per question, in the same order: a list of place IDs with the most likely
            first, a dict from place ID to probability, or an `Answer`.
        """


class MethodSettings(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """A method's options. Each field is a keyword of the API and an option of the command line."""

    top_k: PositiveInt = option(10, "Places in each answer. 20 with --targets trajectories.")


class WindowSettings(MethodSettings, frozen=True):
    history: NonNegativeInt = option(40, "Earlier stays that are shown (the paper's M).")
    context: NonNegativeInt = option(5, "Recent stays that are shown (the paper's N).")

    @model_validator(mode="after")
    def _check_window_not_empty(self) -> Self:
        if not (self.history or self.context):
            raise ValueError("--history and --context cannot both be 0: no place would be shown")
        return self


class SeedSettings(MethodSettings, frozen=True):
    seed: int = option(0, "For every random choice.")


class BaseMethod[AnswerType = Answer]:
    """The base class of built-in methods, which set `name` and `Settings` and define `predict`.

    A class answers one task. The classes of a method's other tasks have the same `name`.
    """

    name: ClassVar[str]
    summary: ClassVar[str] = ""
    """A one-sentence description for reports."""
    Settings: ClassVar[type[MethodSettings]] = WindowSettings
    unused_options: ClassVar[frozenset[str]] = frozenset()
    """The fields of `Settings` that have no effect on this task, and so are refused."""
    answer_version: ClassVar[int] = 1
    """Increment it when a code change alters the answers. A run does not resume, and a cached fit
    is not reused, across versions."""
    trained: ClassVar[bool] = False
    """Whether the method learns from mobility data."""
    generative: ClassVar[bool] = False
    """Whether a language model generates the answers as text."""
    reads_whole_past: ClassVar[bool] = False
    """Whether questions show all earlier stays, unless --history or --context is set."""
    reads_target_time: ClassVar[bool] = True
    candidates: ClassVar[CandidateScope | None] = None
    """The places that the method may predict, or None for only those in a question's past."""
    can_be_saved: ClassVar[bool] = True
    """Whether the settings, `get_state()` and the stays suffice to restore the method."""
    has_state: ClassVar[bool] = False
    """Whether `set_examples` and `load_state` can replace a call to `fit`."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.usage = Usage()
        self.language_model: LanguageModel | None = None
        self.new_only = False
        """Whether answers list only places that are new to the user."""
        self.label = self.name
        """The method's name in tables."""
        self.has_valid_answers = True
        """Whether answers are guaranteed to list distinct places that the method was given."""
        self.next_stay_only = False
        """Whether the method predicts only the very next stay, and not one that is days ahead."""

    @property
    def window(self) -> Window:
        """The stays that this method's questions show."""
        if not isinstance(self.settings, WindowSettings):
            return WHOLE_PAST
        has_window_options = self.settings.model_fields_set & {"history", "context"}
        whole_past = self.reads_whole_past and not has_window_options
        return Window(self.settings.history, self.settings.context, whole_past)

    def compute_hashes(self) -> dict[str, str]:
        """Hash everything that determines the answers, except the settings, model and data."""
        return {"code": compute_sha256(f"{self.name} {self.answer_version}".encode())}

    def check_inputs(self, examples: Examples, question: Question) -> list[str]:
        """Raise `UserError` for unusable inputs before any slow step. Return the scores' notes."""
        return []

    def fit(self, examples: Examples, upcoming_questions: Sequence[Question] = ()) -> None:
        """Learn from `examples`, replacing any earlier fit.

        `upcoming_questions` are those of the next `predict` call, if known. A method may use them
        to share work between the two calls, and must not learn from them.
        """

    def predict(self, questions: Sequence[Question]) -> Iterable[AnswerType]:
        """Return one answer per question, in any order. No answer depends on another question."""
        raise NotImplementedError

    def explain_places(
        self, question: Question, places: list[Id], public_places: Container[Id]
    ) -> list[str] | None:
        """Return a reason for each of the predicted `places`, or None if that is unsupported.

        This may be slower and more exact than the `reason` of an answer. It may cite other users'
        visits only for `public_places`, or for a place that is new to the user.
        """
        return None

    def render_prompt(self, examples: Examples, question: Question) -> str:
        """Return the exact text that `language_model` reads for `question`."""
        raise NotImplementedError

    @classmethod
    def rank_targets(cls, targets: EncodedTargets, window: Window) -> Ranks | None:
        """Return the rank that `predict` would give each target's true place, without building
        questions. Return None if the method has no such vectorized path."""
        return None

    def get_state(self) -> Weights:
        """Return the arrays that `fit` learned. They contain no user ID and no place ID."""
        return {}

    def load_state(self, state: Weights) -> None:
        """Restore the result of `get_state`. Call `set_examples` too before `predict`."""

    def set_examples(self, examples: Examples) -> None:
        """Index the stays that answers are computed from, leaving the state unchanged."""

    def clone(self) -> Self:
        """Return an instance that can be refitted separately. It shares `language_model`."""
        return copy(self)

    def clone_with_top_k(self, top_k: int) -> Self:
        """Return a clone whose answers list up to `top_k` places."""
        clone = self.clone()
        clone.settings = self.settings.model_copy(update={"top_k": top_k})
        return clone

    def close(self) -> None:
        """Release any loaded weights. The method can be fitted again afterwards."""
        if self.language_model:
            self.language_model.close()
