"""Rolling-origin evaluation: forecast each recent week from earlier stays, to fit and to score."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from llm_mob_local.applications.forecast.arrivals import WEEK_HOURS, Arrivals
from llm_mob_local.applications.forecast.cells import WITHHELD, CellPolicy
from llm_mob_local.applications.forecast.intervals import (
    MIN_COVERAGE_ARRIVALS,
    Dispersion,
    compute_intervals,
    fit_dispersion,
)
from llm_mob_local.applications.forecast.mixture import (
    HISTORY_WEEKS,
    TrainingWeek,
    WeekModel,
    fit_mixture,
)
from llm_mob_local.methods.habit.city import Array

BACKTEST_WEEKS = 4
MIXTURE_WEEKS = 8
DISPERSION_WEEKS = 4
MODEL_NAMES = ("forecast", "same hour last week", "mean for the hour of the week")

type _ErrorSums = dict[str, object]
"""Sums over some cells, for one model and one scope ("all" or "shown")."""


@dataclass(frozen=True)
class BacktestResult:
    """The parameters fitted for the week after the data, and the errors on earlier weeks."""

    mixture: Array
    dispersion: Dispersion
    errors: pd.DataFrame
    week_count: int


class _WeekResult(NamedTuple):
    origin: int
    expected: Array
    actual: Array
    """`expected` and `actual` have one entry per shown cell."""
    is_shown: Array
    """For each arrival in the data, whether it lies in a shown cell."""
    error_sums: list[_ErrorSums]


def run_backtest(
    arrivals: Arrivals, end_hour: int, policy: CellPolicy, score_all_cells: bool
) -> BacktestResult:
    """Score the shown cells of the weeks before `end_hour`, and optionally all cells."""
    origins = _choose_origins(arrivals, end_hour)

    def prepare_week(origin: int) -> tuple[WeekModel, TrainingWeek]:
        model = WeekModel(arrivals, origin)
        return model, model.build_training_week(arrivals.select_hours(origin, origin + WEEK_HOURS))

    def evaluate_week(origin: int, model: WeekModel, mixture: Array) -> _WeekResult:
        cells = policy.build_cells(model.history)
        current = arrivals.select_hours(origin, origin + WEEK_HOURS)
        expected = cells.predict_arrivals(model, mixture)
        actual = cells.count_arrivals(current)
        sums: list[_ErrorSums] = []
        if origin in origins[-BACKTEST_WEEKS:]:
            previous = arrivals.select_hours(origin - WEEK_HOURS, origin)
            history_weeks = model.history.find_active_weeks(origin)[1].sum()
            if score_all_cells:
                sums += _sum_all_cell_errors(model, mixture, current, previous, history_weeks)
            mean = cells.count_arrivals(model.history) / history_weeks
            sums += _sum_errors("shown", [expected, cells.count_arrivals(previous), mean], actual)
        is_shown = cells.get_indices(arrivals) != WITHHELD
        return _WeekResult(
            origin, expected.astype(np.float32), actual.astype(np.int32), is_shown, sums
        )

    training_weeks: list[TrainingWeek] = []
    futures = []
    with threadpool_limits(1), ThreadPoolExecutor(2) as executor:
        prepared = executor.map(prepare_week, origins, buffersize=2)
        for origin, (model, training_week) in zip(origins, prepared, strict=True):
            if origin in origins[-BACKTEST_WEEKS - DISPERSION_WEEKS :]:
                mixture = fit_mixture(training_weeks[-MIXTURE_WEEKS:])
                futures.append(executor.submit(evaluate_week, origin, model, mixture))
            training_weeks.append(training_week)
    results = [future.result() for future in futures]

    scored = results[-BACKTEST_WEEKS:]
    error_sums = []
    for week in scored:
        error_sums += week.error_sums
        error_sums += _count_covered_cells(week, results)
    return BacktestResult(
        mixture=fit_mixture(training_weeks[-MIXTURE_WEEKS:]),
        dispersion=_fit_dispersion_before(end_hour, results),
        errors=_aggregate_errors(error_sums, _find_public_scopes(arrivals, scored, policy)),
        week_count=len(scored),
    )


def _choose_origins(arrivals: Arrivals, end_hour: int) -> list[int]:
    """Return the start hours of the latest non-empty weeks that follow a non-empty week."""
    ages, _ = arrivals.find_active_weeks(end_hour)
    origins = [end_hour - (age + 1) * WEEK_HOURS for age in ages.tolist() if age + 1 in ages]
    origins = [origin for origin in origins if origin - arrivals.hour.min() >= WEEK_HOURS - 24]
    return sorted(origins[: BACKTEST_WEEKS + MIXTURE_WEEKS])


def _fit_dispersion_before(origin: int, weeks: Sequence[_WeekResult]) -> Dispersion:
    earlier = [(week.expected, week.actual) for week in weeks if week.origin < origin]
    return fit_dispersion(earlier[-DISPERSION_WEEKS:])


def _count_covered_cells(week: _WeekResult, weeks: Sequence[_WeekResult]) -> list[_ErrorSums]:
    """Count the large cells of `week` whose actual count is within the prediction interval."""
    is_large = week.expected >= MIN_COVERAGE_ARRIVALS
    if not is_large.any():
        return []
    dispersion = _fit_dispersion_before(week.origin, weeks)
    lower, upper = compute_intervals(week.expected[is_large], dispersion)
    actual = week.actual[is_large]
    covered_count = np.sum((lower <= actual) & (actual <= upper))
    counts = {"coverage": covered_count, "coverage_count": len(actual)}
    return [{"cells": "shown", "model": MODEL_NAMES[0], **counts}]


def _sum_errors(scope: str, predictions: Sequence[Array], actual: Array) -> Iterator[_ErrorSums]:
    """Yield the sums for each of `predictions`, which are in the order of `MODEL_NAMES`."""
    for model_name, expected in zip(MODEL_NAMES, predictions, strict=True):
        error = abs(expected - actual)
        terms = {"expected": expected, "actual": actual, "rmse": error**2, "mae": error}
        totals = {name: float(values.sum()) for name, values in terms.items()}
        yield {"cells": scope, "model": model_name, "count": error.size, **totals}


def _sum_all_cell_errors(
    model: WeekModel, mixture: Array, current: Arrivals, previous: Arrivals, history_weeks: float
) -> Iterator[_ErrorSums]:
    """Sum over every slot of every place with an arrival in `current` or in the model's history."""
    actual = current.to_count_matrix()
    baselines = previous.to_count_matrix(), model.history.to_count_matrix() / history_weeks
    places = np.flatnonzero(model.visit_counts + actual.sum(axis=1))
    for batch, expected in model.predict_batches(mixture, places):
        predictions = [expected, *(baseline[batch].toarray() for baseline in baselines)]
        yield from _sum_errors("all", predictions, actual[batch].toarray())


def _find_public_scopes(
    arrivals: Arrivals, weeks: list[_WeekResult], policy: CellPolicy
) -> list[str]:
    """Return the scopes, of "all" and "shown", whose totals pass the privacy rule.

    Their difference is the total of the withheld cells, so that must pass too if both are returned.
    """

    def has_public_totals(masks: list[Array]) -> bool:
        in_current, in_previous, in_history = np.zeros((3, len(arrivals.hour)), bool)
        for week, mask in zip(weeks, masks, strict=True):
            age = (week.origin - 1 - arrivals.hour) // WEEK_HOURS
            in_current |= mask & (age == -1)
            in_previous |= mask & (age == 0)
            in_history |= mask & (age >= 0) & (age < HISTORY_WEEKS)
        selections = in_current, in_previous, in_history, in_current ^ in_previous
        return not any(policy.is_private(arrivals.user[selection]) for selection in selections)

    is_all_public = has_public_totals([np.ones_like(week.is_shown) for week in weeks])
    if not has_public_totals([week.is_shown for week in weeks]):
        return ["all"] if is_all_public else []
    is_withheld_public = has_public_totals([~week.is_shown for week in weeks])
    return ["all", "shown"] if is_all_public and is_withheld_public else ["shown"]


def _aggregate_errors(error_sums: list[_ErrorSums], scopes: list[str]) -> pd.DataFrame:
    """Return RMSE, MAE and interval coverage, with one row per model in each of `scopes`."""
    columns = ["cells", "model", "count", "expected", "actual", "rmse", "mae"]
    columns += ["coverage", "coverage_count"]
    groups = pd.DataFrame(error_sums, columns=columns).groupby(["cells", "model"], sort=False)
    table = groups.sum(min_count=1).reset_index().astype({"count": int})
    table = table[table["cells"].isin(scopes) & (table["count"] > 0)]
    metrics = table[["rmse", "mae"]].div(table["count"], axis=0).astype(float)
    metrics["rmse"] = np.sqrt(metrics["rmse"])
    metrics["coverage"] = table["coverage"].astype(float) / table["coverage_count"].astype(float)
    metrics["coverage_count"] = table["coverage_count"].astype(float).fillna(0).astype(int)
    return table.assign(**metrics).reset_index(drop=True)
