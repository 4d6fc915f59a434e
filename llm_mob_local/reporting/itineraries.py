"""Format the terminal output of `predict --day`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

from llm_mob_local.console.text import escape_control_characters
from llm_mob_local.data.questions import group_by_key

_PLACES_PER_HOUR = 3

type _Row = Mapping[Hashable, Any]


def format_itineraries(itineraries: pd.DataFrame) -> str:
    """Format the rows of `Predictor.predict_day`: each user's likely stays, and their hours."""
    rows_by_user = group_by_key(itineraries.to_dict("records"), lambda row: row["user_id"])
    return "\n\n".join(map(_format_itinerary, rows_by_user.values()))


def _format_itinerary(rows: Sequence[_Row]) -> str:
    first = rows[0]
    timezone = first["timezone"] if pd.notna(first["timezone"]) else "local time"
    title = f"User {first['user_id']}, {first['start']:%A %Y-%m-%d} {timezone}"
    rows_by_kind = group_by_key(rows, lambda row: row["kind"])
    stays = [
        [_format_period(row), _format_place(row), _format_chance(row)]
        for row in rows_by_kind["stay"]
    ]
    hours = [
        [_format_period(places[0]), f"{places[0]['recorded']:.0%}", _format_top_places(places)]
        for places in group_by_key(rows_by_kind["hour"], lambda row: row["start"]).values()
    ]
    return "\n".join(
        [
            escape_control_characters(title, ""),
            tabulate(stays, ["likely stay", "place", "chance"], disable_numparse=True),
            "",
            tabulate(hours, ["hour", "recorded", "places, if recorded"], disable_numparse=True),
        ]
    )


def _format_period(row: _Row) -> str:
    return f"{row['start']:%H:%M}-{row['end']:%H:%M}".replace("-00:00", "-24:00")


def _format_place(row: _Row) -> str:
    description = row.get("description")
    suffix = f" ({description})" if pd.notna(description) and description else ""
    return escape_control_characters(f"{row['location_id']}{suffix}", "")


def _format_chance(row: _Row) -> str:
    return f"{row['probability']:.0%}"


def _format_top_places(rows: Sequence[_Row]) -> str:
    places = (f"{row['location_id']}: {_format_chance(row)}" for row in rows[:_PLACES_PER_HOUR])
    return escape_control_characters(", ".join(places), "")
