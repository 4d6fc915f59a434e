"""Read one file as a table, without interpreting its columns."""

import json
from pathlib import Path

import pandas as pd

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.importing.formats.delimited import HeaderFinder, read_delimited
from llm_mob_local.importing.formats.parquet import read_parquet
from llm_mob_local.importing.sources.files import FileOpener, get_format_suffix, handle_read_errors
from llm_mob_local.importing.summary import Summary


def read_plain_table(
    path: Path, find_header: HeaderFinder = lambda rows: ([*rows[0]], 1)
) -> pd.DataFrame:
    """Read Parquet, JSON lines or JSON by the suffix of `path`, and otherwise delimited text."""
    with handle_read_errors(path):
        content = FileOpener().read_bytes(path)
    try:
        match get_format_suffix(path):
            case ".parquet":
                return read_parquet(content)
            case ".jsonl":
                return pd.DataFrame(map(json.loads, filter(bytes.strip, content.splitlines())))
            case ".json":
                return pd.DataFrame(json.loads(content))
        summary = Summary()
        table = read_delimited(content, None, find_header, summary)
        if problems := [*summary.describe_dropped_rows()]:
            raise ValueError(problems[0])
        return table.fillna("")
    except (ValueError, TypeError, UserError) as error:
        raise UserError(
            f"Cannot read {path} ({summarize_error(error)}). Save it as UTF-8 CSV, JSON lines or "
            "Parquet."
        ) from error
