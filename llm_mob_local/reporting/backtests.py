"""Format a predictor's backtests, for the terminal and for the pages."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from tabulate import tabulate

from llm_mob_local.applications.predictor.predictor import Predictor, Subject

_HORIZON_LABELS = {
    "next": "the next stay",
    "soon": "a time within a day of the last stay",
    "later": "a later time",
    "no stay": "a user with no stay",
    "arrival": "as the last stay starts",
    "any moment": "at any moment",
    "day": "each hour, 1 to 7 days ahead",
}
_SHARE = "{:.1%}"
_COLUMNS = {
    "questions": ("questions", "{:,}"),
    "users": ("users", "{:,}"),
    "accuracy": ("first place right", _SHARE),
    "counting": ("by counting visits", _SHARE),
    "usual_place": ("usual place", _SHARE),
    "last_week": ("last week", _SHARE),
    "claimed": ("claimed", _SHARE),
    "within_60_minutes": ("within 60 min", _SHARE),
    "median_gap": ("by median gap", _SHARE),
    "median_error": ("median error", "{:,.0f} min"),
    "coverage_80": ("in 80% interval", _SHARE),
}
"""Each column's heading and format string."""
_CLAIMED_LEGEND = '"Claimed" is the mean probability that the method gave its first place.'
_LEGENDS: dict[Subject, str] = {
    "place": '"By counting visits" is how often the most visited place was right. '
    + _CLAIMED_LEGEND,
    "start-time": '"By median gap" is how often the user\'s median time between stays was within '
    "60 minutes.",
    "day": '"Usual place" is how often the user\'s usual place at that hour was right, and "last '
    f'week" how often the same day a week earlier was. {_CLAIMED_LEGEND}',
}
_MIN_RELIABLE_QUESTION_COUNT = 100


class BacktestTable(NamedTuple):
    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    legend: str = ""
    """Explains the headings on a page."""

    def text(self) -> str:
        if not self.rows:
            return self.title
        alignment = ["left", *["right"] * (len(self.headings) - 1)]
        cells = tabulate(self.rows, self.headings, colalign=alignment, disable_numparse=True)
        return "\n".join([self.title, cells, *self.notes])


def build_backtest_table(predictor: Predictor, subject: Subject) -> BacktestTable:
    """Format the cells of `predictor.backtest`. If that is empty, the result has only a title."""
    backtest = predictor.backtest(subject)
    if backtest.empty:
        claims = "the interval is" if subject == "start-time" else "any probabilities are"
        return BacktestTable(
            f"There is no backtest of this question, so {claims} not calibrated. A backtest needs "
            "earlier stays of the same kind, and `generate` is too slow for one."
        )
    columns = {"asked": [_HORIZON_LABELS[horizon] for horizon in backtest["horizon"]]}
    for name in backtest.columns.drop(["horizon", "hidden_from"]):
        heading, template = _COLUMNS[name]
        columns[heading] = [template.format(v) if pd.notna(v) else "-" for v in backtest[name]]
    cutoff, *other_cutoffs = backtest["hidden_from"].unique()
    if other_cutoffs:
        cutoff = "each row's date"
        columns["hidden from"] = [str(date) for date in backtest["hidden_from"]]
    notes = []
    if backtest["questions"].min() < _MIN_RELIABLE_QUESTION_COUNT:
        notes.append("With so few questions, these figures and the probabilities are rough.")
    label = predictor.get_method(subject).label
    topic = {"place": "", "start-time": f" of {label}'s times", "day": f" of {label}'s days"}[
        subject
    ]
    title = f"Backtest{topic}, with the stays from {cutoff} on hidden from the fit:"
    rows = list(zip(*columns.values(), strict=True))
    return BacktestTable(title, list(columns), rows, notes, _LEGENDS[subject])
