"""Render a map page: a template with its scripts, data and basemap in one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.errors import UserError
from llm_mob_local.reporting.maps.basemap import build_map_resources
from llm_mob_local.reporting.templates import render_template

MAX_ROWS = 1_000_000
_ASSET_DIRECTORY = Path(__file__).parent / "assets"


def render_map_page(
    name: str,
    rows: pd.DataFrame,
    data: dict[str, Any],
    shared_scripts: Sequence[str] = (),
    **context: Any,
) -> bytes:
    """Render `name`.html with `context`. The script `name`.js receives `rows` and `data`."""
    if len(rows) > MAX_ROWS:
        raise UserError(
            f"A page holds {MAX_ROWS:,} rows at most, and this has {len(rows):,}. "
            "Ask for less, or for CSV or Parquet."
        )
    map_resources = build_map_resources(rows)
    page = render_template(
        _ASSET_DIRECTORY,
        name,
        ("elements", "basemap", "map", "page", *shared_scripts, name),
        map_resources.script if map_resources else "",
        data=data | {"columns": {column: _encode_column(rows[column]) for column in rows}},
        map_resources=map_resources,
        **context,
    )
    return page.encode()


def _encode_column(column: pd.Series[Any]) -> dict[str, list[Any]]:
    """Dictionary-encode `column`. A missing value has the code -1."""
    codes, values = column.factorize()
    return {"values": values.tolist(), "codes": codes.tolist()}
