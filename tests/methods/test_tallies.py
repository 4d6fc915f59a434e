"""The tallies, their ranking rule, and templates that read stays and tallies as data."""

import re
from dataclasses import astuple, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import assert_guarantee, read_prediction_lines, run_cli, run_cli_expecting_error
from support.timelines import make_question

import llm_mob_local as mob
from llm_mob_local.data.stays import Stay
from llm_mob_local.methods.generate.prompt import EVIDENCE, Template
from llm_mob_local.methods.generate.prompt_settings import PromptSettings
from llm_mob_local.methods.tallies import compute_tallies

HOME, WORK, BAR = 10, 20, 30


def make_stay(place, day, hour, minutes=60):
    return Stay(0, place, day, round(60 * hour), day % 7, minutes)


HISTORY = (
    make_stay(HOME, 0, 7),
    make_stay(WORK, 0, 8.5),
    make_stay(HOME, 1, 7),
    make_stay(BAR, 1, 23.75),
)
CONTEXT = (
    make_stay(WORK, 5, 9),
    make_stay(HOME, 6, 18),
    make_stay(WORK, 7, 10),
    make_stay(HOME, 8, 7),
)
QUESTION = make_question(HISTORY, CONTEXT, make_stay(WORK, 8, 8.6).time)
UNTIMED_QUESTION = replace(QUESTION, time=None)


def render_template(source, sample=QUESTION):
    return Template(PromptSettings(template=source)).render(sample)


def test_tallies_match_expected_counts():
    assert [(astuple(entry), entry.score) for entry in compute_tallies(QUESTION)] == [
        ((WORK, None, 3, 2, 2, 2, 2, 2, 1, False), 3 * 3 * 3 * 3 * 2),
        ((HOME, None, 4, 2, 0, 0, 3, 0, 0, True), 3 * 4 / 2),
        ((BAR, None, 1, 1, 1, 0, 0, 0, 0, False), 2),
    ]
    untimed = [(entry.place, entry.score) for entry in compute_tallies(UNTIMED_QUESTION)]
    assert untimed == [(WORK, 3 * 4 * 3), (BAR, 2 * 2 * 2), (HOME, 3 * 5 / 2)]


def test_time_of_day_wraps_at_midnight():
    late = replace(QUESTION, time=make_stay(BAR, 9, 0.1).time)
    assert {entry.place: entry.same_time for entry in compute_tallies(late)} == {
        BAR: 1,
        HOME: 0,
        WORK: 0,
    }


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 2000)), min_size=2), st.booleans())
def test_tallies_count_each_visit_once_and_are_sorted_by_score(steps, timed):
    stays = []
    now = 0
    for place, minutes in steps:
        now += minutes
        stays.append(make_stay(place, now // 1440, now % 1440 / 60, 0))
    *window, target = stays
    tallies = compute_tallies(make_question(window[:3], window[3:], target.time if timed else None))
    assert sorted(entry.place for entry in tallies) == sorted({stay.place for stay in window})
    assert sum(entry.visits for entry in tallies) == len(window)
    assert sum(entry.recent for entry in tallies) == min(5, len(window))
    assert sorted(tallies, key=lambda entry: -entry.score) == tallies


def test_allowed_places_are_exactly_the_rendered_place_ids():
    prompt = render_template("{{ tallies[0].place }} has {{ 10 * tallies[0].visits }} points")
    assert prompt == ("20 has 30 points", [WORK], WORK)
    prompt = render_template("{{ context_stays | map(attribute='place') | unique | sort | list }}")
    assert prompt == ("[10, 20]", [HOME, WORK], HOME)
    loop = "{% for s in history_stays[-1:] %}{{ s.weekday ~ s.time ~ s.duration ~ ':' ~ s.place }}"
    assert render_template(loop + "{% endfor %}") == ("Tuesday11:45 PM60:30", [BAR], BAR)


def test_target_stay_exposes_only_its_start_time():
    text = render_template("{{ tallies[0].place }} {{ target_stay }}").text
    assert (
        text == "20 {'time': '08:36 AM', 'minute': 516, 'day': 8, 'weekday': 'Tuesday', 'gap': 36}"
    )
    assert (
        render_template("{{ tallies[0].place }} {{ target_stay }}", UNTIMED_QUESTION).text
        == "20 None"
    )


def test_template_gets_user_id_and_positions():
    stays = [stay._replace(latitude=48.5, longitude=float("nan")) for stay in CONTEXT]
    source = "{% set s = context_stays[0] %}{{ user_id, s.place, s.latitude, s.longitude }}"
    prompt = render_template(source, make_question(HISTORY, stays, None))
    assert prompt.text == "('u', 20, 48.5, None)"


def test_evidence_template_does_not_evaluate_descriptions():
    described = tuple(stay._replace(description="Ed's {{ 1 }}") for stay in CONTEXT)
    sample = make_question(HISTORY, described, QUESTION.time)
    assert '''20 "Ed's {{ 1 }}"''' in Template(PromptSettings(template=EVIDENCE, top_k=1)).render(
        sample
    ).text.replace("]", "")


@pytest.mark.parametrize("options", [[], ["--no-target-time", "--no-guidance"]])
def test_evidence_template_gives_valid_answers(tiny, options):
    arguments = "--template", "evidence", "--top-k", 3, *options
    output = run_cli("run", "--model", tiny, "--limit", 3, "--out", "run", *arguments)
    assert "tiny-evidence" in output
    for line in read_prediction_lines("run"):
        prompt = run_cli("prompt", "--sample", line["sample_id"], *arguments)
        shown_places = [*map(int, re.findall(r"(\d+)\]?: \d+%", prompt))]
        assert len(shown_places) == 4
        assert_guarantee(line, shown_places, 3)


def test_generate_scoreboard_includes_tallies_row(tiny):
    scoreboard = mob.run("demo", model=str(tiny), limit=12, history=10, out="run")
    tallies_accuracy = mob.run("demo", "tallies", limit=12, history=10).scores.loc[
        "tallies", "acc@1"
    ]
    assert scoreboard.scores.loc["tallies", "acc@1"] == tallies_accuracy
    assert scoreboard.gain_over_tallies["acc@1"] == pytest.approx(
        scoreboard.scores.loc["tiny", "acc@1"] - tallies_accuracy
    )
    assert "The model minus tallies" in run_cli("evaluate", "run")


def test_rank_rejects_evidence_template(tiny):
    assert "evidence" in run_cli_expecting_error(
        "run", "--model", tiny, "--method", "rank", "--template", "evidence"
    )


def test_tallies_accuracy_on_validation_splits(benchmarks):
    for name, expected in ("geolife", 0.540), ("fsq", 0.311):
        scores = mob.run(name, "tallies", split="valid").scores
        assert scores.loc["tallies", "acc@1"] == pytest.approx(expected, abs=0.001)
