"""The files that STHGCN's and LLM4POI's preprocessing writes, and Gowalla's categories."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.stay_files import BENCHMARK_CASES

import llm_mob_local as mob

STHGCN_SAMPLE = BENCHMARK_CASES / "sthgcn-sample.csv"


@pytest.mark.parametrize("source", [STHGCN_SAMPLE, BENCHMARK_CASES / "llm4poi"])
def test_prepared_files_give_all_check_ins_and_targets(source):
    stays = mob.load(source)
    assert len(stays.table) == 60
    assert str(stays.table["started_at"].min()) == "2018-03-05 09:11:00"
    for split in "valid", "test":
        assert mob.samples(stays, targets="trajectories", split=split)["target"].sum() == 2


def test_context_rows_get_split_of_their_trajectory_in_any_row_order():
    table = mob.load(pd.read_csv(STHGCN_SAMPLE).sample(frac=1, random_state=0)).table
    assert table["split"].value_counts().to_dict() == {"train": 48, "valid": 6, "test": 6}


def test_sthgcn_directory_is_read_from_its_sample_file():
    Path("preprocessed").mkdir()
    shutil.copy(STHGCN_SAMPLE, "preprocessed/sample.csv")
    table = pd.read_csv(STHGCN_SAMPLE)
    for name, tag in {"train": "train", "validate": "validation", "test": "test"}.items():
        samples = table[table["SplitTag"] == tag].drop(columns="SplitTag")
        samples.to_csv(f"preprocessed/{name}_sample.csv", index=False)
    assert mob.load("preprocessed").table.equals(mob.load(STHGCN_SAMPLE).table)


def test_llm4poi_directory_is_read_without_its_prompts():
    shutil.copytree(BENCHMARK_CASES / "llm4poi", "preprocessed")
    Path("preprocessed/test_qa_pairs_kqt.txt").write_text("<question>: At 09:00, user 11\n")
    assert mob.load("preprocessed").table.equals(mob.load(BENCHMARK_CASES / "llm4poi").table)


def test_category_list_gives_its_name():
    categories = mob.load(BENCHMARK_CASES / "listed-categories.csv").table["category"]
    assert set(categories) == {"Coffee Shop", "Office", "Gym"}


def test_empty_category_column_is_dropped():
    table = pd.DataFrame({"user": 1, "place": ["a"], "time": "2024-01-01 09:00", "category": None})
    assert "category" not in mob.load(table).table


def test_category_list_in_id_column_of_sthgcn_california_file_is_read():
    lists = [
        "[{'url': '/categories/1', 'name': \"Dunkin' Donuts\"}]",
        "[{'name': 'Bar, Pub', 'url': '/categories/2'}, {'name': 'Other', 'url': '/categories/3'}]",
    ]
    times = ["2010-10-19T08:00:00Z", "2010-10-19T09:00:00Z"]
    table = pd.DataFrame({"UserId": 1, "PoiId": [1, 2], "PoiCategoryId": lists, "UTCTime": times})
    stays = mob.load(table, timezone="America/Los_Angeles")
    assert stays.table["category"].tolist() == ["Dunkin' Donuts", "Bar, Pub"]
