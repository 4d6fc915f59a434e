"""Select the files of a directory or a zip archive that contain its records."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath, PurePosixPath

import pandas as pd

from llm_mob_local.console.text import format_count, format_truncated_list
from llm_mob_local.importing.columns.names import NoTableError
from llm_mob_local.importing.fields.users import PathParts
from llm_mob_local.importing.formats import json_files
from llm_mob_local.importing.sources.files import (
    Entry,
    File,
    get_decompressed_name,
    get_format_suffix,
)
from llm_mob_local.importing.summary import Summary

_DOCUMENTATION = re.compile(r"(?i)^labels\.txt$|read_?me|licen[cs]e(?![-_ ]?plate).*\.txt$|^~\$")
_INDEX_NAME = re.compile(r"(?i)index|manifest|summar|metadata|activities|workouts")
_ACTIVITY_DIRECTORY = re.compile(r"(?i)activit|workout")
_TRACK_SUFFIXES = (".gpx", ".tcx", ".kml")
_MIN_ACTIVITY_DIGITS = 7
_INDEX_SAMPLE_ROWS = 5
_LLM4POI_FILES = {"train_sample.csv", "validate_sample_with_traj.csv", "test_sample_with_traj.csv"}
_STHGCN_FILES = {"sample.csv", "train_sample.csv", "validate_sample.csv", "test_sample.csv"}


def is_documentation(file: File) -> bool:
    return bool(_DOCUMENTATION.search(file.name))


def get_path_parts(entry: Entry) -> PathParts:
    """Return the directory names and the file's stem, any of which may be a user ID.

    A stem that is an activity number gets the prefix "activity_", so it is not taken for a user.
    """
    directories, file = entry
    stem = get_decompressed_name(file).stem
    if stem.isdigit() and _is_activity_number(stem, file):
        stem = f"activity_{stem}"
    return (*directories, stem)


def _is_activity_number(digits: str, file: File) -> bool:
    if len(digits) >= _MIN_ACTIVITY_DIGITS and get_format_suffix(file) in _TRACK_SUFFIXES:
        return True
    return bool(_ACTIVITY_DIRECTORY.search(PurePath(str(file)).parent.name))


def select_prepared_files(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Of LLM4POI's or STHGCN's prepared files, select those with whole trajectories.

    Return any other `entries` unchanged.
    """
    names = {entry.file.name for entry in entries}
    if names >= _LLM4POI_FILES:
        return [entry for entry in entries if entry.file.name in _LLM4POI_FILES]
    if names >= _STHGCN_FILES:
        return [entry for entry in entries if entry.file.name == "sample.csv"]
    return entries


def drop_redundant_files(
    entries: Sequence[Entry], layouts: Mapping[str, json_files.Layout | None]
) -> list[Entry]:
    """Drop the files that duplicate other files, or that accompany an export with a known layout.

    `layouts` maps the path of each JSON file to its layout, or to None if that is unknown.
    """
    layout_names = {layout.name for layout in layouts.values() if layout}
    json_stems = {get_path_parts(entry) for entry in entries if str(entry.file) in layouts}
    table_stems = {get_path_parts(entry) for entry in entries if str(entry.file) not in layouts}

    def is_redundant(entry: Entry) -> bool:
        parts = get_path_parts(entry)
        if str(entry.file) not in layouts:  # Swarm exports each JSON file as CSV too
            is_copy = parts in json_stems or parts[-1].lower().startswith("checkin")
            is_csv = get_format_suffix(entry.file) == ".csv"
            return json_files.SWARM.name in layout_names and is_csv and is_copy
        layout = layouts[str(entry.file)]
        if layout is None:
            return bool(layout_names) or parts in table_stems
        # Takeout has the same days twice: as visits, and as the underlying GPS fixes.
        has_visits = json_files.GOOGLE_SEMANTIC_HISTORY.name in layout_names
        return layout == json_files.GOOGLE_RECORDS and has_visits

    return [entry for entry in entries if not is_redundant(entry)]


def check_is_not_index(table: pd.DataFrame, file_name: str, all_names: Collection[str]) -> None:
    """Raise `NoTableError` if a column of the file `file_name` lists other files in `all_names`."""
    for _, row in table.head(_INDEX_SAMPLE_ROWS).iterrows():
        for index, cell in enumerate(row):
            if not isinstance(cell, str):
                continue
            name = PurePosixPath(cell).name
            is_other_file = name != file_name and name in all_names
            if is_other_file and table.iloc[:, index].replace("", None).dropna().is_unique:
                raise NoTableError(
                    f"It is an index of files such as {cell!r}, not a table of stays."
                )


def is_auxiliary(file: File, error: NoTableError, data_suffixes: Collection[str]) -> bool:
    """Return whether `file`, which raised `error`, is metadata rather than an invalid data file.

    `data_suffixes` are the format suffixes of the files that were read successfully.
    """
    if error.missing_roles is None:
        return True
    has_other_format = get_format_suffix(file) not in data_suffixes
    has_index_name = bool(_INDEX_NAME.search(file.name))
    lacks_time_or_place = not {"time", "place"}.isdisjoint(error.missing_roles)
    return (has_other_format or has_index_name) and lacks_time_or_place


def record_skipped_files(skipped: Sequence[tuple[File, str]], summary: Summary) -> None:
    """Add a note for each cause in `skipped`. A cause is a phrase such as " with no rows"."""
    names_by_cause = defaultdict[str, list[str]](list)
    for file, cause in skipped:
        names_by_cause[cause].append(file.name)
    for cause, names in names_by_cause.items():
        summary.add_note(
            f"Skipped {format_count(len(names), 'file')}{cause}: {format_truncated_list(names, 3)}."
        )
