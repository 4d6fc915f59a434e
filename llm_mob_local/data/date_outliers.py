"""Detect date outliers, which a mistyped year or an unset clock puts far from the other rows."""

from typing import Any

import pandas as pd

_MAX_OUTLIER_ROWS_PER_USER = 2
_MIN_GAP_RATIO = 7  # of a long gap to the 90th percentile of the gaps


def find_date_outliers(
    times: pd.Series[pd.Timestamp],
    users: pd.Series[str],
    gap_limits_days: tuple[int, int],
    per_user: bool = False,
) -> pd.Series[bool]:
    """Return a mask of the rows whose date is an outlier in its group.

    All rows form one group, or with `per_user` each user's rows do. Long gaps divide a group into
    periods, and the small periods before the first or after the last regular period are outliers.

    Args:
        gap_limits_days: The lower and upper limit of the threshold for a long gap. Between them,
            the threshold is the sum of the group's gaps that do not exceed the lower limit.
    """
    user_codes = users.factorize()[0]
    if per_user and _compute_max_interval(times, user_codes) < pd.Timedelta(
        days=gap_limits_days[0]
    ):
        return pd.Series(False, times.index)
    rows = pd.DataFrame(
        {"group": user_codes if per_user else 0, "day": times.dt.normalize(), "user": user_codes}
    )
    days = rows[["group", "day"]].drop_duplicates().sort_values(["group", "day"])
    gaps = days.groupby("group")["day"].diff().dt.days
    is_long_gap = _find_long_gaps(gaps, days["group"], *gap_limits_days)
    if not is_long_gap.any():
        return pd.Series(False, times.index)

    starts_period = is_long_gap | gaps.isna()
    daily_counts = rows.groupby(["group", "day", "user"]).size().rename("row_count").reset_index()
    daily_counts = daily_counts.merge(days.assign(period=starts_period.cumsum()))
    outlier_days = daily_counts[daily_counts["period"].map(_find_outlier_periods(daily_counts))]
    row_keys = pd.MultiIndex.from_frame(rows[["group", "day"]])
    outlier_keys = pd.MultiIndex.from_frame(outlier_days[["group", "day"]])
    return pd.Series(row_keys.isin(outlier_keys), times.index)


def _compute_max_interval(times: Any, user_codes: Any) -> Any:
    """Return the longest time between a user's consecutive rows: a cheap bound on the gaps."""
    return times.groupby(user_codes).diff().fillna(pd.Timedelta(0)).abs().max()


def _find_long_gaps(
    gaps: pd.Series[int], groups: pd.Series[int], min_days: int, max_days: int
) -> pd.Series[bool]:
    """Return a mask of the `gaps`, in days, that exceed both their group's span and typical gap."""
    typical_gaps = groups.map(gaps.groupby(groups).quantile(0.9, interpolation="lower"))
    spans = gaps.where(gaps <= min_days).groupby(groups).transform("sum")
    return (gaps > spans.clip(min_days, max_days)) & (gaps > _MIN_GAP_RATIO * typical_gaps)


def _find_outlier_periods(daily_counts: pd.DataFrame) -> pd.Series[bool]:
    """Return a mask, indexed by period, of the small periods at either end of their group.

    A small period has at most a tenth of its group's rows. It also has at most
    `_MAX_OUTLIER_ROWS_PER_USER` rows for each user, or lies on January 1, where unset clocks start.
    """
    periods = daily_counts.groupby("period").agg(
        group=("group", "first"),
        first_day=("day", "min"),
        last_day=("day", "max"),
        row_count=("row_count", "sum"),
    )
    user_row_counts = daily_counts.groupby(["period", "user"])["row_count"].sum()
    has_few_rows = user_row_counts.groupby("period").max() <= _MAX_OUTLIER_ROWS_PER_USER
    first_days = periods["first_day"]
    is_january_first = (first_days == periods["last_day"]) & first_days.dt.is_year_start
    group_row_counts = periods.groupby("group")["row_count"].transform("sum")
    is_small = (periods["row_count"] <= group_row_counts / 10) & (has_few_rows | is_january_first)

    is_regular = ~is_small
    regular_by_group = is_regular.groupby(periods["group"])
    running_counts = regular_by_group.cumsum()
    is_before_first: pd.Series[bool] = running_counts == 0
    regular_counts = regular_by_group.transform("sum")
    is_after_last: pd.Series[bool] = running_counts - is_regular == regular_counts
    has_regular_period: pd.Series[bool] = regular_by_group.transform("any")
    return (is_before_first | is_after_last) & has_regular_period
