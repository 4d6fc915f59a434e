"""Predict the masked rows of a HuMob challenge file."""

import logging
from collections.abc import Iterator

import pandas as pd

from llm_mob_local.console.progress import show_progress
from llm_mob_local.console.text import format_count, format_truncated_list
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.day_questions import list_slot_times, select_days_before
from llm_mob_local.data.examples import MAX_TRAINING_STAYS, Examples, sample_users
from llm_mob_local.data.questions import Question
from llm_mob_local.data.slots import SLOT_MINUTES, format_cell, parse_cells
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.importing.formats.yjmob import DAY_ZERO, MASKED_COORDINATE
from llm_mob_local.importing.loading import open_day_dataset
from llm_mob_local.importing.options import DATAFRAME_SOURCE_NAME, SourceOptions
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.days.answer import DayAnswer

log = logging.getLogger(__name__)


def fill_masked_rows(rows: pd.DataFrame, method: BaseMethod[DayAnswer]) -> pd.DataFrame:
    """Return the masked ones of `read_humob_rows`' `rows`, with a predicted `x` and `y`.

    `method` is fitted on the days before the file's first masked day. A user's questions show their
    days before their own first masked day.
    """
    is_masked = rows["x"] == MASKED_COORDINATE
    masked, known = rows[is_masked], rows[~is_masked]
    if masked.empty:
        raise UserError(
            f"No row is masked with x = {MASKED_COORDINATE}, so there is nothing to fill in. To "
            "predict and score known days, use `run --task days`."
        )
    first_masked_day = int(masked["d"].min())
    earlier = known[known["d"] < first_masked_day]
    if earlier.empty:
        raise UserError(
            f"Day {first_masked_day} has masked rows, and no earlier day has a known one to learn "
            "from. Mask only the last days."
        )
    dataset = _open_known_rows(known, masked["uid"], first_masked_day)
    questions = [*_build_questions(dataset, masked)]
    method.fit(Examples(dataset), questions)

    cells: dict[tuple[Id, int, int], Id] = {}
    for answer in show_progress(method.predict(questions), total=len(questions), unit=" days"):
        question = questions[answer.question_id]
        for time, cell in zip(question.slots, answer.places, strict=True):
            cells[question.user_id, time.day, time.minute // SLOT_MINUTES] = cell
    default_cell = format_cell(*earlier.groupby(["x", "y"]).size().idxmax())  # type: ignore[misc]
    if unknown_users := sorted({*masked["uid"]} - {question.user_id for question in questions}):
        log.warning(
            f"The most visited cell is predicted for {format_count(len(unknown_users), 'user')} "
            f"with no known day: {format_truncated_list(unknown_users)}."
        )
    keys = zip(masked["uid"].tolist(), masked["d"].tolist(), masked["t"].tolist(), strict=True)
    x, y = parse_cells([cells.get(key, default_cell) for key in keys]).T
    return masked.assign(x=x, y=y).reset_index(drop=True)


def _open_known_rows(known: pd.DataFrame, masked_users: pd.Series[str], known_days: int) -> Dataset:
    """Import the rows of `masked_users`, and of as many other users as a fit can use."""
    is_required = known["uid"].isin(masked_users.unique())
    others = known[~is_required & (known["d"] < known_days)]
    sample = sample_users(others.rename(columns={"uid": "user_id"}), MAX_TRAINING_STAYS)
    table = pd.concat([known[is_required], known.loc[sample.index]])
    options = SourceOptions(dataset=DATAFRAME_SOURCE_NAME, keep_unknown=True)
    return open_day_dataset(options, known_days, table, log_summary=False)


def _build_questions(dataset: Dataset, masked: pd.DataFrame) -> Iterator[Question]:
    """Yield a question for each masked day of each user who has a past. IDs count from 0."""
    slots_by_day = masked.groupby(["uid", "d"])["t"].unique()
    pasts = {
        user_id: select_days_before(dataset.timelines.get(user_id, []), first_day)
        for user_id, first_day in masked.groupby("uid")["d"].min().to_dict().items()
    }
    days = [item for item in slots_by_day.to_dict().items() if pasts[item[0][0]]]
    for index, ((user_id, day), slots) in enumerate(days):
        times = list_slot_times(day, (DAY_ZERO.weekday() + day) % 7, sorted(slots.tolist()))
        yield Question(index, user_id, pasts[user_id], None, slots=times)
