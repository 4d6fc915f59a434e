"""Serialize a table as CSV, Parquet or GeoJSON, and write the file that `--out` names."""

import gzip
import json
import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.applications.gazetteer import ATTRIBUTION, add_localities, has_localities
from llm_mob_local.console.text import format_alternatives
from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import map_unique
from llm_mob_local.storage.outputs import check_output, write_output

log = logging.getLogger(__name__)

_FORMULA_PATTERN = r"^(?:[=@\t\r]|[+-](?!\d+(?:\.\d+)?$))"


def to_csv(table: pd.DataFrame) -> bytes:
    """Serialize `table` as UTF-8 CSV without its index, escaping spreadsheet formulas."""
    texts = table.select_dtypes(exclude=["number", "datetime", "datetimetz"]).astype("str")
    escaped = {str(name): map_unique(texts[name], _escape_formulas) for name in texts}
    return table.assign(**escaped).to_csv(index=False, lineterminator="\n").encode()


def _escape_formulas(texts: pd.Series[str]) -> pd.Series[str]:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    return texts.mask(texts.str.contains(_FORMULA_PATTERN), "'" + texts)


def to_parquet(table: pd.DataFrame) -> bytes:
    """Serialize `table` without its index. Any attribution is stored as `DataFrame.attrs`."""
    table = table.copy(deep=False)
    table.attrs = _get_attribution(table)
    return table.to_parquet(index=False)


def to_geojson(table: pd.DataFrame) -> bytes:
    """Serialize `table` with one feature per row, so that GIS programs can animate the hours.

    The geometry is a hexagon if the table has an `area` column, and otherwise a point.
    """
    if "latitude" not in table:
        raise UserError(
            "GeoJSON needs coordinates, and this data has none. Ask for CSV or Parquet."
        )
    build_hexagon = cache(_build_hexagon)
    features = []
    for row in json.loads(table.to_json(orient="records", date_format="iso", date_unit="s")):
        latitude, longitude = map(row.pop, COORDINATES)
        geometry = None
        if "area" in row:
            geometry = build_hexagon(row["area"])
        elif latitude is not None:
            geometry = {"type": "Point", "coordinates": [longitude, latitude]}
        features.append({"type": "Feature", "geometry": geometry, "properties": row})
    collection = {"type": "FeatureCollection", **_get_attribution(table), "features": features}
    return json.dumps(collection).encode()


def add_credited_localities(table: pd.DataFrame) -> pd.DataFrame:
    """Return `add_localities(table)`, and log the attribution if any were found."""
    table = add_localities(table)
    if has_localities(table):
        log.info(ATTRIBUTION)
    return table


def _get_attribution(table: pd.DataFrame) -> dict[Any, str]:
    return {"attribution": ATTRIBUTION} if has_localities(table) else {}


def _build_hexagon(area: str) -> dict[str, Any]:
    from llm_mob_local.applications.forecast.areas import compute_area_boundary

    vertices = compute_area_boundary(area)
    return {"type": "Polygon", "coordinates": [[*vertices, vertices[0]]]}


_SERIALIZERS = {".csv": to_csv, ".parquet": to_parquet, ".geojson": to_geojson}
_HTML_SUFFIX = ".html"
SUBMISSION_SUFFIXES = (".csv", ".csv.gz")


def check_export(
    path: Path, *sources: str | Path, suffixes: Sequence[str] = (*_SERIALIZERS, _HTML_SUFFIX)
) -> None:
    """Raise `UserError` if `path` cannot be exported to. Call it before any slow computation.

    `sources` are the input files and directories, which `path` must not overwrite or be inside.
    """
    if not path.name.lower()[1:].endswith((*suffixes,)):
        raise UserError(
            f"Cannot tell what to write to {path}. End it in {format_alternatives(suffixes)}."
        )
    if any(path.resolve().is_relative_to(Path(source).resolve()) for source in sources):
        raise UserError(f"{path} would change the data that is read. Give another --out.")
    check_output(path)


def write_export(path: Path, table: pd.DataFrame, render_page: Callable[[], bytes]) -> None:
    """Write `table`, or for .html the rendered page. `path` must have passed `check_export`."""
    suffix = path.suffix.lower()
    content = render_page() if suffix == _HTML_SUFFIX else _SERIALIZERS[suffix](table)
    write_output(path, content)


def write_submission(path: Path, submission: pd.DataFrame) -> None:
    content = to_csv(submission)
    write_output(path, gzip.compress(content) if path.suffix.lower() == ".gz" else content)
