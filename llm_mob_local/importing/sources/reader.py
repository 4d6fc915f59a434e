"""Read a DataFrame, a file, a directory or a zip archive into one table with a `user` column."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from llm_mob_local.console.text import format_truncated_list
from llm_mob_local.errors import UserError
from llm_mob_local.importing.columns.layout import ColumnMapper
from llm_mob_local.importing.columns.names import NoTableError
from llm_mob_local.importing.fields import splits, users
from llm_mob_local.importing.fields.values import handle_invalid_unicode
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.sources.file_reader import (
    JSON_SUFFIXES,
    SUPPORTED_SUFFIXES,
    FileReader,
)
from llm_mob_local.importing.sources.file_selection import (
    drop_redundant_files,
    get_path_parts,
    is_auxiliary,
    is_documentation,
    record_skipped_files,
    select_prepared_files,
)
from llm_mob_local.importing.sources.files import (
    EmptyFileError,
    Entry,
    get_decompressed_name,
    get_format_suffix,
    handle_read_errors,
    list_entries,
)
from llm_mob_local.importing.sources.normalizer import DirectoryContext, TableNormalizer
from llm_mob_local.importing.summary import Summary

_KNOWN_ROW_DTYPES = {
    "user": "str",
    "place": "str",
    "timezone": "str",
    "start": "M8[s]",
    "latitude": "float",
    "longitude": "float",
}


class SourceReader:
    """Reads one source, and records its notes and its dropped rows in `summary`."""

    def __init__(
        self, options: ImportOptions, summary: Summary, known_rows: pd.DataFrame | None = None
    ) -> None:
        self.options = options
        self.summary = summary
        known_rows = pd.DataFrame() if known_rows is None else known_rows
        self.known_rows = known_rows.reindex(columns=[*_KNOWN_ROW_DTYPES]).astype(_KNOWN_ROW_DTYPES)
        """In an update, the rows imported so far. Checks over a whole source include them."""
        self.columns = ColumnMapper(options, summary)
        self.has_no_users = False
        """Whether a DataFrame or a single file had no user column."""
        self.paths: list[users.PathParts] = []
        """The paths that user IDs were derived from. A row's `file` is an index into this list."""
        self._normalizer = TableNormalizer(options, summary, self.columns, self.known_rows)
        self._file_reader = FileReader(options, summary, self.columns, self._normalizer)

    @property
    def numeric_roles(self) -> set[str]:
        """The roles whose column had a numeric dtype."""
        return self._normalizer.numeric_roles

    def read_table(self, source: Path | pd.DataFrame) -> pd.DataFrame:
        """Return the unvalidated rows of `source`, with each column named for its role."""
        if isinstance(source, pd.DataFrame):
            with handle_invalid_unicode():
                return self._add_default_user(self._normalizer.normalize_table(source), "1")
        if not source.exists():
            raise UserError(f"There is no file or directory {source}. Check the path.")
        if source.is_dir() or source.suffix.lower() in (".zip", ".kmz"):
            tables = self._read_directory(source)
        else:
            tables = [
                self._add_default_user(table, get_decompressed_name(source).stem)
                for table in self._file_reader.read_tables(source)
            ]
        tables = [table for table in tables if len(table)] or tables[:1]
        record_types = {("place" in table or "name" in table, "end" in table) for table in tables}
        if len(record_types) > 1:
            raise UserError(
                f"{source} mixes check-ins, stays or GPS fixes. Import each type separately."
            )
        return pd.concat(tables, ignore_index=True)

    def _add_default_user(self, rows: pd.DataFrame, user_id: str) -> pd.DataFrame:
        """Assign all `rows` to `user_id`, unless they have a `user` column."""
        if "user" in rows:
            return rows
        self.has_no_users = True
        self.summary.add_note(
            f"There is no user column, so all rows belong to the user {user_id!r}."
        )
        return rows.assign(user=user_id)

    def _read_directory(self, source: Path) -> list[pd.DataFrame]:
        """Read the data files of a directory or a zip archive, with users and splits from paths."""
        with handle_read_errors(source):
            all_entries = list_entries(source)
        entries = self._select_data_files(source, all_entries)
        split_by_path = splits.infer_splits_from_paths([get_path_parts(entry) for entry in entries])
        uses_path_splits = bool(split_by_path) and "split" not in self.columns.explicit_columns
        if uses_path_splits:
            entries = self._drop_files_without_split(entries, split_by_path)

        file_names = {entry.file.name for entry in all_entries if entry.file.suffix}
        tables = []
        tables_without_user = []
        for entry, rows in self._read_entries(source, entries, file_names):
            parts = get_path_parts(entry)
            if "user" not in rows:
                tables_without_user.append(rows)
                self.paths.append(splits.strip_split_words(parts) if split_by_path else parts)
            if uses_path_splits and "split" not in rows:
                rows["split"] = split_by_path[parts]
            tables.append(rows)
        if tables_without_user:
            self._assign_users_from_paths(source, tables_without_user)
        return tables

    def _select_data_files(self, source: Path, entries: list[Entry]) -> list[Entry]:
        """Drop the unsupported, documentation and redundant files, and list them in the summary."""
        supported = [
            entry
            for entry in select_prepared_files(entries)
            if get_format_suffix(entry.file) in SUPPORTED_SUFFIXES
            and not is_documentation(entry.file)
        ]
        layouts = {
            str(file): self._file_reader.detect_json_layout(file)
            for _, file in supported
            if get_format_suffix(file) in JSON_SUFFIXES
        }
        selected = drop_redundant_files(supported, layouts)
        if not selected:
            raise UserError(
                f"{source} holds no stays in a file that ends in {', '.join(SUPPORTED_SUFFIXES)}."
            )
        selected_paths = {str(entry.file) for entry in selected}
        skipped = [
            (file, "")
            for _, file in entries
            if str(file) not in selected_paths and file.suffix != ".geo"  # read with a .dyna file
        ]
        record_skipped_files(skipped, self.summary)
        return selected

    def _drop_files_without_split(
        self, entries: list[Entry], split_by_path: dict[users.PathParts, str]
    ) -> list[Entry]:
        selected = []
        skipped_names = []
        for entry in entries:
            parts = get_path_parts(entry)
            if parts in split_by_path:
                selected.append(entry)
            else:
                skipped_names.append(parts[-1])
        if skipped_names:
            self.summary.add_note(
                "Skipped the files whose names state no split: "
                f"{format_truncated_list(skipped_names)}. To read every file and ignore the split, "
                "pass --columns split="
            )
        return selected

    def _read_entries(
        self, source: Path, entries: list[Entry], file_names: set[str]
    ) -> list[tuple[Entry, pd.DataFrame]]:
        """Return the tables that have rows. Empty and auxiliary files are skipped and counted."""
        tables = []
        skipped = []
        failures = []
        for entry in entries:
            context = DirectoryContext(entry.file.name, file_names, _parse_partition_values(entry))
            try:
                file_tables = self._file_reader.read_tables(entry.file, context)
            except EmptyFileError:
                file_tables = []
            except NoTableError as error:
                failures.append((entry.file, error))
                continue
            if non_empty := [(entry, table) for table in file_tables if len(table)]:
                tables += non_empty
            else:
                skipped.append((entry.file, " with no rows"))
        data_suffixes = {get_format_suffix(entry.file) for entry, _ in tables}
        for file, file_error in failures:
            if not tables or not is_auxiliary(file, file_error, data_suffixes):
                raise file_error
            skipped.append((file, " with no table of stays"))
        if not tables:
            cause = " ".join(self.summary.describe_dropped_rows()) or "It has no rows."
            raise UserError(f"{source} holds no stay. {cause}")
        record_skipped_files(skipped, self.summary)
        return tables

    def _assign_users_from_paths(self, source: Path, tables: list[pd.DataFrame]) -> None:
        """Add `user` and `file` columns to `tables`, which correspond to `self.paths`."""
        if column := self.summary.conventions.columns.get("user"):
            raise UserError(
                f"In {source}, the column {column!r} gives the users of only some files. Give "
                f"--columns user={column}, or import the other files separately."
            )
        user_ids = users.infer_users_from_paths(self.paths, source.absolute().stem)
        for index, (rows, user_id) in enumerate(zip(tables, user_ids, strict=True)):
            rows["user"] = user_id
            rows["file"] = index
        self.summary.add_note(
            "There is no user column, so the user IDs are taken from directory and file names: "
            f"{format_truncated_list(list(dict.fromkeys(user_ids)))}."
        )


def _parse_partition_values(entry: Entry) -> dict[str, str]:
    """Parse the Hive-style `key=value` directory names in the path of `entry`."""
    pairs = (directory.split("=", 1) for directory in entry.directories if "=" in directory)
    return {key: unquote(value) for key, value in pairs}
