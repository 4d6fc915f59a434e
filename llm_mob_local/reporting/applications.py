"""Format the terminal output of `predict` and `describe`."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from tabulate import tabulate

from llm_mob_local.applications.describe.description import Description, Finding
from llm_mob_local.applications.predictor.rows import START_COLUMNS
from llm_mob_local.console.text import escape_control_characters

# Column name -> (heading, format string).
_PREDICTION_COLUMNS = {
    "prediction": ("place", "{}"),
    "probabilities": ("chance", "{:.1%}"),
    "descriptions": ("what", "{}"),
    "latitudes": ("latitude", "{:.5f}"),
    "longitudes": ("longitude", "{:.5f}"),
}


def format_predictions(predictions: pd.DataFrame) -> str:
    """Format each row of `Predictor.predict` as a title, a table of places and a reason."""
    sections = []
    for row in predictions.to_dict("records"):
        title = escape_control_characters(_format_title(row), "")
        reason = escape_control_characters(row["reason"], "")
        sections.append("\n".join([title, *_format_start(row), _format_places(row), reason]))
    return "\n\n".join(sections)


def _format_start(row: Mapping[Hashable, Any]) -> list[str]:
    if pd.isna(row.get("start")):
        return []
    start, low, high = (f"{row[name]:%a %Y-%m-%d %H:%M}" for name in START_COLUMNS)
    return [f"Likeliest start: {start}. 80% interval: {low} to {high}."]


def _format_places(row: Mapping[Hashable, Any]) -> str:
    columns = {}
    for name, (heading, template) in _PREDICTION_COLUMNS.items():
        if values := row.get(name):
            columns[heading] = [
                escape_control_characters(template.format(value), "") if pd.notna(value) else ""
                for value in values
            ]
    return tabulate(columns, "keys", disable_numparse=True) if columns else "No place."


def _format_title(row: Mapping[Hashable, Any]) -> str:
    timezone = row["timezone"] if pd.notna(row["timezone"]) else "local time"
    target_time = "next"
    if pd.notna(row["at"]):
        preposition = "next after" if "start" in row else "at"
        target_time = f"{preposition} {row['at']:%A %Y-%m-%d %H:%M} {timezone}"
    last_stay = "no stay of theirs is known"
    if pd.notna(row["after"]):
        last_stay = f"last stay: {row['after']:%A %Y-%m-%d %H:%M}"
    basis = ", from everyone's habits" if row["basis"] == "everyone" else ""
    return f"User {row['user_id']}, {target_time} ({last_stay}){basis}"


def format_description(description: Description) -> str:
    """Format each non-empty section of `description` as a title with indented sentences."""
    sections = {
        f"The latest stays of user {description.user_id}": description.stays,
        "Pattern": description.summary,
        "In the model's words": description.model_summary,
        f"Home: {_format_finding(description.home)}": [description.home.evidence],
        f"Work: {_format_finding(description.work)}": [description.work.evidence],
        "Notes": description.notes,
    }
    return "\n\n".join(
        "\n  ".join(escape_control_characters(line, "") for line in (title, *sentences))
        for title, sentences in sections.items()
        if sentences
    )


def _format_finding(finding: Finding) -> str:
    return "cannot tell" if finding.place is None else f"place {finding.place}"
