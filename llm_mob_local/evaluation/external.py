"""Reading another system's predictions from a file or a DataFrame."""

import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from llm_mob_local.console.text import format_truncated_list
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import require_targets
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.published import identify_benchmark
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.submission import load_submission
from llm_mob_local.evaluation.tasks.next_place import Prediction
from llm_mob_local.importing.fields.values import normalize_id
from llm_mob_local.importing.formats import yjmob
from llm_mob_local.importing.roles import normalize_column_name
from llm_mob_local.importing.sources.plain_table import read_plain_table
from llm_mob_local.methods.base import Answer
from llm_mob_local.methods.place_ids import PlaceIdConverter
from llm_mob_local.methods.registry import MethodTraits

log = logging.getLogger(__name__)

_UNQUOTED = re.compile(r"[^\s,;|\[\]]+")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
# The repr syntax around the numbers of a tuple, an array or a tensor, as in `[np.int64(3)]`.
_CONSTRUCTOR_SYNTAX = re.compile(r"[\w.]*\(|\)|(?<=\d)\.(?!\d)")
_KEYWORD = re.compile(r", (?:dtype|device)=[^)]*")  # as in `tensor([3], device='cuda:0')`
_FORMAT_HINT = (
    "Give a sample_id and a prediction in each row: one place or a list of them, best first."
)


def load_external_result(
    source: Path | pd.DataFrame, dataset: Dataset, setup: Setup, name: str | None = None
) -> Result:
    """Match the rows of `source` to the split's targets. A target with no row counts as a miss."""
    name = name or (source.stem if isinstance(source, Path) else "predictions")
    if setup.task == "start-time":
        raise UserError(
            "A file of start times cannot be scored. Pass a function that returns them to "
            "`llm_mob_local.run`."
        )
    if setup.task == "days":
        return load_submission(source, dataset, setup, name)
    table = (read_plain_table(source) if isinstance(source, Path) else source).rename(
        columns=normalize_column_name
    )
    if {*table} >= {*yjmob.COLUMNS}:
        raise UserError(f"{name} is a HuMob submission. Give --task days.")
    by_trajectory = dataset.has_trajectories and "sampleid" not in table
    key_column = "trajectoryid" if by_trajectory else "sampleid"
    if not {key_column, "prediction"} <= {*table} or table.empty:
        raise UserError(f"{name} has no such columns, or no rows. {_FORMAT_HINT}")

    targets = require_targets(dataset, setup.split)
    stays = dataset.stays.set_index("id", drop=False)
    stay_keys = stays["trajectory_id" if by_trajectory else "id"]
    target_keys = map(normalize_id, stay_keys.loc[[target.id for target in targets]])
    targets_by_key = dict(zip(target_keys, targets, strict=True))
    if len(targets_by_key) < len(targets):
        raise UserError(f"Several users have a trajectory of the same ID. {_FORMAT_HINT}")

    row_keys = pd.Index(map(normalize_id, table[key_column]))
    if by_trajectory:  # the system may have predicted for trajectories that have no target
        is_trajectory = row_keys.isin([*map(normalize_id, stay_keys.unique())])
        is_extra = is_trajectory & ~row_keys.isin(targets_by_key)
        table, row_keys = table[~is_extra], row_keys[~is_extra]
        if is_extra.any():
            log.warning(f"Left out, as their trajectories have no target: {is_extra.sum():,} rows.")
    _check_row_keys(row_keys, targets_by_key, setup.split)

    place_ids = PlaceIdConverter(dataset.stays["location_id"].unique().tolist())
    rankings = {
        key: _parse_prediction(cell, place_ids)
        for key, cell in zip(row_keys, table["prediction"], strict=True)
    }
    predicted_places = [*dict.fromkeys(chain.from_iterable(rankings.values()))]
    if predicted_places and place_ids.places.isdisjoint(predicted_places):
        raise UserError(
            f"{name} names no place of {dataset.name}: it has "
            f"{format_truncated_list(predicted_places, 3):.200}. Give IDs as `samples` lists them "
            f"under location_id, such as {targets[0].place}."
        )

    max_length = max(map(len, rankings.values()), default=1)
    top_k = 1 if max_length <= 1 else max(max_length, setup.top_k)
    setup = setup.model_copy(update={"top_k": top_k, "whole_past": True})
    predictions = [
        Prediction.from_answer(target, Answer(target.id, rankings.get(key, [])))
        for key, target in targets_by_key.items()
    ]
    result = Result.from_predictions(
        name, setup, MethodTraits("everyone"), dataset, lambda: predictions
    )
    benchmark, notes = identify_benchmark(dataset, setup, len(result))
    return replace(result, benchmark=benchmark, notes=tuple(notes))


def _check_row_keys(row_keys: pd.Index[Any], target_keys: Collection[Any], split: str) -> None:
    """Reject unknown and duplicate `row_keys`, and warn about targets that have no row."""
    if unknown_keys := [key for key in row_keys if key not in target_keys]:
        raise UserError(
            f"{format_truncated_list(unknown_keys)} are no samples of the {split} split. Check "
            "--dataset, --split and --targets: `samples` lists them."
        )
    if row_keys.has_duplicates:
        duplicate_key = row_keys[row_keys.duplicated()][0]
        raise UserError(f"Sample {duplicate_key} has several rows. {_FORMAT_HINT}")
    if missing_count := len(target_keys) - len(row_keys):
        log.warning(
            f"{missing_count:,} of {len(target_keys):,} samples have no row, and count as misses."
        )


def _parse_prediction(cell: Any, place_ids: PlaceIdConverter) -> list[Id]:
    """Parse one place, a list, or text such as `[3, 17]`, `('a', 'b')` or `3;17`."""

    def convert_id(value: object) -> Id:
        place = place_ids.convert_id(text := str(value))
        # CSV exports put an apostrophe before an ID that a spreadsheet would parse as a formula.
        return place if place in place_ids.places else place_ids.convert_id(text.removeprefix("'"))

    if not isinstance(cell, str):
        values = cell.tolist() if hasattr(cell, "tolist") else cell  # an array or a tensor
        if isinstance(values, Iterable):
            return [*map(convert_id, values)]
        return [] if pd.isna(values) else [convert_id(values)]
    for tokens in [cell], _UNQUOTED.findall(cell):
        places = [*map(convert_id, tokens)]
        if place_ids.places.issuperset(places):
            return places
    text = _KEYWORD.sub("", cell)
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    return [*map(convert_id, quoted or _UNQUOTED.findall(_CONSTRUCTOR_SYNTAX.sub(" ", text)))]
