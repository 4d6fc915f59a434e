"""Normalize a parsed table, so that its columns are named for their roles and contain text."""

from typing import Any, NamedTuple

import pandas as pd

from llm_mob_local.importing.columns.layout import ColumnMapper
from llm_mob_local.importing.fields.numeric_ids import format_ids
from llm_mob_local.importing.fields.values import Column, convert_to_text, has_numeric_values
from llm_mob_local.importing.formats import gowalla, movebank, yjmob
from llm_mob_local.importing.formats.records import DROP_REASON
from llm_mob_local.importing.options import ImportOptions
from llm_mob_local.importing.roles import normalize_column_name
from llm_mob_local.importing.sources.file_selection import check_is_not_index
from llm_mob_local.importing.summary import Summary


class DirectoryContext(NamedTuple):
    """Describes a file that is read as part of a directory or a zip archive."""

    file_name: str
    all_file_names: set[str]
    partition_values: dict[str, str]
    """The column values that its directories' names define, such as `user=001`."""


class TableNormalizer:
    def __init__(
        self,
        options: ImportOptions,
        summary: Summary,
        columns: ColumnMapper,
        known_rows: pd.DataFrame,
    ) -> None:
        self._options = options
        self._summary = summary
        self._columns = columns
        self._known_rows = known_rows
        self.numeric_roles: set[str] = set()
        """The roles whose column had a numeric dtype in the most recent table."""

    def normalize_table(self, table: Any, context: DirectoryContext | None = None) -> pd.DataFrame:
        """Normalize a DataFrame with any dtypes, a GeoDataFrame or a trackintel table."""
        table = self._to_plain_table(table)
        if context:
            check_is_not_index(table, context.file_name, context.all_file_names)
            partition = context.partition_values
            table = table.assign(**{key: partition[key] for key in partition if key not in table})
        table = self._drop_marked_rows(self._convert_known_schema(table))
        rows = self._columns.map_to_roles(table)
        roles = [str(role) for role in rows]
        self.numeric_roles = {role for role in roles if has_numeric_values(rows[role])}
        return rows.assign(**{role: self._format_column(rows[role], role) for role in roles})

    def _to_plain_table(self, table: Any) -> pd.DataFrame:
        """Return a DataFrame with a default index, and any `geometry` column in WGS 84."""
        if geometry_name := getattr(table, "active_geometry_name", None):
            if self._options.crs:  # --crs overrides the CRS of the file
                table = table.set_crs(None, allow_override=True)
            if table.crs:
                table = table.to_crs("EPSG:4326")
            table = pd.DataFrame(table).rename(columns={geometry_name: "geometry"})
        if any(table.index.names):
            table = table.reset_index(allow_duplicates=True)
        return pd.DataFrame(table).reset_index(drop=True)

    def _convert_known_schema(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert a Movebank, YJMob100K or Gowalla table, whose column names mislead."""
        normalized_names = {name: normalize_column_name(name) for name in table}
        distinct_names = set(normalized_names.values())
        if distinct_names >= movebank.COLUMNS:
            self._summary.add_note("The format is Movebank's, whose times are UTC.")
            renames = {
                name: normalized_name
                for name, normalized_name in normalized_names.items()
                if normalized_name in ("timestamp", "visible")
            }
            return movebank.convert_movebank(table.rename(columns=renames))
        if distinct_names >= {*yjmob.COLUMNS} and len(distinct_names) == table.shape[1]:
            self._summary.add_note(
                f"The format is YJMob100K's, which has no dates. Day 0 is mapped to "
                f"{yjmob.DAY_ZERO:%A %Y-%m-%d}, and a place is a cell, named x_y."
            )
            return yjmob.convert_yjmob(table.rename(columns=normalized_names))
        if "category" in self._columns.explicit_columns:
            return table
        return gowalla.rename_category_list_column(table)

    def _drop_marked_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Drop the rows that have a `DROP_REASON`, and count them in the summary."""
        if DROP_REASON not in table:
            return table
        reasons = table.pop(DROP_REASON)
        for reason, row_count in reasons.value_counts().items():
            self._summary.rows += row_count
            self._summary.record_dropped_rows(str(reason), row_count)
        return table[reasons.isna()]

    def _format_column(self, column: Column, role: str) -> Column:
        if role in ("user", "place") and column.dtype != "str":
            return format_ids(column, role, self._known_rows[role].dropna().unique())
        return convert_to_text(column, role)
