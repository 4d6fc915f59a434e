"""Forecast the arrivals in a period, with a backtest, and withhold the private cells."""

import logging
from dataclasses import dataclass, replace
from html import escape

import numpy as np
import pandas as pd

from llm_mob_local.applications.forecast import areas
from llm_mob_local.applications.forecast.arrivals import WEEK_HOURS, Arrivals, to_epoch_hours
from llm_mob_local.applications.forecast.backtest import BACKTEST_WEEKS, run_backtest
from llm_mob_local.applications.forecast.cells import PERIOD_HOURS, WITHHELD, CellPolicy, Cells
from llm_mob_local.applications.forecast.intervals import compute_intervals
from llm_mob_local.applications.forecast.mixture import WeekModel
from llm_mob_local.applications.gazetteer import add_localities
from llm_mob_local.applications.misdated_stays import find_misdated_stays
from llm_mob_local.applications.place_details import compute_public_details
from llm_mob_local.applications.privacy import check_min_people
from llm_mob_local.applications.times import RecurringTime, TimeLike, parse_time, to_local_time
from llm_mob_local.console.text import format_count
from llm_mob_local.errors import UserError
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.habit.city import Array

log = logging.getLogger(__name__)

MAX_DAYS = 366
MAX_ROWS = 20_000_000
_HOUR = pd.Timedelta(hours=1)
_HTML_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The expected arrivals in a period, as returned by `llm_mob_local.forecast`.

    Attributes:
        arrivals: One row per shown cell: its `location_id` or `area`, its local `hour`, the
            expected `arrivals`, their 90% interval from `lower` to `upper`, and place details.
            With coordinates, `locality` is the name of a nearby neighbourhood or town.
        withheld: The fraction of all expected arrivals that is in no row of `arrivals`, or None
            if that fraction itself fails the privacy rule.
        backtest: Errors on past weeks, for this model and two baselines. It is empty if the data
            spans under two weeks, or if its totals fail the privacy rule.
        backtest_weeks: The number of weeks that the backtest covers.
        hours: The local start time of each hour of the period.
        min_people: The privacy threshold that was applied.
        resolution: The H3 resolution of the smallest areas, or None for a forecast by place.

    Example:
        >>> import llm_mob_local as mob
        >>> forecast = mob.forecast("demo", "2024-03-25", "2024-03-26", min_people=3)
        >>> len(forecast.hours)
        24
        >>> busiest_cells = forecast.arrivals.nlargest(3, "arrivals")
    """

    arrivals: pd.DataFrame
    withheld: float | None
    backtest: pd.DataFrame
    backtest_weeks: int
    hours: pd.DatetimeIndex
    min_people: int
    resolution: int | None

    def __repr__(self) -> str:
        return f"<{self._format_summary()}>"

    def _repr_html_(self) -> str:
        table = self.arrivals.to_html(index=False, max_rows=_HTML_ROWS, escape=True)
        return f"<p>{escape(self._format_summary())}</p>\n{table}"

    def _format_summary(self) -> str:
        unit = "place" if self.resolution is None else "area"
        return (
            f"Forecast by {unit}: {self.arrivals['arrivals'].sum():,.1f} arrivals in "
            f"{format_count(len(self.arrivals), 'cell')}, {self.hours[0]:%Y-%m-%d %H:%M} to "
            f"{self.hours[-1] + _HOUR:%Y-%m-%d %H:%M}"
        )


def compute_forecast(
    stays: Stays,
    start: TimeLike | None,
    end: TimeLike | None,
    min_people: int,
    area_metres: float | None,
) -> Forecast:
    """Forecast from `start` up to `end`, by place, or by hexagon if `area_metres` is set."""
    check_min_people(min_people)
    resolution = None if area_metres is None else areas.find_nearest_resolution(area_metres)
    if resolution is not None:
        stays = areas.assign_areas(stays, resolution)
    stays, hours = _select_stays_and_hours(stays, start, end)
    arrivals = Arrivals.from_table(stays.table)
    span_hours = np.ptp(arrivals.hour) if len(arrivals.hour) else 0
    if span_hours < WEEK_HOURS - 24:
        raise UserError(
            f"There is too little data: a forecast needs a week of stays before "
            f"{hours[0]:%Y-%m-%d}, and these span {span_hours / 24:.1f} days."
        )
    end_hour = int(arrivals.hour.max()) + 1
    weeks_ahead = (to_epoch_hours(hours[-1]) - end_hour) // WEEK_HOURS
    if weeks_ahead > BACKTEST_WEEKS:
        log.warning(
            f"The period ends {weeks_ahead} weeks after the data. It repeats the first week's."
        )

    places = stays.table["location_id"].cat.categories
    if resolution is None:
        policy = CellPolicy(min_people, [pd.Categorical(places, places)], period_hours=[1])
    else:
        levels = areas.build_area_hierarchy(places.tolist(), resolution)
        policy = CellPolicy(min_people, levels, PERIOD_HOURS)
    backtest = run_backtest(arrivals, end_hour, policy, score_all_cells=resolution is None)

    model = WeekModel(arrivals, end_hour)
    slots = np.asarray(to_epoch_hours(hours) % WEEK_HOURS)
    # Cells are split at the period's first and last slot in every week. Otherwise a partial cell
    # could be subtracted from the same cell a week later.
    cells = policy.build_cells(model.history, boundaries=[slots[0], (slots[-1] + 1) % WEEK_HOURS])
    expected = cells.predict_arrivals(model, backtest.mixture)
    lower, upper = compute_intervals(expected, backtest.dispersion)
    weekly = cells.table.assign(arrivals=expected, lower=lower, upper=upper)
    if resolution is None:
        rows = _repeat_over_period(weekly[expected > 0], hours, slots)
        table = _build_place_table(rows, stays.table, min_people)
    else:
        table = _build_area_table(_repeat_over_period(weekly, hours, slots), policy)
    return Forecast(
        arrivals=table,
        withheld=_compute_withheld_share(model, backtest.mixture, cells, slots, policy),
        backtest=backtest.errors,
        backtest_weeks=backtest.week_count,
        hours=hours,
        min_people=min_people,
        resolution=resolution,
    )


def _select_stays_and_hours(
    stays: Stays, start: TimeLike | None, end: TimeLike | None
) -> tuple[Stays, pd.DatetimeIndex]:
    """Return the stays to fit on and the hours to forecast."""
    if start is None or isinstance(parse_time(start), RecurringTime):
        stays = _drop_misdated_stays(stays)  # first, as the period depends on the last stay
        return stays, _resolve_period(stays, start, end)
    hours = _resolve_period(stays, start, end)
    return _drop_misdated_stays(stays.truncate_at(hours[0])), hours


def _drop_misdated_stays(stays: Stays) -> Stays:
    """Drop date outliers, because the empty weeks before one would lower the estimated rates."""
    is_misdated = find_misdated_stays(stays.table)
    if not is_misdated.any():
        return stays
    example = stays.table["started_at"][is_misdated].iloc[-1]
    log.warning(
        f"Left out {format_count(int(is_misdated.sum()), 'stay')} with a stray date, such as "
        f"{example:%Y-%m-%d}: in the future, or over a week from all the others."
    )
    return replace(stays, table=stays.table[~is_misdated])


def _resolve_period(stays: Stays, start: TimeLike | None, end: TimeLike | None) -> pd.DatetimeIndex:
    """Return the hours from `start` up to `end`. The default is the week after the last stay."""

    def resolve_time(value: TimeLike, reference: pd.Timestamp) -> pd.Timestamp:
        parsed = parse_time(value)
        if isinstance(parsed, RecurringTime):
            return parsed.find_next(reference)
        return to_local_time(parsed, stays.modal_timezone)

    latest = stays.table["started_at"].max()
    start_time = (latest + _HOUR if start is None else resolve_time(start, latest)).floor("h")
    end_time = start_time + WEEK_HOURS * _HOUR if end is None else resolve_time(end, start_time)
    if not start_time < end_time <= start_time + pd.Timedelta(days=MAX_DAYS):
        raise UserError(
            f"The period from {start_time:%Y-%m-%d %H:%M} to {end_time:%Y-%m-%d %H:%M} must run "
            f"forward, for {MAX_DAYS} days at most. Check --from and --to."
        )
    return pd.date_range(start_time, end_time.ceil("h"), freq="h", inclusive="left")


def _repeat_over_period(
    weekly: pd.DataFrame, hours: pd.DatetimeIndex, slots: Array
) -> pd.DataFrame:
    """Return one row for each occurrence of a `weekly` cell in `hours`, larger areas first."""
    if np.bincount(slots, minlength=WEEK_HOURS)[weekly["slot"]].sum() > MAX_ROWS:
        raise UserError(f"The forecast would have over {MAX_ROWS:,} rows. Shorten the period.")
    rows = weekly.merge(pd.DataFrame({"slot": slots, "hour": hours}), on="slot")
    sort_columns = ["level", "code", "hour"]
    return rows.sort_values(sort_columns, ascending=[False, True, True], ignore_index=True)


def _build_place_table(rows: pd.DataFrame, stays: pd.DataFrame, min_people: int) -> pd.DataFrame:
    rows = rows.assign(location_id=stays["location_id"].cat.categories[rows["code"]])
    details = compute_public_details(stays, min_people)
    columns = ["location_id", "hour", "arrivals", *details, "lower", "upper"]
    details = add_localities(details[details.index.isin(rows["location_id"].unique())])
    if "locality" in details:
        columns.append("locality")
    return rows.join(details, on="location_id")[columns]


def _build_area_table(rows: pd.DataFrame, policy: CellPolicy) -> pd.DataFrame:
    names = [level.categories for level in policy.levels]
    offsets = np.cumsum([0, *map(len, names)])
    area = names[0].append(names[1:])[offsets[rows["level"]] + rows["code"].to_numpy()]
    rows = rows.assign(area=area)[["area", "hour", "hours", "arrivals", "lower", "upper"]]
    details = add_localities(areas.compute_area_details(area.unique().tolist()))
    return rows.join(details, on="area")


def _compute_withheld_share(
    model: WeekModel, mixture: Array, cells: Cells, slots: Array, policy: CellPolicy
) -> float | None:
    """Return the fraction of the expected arrivals in `slots` that is in no cell.

    With the cells' total, it reveals the withheld total. So return None if that total is private.
    """
    slot_counts = np.bincount(slots, minlength=WEEK_HOURS)
    if not slot_counts[cells.table["slot"]].any():
        return 1.0
    is_withheld = (cells.indices == WITHHELD) & (slot_counts > 0)
    # The total depends on the arrivals in those slots and, through the kernels, on all arrivals
    # at those places.
    history = model.history
    masks = is_withheld[history.place, history.slot], is_withheld.any(axis=1)[history.place]
    if any(policy.is_private(history.user[mask]) for mask in masks):
        return None
    total = withheld_total = 0.0
    for batch, expected in model.predict_batches(mixture, np.flatnonzero(model.visit_counts)):
        total += expected.sum(axis=0) @ slot_counts
        withheld_total += expected.sum(axis=0, where=is_withheld[batch]) @ slot_counts
    return float(withheld_total / total) if total else 0.0
