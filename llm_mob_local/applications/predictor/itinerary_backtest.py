"""Score itineraries hour by hour on the held-out days, beside `usual-place` and `last-week`."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.applications.predictor.holdout import Holdout
from llm_mob_local.data.day_questions import list_slot_times
from llm_mob_local.data.questions import Past, Question
from llm_mob_local.data.slots import SLOTS_PER_DAY, expand_to_slots
from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, truncate_timeline
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.days.answer import DayAnswer
from llm_mob_local.methods.days.baselines import LastWeek, UsualPlace

# Weeks, each of one user, are sampled until either limit is reached.
MAX_WEEKS = 1000
MAX_HOURS = 10_000


class DayScore(BaseModel):
    """The row of `Predictor.backtest("day")`, which documents the fields."""

    horizon: str
    hidden_from: str
    questions: int
    users: int
    accuracy: float
    usual_place: float
    last_week: float
    claimed: float


class _Day(NamedTuple):
    question: Question
    places_by_hour: dict[int, Id]
    """The true place of each hour that has a stay."""


class ItineraryBacktest:
    questions: Sequence[Question] = ()

    def __init__(self, stays: Stays) -> None:
        self._holdout = Holdout(stays)
        self.examples = self._holdout.examples

    def evaluate_method(self, method: BaseMethod[DayAnswer]) -> list[DayScore]:
        """Predict a sample of the held-out weeks, each from the stays before it."""
        weeks = [*self._sample_weeks()]
        if not weeks:
            return []
        hours = _score_hours(method, weeks)
        score = DayScore(
            horizon="day",
            hidden_from=self._holdout.date,
            questions=len(hours),
            users=hours["user"].nunique(),
            accuracy=hours["hit"].mean(),
            usual_place=_score_hours(UsualPlace(UsualPlace.Settings()), weeks)["hit"].mean(),
            last_week=_score_hours(LastWeek(LastWeek.Settings()), weeks)["hit"].mean(),
            claimed=hours["probability"].mean(),
        )
        return [score]

    def _sample_weeks(self) -> Iterator[list[_Day]]:
        weeks = self._list_weeks()
        hour_count = 0
        for user_id, first_day in Random(0).sample(weeks, min(len(weeks), MAX_WEEKS)):
            days = [*self._build_days(user_id, first_day)]
            yield days
            hour_count += sum(len(day.places_by_hour) for day in days)
            if hour_count >= MAX_HOURS:
                return

    def _list_weeks(self) -> list[tuple[Id, int]]:
        """Return the user and first day of each week with a stay, after a held-out day."""
        origins: dict[Id, int] = {}
        weeks = []
        for user_id, index in self._holdout.list_positions():
            day = self._holdout.timelines[user_id][index].day
            if day >= (origin := origins.setdefault(user_id, day + 1)):
                weeks.append((user_id, day - (day - origin) % 7))
        return [*dict.fromkeys(weeks)]

    def _build_days(self, user_id: Id, first_day: int) -> Iterator[_Day]:
        timeline = self._holdout.timelines[user_id]
        known_stays = truncate_timeline(timeline, first_day * MINUTES_PER_DAY)
        past = Past(known_stays, range(len(known_stays)))
        hours, codes, places = expand_to_slots(timeline, slot_minutes=60)
        for day in range(first_day, first_day + 7):
            if (is_in_day := hours // 24 == day).any():
                weekday = (past[-1].weekday + day - past[-1].day) % 7
                slots = list_slot_times(day, weekday, range(SLOTS_PER_DAY))
                truths = zip(hours[is_in_day].tolist(), codes[is_in_day].tolist(), strict=True)
                places_by_hour = {hour % 24: places[code] for hour, code in truths}
                yield _Day(Question(day, user_id, past, None, slots=slots), places_by_hour)


def _score_hours(method: BaseMethod[DayAnswer], weeks: list[list[_Day]]) -> pd.DataFrame:
    """Return the `user`, the first place's `probability` and whether it is a `hit`, by hour."""
    records = []
    for days in weeks:
        days_by_id = {day.question.id: day for day in days}
        for answer in method.predict([day.question for day in days]):
            question, places_by_hour = days_by_id[answer.question_id]
            rankings = answer.rank_places_by_hour()
            for hour, truth in places_by_hour.items():
                place, probability = rankings[hour][0]
                records.append((question.user_id, probability, place == truth))
    return pd.DataFrame(records, columns=["user", "probability", "hit"])
