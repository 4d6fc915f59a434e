"""The privacy rule excludes homes from predictions, saved predictors and forecasts."""

import json
from collections import Counter

import h3
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import ROOT, run_cli
from support.stay_files import make_check_ins, make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.privacy import find_public_groups

VERSION_1 = ROOT / "tests/formats/predictor-1"
HOME, HOME_POSITION = "home-0", (48.5, 2.3)


def make_town(guest_count, resident_count=1):
    """Return commuters, of whom the first live at `HOME`, and guests who all come on one night."""
    table = make_commuters(8, 28)
    is_home = table["place"].isin([f"home-{user}" for user in range(resident_count)])
    table.loc[is_home, ["place", "lat"]] = HOME, HOME_POSITION[0]
    guests = table[is_home].iloc[[5] * guest_count]
    return pd.concat([table, guests.assign(user=[f"guest-{n}" for n in range(guest_count)])])


def is_public(stay_counts, min_people=5, minutes=None):
    user = np.repeat(np.arange(len(stay_counts)), stay_counts)
    return find_public_groups(np.zeros_like(user), user, 1, min_people, minutes)[0]


@pytest.mark.parametrize(
    ("stay_counts", "expected"),
    [
        ([1] * 5, True),
        ([9] * 4, False),
        ([4, 1, 1, 1, 1], True),
        ([5, 1, 1, 1, 1], False),
        ([28, *[1] * 500], False),
        ([28, 28, 28, 28, *[2] * 50], False),
        ([30, 20, 10, 5, 3, *[1] * 50], True),
    ],
)
def test_public_group_requires_min_people_and_no_majority(stay_counts, expected):
    assert is_public(stay_counts) == expected
    assert is_public(stay_counts, min_people=1)


def test_majority_of_minutes_makes_place_private():
    assert is_public([1] * 6, minutes=np.array([300, *[60] * 5]))
    assert not is_public([1] * 6, minutes=np.array([301, *[60] * 5]))


@given(
    st.dictionaries(st.tuples(st.integers(0, 2), st.integers(0, 7)), st.integers(1, 25)),
    st.integers(2, 5),
)
def test_groups_are_evaluated_independently(stay_counts, min_people):
    group, user = np.array([*Counter(stay_counts).elements()], int).reshape(-1, 2).T
    for index, actual in enumerate(find_public_groups(group, user, 4, min_people)):
        counts = [count for (key, _), count in stay_counts.items() if key == index]
        regular_count = sum(10 * count >= max(counts) for count in counts)
        assert actual == (regular_count >= min_people and 2 * max(counts) <= sum(counts))


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(("guest_count", "resident_count"), [(1, 1), (6, 1), (60, 1), (9, 2)])
def test_version_1_predictor_withholds_home_from_other_users(guest_count, resident_count, new):
    stays = mob.load(make_town(guest_count, resident_count))
    predictor = mob.load_predictor(VERSION_1 / "predictor", stays, new=new, top_k=99)
    for time in None, "18:00":
        answers = predictor.predict(["nobody", "005"], time).to_csv()
        assert HOME not in answers
        assert str(HOME_POSITION[0]) not in answers
    assert (HOME in predictor.predict("000")["prediction"][0]) != new
    unrestricted = mob.load_predictor(VERSION_1 / "predictor", stays, new=new, min_people=1)
    assert HOME in unrestricted.predict("005")["prediction"][0]


def test_cli_withholds_home_unless_min_people_is_1():
    source = write_file(make_town(1).to_csv(index=False))
    command = "predict", source, "--method", "frequency", "--user", "nobody", "--at", "18:00"
    assert HOME not in run_cli(*command)
    assert HOME in run_cli(*command, "--min-people", 1)


def test_private_places_are_removed_before_top_k_truncation():
    class ConstantMethod:
        def fit(self, examples):
            pass

        def predict(self, questions):
            return [{HOME: 0.5, "home-1": 0.2, "office": 0.1, "market": 0.05} for _ in questions]

    answer = mob.predictor(make_town(6), ConstantMethod(), top_k=2).predict("005").iloc[0]
    assert answer["prediction"] == ["office", "market"]
    assert answer["probabilities"] == [0.1, 0.05]
    assert answer["reason"].startswith("Place office")


def test_privacy_rule_preserves_version_1_probabilities():
    table = make_check_ins()
    predictor = mob.load_predictor(VERSION_1 / "predictor", table)
    visitor_counts = table.groupby("POI_id")["user_id"].nunique()
    removed_count = 0
    for stored in json.loads((VERSION_1 / "answers.json").read_text()):
        answer = predictor.predict(stored["user_id"], stored["at"]).iloc[0]
        actual = dict(zip(answer["prediction"], answer["probabilities"], strict=True))
        own_places = {*table.loc[table["user_id"] == stored["user_id"], "POI_id"]}
        assert len(actual) == 10
        for place, probability in zip(stored["prediction"], stored["probabilities"], strict=True):
            if place in own_places or visitor_counts[place] >= 5:
                assert actual[place] == pytest.approx(probability, abs=2e-3)
            else:
                assert place not in actual
                removed_count += 1
    assert removed_count


def test_predictor_loaded_with_new_is_backtested_on_new_places():
    default = mob.load_predictor(VERSION_1 / "predictor", make_check_ins(), new=False)
    new = mob.load_predictor(VERSION_1 / "predictor", make_check_ins(), new=True)
    for predictor in default, new:
        predictor.predict(0)
    assert default.backtest()["users"].item() == 40  # as it was saved
    assert new.backtest()["users"].item() == 12
    assert new.backtest()["accuracy"].item() < 0.1


@pytest.mark.parametrize("guest_count", [6, 60])
def test_guests_do_not_expose_home_in_forecast(guest_count):
    stays = mob.load(make_town(guest_count))
    assert {*mob.forecast(stays).arrivals["location_id"]} == {"office", "market"}
    areas = mob.forecast(stays, area_metres=50).arrivals["area"]
    assert len(areas)
    assert not {*areas} & {h3.latlng_to_cell(*HOME_POSITION, size) for size in range(7, 12)}


def test_cell_with_majority_user_is_withheld_at_public_place():
    table = make_commuters()
    office = table[table["place"] == "office"]
    is_monday = office["time"].dt.day_of_week == 0
    is_first_day = office["time"] < "2024-01-02"
    nights = office[is_first_day | (is_monday & (office["user"] == "000"))]
    table = pd.concat([table, nights.assign(time=nights["time"] + pd.Timedelta("14h"))])
    assert {*mob.forecast(table).arrivals["hour"].dt.hour} == {9, 11}
