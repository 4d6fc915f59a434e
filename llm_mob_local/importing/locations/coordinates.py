"""Parse, validate and convert coordinates."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields.values import NUMBER_PATTERN, Column, parse_numbers
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.summary import Summary

EARTH_RADIUS_METRES = 6_371_000
_WKT_POINT_PATTERN = (
    rf"(?i)(?:SRID=(\d+);)?\s*POINT\s*Z?\s*\(\s*({NUMBER_PATTERN})\s+({NUMBER_PATTERN})"
)
_LAND_SAMPLE_SIZE = 200
_ANTARCTIC_LATITUDE = -60


def parse_positions(
    rows: pd.DataFrame, known_rows: pd.DataFrame, options: ImportOptions, summary: Summary
) -> pd.DataFrame:
    """Return `latitude` and `longitude` in degrees. Both are NaN at 0,0 and when out of range.

    The checks for swapped or projected coordinates include the positions of `known_rows`.
    """
    crs = options.crs
    if "latitude" in rows and "longitude" in rows:
        x, y = parse_numbers(rows["longitude"]), parse_numbers(rows["latitude"])
    else:
        groups = rows["geometry"].str.extract(_WKT_POINT_PATTERN)
        x, y = parse_numbers(groups[1]), parse_numbers(groups[2])
        srids = groups[0].dropna()
        if not crs and len(srids):
            crs = f"EPSG:{srids.iloc[0]}"
    is_present = x.notna() & y.notna() & ((x != 0) | (y != 0))
    if crs:
        x, y = _transform_to_wgs84(x, y, crs)
        summary.add_note(f"Positions were read as {crs}.")
    is_valid = is_present & (y.abs() <= 90) & (x.abs() <= 180)
    is_out_of_range = is_present & ~is_valid
    positions = pd.DataFrame({"latitude": y.where(is_valid), "longitude": x.where(is_valid)})
    valid_positions = pd.concat([known_rows[COORDINATES], positions]).dropna()
    if len(valid_positions) < is_out_of_range.sum():
        raise _make_range_error(x[is_out_of_range].iloc[0], y[is_out_of_range].iloc[0], crs)
    has_explicit_axes = options.crs or {*COORDINATES} <= {*(options.columns or ())}
    if is_valid.any() and not has_explicit_axes and _has_swapped_axes(valid_positions):
        location = "at sea or in Antarctica"
        raise _make_swapped_axes_error(x[is_valid].iloc[0], y[is_valid].iloc[0], location)
    return positions


def to_cartesian(rows: pd.DataFrame) -> NDArray[np.float64]:
    """Return Earth-centred points in metres, shape [rows, 3]. Short distances are Euclidean."""
    latitudes, longitudes = (np.radians(rows[column].to_numpy()) for column in COORDINATES)
    points = np.stack([np.cos(longitudes), np.sin(longitudes), np.tan(latitudes)], axis=1)
    points *= EARTH_RADIUS_METRES * np.cos(latitudes)[:, None]
    return points


def to_degrees(points: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Return the `latitude` and `longitude` of Earth-centred `points`, which may have any norm."""
    x, y, z = points.T
    return {
        "latitude": np.degrees(np.arctan2(z, np.hypot(x, y))).round(7),
        "longitude": np.degrees(np.arctan2(y, x)).round(7),
    }


def is_on_land(longitude: float, latitude: float) -> bool:
    """Return whether the position is on land outside Antarctica."""
    from tzfpy import get_tz  # all its zones at sea are named Etc/GMT

    is_in_range = _ANTARCTIC_LATITUDE < latitude <= 90 and abs(longitude) <= 180
    return is_in_range and not get_tz(longitude, latitude).startswith("Etc/")


def _transform_to_wgs84(x: Column, y: Column, crs: str) -> tuple[Column, Column]:
    """Return the longitudes and latitudes of coordinates in `crs`."""
    import pyproj

    try:
        transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise UserError(f"{crs} is no known CRS. Give --crs a code such as EPSG:2056.") from None
    longitudes, latitudes = transformer.transform(x.to_numpy(), y.to_numpy())
    return pd.Series(longitudes, x.index), pd.Series(latitudes, y.index)


def _has_swapped_axes(positions: pd.DataFrame) -> bool:
    """Return whether over 80% of sampled `positions` are on land only with their axes swapped."""
    sample = positions.iloc[:: len(positions) // _LAND_SAMPLE_SIZE + 1]
    points = zip(sample["longitude"], sample["latitude"], strict=True)
    swapped_count = sum(not is_on_land(x, y) and is_on_land(y, x) for x, y in points)
    return swapped_count > 0.8 * len(sample)


def _make_range_error(x: float, y: float, crs: str | None) -> UserError:
    if crs:
        return UserError(f"In {crs}, the positions are not on the Earth. Check --crs.")
    if abs(x) <= 90 and abs(y) <= 180:
        return _make_swapped_axes_error(x, y, "beyond the pole")
    return UserError(
        f"Coordinates such as {x:.10g}, {y:.10g} are not degrees. Name their coordinate reference "
        "system (CRS), as in --crs EPSG:2056."
    )


def _make_swapped_axes_error(x: float, y: float, location: str) -> UserError:
    return UserError(
        f"Latitude and longitude look swapped: latitude {y:g} and longitude {x:g} is {location}. "
        "Fix the file, or name the columns: --columns latitude=A,longitude=B. If they are "
        "correct, give --crs EPSG:4326."
    )
