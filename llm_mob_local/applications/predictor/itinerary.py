"""A day's itinerary: each user's likely stays, and the probability of each place by hour."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from llm_mob_local.applications.predictor.rows import Row, list_detail_fields
from llm_mob_local.applications.predictor.snapshot import User
from llm_mob_local.applications.predictor.state import Batch
from llm_mob_local.console.progress import show_progress
from llm_mob_local.data.day_questions import list_slot_times
from llm_mob_local.data.questions import WHOLE_PAST, Question
from llm_mob_local.data.slots import SLOT_MINUTES, SLOTS_PER_DAY
from llm_mob_local.data.stays import Id
from llm_mob_local.methods.base import BaseMethod, floor_probability
from llm_mob_local.methods.days.answer import DayAnswer
from llm_mob_local.methods.days.slot_counts import SlotCounts

MIN_PROBABILITY = 0.01
"""An hour lists no less likely place, except its first."""
_SLOTS_PER_HOUR = 60 // SLOT_MINUTES


class _Entry(NamedTuple):
    kind: str
    slots: range
    rank: int
    place: Id
    probability: float


def predict_itineraries(
    batch: Batch, method: BaseMethod[DayAnswer], top_k: int
) -> dict[Id, list[Row]]:
    """Return each user's rows for the day from `batch.time`. They name only the user's places."""
    snapshot, midnight = batch.state.snapshot, batch.time
    assert midnight
    users = snapshot.get_users(batch.user_ids).values()
    questions = {user.question_id: (user, _build_question(user, midnight)) for user in users}
    answers = method.predict([question for _, question in questions.values()])
    fields = list_detail_fields(snapshot)
    boundaries = pd.date_range(midnight, periods=SLOTS_PER_DAY + 1, freq=f"{SLOT_MINUTES}min")
    times = boundaries.to_pydatetime().tolist()
    rows: dict[Id, list[Row]] = {}
    for answer in show_progress(answers, total=len(questions), unit=" users"):
        user, question = questions[answer.question_id]
        stays = list(question.past)
        last_stays = {stay.place: stay for stay in stays}
        shares = SlotCounts(stays).compute_recorded_shares(midnight.weekday()).tolist()
        has_durations = stays[-1].duration is not None
        entries = *_list_stays(answer, shares, has_durations), *_list_hours(answer, top_k)
        rows[user.id] = [
            {
                "user_id": user.id,
                "timezone": user.zone,
                "kind": kind,
                "start": times[slots.start],
                "end": times[slots.stop],
                "rank": rank,
                "location_id": place,
                "probability": floor_probability(probability),
                "recorded": round(fmean(shares[slots.start : slots.stop]), 4),
                **{field: getattr(last_stays[place], field) for field in fields},
            }
            for kind, slots, rank, place, probability in entries
        ]
    return rows


def _build_question(user: User, midnight: pd.Timestamp) -> Question:
    question = user.build_question(midnight, True, WHOLE_PAST)
    assert question.time
    slots = list_slot_times(question.time.day, question.time.weekday, range(SLOTS_PER_DAY))
    return replace(question, time=None, slots=slots)


def _list_hours(answer: DayAnswer, top_k: int) -> Iterator[_Entry]:
    for hour, ranking in enumerate(answer.rank_places_by_hour()):
        slots = range(hour * _SLOTS_PER_HOUR, (hour + 1) * _SLOTS_PER_HOUR)
        for rank, (place, probability) in enumerate(ranking[:top_k], start=1):
            if rank == 1 or probability >= MIN_PROBABILITY:
                yield _Entry("hour", slots, rank, place, probability)


def _list_stays(
    answer: DayAnswer, recorded_shares: list[float], has_durations: bool
) -> Iterator[_Entry]:
    """Join the likeliest places of the half hours in which the user most often has a stay.

    All that have one on most days are taken, and at least as many as a day has on average. Those at
    one place form one stay if no other place comes between them. Check-ins must also be adjacent.
    """
    usual_count = sum(share >= 0.5 for share in recorded_shares)
    slot_count = max(1, usual_count, round(sum(recorded_shares)))
    slots = sorted(np.argsort(np.negative(recorded_shares), kind="stable")[:slot_count].tolist())
    keyed_slots = (
        (slot, (answer.places[slot], 0 if has_durations else slot - index))
        for index, slot in enumerate(slots)
    )
    probabilities = answer.list_probabilities()
    for (place, _), group in groupby(keyed_slots, key=itemgetter(1)):
        members = [slot for slot, _ in group]
        span = range(members[0], members[-1] + 1)
        probability = fmean(probabilities[slot].get(place, 0) for slot in span)
        yield _Entry("stay", span, 1, place, probability)
