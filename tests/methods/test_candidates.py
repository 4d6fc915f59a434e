"""`--candidates`: selection, order, aliases, scoring and privacy."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import make_check_ins, make_commuters, write_file
from support.timelines import (
    add_trajectories,
    make_random_dataset,
    make_split_questions,
    perturb_splits,
)

import llm_mob_local as mob
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST, Window
from llm_mob_local.data.stays import Stay
from llm_mob_local.methods.generate.candidates import Candidate, CandidateSelector
from llm_mob_local.methods.generate.prompt import Template, assign_aliases
from llm_mob_local.methods.registry import MethodTraits, create_method

DATASET = replace(make_random_dataset(user_count=4, count=80, place_count=60), rule="loose")
WINDOW = Window(history=4, context=2)
QUESTIONS = make_split_questions(DATASET, window=WINDOW)
COUNT = 30


def fit_selector(dataset):
    selector = CandidateSelector(COUNT, seed=0)
    selector.fit(Examples(dataset, "test", WINDOW))
    return selector


@pytest.fixture(scope="module")
def selector():
    return fit_selector(DATASET)


@pytest.fixture
def rendered_prompts(monkeypatch):
    """The text of each prompt that is rendered for a model, by user ID."""
    prompts, render = {}, Template.render

    def record_prompt(template, question):
        prompt = render(template, question)
        prompts[question.user_id] = prompt.text
        return prompt

    monkeypatch.setattr(Template, "render", record_prompt)
    return prompts


def test_candidates_are_habits_top_places_in_uncorrelated_order(selector):
    habit = create_method("habit", {"top_k": COUNT})
    habit.fit(Examples(DATASET))
    answers = habit.predict(make_split_questions(DATASET, window=WHOLE_PAST))
    rankings = {answer.question_id: answer.places for answer in answers}
    candidates = selector.select_candidates(QUESTIONS)
    ranks = [[rankings[q.id].index(c.place) for c in candidates[q]] for q in QUESTIONS]
    assert all(sorted(row) == [*range(COUNT)] for row in ranks)
    assert abs(np.mean([np.corrcoef(row, range(COUNT))[0, 1] for row in ranks])) < 0.08
    assert {candidate.is_new for row in candidates.values() for candidate in row} == {True, False}


def test_candidates_depend_on_no_other_question(selector):
    batch = selector.select_candidates(QUESTIONS)
    for question in QUESTIONS[::9]:
        assert selector.select_candidates([question]) == {question: batch[question]}


def test_candidates_do_not_depend_on_the_scored_split(selector):
    def select_for_first_targets(fitted, dataset):
        questions = make_split_questions(dataset, window=WINDOW)
        return [*fitted.select_candidates([q for q in questions if not q.past.context]).values()]

    perturbed = perturb_splits(DATASET, ["test"])
    expected = select_for_first_targets(selector, DATASET)
    assert len(expected) == 4
    assert select_for_first_targets(fit_selector(perturbed), perturbed) == expected


@pytest.mark.parametrize("window", [WINDOW, Window(4, 0), WHOLE_PAST])
@pytest.mark.parametrize("dataset", [DATASET, add_trajectories(DATASET)])
def test_expanded_past_is_the_protocols_whole_past(dataset, window):
    actual = [
        [*question.past.expand()] for question in make_split_questions(dataset, "test", window)
    ]
    assert actual == [[*q.past] for q in make_split_questions(dataset, "test", WHOLE_PAST)]


def test_distance_is_omitted_for_scaled_coordinates():
    candidates = fit_selector(replace(DATASET, pooled_place=1)).select_candidates(QUESTIONS[:1])
    assert {candidate.distance for candidate in candidates[QUESTIONS[0]]} == {None}


place_ids = st.one_of(st.integers(0, 9), st.sampled_from([-1, 10**6, "a", "b", "3"]))


@given(st.lists(place_ids, min_size=1), st.lists(place_ids, unique=True))
def test_candidates_get_distinct_aliases_and_change_no_other(visited, offered):
    stays = [Stay(0, place, 0, 0, 0) for place in visited]
    aliases = assign_aliases(stays, [Candidate(place, True, *[None] * 6) for place in offered])
    assert aliases.keys() == {*visited, *offered}
    assert len({*aliases.values()}) == len(aliases)
    assert aliases.items() >= assign_aliases(stays).items()
    renumbered = [aliases[place] for place in offered if isinstance(place, str)]
    if not {*visited} & {*offered}:
        assert renumbered == sorted(renumbered)


def test_run_names_candidates_and_scores_their_bounds(tiny):
    table = make_check_ins().assign(name=lambda rows: "Shop " + rows["POI_id"], category="Retail")
    options = {"targets": "loose", "history": 1, "context": 1, "candidates": 8, "limit": 12}
    board = mob.run(write_file(table.to_csv(index=False)), model=tiny, out="run", **options)
    lines = read_prediction_lines("run")
    for line in lines:
        assert sorted(line["prediction"]) == sorted(line["candidates"])
    text = run_cli("prompt", "run")
    offered = re.findall(r"^- \d+, 'Shop (\w+), Retail', \d+\.\d km$", text, re.MULTILINE)
    assert len(offered) == 8
    assert {*offered} <= {*lines[0]["candidates"]}

    hits = np.array([line["truth"] in line["candidates"] for line in lines])
    counts = np.array([len(line["candidates"]) for line in lines])
    assert 0 < hits.mean() < 1
    assert board.scores.loc["ceiling", "acc@1"] == pytest.approx(hits.mean())
    assert board.scores.loc["chance", "acc@1"] == pytest.approx((hits / counts).mean())
    assert any("selected by habit" in note for note in board.notes)
    assert board.result.traits.trained
    assert not MethodTraits.from_config({"method": "generate", "candidates": None}).trained


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--candidates", 5, "--template", "evidence"], "never reads `candidates`"),
        (["--candidates", 0], "--candidates: "),
        (["--candidates", 5, "--method", "habit"], "is for --method generate"),
        (["--template", "own.jinja"], "empty without --candidates"),
    ],
)
def test_unusable_candidates_option_is_rejected(arguments, cause):
    write_file("{{ candidates | map(attribute='place') | join(' ') }}", "own.jinja")
    assert cause in run_cli_expecting_error("run", "--model", "no-such-model", *arguments)


def make_town():
    """Return commuters with a public park that user 000 never visits, and a private club."""
    table = make_commuters(8, 14).assign(name=lambda rows: rows["place"].str.title())
    outings = table[(table["place"] == "market") & (table["user"] != "000")]
    park = outings.assign(place="park", name="Park", category="Green", lat=48.16)
    park["time"] += pd.Timedelta(hours=2)
    park.loc[park["user"] == "007", "name"] = "My secret spot"
    club = outings[outings["user"] <= "003"].assign(place="club", name="Club")
    club["time"] += pd.Timedelta(hours=4)
    return pd.concat([table, park, club])


@pytest.mark.parametrize(("min_people", "new_places"), [(5, {"park"}), (3, {"park", "club"})])
def test_predictor_offers_only_own_and_public_places(
    tiny, rendered_prompts, min_people, new_places
):
    template = (
        "{% for c in candidates %}\n"
        "{{ c.place }}|{{ c.name }}|{{ c.category }}|{{ c.distance }}|{{ c.is_new }}\n"
        "{% endfor %}"
    )
    options = {"model": tiny, "template": template, "candidates": 10, "reason": False}
    with mob.predictor(make_town(), "generate", min_people=min_people, **options) as predictor:
        (places,) = predictor.predict("000")["prediction"]
    assert {*places} == {"home-0", "office", "market", *new_places}
    rows = [line.partition("|")[2] for line in rendered_prompts["000"].splitlines()]
    assert len(rows) == len(places)
    assert {"Home-0|Home|0.0|False", "Park|Green|11.12|True"} <= {*rows}  # 0.1 degrees apart


def test_predictor_shows_no_other_users_stays_as_worked_examples(tiny, rendered_prompts):
    template = "{% for e in examples %}Example: {{ e.history }} {{ e.context }}\n{% endfor %}"
    options = {"model": tiny, "template": template + "{{ context }}", "history": 4, "reason": False}
    with mob.predictor(make_town(), "generate", **options) as predictor:
        predictor.predict("000")
    assert "Example: [(" in rendered_prompts["000"]
    assert {*re.findall(r"Home-\d", rendered_prompts["000"])} == {"Home-0"}
