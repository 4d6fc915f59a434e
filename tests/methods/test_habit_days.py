from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from llm_mob_local.data.day_questions import list_slot_times
from llm_mob_local.data.questions import Past, Question
from llm_mob_local.data.sequence_metrics import compute_distances, compute_geo_bleu
from llm_mob_local.data.slots import SLOTS_PER_DAY, format_cell
from llm_mob_local.data.stays import SATURDAY, Stay
from llm_mob_local.methods.base import SeedSettings
from llm_mob_local.methods.days import decoding
from llm_mob_local.methods.days.habit import HabitDays, HabitItinerary
from llm_mob_local.methods.days.records import MAX_RECORDS, Records

HOME, STATION, OFFICE, GYM = "0_0", "-9_4", "-20_10", "7_300"
WORKDAY = {14: HOME, 16: STATION, 20: OFFICE, 30: OFFICE, 44: HOME}
DAYS_OFF = {SATURDAY: {14: HOME, 20: GYM, 44: HOME}, SATURDAY + 1: {14: HOME, 20: HOME, 44: HOME}}
FIRST_WEEKDAY = 3
QUESTION_IDS = count()

each_method = pytest.mark.parametrize("method_type", [HabitDays, HabitItinerary])


def get_weekday(day):
    return (day + FIRST_WEEKDAY) % 7


def get_routine(day):
    return DAYS_OFF.get(get_weekday(day), WORKDAY)


def make_stay(day, slot, place, duration=30):
    return Stay(0, place, day, slot * 30, get_weekday(day), duration)


def make_routine_stays(day_count):
    return [make_stay(day, *item) for day in range(day_count) for item in get_routine(day).items()]


def make_random_stays(seed, day_count=21):
    rng = np.random.default_rng(seed)
    return [
        make_stay(day, slot, format_cell(*rng.integers(6, size=2)))
        for day in range(day_count)
        for slot in sorted(rng.choice(SLOTS_PER_DAY, 4, replace=False).tolist())
    ]


def make_question(stays, day, slots=range(SLOTS_PER_DAY), user_id=0):
    times = list_slot_times(day, get_weekday(day), slots)
    return Question(next(QUESTION_IDS), user_id, Past(stays, range(len(stays))), None, slots=times)


def fit_method(method_type, *timelines):
    method = method_type(SeedSettings())
    method.fit(SimpleNamespace(sample_timelines=lambda: dict(enumerate(timelines))))
    return method


@each_method
def test_weekly_routine_is_predicted(method_type):
    stays = make_routine_stays(42)
    method = fit_method(method_type, stays)
    assert method.get_state()
    for day in [*range(42, 49), 500]:
        routine = get_routine(day)
        (answer,) = method.predict([make_question(stays, day, routine)])
        assert answer.places == [*routine.values()]


def test_recorded_slots_identify_the_route():
    routes = {8: HOME, 20: HOME, 40: HOME}, {18: HOME, 19: STATION, 20: OFFICE, 21: OFFICE}
    choices = np.random.default_rng(0).integers(2, size=90)
    stays = [make_stay(day, *item) for day in range(90) for item in routes[choices[day]].items()]
    method = fit_method(HabitDays, stays)
    for route in routes:
        (answer,) = method.predict([make_question(stays, 90, route)])
        assert answer.places == [*route.values()]


@each_method
def test_answer_depends_only_on_its_question_and_the_state(method_type):
    timelines = [make_random_stays(seed) for seed in range(2)]
    questions = [
        make_question(stays[:stay_count], day, [3, 17, 18, 30, 41], user_id)
        for day, stay_count in [(21, 84), (25, 84), (25, 40)]
        for user_id, stays in enumerate(timelines)
    ]
    method = fit_method(method_type, *timelines)
    answers = sorted(method.predict(questions))
    assert sorted(fit_method(method_type, *timelines).predict(questions[::-1])) == answers

    restored = method_type(SeedSettings())
    restored.load_state(method.get_state())
    assert [next(restored.predict([question])) for question in questions] == answers
    assert all(array.dtype == np.float32 for array in method.get_state().values())


@each_method
@pytest.mark.parametrize("duration", [None, 0, 7, 2000])
@pytest.mark.parametrize("slots", [[47], [0, 1], range(SLOTS_PER_DAY)])
def test_single_stay_is_predicted_without_training(method_type, duration, slots):
    stays = [make_stay(0, 20, GYM, duration)]
    method = fit_method(method_type, stays)
    (answer,) = method.predict([make_question(stays, 3, slots)])
    assert not method.get_state()
    assert answer.places == [GYM] * len(slots)


@pytest.mark.parametrize("day_count", [2, 30])
def test_itinerary_has_probabilities_of_own_places(day_count):
    stays = [
        stay._replace(place=index % 25)
        for index, stay in enumerate(make_random_stays(0, day_count))
    ]
    method = fit_method(HabitItinerary, stays, make_routine_stays(day_count))
    (answer,) = method.predict([make_question(stays, day_count)])
    assert len(answer.places) == SLOTS_PER_DAY
    for place, probabilities in zip(answer.places, answer.probabilities, strict=True):
        assert probabilities[place] == max(probabilities.values())
        assert 0 < sum(probabilities.values()) < 1
        assert probabilities.keys() <= {stay.place for stay in stays}
        assert {type(key) for key in probabilities} == {int}


def test_only_the_latest_records_are_read():
    records = Records.from_stays([make_stay(day, 0, day, 1440) for day in range(1000)])
    assert len(records.days) == MAX_RECORDS
    assert (records.days[-1] % 7, records.places[-1]) == (get_weekday(999), 999)


def test_sampled_days_have_the_marginals_and_follow_the_affinities():
    rng = np.random.default_rng(0)
    marginals = rng.dirichlet([5, 5, 5], size=4)
    days = decoding.sample_days(marginals, 1 + 4 * np.eye(3), 4000, rng)
    assert np.eye(3)[days].mean(axis=0) == pytest.approx(marginals, abs=0.03)
    assert np.mean(days[:, 1:] == days[:, :-1]) > 0.55


@pytest.mark.parametrize("length", [1, 2, 3, 6])
def test_gradient_is_that_of_geo_bleu(length):
    rng = np.random.default_rng(length)
    choices = rng.dirichlet(np.ones(4), size=length)
    proximities = rng.uniform(0.1, 1, (5, length, 4))

    def compute_score(choices):
        return compute_geo_bleu(-2 * np.log(proximities @ choices.T), decoding.MAX_ORDER).sum()

    steps = 1e-6 * np.eye(choices.size).reshape(-1, *choices.shape)
    expected = np.array([compute_score(choices + step) for step in steps]) - compute_score(choices)
    gradient = decoding.compute_gradient(choices, proximities).ravel()
    assert gradient / gradient.sum() == pytest.approx(expected / expected.sum(), abs=1e-4)


def test_decoding_beats_the_likeliest_cell_of_each_slot():
    """The station is passed every day at a varying time, so it is no slot's likeliest cell."""
    cells = np.array([[0, 0], [20, 0], [40, 0]])
    days = np.array([[0] * start + [1] + [2] * (7 - start) for start in range(2, 6)])
    probabilities = np.eye(3)[days].mean(axis=0)
    proximities = np.exp(-0.5 * compute_distances(cells[None], cells[None])[0])
    transition_counts = np.zeros((3, 3))
    np.add.at(transition_counts, (days[:, :-1], days[:, 1:]), 1)
    affinities = decoding.compute_affinities(transition_counts, proximities)
    decoded = decoding.decode_day(probabilities, proximities, affinities, np.random.default_rng(0))

    def compute_score(codes):
        return compute_geo_bleu(compute_distances(cells[codes][None], cells[days]), 3).mean()

    assert compute_score(decoded) > compute_score(probabilities.argmax(axis=1)) + 0.1
