"""Fit and backtest a method, with a disk cache. Each kind of question has its own fit."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load, save

from llm_mob_local.applications.predictor.backtest import Backtest, Score
from llm_mob_local.applications.predictor.itinerary_backtest import DayScore, ItineraryBacktest
from llm_mob_local.applications.predictor.start_backtest import StartBacktest, StartScore
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.registry import AnyMethod
from llm_mob_local.methods.weights import Weights
from llm_mob_local.storage.files import compute_sha256, get_cache_directory, write_atomically

FIT_VERSION = 1
"""Increment it when a change to the training examples or the backtest alters a cached fit."""

FitName = Literal["with-time", "without-time", "start-time", "day"]
"""The questions of a fit: of a place with or without its time, of a start time, or of a day."""
type AnyScore = Score | StartScore | DayScore


def get_place_fit_name(timed: bool) -> FitName:
    return "with-time" if timed else "without-time"


class FitRecord(BaseModel):
    until: datetime
    """The local start time of the latest stay used for fitting or calibration."""
    backtest: list[AnyScore]
    new_only: bool = False
    min_people: int | None = None
    """The settings that `backtest` was scored with. Older predictors lack these two fields."""


class Fit(NamedTuple):
    """The result of fitting. It contains no user or place ID."""

    record: FitRecord
    weights: Weights


def fit_method(
    method: AnyMethod,
    stays: Stays,
    name: FitName,
    min_people: int,
    saved_weights: Weights | None = None,
) -> Fit:
    """Fit on the earlier stays, and calibrate and score on the rest, unless the result is cached.

    `saved_weights` are scored without refitting.
    """
    cache = _FitCache(method, stays, name, min_people, saved_weights)
    weights = saved_weights or cache.read_weights()
    scores = cache.read_scores()
    if weights is None or scores is None:
        scores = []
        if not method.generative:  # generation is too slow for a backtest
            backtest = _create_backtest(name, stays, method, min_people)
            fitted = method.clone()
            if weights and fitted.has_state:
                fitted.set_examples(backtest.examples)
                fitted.load_state(weights)
            else:
                fitted.fit(backtest.examples, backtest.questions)
            scores = [*backtest.evaluate_method(fitted)]
            weights = fitted.get_state()
        cache.write_fit(weights or {}, scores)
    until = stays.table["started_at"].max()
    record = FitRecord(
        until=until, backtest=scores, new_only=method.new_only, min_people=min_people
    )
    return Fit(record, weights or {})


def update_backtest(
    fit: Fit, method: BaseMethod, stays: Stays, name: FitName, min_people: int
) -> Fit:
    """Return `fit`, rescored if it was scored with settings that give other top-ranked places.

    Those settings are `new_only` and, if that is true, `min_people`.
    """
    record = fit.record
    is_current = record.new_only == method.new_only and (
        not record.new_only or record.min_people == min_people
    )
    if is_current:
        return fit
    rescored = fit_method(method, stays, name, min_people, fit.weights).record
    return Fit(rescored.model_copy(update={"until": record.until}), fit.weights)


def _create_backtest(
    name: FitName, stays: Stays, method: AnyMethod, min_people: int
) -> Backtest | StartBacktest | ItineraryBacktest:
    if name == "start-time":
        return StartBacktest(stays)
    if name == "day":
        return ItineraryBacktest(stays)
    return Backtest(stays, method, name == "with-time", min_people)


class _FitCache:
    """The cache entry of one fit. A corrupt file is a cache miss, and write errors are ignored.

    The weights do not depend on `top_k`, `new` or `min_people`, so their key omits those.
    """

    def __init__(
        self,
        method: AnyMethod,
        stays: Stays,
        fit_name: FitName,
        min_people: int,
        saved_weights: Weights | None,
    ) -> None:
        model = asdict(method.language_model.model.record) if method.language_model else None
        settings = method.settings.model_dump(mode="json", exclude={"top_k", "new"})
        key: Any = [FIT_VERSION, method.compute_hashes(), method.window, settings, model]
        key.append(compute_sha256(save(saved_weights)) if saved_weights else None)
        name = compute_sha256(
            json.dumps([key, stays.fingerprint, fit_name], sort_keys=True).encode()
        )
        suffix = "-new" if method.new_only else ""
        self._is_enabled = method.can_be_saved
        self._directory = get_cache_directory() / "fitted"
        self._weights_path = self._directory / f"{name}.safetensors"
        self._scores_path = self._directory / f"{name}-{min_people}{suffix}.json"

    def read_weights(self) -> Weights | None:
        with suppress(OSError, SafetensorError):
            return dict(load(self._weights_path.read_bytes()))
        return None

    def read_scores(self) -> list[AnyScore] | None:
        with suppress(OSError, ValueError):
            return TypeAdapter(list[AnyScore]).validate_json(self._scores_path.read_bytes())
        return None

    def write_fit(self, weights: Weights, scores: list[AnyScore]) -> None:
        if not self._is_enabled:
            return
        rows = [score.model_dump() for score in scores]
        with suppress(OSError):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._weights_path, save(weights))
            write_atomically(self._scores_path, json.dumps(rows).encode())
