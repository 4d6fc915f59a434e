"""Read a predefined train/valid/test split from a column or from file names."""

import re
from collections.abc import Sequence

import pandas as pd

from llm_mob_local.data.splits import SPLITS
from llm_mob_local.importing.fields.users import PathParts
from llm_mob_local.importing.fields.values import map_unique
from llm_mob_local.importing.summary import Summary

_SPLIT_BY_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CONTEXT_WORD = "ignore"
"""STHGCN's tag for a check-in that is no sample, but is part of the past of later samples."""
# Matches a whole word, or a camel-case component as in `nycTrain`.
_SPLIT_WORD = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{'|'.join(_SPLIT_BY_WORD)})(?![a-z])"
)


def infer_splits_from_paths(paths: Sequence[PathParts]) -> dict[PathParts, str]:
    """Return the split of each path that names one, or {} unless both train and test occur."""
    splits = {}
    for parts in paths:
        if words := _SPLIT_WORD.findall("/".join(parts)):
            splits[parts] = _SPLIT_BY_WORD[words[-1].lower()]
    return splits if {"train", "test"} <= {*splits.values()} else {}


def strip_split_words(parts: PathParts) -> PathParts:
    """Remove words such as `train` from `parts`, so that they do not become part of a user ID."""
    return tuple(_SPLIT_WORD.sub("", part).strip("-_. ") for part in parts)


def parse_split_column(rows: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Normalize the `split` column to `SPLITS`, or drop the column if no value names a split.

    A context row keeps a missing split, for `fill_context_splits`.
    """
    words = map_unique(rows["split"], lambda texts: texts.str.strip().str.lower())
    splits = map_unique(words, lambda texts: texts.map(_SPLIT_BY_WORD))
    is_context = words == _CONTEXT_WORD
    if splits.isna().all():
        summary.add_note("The split column is not used, because no value is train, valid or test.")
        return rows.drop(columns="split")
    remedy = "Write train, valid or test, or give --columns split= to ignore the split."
    rows = summary.drop_rows(rows, splits.isna() & ~is_context, "no split", remedy, "split")
    counts = ", ".join(f"{(splits == name).sum():,} {name}" for name in SPLITS)
    summary.add_note(f"The source's own split is kept. Its rows: {counts}.")
    if is_context.any():
        summary.add_note(f"Rows tagged {_CONTEXT_WORD} are kept as context: {is_context.sum():,}.")
    return rows.assign(split=pd.Categorical(splits.loc[rows.index], SPLITS))


def fill_context_splits(rows: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Give each context row the split of its user's next tagged row, or else of the last one."""
    if "split" not in rows or not rows["split"].hasnans:
        return rows
    ordered = rows.sort_values(["start", "split"], na_position="first")
    splits = ordered.groupby("user")["split"].bfill().groupby(ordered["user"]).ffill()
    rows = rows.assign(split=splits)
    return summary.drop_rows(rows, rows["split"].isna(), f"the user has only {_CONTEXT_WORD} tags")
