"""Adapt a user-defined method to `--task days`."""

import re
from typing import Any

from pydantic import TypeAdapter

from llm_mob_local.data.questions import Question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.custom import BaseCustomMethod
from llm_mob_local.methods.days.answer import DayAnswer

_CELL_LIST = TypeAdapter(list[str | tuple[int, int]])


class CustomDays(BaseCustomMethod[DayAnswer]):
    unused_options = frozenset({"context", "history", "top_k"})
    _expected_output = 'one cell for each of `question.slots`, as "79_84" or (79, 84)'

    def _parse_output(self, question: Question, output: Any) -> DayAnswer:
        from llm_mob_local.data.slots import CELL_PATTERN, format_cell

        cells: list[Id] = [
            cell if isinstance(cell, str) else format_cell(*cell)
            for cell in self._validate_output(_CELL_LIST, output)
        ]
        are_cells = all(re.fullmatch(CELL_PATTERN, str(cell)) for cell in cells)
        if not are_cells or len(cells) != len(question.slots):
            raise self._build_output_error(output)
        return DayAnswer(question.id, cells)
