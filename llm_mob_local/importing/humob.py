"""Read the rows of a HuMob challenge file or submission as they are, including masked ones."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from llm_mob_local.data.slots import SLOTS_PER_DAY
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import Column, map_unique, normalize_id, parse_numbers
from llm_mob_local.importing.formats.yjmob import COLUMNS, MAX_DAY
from llm_mob_local.importing.roles import normalize_column_name
from llm_mob_local.importing.sources.plain_table import read_plain_table

_MAX_COORDINATE = 1_000_000
_RANGES = {
    "d": (0, MAX_DAY),
    "t": (0, SLOTS_PER_DAY - 1),
    "x": (-_MAX_COORDINATE, _MAX_COORDINATE),
    "y": (-_MAX_COORDINATE, _MAX_COORDINATE),
}


def read_humob_rows(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Return `COLUMNS` in the source's row order, with `uid` as text and the others as integers.

    An invalid row is an error, because a submission must have every row.
    """
    name = str(source) if isinstance(source, Path) else "The DataFrame"
    if isinstance(source, Path) and not source.is_file():
        raise UserError(f"There is no file {source}. Give one with the columns uid,d,t,x,y.")
    table = read_plain_table(source, _find_header) if isinstance(source, Path) else source
    table = table.rename(columns=normalize_column_name).reset_index(drop=True)
    if table.columns[table.columns.isin(COLUMNS)].sort_values().tolist() != sorted(COLUMNS):
        raise UserError(f"{name} is not in the HuMob format. It needs the columns uid,d,t,x,y.")

    texts = {column: map_unique(table[column], _format_values).fillna("") for column in COLUMNS}
    rows = pd.DataFrame(texts)
    rows = rows[(rows != "").any(axis="columns")]
    _check_values(name, rows["uid"], rows["uid"] != "", "a user ID")
    for column, (low, high) in _RANGES.items():
        numbers = map_unique(rows[column], parse_numbers)
        is_valid = numbers.between(low, high) & (numbers % 1 == 0)
        _check_values(name, rows[column], is_valid, f"a whole number from {low:,} to {high:,}")
        rows[column] = numbers.astype("int32")
    return rows


def _find_header(rows: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    """Skip any lines above the header. The challenge also accepts a submission without one."""
    for index, row in enumerate(rows):
        if {*map(normalize_column_name, row)} >= {*COLUMNS}:
            return [*row], index + 1
    has_no_header = len(rows[0]) == len(COLUMNS) and all(map(str.isdigit, rows[0]))
    return ([*COLUMNS], 0) if has_no_header else ([*rows[0]], 1)


def _format_values(values: Column) -> Column:
    return values.map(normalize_id).astype("str")


def _check_values(name: str, texts: Column, is_valid: Column, expected: str) -> None:
    if not is_valid.all():
        index = is_valid.index[~is_valid][0]
        raise UserError(
            f"{name} has {texts.name}={texts[index]!r:.40} in data row {index + 1:,}. "
            f"Give {expected}."
        )
