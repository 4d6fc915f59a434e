"""The public `Predictor`: predict, backtest, add stays and save."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from threading import Lock, RLock
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.applications import MIN_PEOPLE
from llm_mob_local.applications.predictor import storage
from llm_mob_local.applications.predictor.backtest import Score
from llm_mob_local.applications.predictor.fits import Fit, FitName
from llm_mob_local.applications.predictor.itinerary import predict_itineraries
from llm_mob_local.applications.predictor.itinerary_backtest import DayScore
from llm_mob_local.applications.predictor.places import PlacePredictor
from llm_mob_local.applications.predictor.rows import Row, to_frame
from llm_mob_local.applications.predictor.snapshot import Snapshot
from llm_mob_local.applications.predictor.start_backtest import StartScore
from llm_mob_local.applications.predictor.start_times import add_start_times
from llm_mob_local.applications.predictor.state import State
from llm_mob_local.applications.privacy import check_min_people
from llm_mob_local.applications.times import ParsedTime, TimeLike, parse_day, parse_time
from llm_mob_local.console.text import format_alternatives, format_count, format_truncated_list
from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.errors import UserError
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.companions import (
    create_itinerary_method,
    create_start_method,
    warn_of_unused_options,
)
from llm_mob_local.methods.registry import AnyMethod

log = logging.getLogger(__name__)

type RowSource = (
    pd.DataFrame | Stays | str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]
)

Subject = Literal["place", "start-time", "day"]
"""What a predictor predicts: places, start times or itineraries."""

_SCORE_TYPES: dict[Subject, type[BaseModel]] = {
    "place": Score,
    "start-time": StartScore,
    "day": DayScore,
}


class Predictor:
    """Predicts the places and times of future stays. It fits on first use, and reuses the fit.

    Create one with `llm_mob_local.predictor` or `llm_mob_local.load_predictor`. It is thread-safe:
    predictions run one at a time, and an update does not block them. As a context manager, it
    calls `close` on exit.

    Attributes:
        unserved: The users that the last prediction had no answer for, each with the reason.

    Example:
        >>> import llm_mob_local as mob
        >>> with mob.predictor("demo") as predictor:
        ...     predictions = predictor.predict(users=3, at="Friday 18:00")
        >>> top_place = predictions["prediction"][0][0]
    """

    def __init__(
        self,
        stays: Stays,
        method: BaseMethod,
        fits: dict[FitName, Fit] | None = None,
        min_people: int = MIN_PEOPLE,
    ) -> None:
        check_min_people(min_people)
        if not method.has_valid_answers:
            raise UserError(
                "--decoding unconstrained can name any place, so it is only for `run` and `study`. "
                "Leave it out."
            )
        if method.language_model:  # opening the model reports a wrong name early
            log.debug("Predicting with %s.", method.language_model.model.record)
        self._method = method
        self._min_people = min_people
        self._state = State(stays, method, fits or {}, min_people)
        self._places = PlacePredictor(method)
        self._companion_states = defaultdict[FitName, list[State]](list)
        """The states that answered the last call for start times, and the last for days."""
        self._predict_lock = RLock()
        self._update_lock = Lock()
        self.unserved: dict[Id, str] = {}

    @property
    def stays(self) -> Stays:
        """All known stays, including those added by `update`."""
        return self._state.snapshot.stays

    @property
    def method(self) -> BaseMethod:
        """The prediction method, with its `name` and `settings`."""
        return self._method

    def predict(
        self,
        users: Id | Iterable[Id] | None = None,
        at: TimeLike | Iterable[TimeLike] | None = None,
        *,
        explain: bool = False,
        start_time: bool = False,
    ) -> pd.DataFrame:
        """Predict each user's next place, or their place at a given time.

        Args:
            users: One user ID or several. The default is every user. An unknown user gets a
                prediction from other users' stays.
            at: One time or several, each a date, a datetime, or a string such as
                "2024-05-04 15:00", "Saturday 15:00" or "now". A time with no zone is local to each
                user. By default, the target is the stay after the user's last.
            explain: Add `reasons`, a list with a sentence for each of the first three places. With
                `habit` and `blend`, these cite only evidence that raised the network's score,
                which takes extra time. Other methods than these and `rank` explain one place.
            start_time: Also predict when the next stay starts. `at` is then the time of asking,
                until which no stay is known to have begun. By default it is now, or for data that
                is over eight weeks old, the end of the user's last stay.

        Returns:
            One row per time and user. `prediction` lists the places, best first, and
            `probabilities` their probabilities. The other columns are `user_id`, `after` (the
            start of the user's last stay), `at`, `timezone`, `basis` ("own" or "everyone") and
            `reason`, plus `descriptions`, `latitudes` and `longitudes` if the data has them.
            With `start_time`, `start` is the likeliest start, and `start_low` and `start_high`
            bound its 80% interval.

        Raises:
            UserError: If a time is invalid or precedes all stays, or if no user has an answer.

        Example:
            >>> predictor.predict(users=[1, 2], at=["Friday 9:00", "Friday 18:00"]).shape[0]
            4
        """
        times = [None] if at is None else [parse_time(value) for value in _to_iterable(at)]
        with self._predict_lock:
            state = self._state
            self.unserved = {}
            self._places.clear_queries()
            self._companion_states.pop("start-time", None)
            user_ids = _resolve_user_ids(state.snapshot, users)
            rows = [
                row
                for time in times
                for row in self._predict_rows(state, user_ids, time, explain, start_time)
            ]
            self._report_unserved_users(has_rows=bool(rows))
        return to_frame(rows)

    def predict_day(self, day: TimeLike, users: Id | Iterable[Id] | None = None) -> pd.DataFrame:
        """Predict each user's itinerary for a day, from their stays before it.

        Args:
            day: A date, or a string such as "2024-05-04", "Saturday" or "tomorrow".
            users: One user ID or several. The default is every user.

        Returns:
            One row per user, period and place. `kind` is "stay" for a likely stay, and "hour" for
            each of an hour's likeliest places. `probability` is that of being at `location_id`
            between `start` and `end`, given that the user is at any place, and `recorded` is the
            share of their days on which they were. The other columns are `user_id`, `timezone` and
            `rank`, plus `description`, `latitude` and `longitude` if the data has them.

        Raises:
            UserError: If `day` is invalid, or if no user has a stay before it.

        Example:
            >>> itinerary = predictor.predict_day("Saturday", users=3)
            >>> stays = itinerary.query("kind == 'stay'")[["start", "end", "location_id"]]
        """
        if self._method.new_only:
            raise UserError("An itinerary has only the user's own places. Leave out --new.")
        midnight = parse_day(day)
        warn_of_unused_options(self._method, self._companions["day"])
        with self._predict_lock:
            state = self._state
            self._companion_states.pop("day", None)
            user_ids = _resolve_user_ids(state.snapshot, users)
            rows: dict[Id, list[Row]] = {}
            resolve_midnight = partial(state.snapshot.resolve_time, midnight)
            for batch in state.split_into_batches(user_ids, resolve_midnight):
                method = self._prepare_companion("day", batch.state)
                rows |= predict_itineraries(batch, method, self._method.settings.top_k)
            missing_ids = (user_id for user_id in user_ids if user_id not in rows)
            self.unserved = dict.fromkeys(missing_ids, "they have no stay before that day")
            self._report_unserved_users(has_rows=bool(rows))
        return pd.DataFrame([row for user_id in user_ids for row in rows.get(user_id, ())])

    def backtest(self, subject: Subject = "place") -> pd.DataFrame:
        """Score the predictor on the latest fifth of the stays, after fitting on the rest.

        Args:
            subject: The predictions to score: places, start times or itineraries.

        Returns:
            One row per `horizon`, with `hidden_from` (the date from which stays were held out),
            and the numbers of `questions` and of their `users`. It is empty if `generate` answers,
            or if there are too few stays.

            For places, the horizons are those of the last `predict` call: "next" (no time given),
            "soon" (within a day of the last stay), "later", or "no stay" (an unknown user).
            `accuracy` is the Acc@1, `counting` that of the most visited place, and `claimed` the
            mean probability of the first place.

            For start times, they are "arrival" (asked as the last stay starts) and "any moment".
            The columns are `within_60_minutes`, the same for the user's `median_gap`,
            `median_error` in minutes and `coverage_80`.

            For a day, a question is an hour with a stay. The columns are `accuracy`, the same for
            `usual_place` and `last_week`, and `claimed`.

        Example:
            >>> scores = predictor.backtest().set_index("horizon")
            >>> gain = scores["accuracy"] - scores["counting"]
        """
        if subject not in _SCORE_TYPES:
            raise UserError(
                f"There is no backtest of {subject!r}. Give {format_alternatives([*_SCORE_TYPES])}."
            )
        with self._predict_lock:
            if subject == "place":
                scores = self._places.list_scores(self._state)
            else:
                states = self._companion_states[subject] or [self._state]
                fits = (state.ensure_fit(subject, self._companions[subject]) for state in states)
                scores = [score for fit in fits for score in fit.record.backtest]
        rows = {(score.horizon, score.hidden_from): score.model_dump() for score in scores}
        return pd.DataFrame(list(rows.values()), columns=list(_SCORE_TYPES[subject].model_fields))

    def get_method(self, subject: Subject = "place") -> AnyMethod:
        """Return the method that predicts places, start times or itineraries."""
        return self._method if subject == "place" else self._companions[subject]

    def update(self, rows: RowSource) -> int:
        """Add stays or check-ins atomically, without refitting.

        The time taken is proportional to the total number of stays, so pass many rows at once.

        Args:
            rows: A DataFrame, a file path, a dict or a list of dicts. They are parsed with the
                options of the first load. Duplicates of known stays are ignored.

        Returns:
            The number of new stays.

        Raises:
            UserError: If no row is a valid stay with a place. The predictor is then unchanged.

        Example:
            >>> predictor.update([{"user": 3, "time": "2024-03-25 09:00", "place": 17}])
            1
        """
        from llm_mob_local.importing.updates import append_rows, convert_to_source

        source = convert_to_source(rows)
        if isinstance(source, pd.DataFrame) and source.empty:
            return 0
        with self._update_lock:
            previous = self._state
            stays = append_rows(previous.snapshot.stays, source)
            state = State(stays, self._method, previous.fits, self._min_people)
            state.snapshot.warm_caches(previous.snapshot)
            self._state = state
        return len(stays.table) - len(previous.snapshot.stays.table)

    def save(self, out: str | os.PathLike[str]) -> None:
        """Run any missing fit, and write the settings and weights, with no stays or IDs.

        Args:
            out: A directory that is new or empty, or whose saved predictor is to be replaced.

        Raises:
            UserError: If the method cannot be saved, or `out` contains other files.

        Example:
            >>> predictor.save("my-predictor")
            >>> loaded = mob.load_predictor("my-predictor", "demo")
        """
        storage.check_savable(self._method, Path(out))
        with self._predict_lock:
            state = self._state
            fits = self._places.ensure_fits(state)
            fits |= {
                name: state.ensure_fit(name, method) for name, method in self._companions.items()
            }
            storage.write_predictor(Path(out), self._method, fits)

    def close(self) -> None:
        """Release the memory of any loaded model. A later call loads the model again."""
        with self._predict_lock:
            self._places.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        snapshot = self._state.snapshot
        stays = format_count(len(snapshot.stays.table), "stay")
        users = format_count(len(snapshot.user_ids), "user")
        return f"<Predictor with {self._method.name}: {stays} of {users}>"

    @cached_property
    def _companions(self) -> dict[FitName, AnyMethod]:
        """The methods that predict start times and days."""
        return {
            "start-time": create_start_method(self._method),
            "day": create_itinerary_method(self._method),
        }

    def _prepare_companion(self, name: FitName, state: State) -> AnyMethod:
        self._companion_states[name].append(state)
        return state.prepare_companion(name, self._companions[name])

    def _predict_rows(
        self,
        state: State,
        user_ids: list[Id],
        time: ParsedTime | None,
        explain: bool,
        start_time: bool,
    ) -> list[Row]:
        """Resolve `time` in each user's zone, and return the rows in the order of `user_ids`."""
        snapshot = state.snapshot
        is_asked_now = start_time and time is None
        resolve_time = (
            snapshot.get_now_if_current if is_asked_now else partial(snapshot.resolve_time, time)
        )
        rows: dict[Id, Row] = {}
        for batch in state.split_into_batches(user_ids, resolve_time):
            rows |= self._places.predict_batch(batch, not start_time, explain, self.unserved)
            if start_time:
                method = self._prepare_companion("start-time", batch.state)
                add_start_times(rows, batch, method)
        return [rows[user_id] for user_id in user_ids if user_id in rows]

    def _report_unserved_users(self, has_rows: bool) -> None:
        """Log the users in `unserved`, or raise `UserError` if no user has a row."""
        message = " ".join(
            f"No answer for {format_count(len(user_ids), 'user')}, as {reason}: "
            f"{format_truncated_list(user_ids, 1000)}."
            for reason, user_ids in group_by_key(self.unserved, self.unserved.__getitem__).items()
        )
        if not has_rows:
            raise UserError(message or "`users` or `at` is empty. Pass a value, or leave it out.")
        if message:
            log.warning(message)


def _resolve_user_ids(snapshot: Snapshot, users: Id | Iterable[Id] | None) -> list[Id]:
    """Return unique IDs in the data's form. None is every user, even if the import dropped them."""
    if users is None:
        dropped_ids = map(snapshot.resolve_user_id, snapshot.stays.summary.lost_users)
        return list(dict.fromkeys([*snapshot.user_ids, *dropped_ids]))
    return list(dict.fromkeys(map(snapshot.resolve_user_id, _to_iterable(users))))


def _to_iterable(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
