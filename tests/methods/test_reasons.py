"""Computed reasons are true, and generated reasons are checked against their prompts."""

import re
from collections import Counter
from datetime import datetime
from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import read_prediction_lines, run_cli
from support.timelines import make_split_questions, stays_strategy

from llm_mob_local.data.stays import StartTime, Stay
from llm_mob_local.methods.generate.answer import find_named_places
from llm_mob_local.methods.habit.attribution import compute_evidence_gains
from llm_mob_local.methods.habit.city import City
from llm_mob_local.methods.habit.features import encode_visited_places
from llm_mob_local.methods.reasons import Attribution, Evidence, explain_places

WEEKDAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def select_matching_stays(condition, stays):
    """Return the stays that meet `condition`, by parsing its text."""
    if not condition:
        return stays
    if match := re.fullmatch(r" that followed place (\d+)(?: within (\d+) minutes)?", condition):
        assert int(match[1]) == stays[-1].place
        return [
            stay
            for previous, stay in pairwise(stays)
            if previous.place == int(match[1])
            and 1440 * (stay.day - previous.day) + stay.minute - previous.minute - previous.duration
            <= float(match[2] or "inf")
        ]
    day, tolerance, time = re.fullmatch(
        r" that began(?: on a (\w+))? within (an hour|two hours) of (.+)", condition
    ).groups()
    time = datetime.strptime(time, "%I:%M %p")
    tolerance = {"an hour": 60, "two hours": 120}[tolerance]
    differences = [abs(stay.minute - 60 * time.hour - time.minute) for stay in stays]
    return [
        stay
        for stay, minutes in zip(stays, differences, strict=True)
        if min(minutes, 1440 - minutes) <= tolerance and day in (None, WEEKDAY_NAMES[stay.weekday])
    ]


def assert_reason_is_true(reason, place, stays):
    if reason == f"No count of this user's stays sets place {place} apart.":
        return
    for fact in re.fullmatch(rf"Place {place} had (.+)\.", reason)[1].split(", and "):
        assert_fact_is_true(fact, place, stays)


def assert_fact_is_true(fact, place, stays):
    ordinal = r"(?:(\d+)(?:st|nd|rd|th) )?"
    frequency_pattern = rf"the (joint )?{ordinal}most stays \((\d+)\) of the user's (\d+) places"
    if match := re.fullmatch(frequency_pattern, fact):
        counts = Counter(stay.place for stay in stays)
        ranking = sorted(counts.values(), reverse=True)
        assert bool(match[1]) == (ranking.count(counts[place]) > 1)
        assert int(match[2] or 1) == ranking.index(counts[place]) + 1
        assert (int(match[3]), int(match[4])) == (counts[place], len(counts))
        return
    pattern = rf"(?:(\d+)(?: of the last (\d+))? stays|the {ordinal}(latest|only) stay)(.*)"
    count, total, rank, adjective, condition = re.fullmatch(pattern, fact).groups()
    places = [stay.place for stay in select_matching_stays(condition, stays)]
    if adjective == "only":
        assert places == [place]
    elif adjective == "latest":
        assert places[-int(rank or 1)] == place
    elif total is None:
        assert places.count(place) == int(count)
    else:
        assert len(places) >= int(total)
        assert places[-int(total) :].count(place) == int(count) > 1


@given(stays=stays_strategy, timed=st.booleans(), has_gains=st.booleans())
def test_reason_is_true_for_any_place(stays, timed, has_gains):
    *visible_stays, target = stays
    places = sorted({stay.place for stay in visible_stays})
    equal_gains = dict.fromkeys(get_args(Evidence.__value__), 1)
    attributions = dict.fromkeys(places, Attribution(equal_gains, {})) if has_gains else None
    reasons = explain_places(visible_stays, target.time if timed else None, places, attributions)
    for place, reason in zip(places, reasons, strict=True):
        assert_reason_is_true(reason, place, visible_stays)
        assert timed or "within" not in reason


@pytest.mark.parametrize("window", [[], ["--history", 40, "--context", 5]])
def test_reasons_of_a_rank_run_are_true(demo, tiny, window):
    run_cli("run", "--method", "rank", "--model", tiny, "--limit", 200, *window, "--out", "run")
    timelines = demo.timelines
    windows = {question.id: [*question.past] for question in make_split_questions(demo)}
    for line in read_prediction_lines("run"):
        earlier = [stay for stay in timelines[line["user_id"]] if stay.id < line["sample_id"]]
        visible_stays = windows[line["sample_id"]] if window else earlier
        assert_reason_is_true(line["reason"], line["prediction"][0], visible_stays)


@pytest.mark.parametrize("paper_protocol", [False, True])
def test_markov_reason_matches_transition_counts(demo, paper_protocol):
    flag = ["--paper-protocol"] if paper_protocol else []
    run_cli("run", "--method", "markov", *flag, "--out", "run")
    stays = demo.stays[demo.is_target] if paper_protocol else demo.stays
    stays = stays.assign(last=stays.groupby("user_id")["location_id"].shift()).set_index("id")
    transitions = (
        stays[stays["split"] == "train"].groupby(["user_id", "last"])["location_id"].agg(list)
    )
    covered_cases = set()
    for line in read_prediction_lines("run"):
        last = int(stays["last"][line["sample_id"]])
        reason = line["reason"]
        counts = Counter(transitions.get((line["user_id"], last), []))
        assert ("targets" in reason) == paper_protocol
        if not line["prediction"]:
            assert not counts
            assert reason.startswith(f"This user has no move from place {last} ")
            covered_cases.add("no answer")
            continue
        first = line["prediction"][0]
        max_count = max(counts.values())
        tied = sorted(place for place in counts if counts[place] == max_count)
        assert first == tied[0]
        assert reason.startswith(
            f"Place {first} had {max_count} of this user's {counts.total()} move"
        )
        assert f" from place {last} " in reason
        assert (f"ties with {len(tied) - 1} other" in reason) == (len(tied) > 1)
        covered_cases.add("tie" if tied[1:] else "no tie")
    assert covered_cases == {"no answer", "tie", "no tie"}


def test_reason_uses_the_most_discriminative_fact():
    stays = [
        Stay(0, place, day, 60 * hour, day % 7)
        for day in range(15)
        for place, hour in [(5, 8), (7 if day % 7 == 0 else 6, 19)]
    ]
    assert explain_places(stays[:-1], stays[-1].time, [7]) == [
        "Place 7 had 2 of the last 2 stays that began on a Monday within two hours of 07:00 PM."
    ]


def test_single_visit_is_explained_by_its_recency_and_time():
    stays = [Stay(0, day % 50, day, 9 * 60, day % 7) for day in range(775)]
    stays.append(Stay(0, 99, 775, 15 * 60, 775 % 7))
    target_time = StartTime(782, 15 * 60, 782 % 7)
    saturday = "the only stay that began on a Saturday within two hours of 03:00 PM"
    assert "only stay that began" in explain_places(stays, target_time, [99])[0]

    def explain(gains):
        attribution = Attribution(gains, {"popularity": "visits from 9 other users"})
        return explain_places(stays, target_time, [99], {99: attribution})[0]

    gains = {"recency": 0.9, "time of week": 0.4, "time of day": 0.1, "frequency": 2}
    assert explain(gains) == f"Place 99 had the latest stay, and {saturday}."
    assert explain({"popularity": 1}) == "Place 99 had visits from 9 other users."
    assert explain({"recency": -1}) == "No count of this user's stays sets place 99 apart."


@pytest.mark.parametrize(
    ("feature_name", "evidence"),
    [
        ("decay, 3 stays", "recency"),
        ("uniform", "frequency"),
        ("transition", "transition"),
        ("hour", "time of day"),
        ("weekday", "time of week"),
        ("visitors", "popularity"),
    ],
)
def test_gain_goes_to_the_only_feature_that_the_network_reads(demo, feature_name, evidence):
    question = make_split_questions(demo)[0]
    (batch,) = encode_visited_places([question], None, City(demo.stays))
    assert len(batch.feature_names) == batch.features.shape[1]
    column = batch.feature_names.index(feature_name)
    weights = {
        "mean": batch.features.min(axis=0),
        "scale": 1,
        "alone.weight": np.eye(len(batch.feature_names))[[column]],
        "first_guess.weight": np.ones((1, 1)),
        **{f"{name}.weight": np.zeros((1, 1)) for name in ("own", "rivals", "second_guess")},
    }
    place = batch.places[1 + batch.features[1:, column].argmax()]
    gains = compute_evidence_gains(weights, batch, [place, "unseen"])
    assert [name for name, gain in gains[place].items() if abs(gain) > 1e-6] == [evidence]
    assert gains[place][evidence] > 0
    assert gains["unseen"] == {}


@pytest.mark.parametrize(
    ("reason", "places"),
    [
        ("They often go to place ID 12 at 08:30 AM.", {12}),
        ("Places 3, 4, and 17 are common, as is location 9.", {3, 4, 17, 9}),
        ("The next place ID is 7 or 70", {7, 70}),
        ("Other places such as 5 and 6 (place_id 8)", {5, 6, 8}),
        ("They visited this place 3 times, and place 4, 10 minutes later.", {4}),
        ("The top 10 places at 9 PM; the workplace is 5 km away.", set()),
    ],
)
def test_place_ids_are_extracted_from_text(reason, places):
    assert find_named_places(reason) == places


def test_generate_reports_ungrounded_reason_rate_with_gpt_35(benchmarks, tiny):
    table = run_cli("run", "--model", tiny, "--dataset", "geolife", "--limit", 2, "--history", 3)
    assert re.search(r"never showed: GPT-3.5 top10 [\d.]+%, tiny [\d.]+%", " ".join(table.split()))
