"""Train the network of `habit` on weeks of known days, each encoded from the days before it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from llm_mob_local.data.slots import SLOTS_PER_DAY
from llm_mob_local.data.stays import Stay
from llm_mob_local.methods.days.cell_features import CellEncoder
from llm_mob_local.methods.days.features import PlaceEncoder
from llm_mob_local.methods.days.records import Array, Records
from llm_mob_local.methods.habit.network import use_one_blas_thread
from llm_mob_local.methods.habit.training import fit_weights
from llm_mob_local.methods.weights import Weights

MIN_DAYS = 14
_PRIOR_DAYS = 50  # with this many training days, the network and the prior have equal weight


class TrainingPlan(NamedTuple):
    """How examples are built, and the limits that bound a fit's time and memory."""

    encoder_type: type[PlaceEncoder]
    max_slots_per_day: int
    max_days: int
    max_slots: int
    max_steps: int


DAYS_PLAN = TrainingPlan(
    CellEncoder,
    max_slots_per_day=SLOTS_PER_DAY,
    max_days=5000,
    max_slots=50_000,
    max_steps=1000,
)
ITINERARY_PLAN = TrainingPlan(
    PlaceEncoder,
    max_slots_per_day=16,
    max_days=1500,
    max_slots=10_000,
    max_steps=200,
)


@use_one_blas_thread
def train_on_days(timelines: Iterable[list[Stay]], plan: TrainingPlan, seed: int) -> Weights:
    """Return the network's weights, or none if fewer than `MIN_DAYS` days can be encoded."""
    users = [Records.from_stays(stays) for stays in timelines if stays]
    days = _encode_days(users, plan, np.random.default_rng(abs(seed)))
    examples: list[torch.Tensor] = []
    labels = []
    for features, day_labels in islice(days, plan.max_days):
        examples += torch.from_numpy(features).half().unbind()
        labels.append(day_labels)
        if len(examples) >= plan.max_slots:
            break
    if (day_count := len(labels)) < MIN_DAYS:
        return {}
    weights = fit_weights(examples, torch.from_numpy(np.concatenate(labels)), seed, plan.max_steps)
    network_share = day_count / (day_count + _PRIOR_DAYS)
    return weights | {"network_share": np.array([network_share], np.float32)}


def _encode_days(
    users: list[Records], plan: TrainingPlan, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield the features and the labels of each day, with the users' weeks in random order."""
    weeks = []
    for records in users:
        # Users' weeks start on different weekdays, so that a weekday has no fixed lead time.
        record_weeks = (records.days + rng.integers(7)) // 7
        weeks += [(records, record_weeks, week) for week in np.unique(record_weeks)[1:]]
    for index in rng.permutation(len(weeks)):
        records, record_weeks, week = weeks[index]
        encoder = plan.encoder_type(records.select_rows(record_weeks < week))
        for day in np.unique(records.days[record_weeks == week]).tolist():
            rows = rng.permutation(np.flatnonzero(records.days == day))[: plan.max_slots_per_day]
            target = records.select_rows(np.sort(rows))
            codes, features, _ = encoder.encode_day(day, target.slots)
            yield features, encoder.find_labels(codes, target.places)
