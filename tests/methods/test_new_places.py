"""Places that are new to a user."""

import numpy as np
import pandas as pd
import pytest
from support.stay_files import make_check_ins, write_getnext_files
from support.timelines import TOY_DATASET, make_split_questions

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Window
from llm_mob_local.methods.deep import training
from llm_mob_local.methods.habit import exploration
from llm_mob_local.methods.habit.city import City
from llm_mob_local.methods.habit.features import encode_visited_places
from llm_mob_local.methods.habit.new_places import NewPlaceEncoder


def test_population_features_exclude_the_asked_user():
    stays = Examples(TOY_DATASET).sample_population_stays()
    questions = make_split_questions(TOY_DATASET, window=Window(3, 1))[:3]
    is_asked_user = stays["user_id"] == questions[0].user_id
    shifted = stays.assign(started_at=stays["started_at"] + pd.to_timedelta(5 * is_asked_user, "h"))
    duplicated = pd.concat([stays[is_asked_user], shifted])
    batches = (
        [
            *NewPlaceEncoder(city, 1).encode_questions(questions),
            *encode_visited_places(questions, None, city),
        ]
        for city in map(City, (stays, duplicated))
    )
    for actual, expected in zip(*batches, strict=True):
        assert actual.places.tolist() == expected.places.tolist()
        assert np.allclose(actual.features, expected.features, atol=0.05)


def test_habit_learns_transitions_from_other_users(monkeypatch):
    """Each trip visits a station and then its paired café. The data has no coordinates."""
    monkeypatch.setattr(exploration, "MAX_STEPS", 60)
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01 09:00")
    rows = [
        (user, f"{category} {stop}", start + pd.Timedelta(days=2 * day, hours=hour))
        for user in range(30)
        for day, stop in enumerate(rng.permutation(25)[:15])
        for hour, category in enumerate(["station", "café"])
    ]
    table = pd.DataFrame(rows, columns=["user", "place", "time"])
    scoreboard = mob.run(table, "habit", targets="trajectories")
    assert scoreboard.result.scores()["new_places"]["acc@1"] > 0.8
    assert "other users" in scoreboard.predictions["reason"][0]


def test_place_missing_from_training_ranks_last_with_trajectories():
    table = make_check_ins()
    is_late = (table["local_time"].dt.day_of_year > 28) & (table["local_time"].dt.hour < 19)
    table.loc[is_late, "POI_id"] = "just opened"
    rankings = mob.run(write_getnext_files(table), "habit", targets="trajectories").predictions[
        "prediction"
    ]
    assert not any("just opened" in places[:10] for places in rankings)


def test_habit_predicts_where_trajectories_end():
    """Each trajectory has up to seven random shops and then home, so most stays are not at home."""
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01 09:00")
    rows = [
        (user, place, start + pd.Timedelta(days=2 * day, hours=hour))
        for user in range(10)
        for day in range(40)
        for hour, place in enumerate([*rng.choice([*"ab"], rng.integers(1, 8)), "home"])
    ]
    table = pd.DataFrame(rows, columns=["user", "place", "time"])
    scores = mob.run(table, "habit", targets="trajectories", target_time=False).scores
    assert scores["acc@1"]["habit"] > 0.7


def test_new_option_lists_only_unvisited_places():
    scoreboard = mob.run(write_getnext_files(), "habit", targets="trajectories", new=True)
    stays = mob.samples("NYC", targets="trajectories")
    for row in scoreboard.predictions.itertuples():
        earlier = stays.query("user_id == @row.user_id and sample_id < @row.sample_id")
        assert row.prediction
        assert not {*row.prediction} & {*earlier["location_id"]}


@pytest.mark.parametrize(("method", "options"), [("habit", {"new": True}), ("lstm", {})])
def test_predictor_omits_another_users_private_place(method, options, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 1)
    table = make_check_ins(user_count=7)
    is_evening = table["local_time"].dt.hour == 19
    table.loc[is_evening & (table["user_id"] == 1), "POI_id"] = "a home"
    table.loc[is_evening & table["user_id"].isin(range(2, 7)), ["POI_id", "latitude"]] = (
        "a bar",
        40.5,
    )
    table.loc[table["POI_id"] == "a home", "latitude"] = 40.6
    rows = mob.predictor(table, method, top_k=99, **options).predict().set_index("user_id")
    users_shown_home = [user for user, places in rows["prediction"].items() if "a home" in places]
    assert users_shown_home == ([] if options else [1])
    assert rows["latitudes"][0][rows["prediction"][0].index("a bar")] == 40.5
