"""The optional columns of `study` and `compare`: cost, and the shares of faulty answers."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, get_args

from llm_mob_local.errors import UserError
from llm_mob_local.experiments.study_designs import Diagnostic
from llm_mob_local.experiments.table_rows import TableRow
from llm_mob_local.reporting.markup import Markup


class DiagnosticColumn(NamedTuple):
    key: str
    """The key in a row's scores."""
    heading: str
    value_format: str

    def format_cell(self, row: TableRow) -> str:
        value = row.scores.get(self.key)
        return "-" if value is None else format(value, self.value_format)


_COLUMNS: dict[Diagnostic, list[DiagnosticColumn]] = {
    "faults": [
        DiagnosticColumn("invalid_json", "Invalid JSON", ".1%"),
        DiagnosticColumn("repeated_place", "Repeated place", ".1%"),
        DiagnosticColumn("unlisted_place", "Unlisted place", ".1%"),
    ],
    "first-shown": [DiagnosticColumn("first_shown", "First shown", ".1%")],
    "tokens": [
        DiagnosticColumn("prompt_tokens", "Prompt tokens", ",.0f"),
        DiagnosticColumn("written_tokens", "Written tokens", ",.0f"),
    ],
    "speed": [DiagnosticColumn("predictions_per_second", "Predictions/s", ",.2f")],
}


def check_diagnostics(show: Collection[str]) -> None:
    if unknown := sorted({*show} - {*get_args(Diagnostic)}):
        raise UserError(f"There is no column {unknown[0]!r} to --show. Give {', '.join(_COLUMNS)}.")


def select_columns(rows: Sequence[TableRow], show: Collection[str]) -> list[DiagnosticColumn]:
    """Return the columns in `show`, and the faults if any of `rows` was decoded unconstrained."""
    if any(row.config.get("decoding") == "unconstrained" for row in rows):
        show = {*show, "faults"}
    return [column for name in _COLUMNS if name in show for column in _COLUMNS[name]]


def format_diagnostics_table(
    rows: Sequence[TableRow], show: Collection[str], markup: Markup
) -> Iterator[str]:
    """Yield a table of the selected columns, if there are any."""
    if columns := select_columns(rows, show):
        cells = [[row.label, *(column.format_cell(row) for column in columns)] for row in rows]
        yield markup.format_table(["Per answer", *(column.heading for column in columns)], cells)
