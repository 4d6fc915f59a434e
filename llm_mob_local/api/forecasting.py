"""`forecast`."""

from typing import Any

from llm_mob_local.api.arguments import DataSource
from llm_mob_local.api.data import load
from llm_mob_local.api.signatures import expand_options
from llm_mob_local.applications import MIN_PEOPLE
from llm_mob_local.applications.forecast import forecast as forecasting
from llm_mob_local.applications.forecast.forecast import Forecast
from llm_mob_local.applications.times import TimeLike
from llm_mob_local.importing.options import ImportOptions


@expand_options(ImportOptions)
def forecast(
    data: DataSource,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    min_people: int = MIN_PEOPLE,
    area_metres: float | None = None,
    **options: Any,
) -> Forecast:
    """Forecast the number of arrivals per hour, by place or by area.

    Args:
        data: A file, a directory, a DataFrame, `Stays`, or "demo".
        start: The first hour, in local time. The default is the hour after the data ends.
        end: The end of the period, exclusive. The default is one week after `start`.
        min_people: Withhold figures that are based on fewer people, or mostly on one person.
        area_metres: Forecast by hexagons of about this width, instead of by place.

    Returns:
        The forecast, with `arrivals`, `withheld` and `backtest`.

    Example:
        >>> forecast = mob.forecast("demo", "2024-03-25", "2024-03-26", min_people=3)
        >>> print(forecast.arrivals.nlargest(3, "arrivals"))
    """
    return forecasting.compute_forecast(load(data, **options), start, end, min_people, area_metres)
