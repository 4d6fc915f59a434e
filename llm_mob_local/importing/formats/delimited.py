"""Parse delimited text into a table of strings, detecting its encoding, delimiter and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from llm_mob_local.errors import UserError
from llm_mob_local.importing.columns.names import NoTableError
from llm_mob_local.importing.limits import CELL_BYTES, RECORD_BYTES, SizeBudget, check_column_count
from llm_mob_local.importing.summary import Summary

HeaderFinder = Callable[[Sequence[Sequence[str]]], tuple[list[str], int]]
"""Maps the first rows of a file to the column names and the index of the first data row."""

_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 100
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "latin-1"]
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")
_REPAIR_HINT = "Repair the file."
_MAX_LINE_CHARACTERS = 100_000  # below the field size limit of `csv`


def read_delimited(
    content: bytes,
    encoding: str | None,
    find_header: HeaderFinder,
    summary: Summary,
    budget: SizeBudget | None = None,
) -> pd.DataFrame:
    """Parse `content`, and count malformed lines in `summary`. A None `encoding` is detected."""
    budget = budget or SizeBudget(len(content))
    tail_offset = _find_last_line_end(content)
    complete_lines = content[:tail_offset] or b"\n"
    encoding = encoding or _detect_encoding(complete_lines, summary)
    unterminated_line = content[tail_offset:].decode(encoding, "replace")
    if len(unterminated_line) > _MAX_LINE_CHARACTERS:
        raise _make_long_line_error()

    delimiter, sample_rows = _parse_sample(content, encoding)
    check_column_count(max(map(len, sample_rows)))
    names, data_start = find_header(sample_rows)
    if len(sample_rows) == data_start:
        return pd.DataFrame(columns=names, dtype="str")
    first_row = sample_rows[data_start]
    if not any(first_row[len(names) :]):  # the rows may have trailing delimiters
        names += [""] * (len(first_row) - len(names))

    try:
        table, ragged_lines = parse_rows(
            complete_lines, len(names), delimiter, data_start, budget, encoding
        )
    except (UnicodeError, pa.ArrowInvalid) as error:
        if "straddl" in str(error):  # Arrow's term for a row that is longer than its block size
            raise _make_long_line_error() from error
        raise UserError(f"It is not text in {encoding}. Check --encoding.") from error
    if _is_truncated(unterminated_line, delimiter, sample_rows[data_start:-1]):
        summary.rows += 1
        summary.record_dropped_rows("the last line is cut off", 1, unterminated_line, _REPAIR_HINT)
    elif unterminated_line:
        ragged_lines.append(unterminated_line)
    ragged_table = _parse_ragged_lines(ragged_lines, delimiter, table.schema, summary)
    table = pa.concat_tables([table, ragged_table])
    _check_quotes(table, delimiter)
    frame: pd.DataFrame = table.to_pandas()
    return frame.set_axis(names, axis="columns")


def parse_rows(
    content: bytes,
    column_count: int,
    delimiter: str,
    skip_rows: int,
    budget: SizeBudget,
    encoding: str = "utf8",
) -> tuple[Any, list[str]]:
    """Return an Arrow table of the rows with `column_count` fields, and the other rows as text."""
    # Each line becomes `column_count` cells, however short it is.
    line_count = max(content.count(b"\n"), content.count(b"\r"))
    subject = f"its {line_count:,} lines of {column_count:,} columns"
    budget.check_expansion(line_count * (RECORD_BYTES + column_count * CELL_BYTES), subject)

    ragged_lines = []

    def collect_ragged_row(row: Any) -> str:
        ragged_lines.append(row.text)
        return "skip"

    names = [str(index) for index in range(column_count)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=skip_rows, encoding=encoding, use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=collect_ragged_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    return table, ragged_lines


def _find_last_line_end(content: bytes) -> int:
    """Return the offset after the last line terminator, or 0 if there is none."""
    offset = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    if content[offset : offset + 1] == b"\0":  # the second byte of a terminator in UTF-16
        offset += 1
    return offset


def _detect_encoding(content: bytes, summary: Summary) -> str:
    """Return a Unicode or Western European encoding, or raise `UserError` if neither fits."""
    detection = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)
    encoding = (detection["encoding"] or "ascii").lower().replace("ascii", "utf-8")
    if not encoding.startswith("utf"):
        first_match = _NON_ASCII_RUN.search(content)
        offset = first_match.start() if first_match else 0
        runs = _NON_ASCII_RUN.findall(content, offset, offset + 10**6)
        # Western European words do not have three consecutive accented letters.
        if sum(len(run) >= 3 for run in runs) > len(runs) / 4:
            raise UserError(
                "The text is neither Unicode nor Western European. Name its encoding, as in "
                "--encoding cp932 (Japanese), gbk (Chinese), cp949 (Korean) or cp1251 (Cyrillic)."
            )
        summary.add_note("The text is not UTF-8, and was read as Western European. See --encoding.")
    return encoding


def _parse_sample(content: bytes, encoding: str) -> tuple[str, list[list[str]]]:
    """Detect the delimiter in the first `_SAMPLE_LINES` lines. Return it and their fields."""
    stream = io.TextIOWrapper(io.BytesIO(content), encoding, "replace")
    lines = [line.lstrip("\ufeff")[:_MAX_LINE_CHARACTERS] for line in islice(stream, _SAMPLE_LINES)]
    delimiter = max(_DELIMITERS, key=lambda choice: _score_consistency(_split_lines(lines, choice)))
    rows = _split_lines(lines, delimiter)
    if not _score_consistency(rows) and _is_space_separated(lines):
        delimiter = " "
        rows = _split_lines(lines, delimiter)
    if not _score_consistency(rows):
        raise NoTableError(
            "It holds no table. Separate the columns by commas, tabs or semicolons.", ["time"]
        )
    return delimiter, rows


def _split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Split each line into fields separately, so that an unclosed quote affects only its line."""
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _is_space_separated(lines: Sequence[str]) -> bool:
    """Return whether half of `lines` have one field count of 3 or more, with 2 numeric fields."""
    rows = [line.split() for line in lines]
    widths = Counter(len(row) for row in rows if sum(cell[-1].isdigit() for cell in row) >= 2)
    return any(width >= 3 and 2 * count >= len(rows) for width, count in widths.items())


def _score_consistency(rows: Sequence[Sequence[str]]) -> int:
    """Return the largest total number of delimiters in rows with an equal field count."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(((width - 1) * count for width, count in widths.items()), default=0)


def _is_truncated(line: str, delimiter: str, sample_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether an unterminated `line` lacks fields, or part of a character, time or ID."""
    rows = [row for row in sample_rows if any(row)]
    (fields,) = _split_lines([line], delimiter)
    if not (rows and any(fields)):
        return False
    if len(fields) < min(map(len, rows)) or line.endswith("\ufffd"):
        return True
    last_cells = [row[-1] for row in rows]
    lengths = {len(cell) for cell in last_cells}
    is_fixed_width = (
        len(rows) >= 5 and len(lengths) <= 2 and all(re.search(r"\d", cell) for cell in last_cells)
    )
    return is_fixed_width and min(lengths) >= 16 and len(fields[-1]) < min(lengths)


def _parse_ragged_lines(lines: Sequence[str], delimiter: str, schema: Any, summary: Summary) -> Any:
    """Return `lines` as an Arrow table. Missing trailing fields are null.

    A line with additional fields is dropped and counted in `summary`, unless they are empty.
    """
    column_count = len(schema)
    rows = []
    for line in lines:
        if len(line.splitlines()) > 1:
            raise _make_unclosed_quote_error(line)
        if len(line) > _MAX_LINE_CHARACTERS:
            raise _make_long_line_error()
        (row,) = _split_lines([line], delimiter)
        if any(row[column_count:]):
            summary.rows += 1
            summary.record_dropped_rows(
                "more fields than columns", 1, line, f"Quote texts with {delimiter!r}."
            )
        else:
            rows.append(dict(zip(schema.names, row, strict=False)))
    return pa.Table.from_pylist(rows, schema)


def _check_quotes(table: Any, delimiter: str) -> None:
    """Raise `UserError` if a cell contains complete rows, as it does after an unclosed quote."""
    for column in table.columns:
        for text in column.filter(pc.match_substring(column, "\n")).to_pylist():
            if text.count(delimiter) >= table.num_columns - 1 and re.search(r"\d:\d\d", text):
                raise _make_unclosed_quote_error(text)


def _make_unclosed_quote_error(text: str) -> UserError:
    return UserError(f"A quote is never closed, at {text.splitlines()[0][:80]!r}. {_REPAIR_HINT}")


def _make_long_line_error() -> UserError:
    return UserError(
        f"A line is too long. The limit is {_MAX_LINE_CHARACTERS:,} characters. Check the line "
        "endings, and look for a quote that is never closed."
    )
