"""Cold-start predictions, for a user with no stay."""

import numpy as np
import pandas as pd
import pytest
from support.common import run_cli
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob


def make_arriving_users(airport_shares, seed=0):
    """Return a user for each share, who begins at the airport with that probability."""
    rng = np.random.default_rng(seed)
    user_count = len(airport_shares)
    places = (200 * rng.random((user_count, 6)) ** 2).astype(int).astype("U9")
    places[rng.random(user_count) < airport_shares, 0] = "airport"
    user, stay_index = np.indices(places.shape).reshape(2, -1)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(97 * user + 200 * stay_index, "min")
    return pd.DataFrame({"user": user, "time": time, "place": places.ravel()})


@pytest.mark.parametrize(("earlier_share", "recent_share"), [(0.3, 0.3), (0.05, 0.4), (0.6, 0.2)])
def test_probability_matches_share_of_recent_users(earlier_share, recent_share):
    table = make_arriving_users(np.repeat([earlier_share, recent_share], [1200, 800]))
    predictor = mob.predictor(table, "frequency")
    observed_share = (table.drop_duplicates("user")["place"].tail(300) == "airport").mean()
    for time in None, [f"{hour}:00" for hour in range(0, 24, 3)]:
        answers = predictor.predict("nobody", time)
        assert {places[0] for places in answers["prediction"]} == {"airport"}
        mean_probability = np.mean([probabilities[0] for probabilities in answers["probabilities"]])
        assert mean_probability == pytest.approx(observed_share, abs=0.04)
        (score,) = predictor.backtest().itertuples()
        assert (score.horizon, score.questions) == ("no stay", 400)
        assert score.claimed == pytest.approx(score.accuracy, abs=0.08)


def test_public_places_do_not_inherit_the_probability_of_homes():
    answers = mob.predictor(make_commuters(), "frequency").predict(
        "nobody", ["Mon 9:00", "Mon 18:00"]
    )
    morning, evening = answers["probabilities"]
    assert morning[0] > 0.9
    assert sum(evening) < 0.1


def test_cli_prints_cold_start_backtest():
    source = write_file(make_commuters(day_count=7).to_csv(index=False))
    command = "predict", source, "--method", "frequency", "--user", "nobody"
    assert "a user with no stay" in run_cli(*command)
    assert "from 2024-01-01 on hidden" in run_cli(*command)
    assert "from each row's date on hidden" in run_cli(*command, "--user", "001")
