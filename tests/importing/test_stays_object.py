"""The public interface of `Stays` and its summary."""

import pandas as pd

import llm_mob_local as mob

CHECK_INS = pd.DataFrame(
    [
        ("alice", "2024-03-06 09:00", "p1", "New name"),
        ("bob", "2024-03-04 08:05", "p1", "Old name"),
        ("bob", "2024-03-05 12:00", "p2", "Gym"),
        ("bob", "never", "p2", "Gym"),
    ],
    columns=["user", "time", "place_id", "place_name"],
)


def test_repr_shows_counts_and_period():
    stays = mob.load(CHECK_INS)
    assert repr(stays) == (
        "<Stays 'DataFrame': 3 stays of 2 users at 2 places, "
        "from 2024-03-04 08:05 to 2024-03-06 09:00>"
    )
    assert repr(stays.summary) == str(stays.summary) == "<Summary: 4 rows read, 1 dropped, 2 notes>"


def test_repr_of_empty_stays_has_no_period():
    stays = mob.load(CHECK_INS).select_users([])
    assert repr(stays) == "<Stays 'DataFrame': 0 stays>"


def test_places_have_their_latest_name():
    places = mob.load(CHECK_INS).places()
    assert places.to_dict() == {"name": {"p1": "New name", "p2": "Gym"}}
