"""Detect the layout of a JSON file, and stream its records to the reader for that layout."""

import codecs
import io
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import ijson
import numpy as np
import pandas as pd

from llm_mob_local.importing.formats import google
from llm_mob_local.importing.formats.swarm import read_swarm
from llm_mob_local.importing.limits import SizeBudget, check_depth


class Layout(NamedTuple):
    """The JSON structure that one application exports."""

    name: str
    records_prefix: str
    """The path to its records, in ijson's prefix notation."""
    read_records: Callable[[Iterable[Any]], pd.DataFrame]


GEOJSON = Layout("GeoJSON", "features.item", pd.DataFrame)
GOOGLE_RECORDS = Layout("Google's Records.json", "locations.item", google.read_records)
GOOGLE_SEMANTIC_HISTORY = Layout(
    "Google's semantic history", "timelineObjects.item", google.read_semantic_history
)
SWARM = Layout("Swarm", "items.item", read_swarm)
_GOOGLE_TIMELINE = Layout("Google Timeline", "semanticSegments.item", google.read_timeline)
# Each key is a combination of paths that occurs only in that layout.
_LAYOUTS = {
    ("features.item.geometry",): GEOJSON,
    ("locations.item.latitudeE7",): GOOGLE_RECORDS,
    ("timelineObjects",): GOOGLE_SEMANTIC_HISTORY,
    ("semanticSegments",): _GOOGLE_TIMELINE,
    ("item.visit", "item.startTime"): _GOOGLE_TIMELINE._replace(records_prefix="item"),  # iOS
    ("items.item.timeZoneOffset", "items.item.createdAt"): SWARM,
    ("item.timeZoneOffset", "item.createdAt"): SWARM._replace(records_prefix="item"),
    ("response.checkins",): SWARM._replace(records_prefix="response.checkins.items.item"),
}
_MAX_DETECTION_EVENTS = 5_000_000
_CHUNK_BYTES = 2**20
_NOT_STRUCTURAL = bytes({*range(256)} - {*b'"[]{},'})
_BYTES_PER_TOKEN = 30


def check_structure(stream: io.BufferedReader, budget: SizeBudget) -> None:
    """Check the depth and the token count. ijson needs memory quadratic in the depth."""
    depth = 0
    token_count = 0
    is_in_string = False
    pending_escape = b""
    while chunk := stream.read(_CHUNK_BYTES):
        # Remove escaped backslashes and quotes, so that each remaining quote delimits a string.
        chunk = (pending_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        codes = np.frombuffer(chunk.translate(None, _NOT_STRUCTURAL), np.uint8)
        in_string = np.logical_xor.accumulate(np.append(is_in_string, codes == ord('"')))
        tokens = codes[~in_string[1:]]
        depth_changes = np.isin(tokens, [*b"[{"]).astype(np.int8) - np.isin(tokens, [*b"]}"])
        depths = depth + np.cumsum(np.insert(depth_changes, 0, 0), dtype=np.int64)
        check_depth(int(depths.max()), "JSON values")
        depth = int(depths[-1])
        is_in_string = bool(in_string[-1])
        token_count += len(tokens)
        budget.check_expansion(token_count * _BYTES_PER_TOKEN, "its JSON values")


def detect_layout(stream: io.BufferedReader) -> Layout | None:
    """Return the first layout whose paths all occur within `_MAX_DETECTION_EVENTS` events."""
    unseen_paths = {path for paths in _LAYOUTS for path in paths}
    events = ijson.parse(skip_bom(stream), multiple_values=True)
    for path, _, _ in islice(events, _MAX_DETECTION_EVENTS):
        if path in unseen_paths:
            unseen_paths.remove(path)
            for paths, layout in _LAYOUTS.items():
                if unseen_paths.isdisjoint(paths):
                    return layout
    return None


def read_json(stream: io.BufferedReader, layout: Layout) -> pd.DataFrame:
    records = ijson.items(
        skip_bom(stream), layout.records_prefix, use_float=True, multiple_values=True
    )
    try:
        return layout.read_records(record or {} for record in records)
    except (AttributeError, TypeError, ValueError) as error:
        raise ijson.JSONError(f"a record does not match the format of {layout.name}") from error


def skip_bom(stream: io.BufferedReader) -> io.BufferedReader:
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream
