"""`habit` for start times: what it learns, what it may read, and its answers on edge cases."""

from itertools import pairwise
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from support.timelines import make_questions_at, make_random_stays

from llm_mob_local.data.questions import to_start_question
from llm_mob_local.data.stays import MINUTES_PER_DAY, Stay
from llm_mob_local.methods.base import SeedSettings
from llm_mob_local.methods.start_time import features, inference, training
from llm_mob_local.methods.start_time.habit import HabitStartTime


def make_stays(starts, places=("home",)):
    stays = []
    for index, start in enumerate(starts):
        day, minute = divmod(start, MINUTES_PER_DAY)
        stays.append(Stay(index, places[index % len(places)], day, minute, day % 7))
    return stays


def make_routine(day_count):
    """Return stays at about 08:00, 12:00 and 19:00 each day, with a deviation of 20 minutes."""
    rng = Random(0)
    starts = [
        day * MINUTES_PER_DAY + round(rng.gauss(hour * 60, 20))
        for day in range(day_count)
        for hour in (8, 12, 19)
    ]
    return make_stays(starts, ("office", "cafe", "home"))


def fit_method(*timelines, seed=0):
    method = HabitStartTime(SeedSettings(seed=seed))
    method.fit(SimpleNamespace(sample_timelines=lambda: dict(enumerate(timelines))))
    return method


def predict_at(method, stays, positions, elapsed=0):
    questions = make_questions_at(stays, positions)
    return list(method.predict([to_start_question(question, elapsed) for question in questions]))


ROUTINE = make_routine(140)
RANDOM_STAYS = make_random_stays(300, place_count=6)


@pytest.fixture(scope="module")
def method():
    return fit_method(ROUTINE[:300])


def test_routine_is_learned(method):
    answers = predict_at(method, ROUTINE, range(300, len(ROUTINE)))
    gaps = np.diff([stay.start for stay in ROUTINE[299:]])
    lows, highs = np.transpose([answer.interval for answer in answers])
    assert np.mean(np.abs([answer.likeliest for answer in answers] - gaps) <= 60) > 0.9
    assert np.mean((lows <= gaps) & (gaps <= highs)) > 0.75
    assert np.median(highs - lows) < 240


@pytest.mark.parametrize("position", [1, 2, 127, 128, 129, 200])
def test_answer_ignores_other_questions_and_the_future(method, position, monkeypatch):
    monkeypatch.setattr(features, "MAX_PAST_STAYS", 100)
    expected = predict_at(method, RANDOM_STAYS, [position])
    changed = RANDOM_STAYS[:position]
    changed[-1] = changed[-1]._replace(duration=9999)
    changed += [stay._replace(day=stay.day + 3, place=0) for stay in RANDOM_STAYS[position:]]
    answers = predict_at(method, changed, [299, position + 2, position + 1, position, 5])
    assert [answers[3]] == expected


def test_only_the_latest_stays_are_read(method, monkeypatch):
    monkeypatch.setattr(features, "MAX_PAST_STAYS", 100)
    changed = [stay._replace(place=0) for stay in RANDOM_STAYS[:130]] + RANDOM_STAYS[130:]
    assert predict_at(method, changed, [299]) == predict_at(method, RANDOM_STAYS, [299])


@pytest.mark.parametrize("elapsed", [1, 29, 600, 3000, 400_000, 10 * 365 * MINUTES_PER_DAY])
@pytest.mark.parametrize("stays", [ROUTINE, make_stays(range(0, 9000, 30))], ids=["any", "grid"])
def test_answer_exceeds_elapsed(method, stays, elapsed):
    for answer in predict_at(method, stays, [1, 100, 101, 102], elapsed):
        assert elapsed < answer.likeliest
        assert elapsed < answer.quantiles[0] < answer.quantiles[-1] < 30 * (elapsed + 1440)
        assert answer.quantiles == sorted(answer.quantiles)


@pytest.mark.parametrize("day_count", [4, 3650])
def test_likeliest_time_is_habitual_after_a_long_absence(method, day_count):
    elapsed = day_count * MINUTES_PER_DAY + 5 * 60  # from 19:00 until midnight
    (answer,) = predict_at(method, ROUTINE, [300], elapsed)
    hour = (ROUTINE[299].start + answer.likeliest) % MINUTES_PER_DAY / 60
    assert min(abs(hour - habitual_hour) for habitual_hour in (8, 12, 19)) <= 1


def test_quantiles_stay_on_the_grid_of_the_data(method):
    (answer,) = predict_at(method, make_stays(range(0, 3000, 30)), [99])
    assert all(quantile % 30 == 0 for quantile in answer.quantiles)
    assert answer.interval[0] <= 30 <= answer.interval[1]


@pytest.mark.parametrize(
    "starts", [[], [600], [600, 600], [600, 540, 700], [0, 1000 * MINUTES_PER_DAY]], ids=str
)
def test_tiny_data_gives_valid_answers(starts):
    stays = make_stays([*starts, 2_000_000, 2_000_001])
    method = fit_method(stays[: len(starts)])
    for answer in predict_at(method, stays, range(1, len(stays))):
        assert all(type(gap) is int for gap in [answer.likeliest, *answer.quantiles])
        assert all(0 <= low <= high for low, high in pairwise(answer.quantiles))
        assert answer.interval[0] < 600 < answer.interval[1]


def test_state_restores_the_answers(method):
    for original in method, fit_method():
        restored = HabitStartTime(SeedSettings())
        restored.load_state(original.get_state())
        assert all(isinstance(array, np.ndarray) for array in original.get_state().values())
        assert predict_at(restored, ROUTINE, [1, 350]) == predict_at(original, ROUTINE, [1, 350])


def test_seed_determines_the_fit(monkeypatch):
    monkeypatch.setattr(training, "MAX_EXAMPLES", 10)
    first, same, other = (
        predict_at(fit_method(RANDOM_STAYS, seed=seed), RANDOM_STAYS, [299]) for seed in (1, 1, 2)
    )
    assert first == same != other


@pytest.mark.parametrize("resolution", [1, 30])
def test_likeliest_gap_is_centered_on_a_narrow_peak(resolution):
    edges = np.array([0, 600, 600 + resolution, 2000])
    assert inference._find_likeliest_gap(edges, np.array([0, 0.05, 0.95, 1]), resolution) == 600
