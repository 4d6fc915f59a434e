"""Read Swarm check-ins, from its data export or its API."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from llm_mob_local.importing.formats.records import build_table


def read_swarm(check_ins: Iterable[Any]) -> pd.DataFrame:
    columns = ["utc_time", "timezone", "place", "place_name", "category", "latitude", "longitude"]
    return build_table(map(_parse_check_in, check_ins), columns)


def _parse_check_in(check_in: Any) -> tuple[Any, ...]:
    venue = check_in.get("venue") or {}
    position = venue.get("location") or check_in
    categories = venue.get("categories") or ()
    category_names = (category.get("name") for category in categories if category)
    return (
        check_in.get("createdAt"),
        check_in.get("timeZoneOffset"),
        venue.get("id"),
        venue.get("name"),
        next(category_names, None),
        position.get("lat"),
        position.get("lng"),
    )
