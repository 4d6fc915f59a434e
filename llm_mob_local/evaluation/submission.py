"""Read a HuMob submission as a result of `--task days`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from llm_mob_local.console.text import format_count
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.slots import format_cell
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import require_targets
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.published import identify_benchmark
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.days import DayPrediction
from llm_mob_local.importing.fields.values import normalize_id
from llm_mob_local.importing.formats.yjmob import COLUMNS
from llm_mob_local.importing.humob import read_humob_rows
from llm_mob_local.methods.days.answer import DayAnswer
from llm_mob_local.methods.registry import MethodTraits

_MISMATCH_HINT = "Give --dataset the file with the true cells, and check --known-days and --split."


def load_submission(
    source: Path | pd.DataFrame, dataset: Dataset, setup: Setup, name: str
) -> Result:
    """Score the users in `source`. It must have one row for each of their targets' slots."""
    rows = read_humob_rows(source)
    if rows.empty:
        raise UserError(f"{name} has no rows. Give a row for each half hour to predict.")
    cells: dict[tuple[str, int, int], Id] = {}
    for user_id, day, slot, x, y in zip(
        *(rows[column].tolist() for column in COLUMNS), strict=True
    ):
        if (key := (user_id, day, slot)) in cells:
            raise UserError(f"{name} has several rows for {_format_key(key)}. Keep one.")
        cells[key] = format_cell(x, y)

    submitted_users = {*rows["uid"].unique()}
    targets = require_targets(dataset, setup.split)
    predictions = []
    for target in targets:
        if (user_id := normalize_id(target.user_id)) not in submitted_users:
            continue
        day = DayPrediction.from_target(dataset, target, DayAnswer(target.id, []))
        for key in ((user_id, day.day, slot) for slot in day.slots):
            if key not in cells:
                raise UserError(f"{name} has no row for {_format_key(key)}. {_MISMATCH_HINT}")
            day.prediction.append(cells.pop(key))
        predictions.append(day)
    if cells:
        key = next(iter(cells))
        raise UserError(f"{name} has {_format_key(key)}, which is no target. {_MISMATCH_HINT}")

    result = Result.from_predictions(name, setup, MethodTraits(), dataset, predictions.copy)
    benchmark, notes = identify_benchmark(dataset, setup, len(result))
    if absent_count := len({target.user_id for target in targets}) - len(submitted_users):
        notes.append(f"Not scored, as they have no row: {format_count(absent_count, 'user')}.")
    return replace(result, benchmark=benchmark, notes=tuple(notes))


def _format_key(key: tuple[str, int, int]) -> str:
    return "uid={:.40}, d={}, t={}".format(*key)
