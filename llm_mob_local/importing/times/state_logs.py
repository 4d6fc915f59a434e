"""Convert logs of presence states, such as Home Assistant's history, to stays."""

import pandas as pd

from llm_mob_local.importing.fields.values import Column
from llm_mob_local.importing.summary import Summary

_AWAY_STATE_PATTERN = r"(?i)not[_ ]home|away|unavailable|unknown|not_set"
_TRACKED_ENTITY_PATTERN = r"(?:person|device_tracker)\."


def has_presence_states(values: Column) -> bool:
    return bool(values.str.fullmatch(r"(?i)(?:not[_ ])?home|away").any())


def convert_states_to_stays(rows: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Add each row's `duration`, and drop the rows that only end a stay or repeat its state."""
    summary.add_note("Each row is a change of state, so a stay lasts until its user's next change.")
    if (is_tracked := rows["user"].str.match(_TRACKED_ENTITY_PATTERN)).any():
        rule = "the entity is no person or tracker"
        rows = summary.drop_rows(rows, ~is_tracked, rule, example_column="user")
    rows = rows.sort_values(["user", "start", "place"])
    last_start = rows.groupby("user")["start"].transform("max")
    is_repeat = rows["place"] == rows.groupby("user")["place"].shift()
    rows = summary.drop_rows(rows, is_repeat, "the state is unchanged")
    end = rows.groupby("user")["start"].shift(-1).fillna(last_start)
    rows = rows.assign(duration=(end - rows["start"]).dt.total_seconds() / 60)
    is_away = rows["place"].str.fullmatch(_AWAY_STATE_PATTERN)
    return summary.drop_rows(rows, is_away, "the end of a stay", example_column="place")
