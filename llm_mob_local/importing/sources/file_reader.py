"""Parse one file with the reader for its format."""

from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

from llm_mob_local.importing.columns.layout import ColumnMapper, find_header
from llm_mob_local.importing.columns.names import NoTableError
from llm_mob_local.importing.fields import users
from llm_mob_local.importing.formats import json_files
from llm_mob_local.importing.formats.delimited import read_delimited
from llm_mob_local.importing.formats.geolife_plt import read_plt
from llm_mob_local.importing.formats.gpx import read_gpx
from llm_mob_local.importing.formats.json_records import read_json_records
from llm_mob_local.importing.formats.libcity import join_libcity
from llm_mob_local.importing.formats.owntracks import read_owntracks
from llm_mob_local.importing.formats.parquet import read_parquet
from llm_mob_local.importing.formats.tcx import read_tcx
from llm_mob_local.importing.formats.vector import read_kml, read_vector
from llm_mob_local.importing.formats.workbook import read_sheets
from llm_mob_local.importing.options import UTC, ImportOptions
from llm_mob_local.importing.sources.files import (
    EmptyFileError,
    File,
    FileOpener,
    get_decompressed_name,
    get_format_suffix,
    handle_read_errors,
)
from llm_mob_local.importing.sources.normalizer import DirectoryContext, TableNormalizer
from llm_mob_local.importing.summary import Summary

_READERS = {
    ".gpx": read_gpx,
    ".tcx": read_tcx,
    ".rec": read_owntracks,
    ".parquet": read_parquet,
    ".geoparquet": read_parquet,
    ".kml": read_kml,
    ".gpkg": read_vector,
}
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dyna", ".plt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".geojson", ".jsonl", ".ndjson")
SUPPORTED_SUFFIXES = (*_TEXT_SUFFIXES, *JSON_SUFFIXES, *_READERS, *_WORKBOOK_SUFFIXES)


class FileReader:
    """Reads the files of one source, which share a size budget."""

    def __init__(
        self,
        options: ImportOptions,
        summary: Summary,
        columns: ColumnMapper,
        normalizer: TableNormalizer,
    ) -> None:
        self._options = options
        self._summary = summary
        self._columns = columns
        self._normalizer = normalizer
        self._opener = FileOpener()
        self._json_layouts: dict[str, json_files.Layout | None] = {}

    def read_tables(
        self, file: File, context: DirectoryContext | None = None
    ) -> list[pd.DataFrame]:
        """Return the normalized tables of `file`: one per sheet of a workbook, otherwise one.

        A file with an unknown suffix is parsed as delimited text.
        """
        suffix = get_format_suffix(file)
        layout = self.detect_json_layout(file) if suffix in JSON_SUFFIXES else None
        with handle_read_errors(file):
            if suffix in JSON_SUFFIXES:
                return [self._normalizer.normalize_table(self._read_json(file, layout), context)]
            content = self._opener.read_bytes(file)
            if suffix in _WORKBOOK_SUFFIXES:
                return self._read_workbook(content, context)
            if suffix == ".plt":  # not normalized: Geolife has 18,000 files with one fixed schema
                return [read_plt(content, self._opener.budget).assign(recorded_in=UTC)]
            if suffix in _READERS:
                table = _READERS[suffix](content, self._opener.budget)
            else:
                table = self._read_delimited(content, self._options.encoding)
            if suffix == ".dyna":
                table = self._join_libcity_places(table, file)
            return [self._normalizer.normalize_table(table, context)]

    def detect_json_layout(self, file: File) -> json_files.Layout | None:
        """Return the layout of a JSON file, or None if it is unknown. The result is cached."""
        path = str(file)
        if path not in self._json_layouts:
            self._json_layouts[path] = None
            opener = FileOpener()  # a separate budget, because the file may be skipped
            with suppress(EmptyFileError), handle_read_errors(file):
                with opener.open_stream(file) as stream:
                    json_files.check_structure(stream, opener.budget)
                with opener.open_stream(file) as stream:
                    self._json_layouts[path] = json_files.detect_layout(stream)
        return self._json_layouts[path]

    def _read_json(self, file: File, layout: json_files.Layout | None) -> pd.DataFrame:
        if layout is None:
            return read_json_records(partial(self._opener.open_stream, file), self._opener.budget)
        self._summary.add_note(f"The format is {layout.name}.")
        if layout == json_files.GEOJSON:
            return read_vector(self._opener.read_bytes(file), self._opener.budget)
        with self._opener.open_stream(file) as stream:
            return json_files.read_json(stream, layout)

    def _read_delimited(self, content: bytes, encoding: str | None) -> pd.DataFrame:
        return read_delimited(
            content,
            encoding,
            lambda rows: find_header(rows, self._columns.explicit_columns, self._summary),
            self._summary,
            self._opener.budget,
        )

    def _join_libcity_places(self, visits: pd.DataFrame, dyna_file: File) -> pd.DataFrame:
        """Join `visits` with the `.geo` file next to `dyna_file`, if it exists."""
        self._summary.add_note(
            "The format is LibCity's, whose times are local though they end in Z."
        )
        directory: Any = dyna_file.parent
        geo_file = directory / f"{get_decompressed_name(dyna_file).stem}.geo"
        if not geo_file.exists():
            return join_libcity(visits, None)
        places = self._read_delimited(self._opener.read_bytes(geo_file), self._options.encoding)
        return join_libcity(visits, places)

    def _read_workbook(
        self, content: bytes, context: DirectoryContext | None
    ) -> list[pd.DataFrame]:
        """Return a normalized table for each sheet that contains stays."""
        sheets = read_sheets(content, self._opener.budget)
        tables = {}
        errors = []
        for name, text in sheets.items():
            try:
                table = self._read_delimited(text, "utf-8")
                tables[name] = self._normalizer.normalize_table(table, context)
            except NoTableError as error:
                if error.missing_roles == ["user"]:
                    raise
                errors.append(error)
                self._summary.add_note(
                    f"Skipped the sheet {name!r}, which is not a table of stays."
                )
        if not tables:
            raise errors[0] if errors else NoTableError("It has no worksheet. Export it again.")
        for name, rows in tables.items():
            if (
                "user" not in rows
                and len(sheets) > 1
                and (user_id := users.extract_user_name(name))
            ):
                self._summary.add_note(
                    "There is no user column, so the sheet names are the user IDs."
                )
                rows["user"] = user_id
        return list(tables.values())
