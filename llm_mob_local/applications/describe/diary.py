"""A travel diary: one user's stays in local time."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llm_mob_local.data.dataset import MAX_DURATION_MINUTES, Dataset
from llm_mob_local.data.stays import WEEKDAYS, Id
from llm_mob_local.data.table import describe_places
from llm_mob_local.importing.fields.values import find_user
from llm_mob_local.importing.options import UTC
from llm_mob_local.importing.times.zones import to_local, to_utc


@dataclass(frozen=True)
class Diary:
    user_id: Id
    stays: pd.DataFrame
    """Sorted by `start`. `place` is NaN for a benchmark's pooled place. Stays with durations also
    have `end`, `minutes` and `is_truncated`, which is true if the duration was clipped."""
    descriptions: dict[Id, str]
    first_day: pd.Timestamp | None = None
    """The synthetic date of day 1 if the data has no dates, and otherwise None."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_table(cls, table: pd.DataFrame, user: Id | None) -> Diary:
        """Build the diary of `user`, which may be None if `table` has only one user."""
        user = find_user(table["user_id"].unique().tolist(), user)
        table = table[table["user_id"] == user]
        places = table["location_id"].astype(object)
        stays = pd.DataFrame({"place": places, "start": table["started_at"].dt.floor("min")})
        if "duration" in table:  # computed in UTC, as the UTC offset may change during a stay
            utc_start = to_utc(table["started_at"], table["timezone"])
            duration = pd.to_timedelta(table["duration"], "min").dt.round("s")
            utc_end = (utc_start + duration).dt.floor("min")
            stays = stays.assign(
                end=to_local(utc_end, table["timezone"]),
                minutes=(utc_end - utc_start.dt.floor("min")) // pd.Timedelta(minutes=1),
                is_truncated=False,
            )
        descriptions = zip(places, describe_places(table), strict=True)
        return cls(user, stays, {place: text for place, text in descriptions if text})

    @classmethod
    def from_bundled_dataset(cls, dataset: Dataset, user: Id | None) -> Diary:
        """Build a diary from the demo or a benchmark, whose dates are synthetic."""
        diary = cls.from_table(
            dataset.stays.assign(started_at=dataset.local_times, timezone=UTC), user
        )
        places = diary.stays["place"]
        stays = diary.stays.assign(place=places.mask(places == dataset.pooled_place))
        if diary.has_durations and not dataset.synthetic:
            stays["is_truncated"] = stays["minutes"] == MAX_DURATION_MINUTES
        notes = []
        if hours := dataset.local_offset_minutes // 60:
            notes.append(f"Times are local: {hours} hours ahead of the data's own clock.")
        if stays["place"].isna().any():
            notes.append("The unnamed places are those that the benchmark pools as place 1.")
        return cls(diary.user_id, stays, {}, stays["start"].min().normalize(), tuple(notes))

    @property
    def has_durations(self) -> bool:
        return "end" in self.stays

    def find_modal_hour(self, place: Id) -> tuple[int, int]:
        """Return the most frequent arrival hour at `place`, and its number of stays."""
        starts = self.stays.loc[self.stays["place"] == place, "start"]
        return Counter(starts.dt.hour).most_common(1)[0]

    def format_place(self, place: Any) -> str:
        if pd.isna(place):
            return "an unnamed place"
        description = self.descriptions.get(place)
        return f"place {place} ({description})" if description else f"place {place}"

    def format_date(self, time: pd.Timestamp) -> str:
        weekday = WEEKDAYS[time.weekday()]
        if self.first_day is None:
            return f"{weekday} {time:%Y-%m-%d}"
        return f"{weekday} (day {(time - self.first_day).days + 1})"
