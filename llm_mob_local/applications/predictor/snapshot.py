"""One version of a predictor's stays, with lookup caches for users and places."""

from collections.abc import Collection
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llm_mob_local.applications.misdated_stays import find_misdated_stays
from llm_mob_local.applications.place_details import compute_public_details
from llm_mob_local.applications.predictor.examples import (
    MAX_LEAD_MINUTES,
    Timelines,
    to_training_dataset,
)
from llm_mob_local.applications.privacy import PlacePrivacy
from llm_mob_local.applications.times import ParsedTime, RecurringTime, get_local_now, to_local_time
from llm_mob_local.data.dataset import MAX_DURATION_MINUTES
from llm_mob_local.data.questions import Question, Window
from llm_mob_local.data.stays import MINUTES_PER_DAY, Id, StartTime, Stay
from llm_mob_local.data.table import PLACE_COLUMNS, describe_places
from llm_mob_local.importing.fields.values import normalize_id
from llm_mob_local.importing.stays import Stays
from llm_mob_local.importing.times.zones import to_utc

MAX_EAGER_STAYS = 500_000  # above this, the caches are filled only for the requested keys

_MINUTE = pd.Timedelta(minutes=1)
_WEEK_MINUTES = 7 * MINUTES_PER_DAY
_MAX_DATA_AGE = MAX_LEAD_MINUTES * _MINUTE
_MAX_ZONE_DIFFERENCE = pd.Timedelta(hours=27)

type PlaceDetails = dict[str, Any]


class User(NamedTuple):
    id: Id
    question_id: int
    timelines: Timelines
    last_start: datetime
    """The local start time of the user's last stay."""
    zone: str | None

    @property
    def stays(self) -> list[Stay]:
        return self.timelines[self.id]

    def build_question(self, time: pd.Timestamp | None, timed: bool, window: Window) -> Question:
        """Return a question about the stay at the local `time`, or if None about the next stay.

        The question includes the time only if `timed`.
        """
        stays = self.stays
        start_time = None
        if time is not None:
            start = stays[-1].start + (time - self.last_start) // _MINUTE
            if stays[-1].duration is not None:  # a duration past `time` would leak the future
                stays = [
                    stay._replace(duration=max(0, start - stay.start)) if stay.end > start else stay
                    for stay in stays
                ]
            # No training example has a longer gap, so the gap is reduced by whole weeks.
            excess = start - stays[-1].end - MAX_LEAD_MINUTES
            start += min(0, -excess // _WEEK_MINUTES) * _WEEK_MINUTES
            if timed:
                start_time = StartTime(
                    start // MINUTES_PER_DAY, start % MINUTES_PER_DAY, time.weekday()
                )
        return Question(
            self.question_id, self.id, window.select_latest_past(stays, len(stays)), start_time
        )


class Snapshot:
    def __init__(self, stays: Stays, min_people: int) -> None:
        table = stays.table
        self.stays = stays
        self.zone = stays.modal_timezone
        self.user_ids: list[Id] = table["user_id"].cat.categories.tolist()
        self._table = table
        self._min_people = min_people
        self._is_eager = len(table) <= MAX_EAGER_STAYS
        self._user_indices = dict(zip(self.user_ids, range(len(self.user_ids)), strict=True))
        self._user_cache: dict[Id, User | None] = {}
        self._details_cache: dict[Id, PlaceDetails | None] = {}

        self._latest_local_start = table["started_at"].max()
        recent = table[table["started_at"] > self._latest_local_start - _MAX_ZONE_DIFFERENCE]
        utc_starts = to_utc(recent["started_at"], recent["timezone"], prefer_dst=False)
        self._latest_utc_start = utc_starts.max()

    @cached_property
    def privacy(self) -> PlacePrivacy:
        return PlacePrivacy(self._table, self._min_people)

    def resolve_user_id(self, user_id: Id) -> Id:
        """Return the data's form of `user_id`, such as 2 for "2.0". An unknown ID is unchanged."""
        if user_id in self._user_indices:
            return self.user_ids[self._user_indices[user_id]]
        return self._user_ids_by_key.get(normalize_id(user_id), user_id)

    def get_users(self, user_ids: Collection[Id]) -> dict[Id, User]:
        """Return the users in `user_ids` who have at least one stay."""
        missing = [
            user_id
            for user_id in user_ids
            if user_id not in self._user_cache and user_id in self._user_indices
        ]
        if missing:
            self._user_cache |= self._build_users(None if self._is_eager else missing)
        return {user_id: user for user_id in user_ids if (user := self._user_cache.get(user_id))}

    def get_place_details(self, places: Collection[Id]) -> dict[Id, PlaceDetails | None]:
        """Return the public details of each of `places`, or None for a private place."""
        if missing := {place for place in places if place not in self._details_cache}:
            requested = self._find_uncached_places() if self._is_eager else missing
            self._details_cache |= self._build_place_details(requested)
        # A custom method can predict a place that is not in the stays.
        return {place: self._details_cache.setdefault(place, {}) for place in places}

    def warm_caches(self, previous: Snapshot) -> None:
        """Fill the caches of a small table, reusing the details of unchanged places."""
        if not self._is_eager:
            return
        self.get_users(self.user_ids[:1])
        unchanged = self._place_checksums & previous._place_checksums
        cache = previous._details_cache
        self._details_cache = {place: cache[place] for place, _ in unchanged if place in cache}
        self.get_place_details(self._find_uncached_places())

    def get_now_if_current(self, zone: str | None) -> pd.Timestamp | None:
        """Return the local time now, or None if no stay began in the last 8 weeks."""
        now = get_local_now(zone)
        if self._latest_local_start <= now:
            is_current = self._latest_local_start >= now - _MAX_DATA_AGE
        else:
            is_current = self._table["started_at"].between(now - _MAX_DATA_AGE, now).any()
        return now if is_current else None

    def resolve_time(self, time: ParsedTime | None, zone: str | None) -> pd.Timestamp | None:
        """Return `time` as a naive timestamp in `zone`.

        A recurring time, such as `Saturday 9:00`, is the next after now, or after outdated stays.
        """
        if isinstance(time, RecurringTime):
            return time.find_next(self.get_now_if_current(zone) or self._end_time)
        return None if time is None else to_local_time(time, zone)

    def has_stay_since(self, time: pd.Timestamp, zone: str | None) -> bool:
        """Return whether the last stay began at or after `time`, both locally and in UTC."""
        if time > self._latest_local_start:
            return False
        instant = time.tz_localize(zone, True, "shift_forward").tz_convert(None) if zone else time
        return bool(instant <= self._latest_utc_start)

    @cached_property
    def _user_ids_by_key(self) -> dict[str, Id]:
        return {normalize_id(user_id): user_id for user_id in self.user_ids}

    @cached_property
    def _place_checksums(self) -> set[tuple[Id, float]]:
        """Each place, with the sum of its stays' start times."""
        places = self._table["location_id"].cat
        checksums = np.bincount(places.codes, self._table["started_at"].astype(int))
        return set(zip(places.categories.tolist(), checksums.tolist(), strict=True))

    @cached_property
    def _end_time(self) -> pd.Timestamp:
        table = self._table[~find_misdated_stays(self._table)]
        minutes = table["duration"].clip(upper=MAX_DURATION_MINUTES) if "duration" in table else 0
        end: pd.Timestamp = (table["started_at"] + _MINUTE * minutes).max()
        return end

    def _find_uncached_places(self) -> set[Id]:
        return set(self._table["location_id"].cat.categories.tolist()) - self._details_cache.keys()

    def _build_users(self, user_ids: Collection[Id] | None) -> dict[Id, User | None]:
        """Build the entries of `user_ids`, or of all users. None marks a user with no stay."""
        table = self._table if user_ids is None else self.stays.select_users(user_ids).table
        if incomplete := [name for name in PLACE_COLUMNS if name in table and table[name].hasnans]:
            # A row may have only a place ID. It inherits the user's previous values for the place.
            table = table.assign(**table.groupby(["user_id", "location_id"])[incomplete].ffill())
        timelines = to_training_dataset(table).timelines
        last_stays = table.drop_duplicates("user_id", keep="last")
        starts = last_stays["started_at"].to_numpy("M8[m]").tolist()
        zones = last_stays["timezone"].astype(object).replace(np.nan, None).tolist()
        users: dict[Id, User | None] = dict.fromkeys(user_ids or self.user_ids)
        for user_id, start, zone in zip(last_stays["user_id"].tolist(), starts, zones, strict=True):
            users[user_id] = User(user_id, self._user_indices[user_id], timelines, start, zone)
        return users

    def _build_place_details(self, places: Collection[Id]) -> dict[Id, PlaceDetails | None]:
        is_public = self._table["location_id"].isin(self.privacy.public_places.intersection(places))
        table = compute_public_details(self._table[is_public], self._min_people)
        table["description"] = describe_places(table).replace("", None)
        columns = table.columns.tolist()
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        private_places = filter(self.privacy.is_private, places)
        details: dict[Id, PlaceDetails | None] = dict.fromkeys(private_places)
        for place, row in zip(table.index.tolist(), rows, strict=True):
            details[place] = dict(zip(columns, row, strict=True))
        return details
