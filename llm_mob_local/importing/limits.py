"""Size limits for a source, which are checked before memory is allocated for its content."""

from llm_mob_local.errors import UserError

MAX_BYTES = 2 * 10**9
"""The maximum total size of a source's files after decompression."""
BASE_BYTES = 50 * 10**6
MAX_EXPANSION_RATIO = 200
"""A source may expand to BASE_BYTES plus MAX_EXPANSION_RATIO times its size on disk."""
RECORD_BYTES = 50
"""The assumed minimum memory for a line or an XML element."""
CELL_BYTES = 8
"""The assumed minimum memory for a cell of a table."""
MAX_COLUMNS = 2_000
MAX_DEPTH = 100
"""The maximum nesting depth of JSON values, XML elements and directories."""


class SizeBudget:
    """Counts the bytes that a source has on disk, and the bytes that they decode to."""

    def __init__(self, disk_bytes: int = 0) -> None:
        self.disk_bytes = disk_bytes
        self._decoded_bytes = 0

    def consume_bytes(self, byte_count: int, subject: str) -> None:
        """Count `byte_count` decoded bytes. `subject` names them in the error message."""
        self._decoded_bytes += byte_count
        self.check_expansion(self._decoded_bytes, subject)
        if self._decoded_bytes > MAX_BYTES:
            raise UserError(
                f"The limit is {MAX_BYTES / 1e9:g} GB unpacked, and {subject} would exceed it. "
                "Split the source by user, and import one part."
            )

    def check_expansion(self, byte_count: int, subject: str) -> None:
        """Raise `UserError` if `byte_count` exceeds the expansion limit for `disk_bytes`."""
        limit = BASE_BYTES + MAX_EXPANSION_RATIO * self.disk_bytes
        if byte_count > limit:
            raise UserError(
                f"In memory, {subject} would take over {limit / 1e6:,.0f} MB. The limit is "
                f"{BASE_BYTES / 1e6:g} MB plus {MAX_EXPANSION_RATIO} times the size on disk. "
                "Remove repeated or empty records, or save the table as uncompressed CSV."
            )


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UserError(
            f"It has {column_count:,} columns. The limit is {MAX_COLUMNS:,}. Save one row for each "
            "record, with only the user, time and place columns."
        )


def check_depth(depth: int, subject: str) -> None:
    if depth > MAX_DEPTH:
        raise UserError(
            f"Its {subject} are nested too deeply. The limit is {MAX_DEPTH} levels. Check that "
            "this is the right file."
        )
