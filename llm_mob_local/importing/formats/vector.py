"""Read GIS vector formats through GDAL: GeoJSON, KML and GeoPackage."""

import io
import warnings

import pandas as pd

from llm_mob_local.importing.formats.records import (
    build_table,
    mark_dropped_rows,
    resolve_name_column,
)
from llm_mob_local.importing.formats.xml_records import (
    iterate_xml_records,
    strip_leading_whitespace,
)
from llm_mob_local.importing.limits import CELL_BYTES, SizeBudget, check_column_count

_FEATURE_BYTES = 200
_LINE_GEOMETRIES = ["LineString", "MultiLineString"]
# GDAL adds these fields to every placemark, even if the file does not have them.
_KML_FIELDS = "id description altitudeMode tessellate extrude visibility drawOrder icon snippet"


def read_vector(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    """Return all layers that have a geometry as one GeoDataFrame, in WGS 84 if they have a CRS."""
    import pyogrio

    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL warns that the buffer has no suffix
            geometry_types = pyogrio.list_layers(io.BytesIO(content))[:, 1]
            indices = [index for index, geometry_type in enumerate(geometry_types) if geometry_type]
            infos = [pyogrio.read_info(io.BytesIO(content), layer=index) for index in indices]
            row_count = sum(info["features"] for info in infos)
            column_count = len({name for info in infos for name in info["fields"]})
            check_column_count(column_count)
            subject = f"its {row_count:,} features with {column_count:,} fields"
            budget.check_expansion(
                row_count * (_FEATURE_BYTES + CELL_BYTES * column_count), subject
            )
            layers = [
                pyogrio.read_dataframe(io.BytesIO(content), layer=index, datetime_as_string=True)
                for index in indices
            ]
        table: pd.DataFrame = pd.concat(
            [layer.to_crs(4326) if layer.crs else layer for layer in layers]
        )
    except (pyogrio.errors.DataSourceError, ValueError) as error:
        raise OSError("it has no layer that GDAL can read") from error
    table = table.rename(columns={"Name": "name"}).reset_index(drop=True)
    table = mark_dropped_rows(
        table, table.geom_type.isin(_LINE_GEOMETRIES), "a route, and no visit"
    )
    return resolve_name_column(table) if "name" in table else table


def read_kml(content: bytes, budget: SizeBudget) -> pd.DataFrame:
    """Return the GPS fixes of the tracks, or the placemarks if there is no track.

    Tracks are parsed directly, because GDAL converts them to lines without times.
    """
    tracks = iterate_xml_records(content, {"Track"}, {"when", "coord"}, budget)
    fixes = []
    for track in tracks:
        for time, position in zip(track.texts["when"], track.texts["coord"], strict=False):
            longitude, latitude = [*position.split(), None, None][:2]
            fixes.append((time, longitude, latitude))
    if fixes:
        return build_table(fixes, ["time", "longitude", "latitude"])
    budget.check_expansion(content.count(b"<") * _FEATURE_BYTES, "its XML elements")
    table = read_vector(strip_leading_whitespace(content), budget)
    table = table.drop(columns=_KML_FIELDS.split(), errors="ignore")
    if "begin" in table:
        table["begin"] = table["begin"].fillna(table.pop("timestamp"))
    empty_columns = table.columns[table.isna().all()]
    return table.drop(columns=empty_columns.difference(["geometry"]))
