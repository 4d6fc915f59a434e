"""Split a predictor's stays by time, to fit on the earlier ones and backtest on the rest."""

from dataclasses import replace
from functools import cached_property

import pandas as pd

from llm_mob_local.applications.predictor.examples import (
    FutureExamples,
    Position,
    Timelines,
    sample_stays,
    to_training_dataset,
)
from llm_mob_local.data.questions import WHOLE_PAST, Window
from llm_mob_local.importing.stays import Stays

HOLDOUT_SHARE = 0.2


class Holdout:
    """The latest `HOLDOUT_SHARE` of a sample of `stays`. It is empty if no stay is earlier."""

    def __init__(self, stays: Stays, window: Window = WHOLE_PAST, timed: bool = False) -> None:
        self._table = sample_stays(stays.table)
        self.cutoff = compute_cutoff(self._table)
        training_stays = replace(stays, table=self._table).truncate_at(self.cutoff)
        self._is_empty = training_stays.table.empty
        self.examples = FutureExamples(stays if self._is_empty else training_stays, window, timed)
        """The examples to fit on."""

    @property
    def date(self) -> str:
        return f"{self.cutoff:%Y-%m-%d}"

    @cached_property
    def timelines(self) -> Timelines:
        """The sampled users' stays, both before and after `cutoff`."""
        return to_training_dataset(self._table).timelines

    def list_positions(self) -> list[Position]:
        """Return the stays from `cutoff` on that have an earlier stay of their user."""
        if self._is_empty:
            return []
        table = self._table
        indices = table.groupby("user_id").cumcount()
        is_target = (table["started_at"] >= self.cutoff) & (indices > 0)
        return list(zip(table["user_id"][is_target], indices[is_target], strict=True))


def compute_cutoff(table: pd.DataFrame) -> pd.Timestamp:
    """Return the start time of the latest `HOLDOUT_SHARE` of the rows."""
    cutoff: pd.Timestamp = table["started_at"].quantile([1 - HOLDOUT_SHARE], "higher").iloc[0]
    return cutoff
