"""Grouping of targets by their attributes, and Acc@1 per group."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.stays import WEEKDAYS
from llm_mob_local.evaluation.result import Result

MIN_FREQUENT_VISITS = 5
_PAST_LENGTH_RANGES = {
    "under 20": (0, 20),
    "20-49": (20, 50),
    "50-199": (50, 200),
    "200 or more": (200, np.inf),
}


def compute_target_attributes(dataset: Dataset, sample_ids: Collection[int]) -> pd.DataFrame:
    """Return the targets' categorical attributes, indexed by sorted sample ID.

    The columns are the local `hour` and `weekday`, `history` (the quintile of the number of earlier
    stays) and `kind` (a frequent, rare, new or pooled place).
    """
    stays = dataset.stays
    local_time = dataset.local_times.dt
    visit_counts = dataset.earlier_visits
    is_pooled = stays["location_id"].isin([dataset.pooled_place])
    place_types = np.select(
        [is_pooled, visit_counts == 0, visit_counts < MIN_FREQUENT_VISITS],
        ["pooled", "new", "rare"],
        default="frequent",
    )
    categories = ["frequent", "rare", "new"]
    if dataset.pooled_place:
        categories.append("pooled")
    weekday_codes = local_time.day_of_week.to_numpy()
    weekday_names = pd.Index([name[:3] for name in WEEKDAYS])
    columns = {
        "hour": pd.Categorical(local_time.hour, range(24), ordered=True),
        "weekday": pd.Categorical.from_codes(weekday_codes, weekday_names, ordered=True),
        "history": dataset.positions.to_numpy(),
        "kind": pd.Categorical(place_types, categories),
    }
    table = pd.DataFrame(columns, index=stays["id"]).loc[sorted(sample_ids)]
    return table.assign(history=_bin_into_quintiles(table["history"]))


def _bin_into_quintiles(counts: pd.Series[int]) -> pd.Categorical[str]:
    """Label each count with its quintile's range, such as "12-40". Ties share a quintile."""
    quintiles = 5 * (counts.rank(method="min") - 1) // len(counts)
    ranges = counts.groupby(quintiles).agg(["min", "max"]).itertuples(name=None)
    labels = {index: f"{low}-{high}" if low < high else f"{low}" for index, low, high in ranges}
    return pd.Categorical(quintiles.map(labels), [*labels.values()], ordered=True)


def group_by_past_length(results: Sequence[Result]) -> dict[str, NDArray[np.bool_]]:
    """Return a mask over the targets for each non-empty range of `earlier_stays`.

    `results` must cover the same targets. The dict is empty if none of them recorded that count.
    """
    if not results[0].has_rankings:
        return {}
    stay_counts = np.max([result.rows["earlier_stays"] for result in results], axis=0)
    masks = {
        label: (low <= stay_counts) & (stay_counts < high)
        for label, (low, high) in _PAST_LENGTH_RANGES.items()
    }
    return {label: mask for label, mask in masks.items() if mask.any()}


def compute_accuracy_by_group(groups: Any, results: Sequence[Result]) -> pd.DataFrame:
    """Return a row per non-empty group, with a "Samples" column and each result's Acc@1.

    `groups` holds each target's group, in the order of the results' rows.
    """
    hits = pd.DataFrame(
        dict(enumerate(result.outcomes.compute_gains("acc@1") for result in results))
    )
    grouped = hits.groupby(pd.Index(groups), observed=True)
    table = pd.concat([grouped.size(), grouped.mean()], axis="columns")
    return table.set_axis(["Samples", *(result.name for result in results)], axis="columns")
