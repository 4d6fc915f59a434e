"""Adapt a user-defined method to `--task start-time`."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from llm_mob_local.data.questions import Question
from llm_mob_local.methods.custom import BaseCustomMethod
from llm_mob_local.methods.start_time.answer import StartAnswer

type _Number = Annotated[float, Field(ge=0, le=1e9)]
_GAPS: TypeAdapter[Any] = TypeAdapter(_Number | dict[_Number, _Number] | list[_Number])


class CustomStartTime(BaseCustomMethod[StartAnswer]):
    unused_options = frozenset({"top_k"})
    _expected_output = (
        "the minutes from the last stay's start to the next: a number from 0, a list of equally "
        "likely numbers, or a dict from numbers to probabilities"
    )

    def _parse_output(self, question: Question, output: Any) -> StartAnswer:
        gaps = self._validate_output(_GAPS, output)
        if isinstance(gaps, float):
            gaps = [gaps]
        weights = [*gaps.values()] if isinstance(gaps, dict) else [1] * len(gaps)
        if not sum(weights):
            raise self._build_output_error(output)
        return StartAnswer.from_gaps(question.id, [*gaps], weights)
