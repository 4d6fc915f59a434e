"""`generate` for start times: the model ranks gaps from a fixed list, so each time is valid."""

from collections.abc import Iterator, Sequence

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question
from llm_mob_local.methods.base import Answer, BaseMethod
from llm_mob_local.methods.generate.method import Generate, GenerateSettings
from llm_mob_local.methods.start_time.answer import StartAnswer


class GenerateStartTime(BaseMethod[StartAnswer]):
    name = "generate"
    summary = "A language model reads the user's stays, and lists likely gaps to the next one."
    Settings = GenerateSettings
    unused_options = frozenset({"adapter", "candidates", "decoding", "template"})
    generative = True

    def __init__(self, settings: GenerateSettings) -> None:
        from llm_mob_local.methods.start_time.prompt import GapTemplate

        super().__init__(settings)
        self._generator = Generate(settings, GapTemplate)
        self.language_model = self._generator.language_model
        self.label = self._generator.label

    def compute_hashes(self) -> dict[str, str]:
        return self._generator.compute_hashes() | super().compute_hashes()

    def render_prompt(self, examples: Examples, question: Question) -> str:
        return self._generator.render_prompt(examples, question)

    def predict(self, questions: Sequence[Question]) -> Iterator[StartAnswer]:
        self._generator.usage = self.usage
        return map(_to_start_answer, self._generator.predict(questions))


def _to_start_answer(answer: Answer) -> StartAnswer:
    """Take the first gap as the likeliest, and weight each by the reciprocal of its rank."""
    gaps = [*map(int, answer.places)]
    weights = [1 / rank for rank in range(1, len(gaps) + 1)]
    distribution = StartAnswer.from_gaps(answer.question_id, gaps, weights)
    return distribution._replace(likeliest=gaps[0], reason=answer.reason, text=answer.text)
