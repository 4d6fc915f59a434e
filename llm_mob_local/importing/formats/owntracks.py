"""Read OwnTracks Recorder files, whose lines have a time, a type and a JSON message."""

import json
from typing import Any

import pandas as pd

from llm_mob_local.importing.formats.records import DROP_REASON, build_table
from llm_mob_local.importing.limits import RECORD_BYTES, SizeBudget

_COLUMNS = ["time", "latitude", "longitude", "accuracy", DROP_REASON]


def read_owntracks(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    terminator_count = content.count(b"\n") + content.count(b"\r")
    budget.check_expansion(terminator_count * RECORD_BYTES, "its lines")
    lines = filter(bytes.strip, content.splitlines())
    return build_table(map(_parse_line, lines), _COLUMNS)


def _parse_line(line: bytes) -> tuple[Any, ...]:
    try:
        message = json.loads(b"{" + line.partition(b"{")[2])
    except ValueError:
        message = {}
    drop_reason = None if message.get("_type") == "location" else "a line that is no location"
    return *map(message.get, ("tst", "lat", "lon", "acc")), drop_reason
