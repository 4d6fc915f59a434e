"""Add the start time of the next stay to a predictor's rows."""

from datetime import timedelta

from llm_mob_local.applications.predictor.rows import START_COLUMNS, Row
from llm_mob_local.applications.predictor.start_backtest import predict_within_interval
from llm_mob_local.applications.predictor.state import Batch
from llm_mob_local.data.questions import to_start_question
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.start_time.answer import StartAnswer

_MINUTE = timedelta(minutes=1)


def add_start_times(rows: dict[Id, Row], batch: Batch, method: BaseMethod[StartAnswer]) -> None:
    """Set `START_COLUMNS` in the rows of `batch`, given that no stay has begun until its time.

    Without a time, each user is asked about as their last stay ends, and `at` is set to that.
    """
    state, time, user_ids = batch
    for user_id in user_ids:
        rows[user_id] |= dict.fromkeys(START_COLUMNS)
    users = state.snapshot.get_users(user_ids)
    questions = []
    for user in users.values():
        asked_at = time or user.last_start + _MINUTE * (user.stays[-1].duration or 0)
        elapsed = max(0, (asked_at - user.last_start) // _MINUTE)
        rows[user.id]["at"] = rows[user.id]["at"] or asked_at
        questions.append(
            to_start_question(user.build_question(time, False, method.window), elapsed)
        )

    users_by_question = {user.question_id: user for user in users.values()}
    for answer in predict_within_interval(method, questions) if questions else ():
        user = users_by_question[answer.question_id]
        starts = (user.last_start + _MINUTE * gap for gap in (answer.likeliest, *answer.interval))
        rows[user.id].update(zip(START_COLUMNS, starts, strict=True))
