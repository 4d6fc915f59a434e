"""`Stays`, the result of an import, and the directory format that stores it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pydantic import BaseModel

from llm_mob_local.console.text import format_count
from llm_mob_local.data.stays import Id
from llm_mob_local.data.table import PLACE_COLUMNS
from llm_mob_local.errors import UserError, format_message
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.summary import Summary
from llm_mob_local.storage.directories import read_versioned_record
from llm_mob_local.storage.files import SCRATCH_PREFIX, compute_sha256, write_atomically

FORMAT_VERSION = 1
RECORD_FILE = "import.json"
TABLE_FILE = "stays.parquet"


class _ImportRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    source: str
    options: ImportOptions
    summary: Summary
    table_hash: str
    fingerprint: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Stays:
    """The valid stays of a source, as `load` returns them.

    Attributes:
        name: The path of the source, or "demo" or "DataFrame".
        table: One row for each stay, sorted by user and time. It has `user_id`, `location_id`,
            `started_at` (local time) and `timezone`. If the source provides them, it also has
            `duration` (minutes), `latitude`, `longitude`, `name`, `category`, `split` and
            `trajectory_id`.
        options: The options that the source was imported with.
        summary: What the import inferred, and which rows it dropped.
        outlier_rows: Rows dropped for an outlying date, or None. An update restores them if it
            adds enough rows near that date.

    Example:
        >>> import llm_mob_local as mob
        >>> stays = mob.load("demo")
        >>> stays.table["user_id"].nunique()
        24
    """

    name: str
    table: pd.DataFrame
    options: ImportOptions
    summary: Summary
    outlier_rows: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"<Stays {self.name!r}: {self._describe_table()}>"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the contents of `table`."""
        return compute_sha256(
            pd.util.hash_pandas_object(self.table, index=False).to_numpy().tobytes()
        )

    @cached_property
    def modal_timezone(self) -> str | None:
        """The most frequent time zone, or None if no stay has a zone."""
        return next(iter(self.table["timezone"].mode()), None)

    def report(self) -> str:
        """Describe how the source was parsed.

        Returns:
            Lines of text: the inferred columns and conventions, the counts of rows, stays, users
            and places, and the number of rows that each rule dropped.

        Example:
            >>> print(mob.load("checkins.csv").report())
        """
        totals = f"{format_count(self.summary.rows, 'row')} gave {self._describe_table()}."
        dropped_lines = [f"Dropped {line}" for line in self.summary.describe_dropped_rows()]
        lines = [*self.summary.notes, totals, *(dropped_lines or ["Nothing was dropped."])]
        return format_message("\n".join(lines))

    def places(self) -> pd.DataFrame:
        """List the places.

        Returns:
            A DataFrame indexed by `location_id`, with each place's latest `latitude`, `longitude`,
            `name` and `category`. A column that `table` lacks is omitted.

        Example:
            >>> mob.load("checkins.csv").places().loc["office"]
        """
        table = self.table.sort_values("started_at", kind="stable")
        return table.filter(["location_id", *PLACE_COLUMNS]).groupby("location_id").last()

    def select_users(self, user_ids: Collection[Id]) -> Stays:
        """Return the stays of the users in `user_ids`."""
        return replace(self, table=self.table[self.table["user_id"].isin(user_ids)])

    def truncate_at(self, time: pd.Timestamp) -> Stays:
        """Return the stays that start before the local `time`, with durations clipped to it."""
        minutes_until = (time - self.table["started_at"]).dt.total_seconds() / 60
        if (minutes_until > self.table.get("duration", 0)).all():
            return self
        table = self.table[minutes_until > 0]
        if "duration" in table:
            table = table.assign(duration=table["duration"].clip(upper=minutes_until))
        return replace(self, table=table)

    def save(self, out: str | Path) -> None:
        """Write the stays to a directory, atomically. Only its owner can read it.

        Args:
            out: A new or empty directory. If it already contains these stays, nothing is written.

        Raises:
            UserError: `out` is a file, or contains other files or another import.

        Example:
            >>> mob.load("checkins.csv").save("city")
            >>> stays = mob.load("city")
        """
        directory = Path(out).resolve()
        if (directory / RECORD_FILE).is_file():
            if read_import_directory(directory).fingerprint == self.fingerprint:
                return
            raise UserError(f"{directory} holds another import. Delete it, or give another --out.")
        check_import_destination(directory)
        content = self.table.to_parquet(index=False)
        record = _ImportRecord(
            source=self.name,
            options=self.options,
            summary=self.summary,
            table_hash=compute_sha256(content),
            fingerprint=self.fingerprint,
        )
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent, prefix=SCRATCH_PREFIX) as temporary_directory:
            staging_directory = Path(temporary_directory, "draft")
            staging_directory.mkdir(mode=0o700)
            write_atomically(staging_directory / TABLE_FILE, content)
            write_atomically(
                staging_directory / RECORD_FILE, record.model_dump_json(indent=2).encode()
            )
            staging_directory.replace(directory)

    def _describe_table(self) -> str:
        table = self.table
        if table.empty:
            return "0 stays"
        first_start, last_start = table["started_at"].agg(["min", "max"])
        return (
            f"{format_count(len(table), 'stay')} of "
            f"{format_count(table['user_id'].nunique(), 'user')} at "
            f"{format_count(table['location_id'].nunique(), 'place')}, from "
            f"{first_start:%Y-%m-%d %H:%M} to {last_start:%Y-%m-%d %H:%M}"
        )


def check_import_destination(directory: Path) -> None:
    """Raise `UserError` unless `directory` is absent, is empty or contains an import."""
    has_other_files = any(directory.glob("*")) and not (directory / RECORD_FILE).is_file()
    if directory.is_file() or has_other_files:
        raise UserError(f"{directory} is in use. Give --out a new or empty directory.")


def read_import_directory(directory: Path) -> Stays:
    """Read a directory that `Stays.save` wrote, and verify the table's hash."""
    record = read_versioned_record(directory / RECORD_FILE, _ImportRecord, FORMAT_VERSION)
    path = directory / TABLE_FILE
    if not path.is_file() or compute_sha256(content := path.read_bytes()) != record.table_hash:
        raise UserError(f"{path} is missing or changed. Import {record.source} again.")
    table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read().to_pandas()
    # Parquet preserves neither second resolution nor integer categories.
    table = table.astype({"started_at": "M8[s]", "user_id": "category", "location_id": "category"})
    stays = Stays(str(directory), table, record.options, record.summary)
    if record.fingerprint:  # Fill the cached property: hashing takes as long as reading the table.
        vars(stays)["fingerprint"] = record.fingerprint
    return stays
