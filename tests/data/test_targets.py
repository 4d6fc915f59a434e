"""Targets, questions and fingerprints of the built-in datasets."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import run_cli
from support.timelines import make_random_stays, make_split_questions

from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import Past, Window, group_by_user
from llm_mob_local.data.splits import SPLITS
from llm_mob_local.data.table import add_synthetic_dates
from llm_mob_local.data.targets import list_targets, sample_targets


@pytest.mark.parametrize(
    ("name", "user_count", "target_counts"),
    [("fsq", 535, [48606, 11510, 12141]), ("geolife", 45, [7467, 3341, 3459])],
)
def test_benchmark_user_and_target_counts_match_paper(benchmarks, name, user_count, target_counts):
    assert len(benchmarks[name].timelines) == user_count
    assert [len(list_targets(benchmarks[name], split)) for split in SPLITS] == target_counts
    assert benchmarks[name].unknown_places == {1}


def test_first_geolife_test_targets(benchmarks):
    targets = list_targets(benchmarks["geolife"], "test")[:5]
    assert [target.id for target in targets] == [269, 270, 271, 272, 273]
    assert [target.place for target in targets] == [42, 1, 1, 1, 1]


def test_datasets_command_prints_paper_statistics(benchmarks, trajectory_benchmarks):
    table = run_cli("datasets")
    for statistic in (
        "345 ± 413",
        "369 ± 456",
        "84 ± 36",
        "178 ± 206",
        "34 ± 21",
        "demo (synthetic)",
    ):
        assert statistic in table


@given(
    gaps=st.lists(st.integers(0, 5), min_size=1, max_size=60),
    training_count=st.integers(0, 12),
    history=st.integers(0, 8),
    context=st.integers(1, 8),
)
def test_questions_match_reference_implementation_of_paper_rule(
    gaps, training_count, history, context
):
    days = pd.Series(gaps).cumsum().tolist()
    stays = pd.DataFrame({"id": range(len(days)), "start_day": days})
    stays = add_synthetic_dates(stays.assign(user_id=1, location_id=5, start_min=0, weekday=0))
    stays["split"] = [
        "train" if position < training_count else "test" for position in range(len(days))
    ]

    expected = {}
    expected_history = list(range(max(0, training_count - history), training_count))
    for position in range(training_count, len(days)):
        recent = [
            index for index in range(training_count, position) if days[position] - days[index] <= 7
        ]
        if days[position] - days[training_count] >= 7 and len(recent) >= 3:
            expected[position] = expected_history, recent[-context:]

    actual = {}
    for question in make_split_questions(Dataset("toy", stays), "test", Window(history, context)):
        past = question.past
        actual[question.id] = [stay.id for stay in past.history], [stay.id for stay in past.context]
    assert actual == expected


def test_validation_history_comes_from_training_split(demo):
    split_by_id = demo.stays.set_index("id")["split"].to_dict()
    pasts = [question.past for question in make_split_questions(demo, "valid")]
    assert {split_by_id[stay.id] for past in pasts for stay in past.history} == {"train"}
    assert {split_by_id[stay.id] for past in pasts for stay in past.context} == {"valid"}


@given(limit=st.integers(1, 700))
def test_limit_selects_exact_count_and_subset_of_larger_limit(demo, limit):
    targets = list_targets(demo, "test")
    selected = sample_targets(targets, limit)
    assert len(selected) == limit
    assert {target.id for target in selected} < {
        target.id for target in sample_targets(targets, limit + 1)
    }


def test_limit_selects_ten_consecutive_targets_per_user_per_round(demo):
    targets = list_targets(demo, "test")
    targets_by_user = {group[0].user_id: group for group in group_by_user(targets)}
    selected = group_by_user(sample_targets(targets, 10 * len(targets_by_user) + 13))
    assert sorted(map(len, selected)) == [10] * (len(targets_by_user) - 2) + [13, 20]
    assert all(group == targets_by_user[group[0].user_id][: len(group)] for group in selected)


def test_demo_is_deterministic_and_has_no_overlapping_stays(demo):
    assert load_dataset("demo").fingerprint == demo.fingerprint
    stays = demo.to_paper_table().eval("start = start_day * 1440 + start_min")
    next_starts = stays.groupby("user_id")["start"].shift(-1)
    assert (stays["duration"] > 0).all()
    assert not (stays["start"] + stays["duration"] > next_starts).any()


def test_fingerprints_match_stored_runs(demo, benchmarks):
    hashes = [dataset.fingerprint[:12] for dataset in (demo, *benchmarks.values())]
    assert hashes == ["693fbd08d0c3", "2248cd419f39", "b187e011b7e6"]


@given(st.lists(st.integers(0, 12), min_size=4, max_size=4).map(sorted), st.slices(12))
def test_past_behaves_as_list_of_its_stays(boundaries, index_slice):
    stays = make_random_stays(13, 5)
    history = range(*boundaries[:2])
    context = range(*boundaries[2:])
    past = Past(stays, history, context)
    expected = [stays[position] for position in (*history, *context)]
    assert list(past) == expected
    assert list(reversed(past)) == expected[::-1]
    assert past[index_slice] == expected[index_slice]
    assert [past[position] for position in range(-len(past), len(past))] == expected * 2
    with pytest.raises(IndexError):
        past[len(past)]
