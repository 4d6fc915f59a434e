"""Infer home and workplace by counting the days on which each place meets a criterion."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.data.stays import SATURDAY, Id

MIN_DAYS = 3
MIN_LEAD_RATIO = 1.5  # of the top place's day count to the runner-up's
_HOUR = pd.Timedelta(hours=1)


@dataclass(frozen=True)
class DayCounts:
    """The evidence for one role, home or work."""

    days_by_place: dict[Id, int]
    """The number of days on which each place met `criterion`, in descending order."""
    observed_days: int
    min_share: float
    """The fraction of `observed_days` that the inferred place needs."""
    criterion: str
    unit: str
    excluded_places: frozenset[Id | None] = frozenset()

    @property
    def candidates(self) -> list[Id]:
        return [place for place in self.days_by_place if place not in self.excluded_places]

    @property
    def inferred_place(self) -> Id | None:
        """The top candidate if it reaches every threshold, and otherwise None."""
        candidates = self.candidates
        if not candidates:
            return None
        runner_up_days = self.days_by_place[candidates[1]] if len(candidates) > 1 else 0
        required_days = max(
            MIN_DAYS, self.min_share * self.observed_days, MIN_LEAD_RATIO * runner_up_days
        )
        return candidates[0] if self.days_by_place[candidates[0]] >= required_days else None

    def get_day_count(self, place: Id) -> int:
        return self.days_by_place.get(place, 0)


class HomeAndWork(NamedTuple):
    home: DayCounts
    work: DayCounts

    @classmethod
    def from_diary(cls, diary: Diary) -> HomeAndWork:
        """Count the days for both roles.

        The home is excluded as a workplace. So is any place with at least as many nights as
        workdays, which may be an earlier home.
        """
        count_days = _count_stay_days if diary.has_durations else _count_check_in_days
        home, work = count_days(diary.stays)
        homes = {
            place
            for place, night_count in home.days_by_place.items()
            if night_count >= work.get_day_count(place)
        }
        return cls(home, replace(work, excluded_places=frozenset({*homes, home.inferred_place})))


def _count_stay_days(stays: pd.DataFrame) -> HomeAndWork:
    """Count nights and weekdays by the time spent at each place."""
    stays = stays.reset_index(drop=True)
    first_day = stays["start"].dt.normalize()
    day_counts = (stays["end"] - first_day).dt.days.clip(lower=0) + 1
    rows = stays.loc[stays.index.repeat(day_counts)]  # one for each day that a stay overlaps
    rows["day"] = first_day[rows.index] + pd.to_timedelta(rows.groupby(level=0).cumcount(), "D")
    rows = rows.reset_index(drop=True)
    weekday_rows = rows[rows["day"].dt.day_of_week < SATURDAY]
    return HomeAndWork(
        home=_count_days_in_window(rows, 0, 6, "nights"),
        work=_count_days_in_window(weekday_rows, 9, 18, "weekdays"),
    )


def _count_days_in_window(
    rows: pd.DataFrame, start_hour: int, end_hour: int, unit: str
) -> DayCounts:
    """Count each place's days with at least two hours between `start_hour` and `end_hour`."""
    window_start = rows["day"] + start_hour * _HOUR
    window_end = rows["day"] + end_hour * _HOUR
    overlap = rows["end"].clip(upper=window_end) - rows["start"].clip(lower=window_start)
    rows = rows.assign(overlap=overlap)[overlap > 0 * _HOUR]
    is_met = rows.groupby(["place", "day"], sort=False)["overlap"].sum() >= 2 * _HOUR
    return DayCounts(
        days_by_place=_count_days_by_place(is_met[is_met].reset_index()),
        observed_days=rows["day"].nunique(),
        min_share=1 / 3,
        criterion=f"two hours or more between {start_hour:02}:00 and {end_hour:02}:00",
        unit=unit,
    )


def _count_check_in_days(stays: pd.DataFrame) -> HomeAndWork:
    """Count evenings and weekdays by the times of check-ins, which have no duration."""
    day = (stays["start"] - 4 * _HOUR).dt.normalize()  # a day ends at 04:00
    rows = stays.assign(day=day, hour=(stays["start"] - day) / _HOUR)
    evening_rows = rows.drop_duplicates("day", keep="last").query("hour >= 17")
    weekday_rows = rows[day.dt.day_of_week < SATURDAY]
    home = DayCounts(
        days_by_place=_count_days_by_place(evening_rows),
        observed_days=day.nunique(),
        min_share=1 / 2,
        criterion="the day's last check-in at 17:00 or later",
        unit="days",
    )
    work = DayCounts(
        days_by_place=_count_days_by_place(weekday_rows.query("7 <= hour < 17")),
        observed_days=weekday_rows["day"].nunique(),
        min_share=1 / 2,
        criterion="a check-in between 07:00 and 17:00",
        unit="weekdays",
    )
    return HomeAndWork(home, work)


def _count_days_by_place(rows: pd.DataFrame) -> dict[Id, int]:
    places = rows.dropna(subset="place").drop_duplicates(["place", "day"])["place"]
    return dict(Counter(places).most_common())
