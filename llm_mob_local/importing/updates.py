"""Append rows to imported stays, with the same result as importing all rows at once."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype, is_list_like

from llm_mob_local.data.table import COORDINATES
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.importing.fields import values
from llm_mob_local.importing.fields.numeric_ids import match_numeric_ids, normalize_integers
from llm_mob_local.importing.importer import (
    DUPLICATE_ROW_RULE,
    ID_COLUMNS,
    build_table,
    read_rows,
    restore_integer_ids,
    sort_and_deduplicate,
    split_date_outliers,
)
from llm_mob_local.importing.locations import clustering, staypoints
from llm_mob_local.importing.sources.reader import SourceReader
from llm_mob_local.importing.stays import Stays
from llm_mob_local.importing.summary import Summary
from llm_mob_local.importing.times import zones

log = logging.getLogger(__name__)

_ID_ROLES = ("user", "place")
_ACCEPTED_TYPES_HINT = "Give a DataFrame, a file, a dict or a list of dicts."
_NOT_STAYS_MESSAGE = (
    "Each new row must be a stay or a check-in, with its place. Detecting stays and places needs "
    "all rows, so load the old and new rows together, and give them to load_predictor."
)


def convert_to_source(rows: object) -> Path | pd.DataFrame | Stays:
    """Convert the argument of `Predictor.update` to a path, a DataFrame or `Stays`."""
    if isinstance(rows, str | os.PathLike):
        return Path(rows)
    if isinstance(rows, pd.DataFrame | Stays):
        return rows
    if isinstance(rows, pd.Series):
        rows = rows.to_dict()
    if not isinstance(rows, Iterable):
        raise UserError(f"Cannot add {rows!a:.80}. {_ACCEPTED_TYPES_HINT}")
    # With dtype=object, one missing value does not turn a column of large integer IDs into floats.
    try:
        with values.handle_invalid_unicode():
            if isinstance(rows, Mapping) and any(map(is_list_like, rows.values())):
                return pd.DataFrame({**rows}, dtype=object)
            records = [rows] if isinstance(rows, Mapping) else rows
            return pd.DataFrame([*map(_convert_to_dict, records)], dtype=object)
    except (TypeError, ValueError) as error:
        message = f"Cannot add the rows ({summarize_error(error)}). {_ACCEPTED_TYPES_HINT}"
        raise UserError(message) from error


def _convert_to_dict(row: object) -> dict[Any, Any]:
    if isinstance(row, tuple) and hasattr(row, "_fields"):
        return dict(zip(row._fields, row, strict=True))
    if isinstance(row, Mapping | pd.Series):
        return dict(row.items())
    if is_dataclass(row) and not isinstance(row, type):
        return asdict(row)
    raise UserError(f"One of the rows is {row!a:.80}, and not a dict. {_ACCEPTED_TYPES_HINT}")


def append_rows(stays: Stays, source: Path | pd.DataFrame | Stays) -> Stays:
    """Return `stays` plus the rows of `source`, parsed with the same options and conventions."""
    conventions = stays.summary.conventions.model_copy(deep=True)
    summary = Summary(conventions=conventions)
    old_rows = _convert_to_rows(stays)
    new_rows, places_are_names = _read_new_rows(source, old_rows, stays, summary)
    if stays.modal_timezone is None:  # the old starts are naive local times
        new_rows["start"] = zones.to_local(new_rows["start"], new_rows.pop("timezone"))
    elif new_rows["timezone"].isna().all():
        zone = zones.fill_from_previous_rows(new_rows, new_rows["timezone"], old_rows)
        new_rows = new_rows.assign(timezone=zone, start=zones.to_utc(new_rows["start"], zone))
    integer_roles = _get_integer_roles(stays)
    for role in integer_roles:
        new_rows[role] = normalize_integers(new_rows[role])
    if places_are_names:
        _check_names_are_new_places(new_rows, old_rows)

    rows = _concatenate_rows(old_rows, _resolve_split_places(new_rows, stays), summary)
    if "duration" not in new_rows:
        rows_without_duration = new_rows if "duration" in old_rows else rows
        if staypoints.has_periodic_records(rows_without_duration):
            raise UserError(_NOT_STAYS_MESSAGE)
    rows, outlier_rows = split_date_outliers(rows, summary)
    if "latitude" in rows:
        if conventions.places_are_names is not None:
            places_are_names = conventions.places_are_names
        rows["place"] = clustering.split_places_by_position(rows, places_are_names, summary)
    summary.dropped.pop(DUPLICATE_ROW_RULE, None)
    for line in summary.describe_dropped_rows():
        log.warning(f"Dropped {line}")

    changes = {"rows": stays.summary.rows + summary.rows, "conventions": conventions}
    combined_summary = stays.summary.model_copy(update=changes)
    table = restore_integer_ids(build_table(rows, combined_summary), integer_roles)
    return Stays(stays.name, table, stays.options, combined_summary, outlier_rows)


def _read_new_rows(
    source: Path | pd.DataFrame | Stays, old_rows: pd.DataFrame, stays: Stays, summary: Summary
) -> tuple[pd.DataFrame, bool]:
    """Return the valid rows of `source`, and whether it has no column of place IDs."""
    if isinstance(source, Stays):
        if source.summary.conventions.has_clustered_places:  # its spot-1 is not the old spot-1
            raise UserError(_NOT_STAYS_MESSAGE)
        rows = _convert_to_rows(source)
        for role in _get_integer_roles(source):
            rows[role] = match_numeric_ids(rows[role], old_rows[role].drop_duplicates(), role)
        return rows, False
    if summary.conventions.has_state_changes:  # a new row would end the previous stay
        raise UserError(_NOT_STAYS_MESSAGE)
    reader = SourceReader(stays.options, summary, old_rows)
    rows, places_are_names = read_rows(reader, source)
    if reader.has_no_users:
        if len(user_ids := stays.table["user_id"].cat.categories) > 1:
            raise UserError("The new rows have no user column. Add one, such as user_id.")
        rows["user"] = str(user_ids[0])
    if rows.empty:
        raise UserError(
            f"None of the new rows is a stay. {' '.join(summary.describe_dropped_rows())}"
        )
    if "place" not in rows or rows["place"].hasnans:
        raise UserError(_NOT_STAYS_MESSAGE)
    return _decode_categories(rows), places_are_names


def _convert_to_rows(stays: Stays) -> pd.DataFrame:
    """Invert `build_table` and the splitting of places, and append `stays.outlier_rows`."""
    rows = stays.table.rename(columns={name: role for role, name in ID_COLUMNS.items()})
    local_starts = rows.pop("started_at")
    zone = rows["timezone"]
    ambiguous = rows.index.intersection(pd.Index(stays.summary.repeated_hour))
    rows["start"] = zones.to_utc(local_starts, zone)
    rows.loc[ambiguous, "start"] = zones.to_utc(
        local_starts[ambiguous], zone[ambiguous], prefer_dst=False
    )
    rows = _decode_categories(rows)
    if "latitude" in rows:
        split_places = stays.summary.conventions.split_places
        rows["place"] = clustering.merge_split_places(rows["place"], split_places)
    tables = [rows]
    if stays.outlier_rows is not None:
        tables.append(_decode_categories(stays.outlier_rows.copy()))
    return pd.concat(tables, ignore_index=True)


def _decode_categories(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert the categorical columns of `rows` to strings, in place."""
    for role in rows.select_dtypes("category"):
        ids = rows[role].cat
        rows[role] = ids.categories.astype("str").array.take(ids.codes.to_numpy(), allow_fill=True)
    return rows


def _resolve_split_places(new_rows: pd.DataFrame, stays: Stays) -> pd.DataFrame:
    """Replace a predicted ID such as `Home (2)` by `Home` at the position of that place."""
    if "latitude" not in stays.table:
        return new_rows
    places = new_rows["place"]
    stems = clustering.merge_split_places(places, stays.summary.conventions.split_places or [])
    table = stays.table[stays.table["location_id"].isin(places[stems != places])]
    if table.empty:
        return new_rows
    positions = table.groupby(table["location_id"].astype("str"))[COORDINATES].first()
    coordinates = {axis: places.map(positions[axis]) for axis in COORDINATES}
    new_rows = new_rows.assign(place=places.mask(places.isin(positions.index), stems))
    return new_rows.combine_first(pd.DataFrame(coordinates))


def _check_names_are_new_places(new_rows: pd.DataFrame, old_rows: pd.DataFrame) -> None:
    """Raise `UserError` if a row with no place ID has the name of a known place with an ID."""
    if "name" not in old_rows:
        return
    new_names = new_rows["place"][~new_rows["place"].isin(old_rows["place"])]
    conflicts = old_rows[old_rows["name"].isin(new_names)]
    if not conflicts.empty:
        name, place = conflicts[["name", "place"]].iloc[0]
        raise UserError(
            f"The new rows have no place ID, but {name!r} is the name of place {place!r}. "
            "Add the column of place IDs."
        )


def _concatenate_rows(
    old_rows: pd.DataFrame, new_rows: pd.DataFrame, summary: Summary
) -> pd.DataFrame:
    """Return all rows, sorted and without duplicates, with one spelling of each ID."""
    old_rows = old_rows[~old_rows["place"].isin(summary.conventions.placeholder_places)]
    rows = pd.concat([old_rows, new_rows], ignore_index=True)
    rows = rows.drop(columns=["split", "trajectory"], errors="ignore").astype({"timezone": "str"})
    for role in _ID_ROLES:
        rows[role] = values.parse_ids(rows[role], role)
    if "duration" in rows:
        rows["duration"] = rows["duration"].fillna(0)
    return sort_and_deduplicate(rows, summary)


def _get_integer_roles(stays: Stays) -> set[str]:
    table = stays.table
    return {role for role in _ID_ROLES if is_integer_dtype(table[ID_COLUMNS[role]].cat.categories)}
