"""The import pipeline: parse a source, keep its valid stays, and count the dropped rows."""

from pathlib import Path

import pandas as pd

from llm_mob_local.data.date_outliers import find_date_outliers
from llm_mob_local.data.table import COLUMNS, COORDINATES
from llm_mob_local.errors import UserError
from llm_mob_local.importing.fields import splits, users, values
from llm_mob_local.importing.formats import gowalla
from llm_mob_local.importing.locations import clustering, staypoints
from llm_mob_local.importing.locations.coordinates import parse_positions
from llm_mob_local.importing.options import DATAFRAME_SOURCE_NAME, ImportOptions
from llm_mob_local.importing.sources.reader import SourceReader
from llm_mob_local.importing.stays import Stays
from llm_mob_local.importing.summary import Summary
from llm_mob_local.importing.times import state_logs, zones
from llm_mob_local.importing.times.intervals import add_intervals
from llm_mob_local.options import format_flag

ID_COLUMNS = {"user": "user_id", "place": "location_id", "trajectory": "trajectory_id"}
"""The table's column name for each ID role."""
DUPLICATE_ROW_RULE = "the same as another row"

_PLACEHOLDER_PLACE_PATTERN = r"(?i)unknown|none|null|nan?|#?n/a|<na>|-1(\.0)?|0{8,}"
_REAL_PLACE_MAX_LATITUDE_RANGE = 1e-3  # degrees
_TEXT_ROLES = ["name", "category"]
_STAY_DETECTION_OPTIONS = {"stay_metres", "stay_minutes", "gap_hours"}


def import_stays(source: Path | pd.DataFrame, options: ImportOptions) -> Stays:
    """Import a file, a directory or a DataFrame. Raise `UserError` if it contains no stay."""
    name = str(source) if isinstance(source, Path) else DATAFRAME_SOURCE_NAME
    summary = Summary()
    reader = SourceReader(options, summary)
    rows, places_are_names = read_rows(reader, source)
    summary.conventions.places_are_names = places_are_names
    rows, outlier_rows = split_date_outliers(rows, summary)
    row_count = len(rows)
    if row_count and "place" in rows:
        if reader.columns.users_may_be_devices:
            users.check_users_move(rows, reader.columns.unused_columns)
        if "latitude" in rows:
            rows["place"] = clustering.split_places_by_position(rows, places_are_names, summary)
    if row_count:
        rows = _convert_to_stays(rows, reader.columns.unused_columns, options, summary)
    if rows.empty:
        causes = " ".join(summary.describe_dropped_rows()) or "It has no rows."
        raise UserError(f"{name} holds no stay. {causes}")
    table = build_table(rows, summary)
    if isinstance(source, pd.DataFrame):  # so that results can be joined to the source
        table = restore_integer_ids(table, reader.numeric_roles)
    rows_are_stays = len(table) == row_count and not summary.conventions.has_clustered_places
    return Stays(name, table, options, summary, outlier_rows if rows_are_stays else None)


def read_rows(reader: SourceReader, source: Path | pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Return the valid rows, sorted, and whether `source` has no column of place IDs."""
    options, summary, known_rows = reader.options, reader.summary, reader.known_rows
    rows = reader.read_table(source)
    places_are_names = "place" not in rows
    rows = _parse_fields(rows, known_rows, options, summary)
    rows = add_intervals(rows, known_rows, options, summary)
    rows = splits.fill_context_splits(rows, summary)
    if summary.conventions.has_state_changes:
        rows = state_logs.convert_states_to_stays(rows, summary)
    if "file" in rows and "user" not in reader.columns.explicit_columns:
        rows["user"] = users.split_users_by_file(rows, reader.paths, summary)
    rows = _drop_unlocated_rows(rows, places_are_names, known_rows, options, summary)
    return sort_and_deduplicate(rows, summary), places_are_names


def build_table(rows: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Convert rows with role columns to the table of stays, and set `summary.repeated_hour`."""
    rows["started_at"] = zones.to_local(rows["start"], rows["timezone"])
    for role in rows.columns.intersection([*ID_COLUMNS, "timezone", *_TEXT_ROLES]):
        rows[role] = rows[role].astype("category").cat.remove_unused_categories()
    is_second_occurrence = zones.to_utc(rows["started_at"], rows["timezone"]) < rows["start"]
    summary.repeated_hour = is_second_occurrence.to_numpy().nonzero()[0].tolist()
    empty_roles = [role for role in _TEXT_ROLES if role in rows and rows[role].isna().all()]
    table = rows.drop(columns=empty_roles).rename(columns=ID_COLUMNS)
    return table.filter(COLUMNS).reset_index(drop=True)


def restore_integer_ids(table: pd.DataFrame, roles: set[str]) -> pd.DataFrame:
    """Convert the user and place columns in `roles` to integers, if all their IDs are integers."""
    for role in roles & {"user", "place"}:
        column = ID_COLUMNS[role]
        if table[column].cat.categories.str.fullmatch(r"-?\d{1,18}").all():
            table[column] = table[column].cat.rename_categories(int)
    return table


def sort_and_deduplicate(rows: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Sort by user and start, and drop duplicates. The input order does not affect the result."""
    rows["user"] = values.to_categorical(rows["user"], sort_by_length=True)
    has_all_places = "place" in rows and not rows["place"].hasnans
    location_keys = ["place"] if has_all_places else ["place", *COORDINATES]
    keys = [key for key in ("user", "start", "split", "duration", *location_keys) if key in rows]
    other_roles = {"timezone", "accuracy", "trajectory", *COORDINATES, *_TEXT_ROLES} - {*keys}
    rows = rows.filter([*keys, *other_roles])
    for role in map(str, rows.select_dtypes("str")):  # categoricals sort faster than strings
        rows[role] = values.to_categorical(rows[role])
    rows = rows.sort_values(keys, ignore_index=True)
    return summary.drop_rows(rows, rows.duplicated(keys), DUPLICATE_ROW_RULE)


def split_date_outliers(
    rows: pd.DataFrame, summary: Summary
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the rows with a plausible date, and the outliers, or None if there are none."""
    if rows.empty:
        return rows, None
    is_outlier = find_date_outliers(rows["start"], rows["user"], gap_limits_days=(30, 300))
    rule = "a stray date, far from all the others"
    remedy = "Check its year, and the device's clock."
    kept_rows = summary.drop_rows(rows, is_outlier, rule, remedy, "start")
    return kept_rows, rows[is_outlier] if is_outlier.any() else None


def _parse_fields(
    rows: pd.DataFrame, known_rows: pd.DataFrame, options: ImportOptions, summary: Summary
) -> pd.DataFrame:
    """Parse every column except the times. Drop blank rows and rows with no user or split."""
    source_roles = rows.columns.difference(["recorded_in", "file", "split"])
    for role in source_roles:
        rows[role] = values.strip_whitespace(rows[role])
    rows = rows.dropna(how="all", subset=source_roles)
    summary.rows += len(rows)

    rows["user"] = values.parse_ids(rows["user"], "user")
    if "split" in rows:
        rows = splits.parse_split_column(rows, summary)
    if "trajectory" in rows and rows["trajectory"].hasnans:
        summary.add_note("The trajectory column is not used, because it has missing values.")
        rows = rows.drop(columns="trajectory")
    for role in rows.columns.intersection(_TEXT_ROLES):
        rows[role] = values.clean_text(rows[role])
    if "category" in rows:
        rows["category"] = gowalla.parse_category_lists(rows["category"])
    if "place" in rows or "name" in rows:
        rows["place"] = values.parse_ids(rows["place" if "place" in rows else "name"], "place")
    if "geometry" in rows or {*COORDINATES} <= {*rows}:
        rows[COORDINATES] = parse_positions(rows, known_rows, options, summary)
    elif options.crs and known_rows.empty:
        raise UserError("--crs is for coordinates, and no column has any. See --columns.")
    else:
        rows = rows.drop(columns=COORDINATES, errors="ignore")
    if "accuracy" in rows:
        rows["accuracy"] = values.parse_numbers(rows["accuracy"])
    if not options.keep_unknown:
        rows = _drop_placeholder_users(rows, known_rows, summary)
    return summary.drop_rows(rows, rows["user"].isna(), "no user", example_column="time")


def _drop_placeholder_users(
    rows: pd.DataFrame, known_rows: pd.DataFrame, summary: Summary
) -> pd.DataFrame:
    is_placeholder = users.is_placeholder_user(rows["user"], known_rows["user"])
    if not is_placeholder.any():
        return rows
    example = rows["user"][is_placeholder].iloc[0]
    remedy = "--keep-unknown treats such an ID as a user."
    summary.record_dropped_rows("no user", int(is_placeholder.sum()), example, remedy)
    return rows[~is_placeholder]


def _drop_unlocated_rows(
    rows: pd.DataFrame,
    places_are_names: bool,
    known_rows: pd.DataFrame,
    options: ImportOptions,
    summary: Summary,
) -> pd.DataFrame:
    """Drop the rows that have no place and cannot get one by clustering their position."""
    if "place" not in rows:
        return summary.drop_rows(rows, rows["latitude"].isna(), "no position, or 0,0")
    if not options.keep_unknown:
        _record_placeholder_places(rows, known_rows, summary)
    is_placeholder = rows["place"].isin(summary.conventions.placeholder_places)
    can_cluster = pd.Series(False, rows.index)
    if "latitude" in rows:
        can_cluster = rows["latitude"].notna() & (places_are_names or "duration" in rows)
    rule = "the place is given as unknown"
    remedy = "--keep-unknown treats such an ID as a place."
    rows = summary.drop_rows(rows, is_placeholder & ~can_cluster, rule, remedy, "place")
    rows["place"] = rows["place"].mask(is_placeholder)
    rows = summary.drop_rows(rows, rows["place"].isna() & ~can_cluster.loc[rows.index], "no place")
    if "latitude" in rows and (missing_count := rows["latitude"].isna().sum()):
        summary.add_note(
            f"Rows kept with no position (missing, invalid or 0,0): {missing_count:,}."
        )
    return rows


def _record_placeholder_places(
    rows: pd.DataFrame, known_rows: pd.DataFrame, summary: Summary
) -> None:
    """Add IDs such as NA or -1 to `placeholder_places`, unless they have a single position."""
    candidates = rows[rows["place"].str.fullmatch(_PLACEHOLDER_PLACE_PATTERN)]
    if candidates.empty:
        return
    candidates = pd.concat([known_rows[known_rows["place"].isin(candidates["place"])], candidates])
    latitudes = candidates.groupby("place")["latitude"]
    is_real = latitudes.max() - latitudes.min() < _REAL_PLACE_MAX_LATITUDE_RANGE
    placeholders = {*summary.conventions.placeholder_places, *is_real.index[~is_real]}
    summary.conventions.placeholder_places = sorted(placeholders)


def _convert_to_stays(
    rows: pd.DataFrame, unused_columns: list[str], options: ImportOptions, summary: Summary
) -> pd.DataFrame:
    """Detect stays in tracking data, and assign a place to every stay that has none."""
    is_tracking = "duration" not in rows and _is_tracking_data(rows, unused_columns, options)
    if is_tracking:
        # A track's ID groups fixes, whereas a trajectory is a sequence of stays.
        rows = rows.drop(columns="trajectory", errors="ignore")
        rows = staypoints.detect_stays(rows, options, summary)
    places = rows["place"].astype("str") if "place" in rows else pd.Series(None, rows.index, "str")
    if places.hasnans:
        clustered_places = clustering.cluster_places(rows[places.isna()], options, summary)
        rows = rows.assign(place=places.fillna(clustered_places))

    ignored_options = set[str]()
    if not is_tracking:
        ignored_options |= _STAY_DETECTION_OPTIONS
    if not places.hasnans:
        ignored_options.add("place_metres")
    for name in sorted(ignored_options & options.get_import_overrides().keys()):
        summary.add_note(
            f"{format_flag(name)} had no effect: it applies only to stays or places that are "
            "detected."
        )
    if is_tracking and len(rows):
        return staypoints.merge_consecutive_stays(rows, options, summary)
    return rows


def _is_tracking_data(
    rows: pd.DataFrame, unused_columns: list[str], options: ImportOptions
) -> bool:
    """Return whether `rows` are GPS fixes or periodic cell records, as opposed to check-ins."""
    if "place" in rows:
        return not rows["place"].hasnans and staypoints.has_periodic_records(rows)
    median_gap = rows.groupby("user")["start"].diff().median()
    is_sparse = median_gap > 2 * pd.Timedelta(minutes=options.stay_minutes)
    if is_sparse and unused_columns and "place" not in (options.columns or {}):
        raise UserError(
            "The rows are too far apart for GPS fixes, and no column is named like the place. Give "
            f"--columns place=NAME, with one of {', '.join(unused_columns)}. To find places from "
            "the positions, give --columns place="
        )
    return not is_sparse
