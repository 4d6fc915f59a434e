"""Read JSON or JSON Lines with an unknown layout: find the list of records and flatten it."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import ijson
import pandas as pd

from llm_mob_local.console.text import format_truncated_list
from llm_mob_local.importing.columns.names import (
    NoTableError,
    is_coordinate_name,
    is_place_name,
    is_time_name,
    is_user_name,
    shorten_paths,
)
from llm_mob_local.importing.formats.json_files import skip_bom
from llm_mob_local.importing.limits import CELL_BYTES, MAX_COLUMNS, SizeBudget

type JsonPath = tuple[str | None, ...]
"""The keys that lead to a value, with None for an element of a list."""
type Row = dict[str, object]

_BATCH_CELLS = 500_000


@dataclass
class _Outline:
    """Statistics of each list of objects in a document. The path () is the top-level values."""

    record_counts: Counter[JsonPath] = field(default_factory=Counter)
    field_names: defaultdict[JsonPath, set[str]] = field(default_factory=lambda: defaultdict(set))
    top_level_user: Row = field(default_factory=dict)


def read_json_records(
    open_stream: Callable[[], AbstractContextManager[io.BufferedReader]], budget: SizeBudget
) -> pd.DataFrame:
    """Return the records as a table, in which a nested field is a column such as `venue.id`.

    `open_stream` is called twice: to scan the structure, and to read the records.
    """
    with open_stream() as stream:
        outline = _scan_document(stream)
    path = _select_record_list(outline)
    row_count = outline.record_counts[path]
    column_count = sum(map(len, outline.field_names.values()))
    subject = f"its {row_count:,} records with {column_count:,} fields"
    budget.check_expansion(row_count * column_count * CELL_BYTES, subject)

    # The outermost list is streamed. In JSON Lines, that is the sequence of top-level values.
    is_json_lines = outline.record_counts[()] > 1
    outer_path = path[: path.index(None) + 1] if path and not is_json_lines else ()
    inherited = {} if is_json_lines else outline.top_level_user
    prefix = ".".join("item" if key is None else key for key in outer_path)
    parts: list[pd.DataFrame] = []
    with open_stream() as stream:
        items = ijson.items(skip_bom(stream), prefix, multiple_values=True)
        rows = (
            row for item in items for row in _iterate_rows(item, path, len(outer_path), inherited)
        )
        for batch in batched(rows, _BATCH_CELLS // (column_count + 1), strict=False):
            text_bytes = sum(
                len(value) for row in batch for value in row.values() if type(value) is str
            )
            allocated_bytes = sum(part.memory_usage().sum() for part in parts)
            budget.check_expansion(text_bytes + allocated_bytes, subject)
            parts.append(pd.DataFrame([*batch], dtype=object).astype("str"))
    table = _drop_fields_of_other_records(pd.concat(parts, ignore_index=True).astype("str"))
    return table.set_axis(shorten_paths([*table]), axis="columns")


def _scan_document(stream: io.BufferedReader) -> _Outline:
    """Count the objects and collect the field names of each list, in one streaming pass."""
    outline = _Outline()
    path: list[str | None] = []
    record_depths = [0]  # the length of `path` at each enclosing list
    seen_paths = set[JsonPath]()
    for event, value in ijson.basic_parse(skip_bom(stream), multiple_values=True):
        if event == "map_key":
            path[-1] = value
        elif event == "start_map":
            if len(path) == record_depths[-1]:
                outline.record_counts[(*path,)] += 1
            path.append("")
        elif event == "start_array":
            path.append(None)
            record_depths.append(len(path))
        elif event in ("end_map", "end_array"):
            if path.pop() is None:
                record_depths.pop()
        elif value is not None and (*path,) not in seen_paths:
            seen_paths.add((*path,))
            depth = record_depths[-1]
            name = ".".join(map(str, path[depth:]))
            outline.field_names[(*path[:depth],)].add(name)
            if depth == 0 and is_user_name(name):
                outline.top_level_user[name] = value
        if len(seen_paths) + len(outline.record_counts) > MAX_COLUMNS:
            raise NoTableError(
                f"It has too many distinct keys. The limit is {MAX_COLUMNS:,}. Save the records "
                "as a list of objects with the same keys."
            )
    return outline


def _select_record_list(outline: _Outline) -> JsonPath:
    """Return the only list of objects, or the only one with a time and a location."""
    paths = [path for path, count in outline.record_counts.items() if path or count > 1]
    if not paths:
        raise NoTableError(
            "It holds no list of records. Save the rows as a JSON list of objects, or as CSV."
        )
    for is_expected in is_time_name, _is_location_name:
        matches = [path for path in paths if any(map(is_expected, outline.field_names[path]))]
        paths = matches or paths
    if len(paths) > 1:
        names = format_truncated_list([repr(".".join(filter(None, path))) for path in paths])
        has_times = any(map(is_time_name, outline.field_names[paths[0]]))
        raise NoTableError(
            f"It holds several lists of records: {names}. Save the one to import in its own file.",
            ["time"] if has_times else None,
        )
    return paths[0]


def _is_location_name(name: str) -> bool:
    return is_coordinate_name(name) or is_place_name(name)


def _iterate_rows(value: Any, path: JsonPath, depth: int, inherited: Row) -> Iterator[Row]:
    """Yield each record at `path[depth:]` in `value`, with the fields of the enclosing records."""
    if depth == len(path):
        yield inherited | (_flatten_record(value, "") if isinstance(value, dict) else {})
    elif path[depth] is None:
        if isinstance(value, list):
            for element in value:
                yield from _iterate_rows(element, path, depth + 1, inherited)
    elif isinstance(value, dict):
        if depth == 0 or path[depth - 1] is None:  # `users[0].id` becomes the column `user.id`
            list_key = next((key for key in reversed(path[:depth]) if key), "parent")
            inherited = inherited | _flatten_record(value, f"{list_key.removesuffix('s')}.")
        yield from _iterate_rows(value.get(path[depth]), path, depth + 1, inherited)


def _flatten_record(record: dict[str, Any], prefix: str) -> Row:
    """Flatten nested objects. Omit lists, except those of 2 or 3 numbers, which may be points."""
    row: Row = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row |= _flatten_record(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            row[prefix + key] = value
        elif len(value) in (2, 3) and not any(
            isinstance(item, dict | list | str) for item in value
        ):
            is_point = key == "coordinates" and record.get("type") == "Point"  # as in GeoJSON
            axes = ("longitude", "latitude") if is_point else (f"{key}.1", f"{key}.2")
            row |= {prefix + axis: number for axis, number in zip(axes, value, strict=False)}
    return row


def _drop_fields_of_other_records(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that are null wherever the most frequent coordinate is given.

    A list may mix positions with other records, such as Wi-Fi scans, which have their own times.
    """
    counts = table[[name for name in table if is_coordinate_name(str(name))]].count()
    rows = table[table[counts.idxmax()].notna()] if counts.any() else table
    return table.loc[:, rows.notna().any()]
