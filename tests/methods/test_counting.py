"""The vectorized baselines agree with a naive implementation, in `predict` and in the evaluator."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise, product
from typing import get_args

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from support.timelines import (
    TOY_DATASET,
    add_trajectories,
    make_random_dataset,
    make_random_stays,
    make_split_questions,
)

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import WHOLE_PAST
from llm_mob_local.data.splits import PastScope
from llm_mob_local.data.targets import build_questions, build_target_table, list_targets
from llm_mob_local.evaluation.baselines import BASELINES, BaselineEvaluator
from llm_mob_local.evaluation.counting import count_visited_places
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.next_place import Prediction, tabulate_predictions
from llm_mob_local.methods import counting
from llm_mob_local.methods.counting import EncodedTargets, VisitCounts, rank_visited_places
from llm_mob_local.methods.registry import create_method

COLUMNS = ["id", "user", "truth", "earlier_stays", "earlier_visits", "rank", "first"]


def assert_rows_match_answers(dataset, setup, step=1):
    """Compare the evaluator's rows and candidate counts with those from individual questions."""
    targets = list_targets(dataset, setup.split)[::step]
    rows = tabulate_predictions(Prediction(t.id, t.user_id, t.place, [], "") for t in targets)
    peers = BaselineEvaluator(
        Result.from_predictions("run", setup, None, dataset, list, rows), dataset, setup
    )
    for result in map(peers.run_baseline, BASELINES):
        assert result.rows.astype(object).equals(
            tabulate_predictions(result.read_predictions())[COLUMNS].astype(object)
        )

    encoded = EncodedTargets(dataset, build_target_table(dataset, setup.split)[::step])
    expected_counts = [
        len(q.past.list_places()) for q in build_questions(dataset, targets, setup.window)
    ]
    assert encoded.rank_in_windows(setup.window).place_counts.tolist() == expected_counts
    pasts = [{*q.past.list_places()} for q in build_questions(dataset, targets, WHOLE_PAST)]
    is_visited, place_counts = count_visited_places(encoded, np.zeros(len(dataset.stays), bool))
    assert is_visited.tolist() == [t.place in past for t, past in zip(targets, pasts, strict=True)]
    assert place_counts.tolist() == [*map(len, pasts)]


@settings(max_examples=30)
@given(
    st.sampled_from([1, 3, 12, 200]),
    st.sampled_from([(40, 5), (0, 1), (1, 0), (7, 90), (999, 3)]),
    st.sampled_from([1, 10, 30]),
    st.sampled_from(["valid", "test"]),
    st.sampled_from(
        [("paper", "all"), ("loose", "all"), *product(["trajectories"], get_args(PastScope))]
    ),
)
def test_rows_match_answers_on_random_stays(place_count, window, top_k, split, protocol):
    rule, past = protocol
    dataset = make_random_dataset(
        user_count=3, count=40 if rule == "loose" else 300, place_count=place_count
    )
    text_ids = pd.Categorical(dataset.stays["location_id"].astype(str))
    stays = dataset.stays.assign(location_id=text_ids.reorder_categories(text_ids.categories[::-1]))
    setup = Setup(split=split, history=window[0], context=window[1], top_k=top_k)
    assert_rows_match_answers(add_trajectories(replace(dataset, stays=stays), rule, past), setup)


def test_rows_match_answers_on_benchmarks(benchmarks):
    for dataset in benchmarks.values():
        assert_rows_match_answers(dataset, Setup(split="valid"), step=3)


def test_rankings_match_naive_counts_across_chunks(monkeypatch):
    monkeypatch.setattr(counting, "_CHUNK_CELLS", 100)
    pasts = [make_random_stays(length, 12, seed=length) for length in (1, 30, 2, 150, 7, 7, 45, 1)]
    counters = [Counter(stay.place for stay in reversed(past)) for past in pasts]
    for top_k in 1, 5, 99:
        by_frequency = rank_visited_places(pasts, VisitCounts.score_by_frequency, top_k)
        assert [*by_frequency] == [
            ([place for place, _ in counter.most_common()[:top_k]], max(counter.values()))
            for counter in counters
        ]
        by_recency = rank_visited_places(pasts, VisitCounts.score_by_recency, top_k)
        assert [places for places, _ in by_recency] == [[*counter][:top_k] for counter in counters]


def test_markov_matches_naive_counts_and_has_no_answer_for_an_unknown_user():
    method = create_method("markov", {"top_k": 99})
    method.fit(Examples(TOY_DATASET))
    questions = make_split_questions(TOY_DATASET, window=method.window)
    training_places = (
        TOY_DATASET.stays.query("split == 'train'").groupby("user_id")["location_id"].agg(list)
    )
    for question, answer in zip(questions, method.predict(questions), strict=True):
        transitions = pairwise(training_places[question.user_id])
        counts = Counter(end for start, end in transitions if start == question.past[-1].place)
        assert answer.places == sorted(counts, key=lambda place: (-counts[place], place))
    (answer,) = method.predict([replace(questions[0], user_id="unknown")])
    assert answer.places == []
