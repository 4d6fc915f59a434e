"""One version of a predictor's stays, with the examples and the fits that belong to it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from llm_mob_local.applications.predictor.cold_start import ColdStart
from llm_mob_local.applications.predictor.examples import FutureExamples
from llm_mob_local.applications.predictor.fits import Fit, FitName, fit_method
from llm_mob_local.applications.predictor.snapshot import Snapshot
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.registry import AnyMethod


class Batch(NamedTuple):
    """Users who share a local `time`, and a `state` with no stay from that time on."""

    state: State
    time: pd.Timestamp | None
    user_ids: list[Id]


class State:
    def __init__(
        self,
        stays: Stays,
        method: BaseMethod,
        fits: dict[FitName, Fit],
        min_people: int,
        full_stays: Stays | None = None,
    ) -> None:
        """`full_stays`: the data that `stays` was truncated from, or None."""
        self.snapshot = Snapshot(stays, min_people)
        self.fits = fits
        self.min_people = min_people
        self.is_truncated = full_stays is not None
        get_public_details = self.snapshot.get_place_details
        self.examples = {
            timed: FutureExamples(stays, method.window, timed, full_stays, get_public_details)
            for timed in (True, False)
        }
        """By whether questions have a target time."""
        self.stateful_method = method.clone() if method.has_state else None
        """An instance that has indexed these stays, and loads the state of either place fit."""
        if self.stateful_method:
            self.stateful_method.set_examples(self.examples[True])
        self._method = method
        self._truncated_states: dict[object, State] = {}
        self._companions: dict[FitName, AnyMethod] = {}

    @cached_property
    def cold_start(self) -> ColdStart:
        return ColdStart(
            self.examples[True].sample_population_stays(), self.snapshot.privacy.public_places
        )

    def ensure_fit(self, name: FitName, method: AnyMethod) -> Fit:
        if name not in self.fits:
            self.fits[name] = fit_method(method, self.snapshot.stays, name, self.min_people)
        return self.fits[name]

    def prepare_companion(self, name: FitName, method: AnyMethod) -> AnyMethod:
        """Return a clone of `method`, of start times or days, that is fitted for these stays."""
        if name not in self._companions:
            fitted = method.clone()
            fitted.set_examples(self.examples[False])
            if method.has_state:
                fitted.load_state(self.ensure_fit(name, method).weights)
            self._companions[name] = fitted
        return self._companions[name]

    def split_into_batches(
        self, user_ids: list[Id], resolve_time: Callable[[str | None], pd.Timestamp | None]
    ) -> Iterator[Batch]:
        """Group users by the local time that `resolve_time` returns for their time zone."""
        snapshot = self.snapshot
        users = snapshot.get_users(user_ids)
        ids_by_zone = group_by_key(
            user_ids, lambda user_id: users[user_id].zone if user_id in users else snapshot.zone
        )
        batches = defaultdict[tuple[pd.Timestamp | None, bool], list[Id]](list)
        for zone, zone_user_ids in ids_by_zone.items():
            time = resolve_time(zone)
            batches[time, time is not None and snapshot.has_stay_since(time, zone)] += zone_user_ids
        for (time, is_within_data), batch_user_ids in batches.items():
            yield Batch(
                self._truncate(time) if time and is_within_data else self, time, batch_user_ids
            )

    def _truncate(self, time: pd.Timestamp) -> State:
        """Return a state without the stays from `time` on, or any fit that has seen them."""
        stays = self.snapshot.stays
        # An ongoing stay's duration depends on `time`. For check-ins, only their count matters.
        key = time if "duration" in stays.table else (stays.table["started_at"] < time).sum()
        if key not in self._truncated_states:
            earlier = stays.truncate_at(time)
            if earlier.table.empty:
                raise UserError(f"There is no stay before {time}. Ask about a later time.")
            fits = {name: fit for name, fit in self.fits.items() if fit.record.until < time}
            state = State(earlier, self._method, fits, self.min_people, stays)
            self._truncated_states = {key: state}  # only the latest is kept
        return self._truncated_states[key]
