"""`Predictor.predict(explain=True)`."""

import pytest
from support.stay_files import make_check_ins

import llm_mob_local as mob
from llm_mob_local.methods import reasons


def test_explaining_keeps_the_ranking_and_cites_visitors_only_of_public_places(monkeypatch):
    monkeypatch.setattr(reasons, "MIN_GAIN", float("-inf"))
    monkeypatch.setattr(reasons, "MAX_FACTS", 99)
    stays = make_check_ins()
    for min_people, cites_visitors in (1, True), (99, False):
        predictor = mob.predictor(stays, "habit", min_people=min_people)
        plain = predictor.predict()
        explained = predictor.predict(explain=True)
        assert explained.drop(columns=["reason", "reasons"]).equals(plain.drop(columns="reason"))
        assert explained["reasons"].map(len).eq(3).all()
        assert explained["reasons"].str[0].tolist() == explained["reason"].tolist()
        assert explained["reasons"].explode().str.contains("other user").any() == cites_visitors


@pytest.mark.parametrize("method", ["frequency", "habit"])
def test_unsupported_method_or_unknown_user_has_one_reason(method):
    user = "unknown" if method == "habit" else None
    row = mob.predictor(make_check_ins(), method).predict(user, explain=True).iloc[0]
    assert row["reasons"] == [row["reason"]]
