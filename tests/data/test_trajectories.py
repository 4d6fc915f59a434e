"""The trajectory protocol: predefined splits, one target per trajectory, and a limited past."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support.common import (
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)
from support.stay_files import (
    BENCHMARK_CASES,
    format_local_times,
    import_text,
    make_check_ins,
    write_getnext_files,
)

import llm_mob_local as mob
from llm_mob_local.data.dataset import compute_fingerprint
from llm_mob_local.evaluation import published
from llm_mob_local.evaluation.setup import RunOptions, Setup
from llm_mob_local.experiments.run import run_method
from llm_mob_local.importing.fields.splits import infer_splits_from_paths
from llm_mob_local.methods.registry import create_method

TRAJECTORY_OPTIONS = "--targets", "trajectories"


def make_visits(*rows):
    """Build a table from strings of the form "user place day hour split"."""
    user, place, day, hour, split = zip(*map(str.split, rows), strict=True)
    time = [f"2024-03-{d:0>2} {h:0>2}:30" for d, h in zip(day, hour, strict=True)]
    return pd.DataFrame({"user": user, "place": place, "time": time, "split": split})


def test_predefined_split_is_read_from_directory_zip_column_and_import():
    directory = write_getnext_files()
    file_by_tag = {"Train": "NYC_train", "validation": "NYC_val", " test": "NYC_test"}
    table = pd.concat(
        pd.read_csv(f"NYC/{name}.csv").assign(SplitTag=tag) for tag, name in file_by_tag.items()
    )
    table.sample(frac=1, random_state=0).to_csv("one.csv", index=False)
    mob.load(directory).save("imported")
    shutil.copytree(directory, "used")
    Path("used/graph_A.csv").write_text("0,1\n1,0\n")  # GETNext's code writes this file
    expected = mob.samples(directory, targets="trajectories")
    assert expected["split"].value_counts().to_dict() == {"train": 504, "valid": 108, "test": 108}
    for source in shutil.make_archive("NYC", "zip", ".", directory), "one.csv", "imported", "used":
        assert mob.samples(source, targets="trajectories").equals(expected)
    assert mob.samples(directory, targets="loose")["split"].equals(expected["split"])
    assert not mob.samples(directory, targets="loose", columns="split=")["split"].equals(
        expected["split"]
    )


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["NYC_train", "NYC_val", "NYC_test"], ["train", "valid", "test"]),
        (["train/ann", "test/ann"], ["train", "test"]),
        (["tkyTrain", "tkyTest"], ["train", "test"]),
        (["train", "bus"], []),
        (["constraint", "latest"], []),
        (["train", "test", "more"], ["train", "test"]),
    ],
)
def test_splits_are_detected_from_path_names(paths, expected):
    assert [
        *infer_splits_from_paths([tuple(path.split("/")) for path in paths]).values()
    ] == expected


def test_split_directory_name_is_not_a_user_id():
    for split, day in ("train", 1), ("test", 9):
        Path("data", split).mkdir(parents=True)
        for user in "ann", "bob":
            Path("data", split, f"{user}.csv").write_text(f"time,place\n2024-03-0{day} 09:00,a\n")
    assert mob.load("data").table["user_id"].tolist() == ["ann", "ann", "bob", "bob"]


def test_getnext_local_time_ignores_utc_suffix():
    header = "user_id,POI_id,timezone,UTC_time,local_time"
    stays = import_text(f"{header}\n1,a,-300,2012-11-09 21:54:47+00:00,2012-11-09 16:54:47+00:00\n")
    assert format_local_times(stays) == ["2012-11-09 16:54"]


def test_non_chronological_split_is_rejected():
    table = make_visits("u a 1 9 train", "u b 1 10 test", "u a 1 11 train")
    with pytest.raises(mob.UserError, match=r'not in chronological order.*columns="split="'):
        mob.samples(table, targets="trajectories")


def test_target_is_last_stay_of_trajectory_with_known_user_and_place():
    table = make_visits(
        *("u a 1 9 train", "u b 1 10 train", "u c 4 9 train"),
        *("u a 10 9 test", "u c 11 9 test", "u b 11 10 test"),  # a gap of 24 hours is allowed
        "u a 12 11 test",  # a trajectory of one stay
        *("u a 20 9 test", "u z 20 10 test"),  # the place is not in training
        *("v a 20 9 test", "v b 20 10 test"),  # the user is not in training
    )
    assert mob.samples(table, targets="trajectories").query("target")["sample_id"].tolist() == [5]


def test_protocol_filters_and_splits_data_without_split():
    table = make_check_ins().drop(columns="trajectory_id")
    rare = table.head(9).assign(
        POI_id="rare", local_time=lambda rows: rows["local_time"] + pd.Timedelta("1h")
    )
    isolated = table.head(1).assign(local_time=pd.Timestamp("2023-12-20 09:00"))
    samples = mob.samples(pd.concat([table, rare, isolated]), targets="trajectories")
    assert "rare" not in {*samples["location_id"]}
    assert samples.groupby("trajectory_id").size().min() >= 2
    times = samples.groupby("split")["started_at"].agg(["min", "max", "size"])
    assert times["max"]["train"] <= times["min"]["valid"] <= times["max"]["valid"]
    assert times["max"]["valid"] <= times["min"]["test"]
    assert (times["size"] / len(samples)).to_dict() == pytest.approx(
        {"train": 0.8, "valid": 0.1, "test": 0.1}, abs=0.02
    )


def test_past_training_contains_only_training_split_and_target_trajectory():
    table = make_visits(
        *("u b 1 8 train", "u a 1 9 train", "u b 1 10 train", "u c 5 9 valid", "u d 5 10 valid"),
        *("u e 9 9 test", "u a 9 10 test", "u f 15 9 test", "u b 15 10 test"),
    )

    def collect_pasts(**options):
        pasts = []

        def record_past(question):
            pasts.append("".join(stay.place for stay in question.past))
            return []

        mob.run(table, record_past, targets="trajectories", **options)
        return pasts

    assert collect_pasts() == ["babcde", "babcdeaf"]
    assert collect_pasts(past="training") == ["babe", "babf"]
    assert collect_pasts(past="training", history=1, context=5) == ["be", "bf"]
    assert "--targets trajectories" in run_cli_expecting_error("run", "--past", "training")


def test_run_reports_protocol_metrics_and_setting():
    command = (
        "run",
        "--dataset",
        write_getnext_files(),
        *TRAJECTORY_OPTIONS,
        "--method",
        "frequency",
    )
    table = run_cli(*command, "--past", "training", "--no-target-time", "--out", "run")
    assert run_cli("evaluate", "run") == table
    assert "not given the target's time, and could see the training split" in " ".join(
        table.split()
    )
    assert "STHGCN" not in table
    scores = mob.evaluate("run").result.scores()
    lines = read_prediction_lines("run")
    assert read_run_record("run")["config"]["top_k"] == 20
    ranks = [[*line["prediction"], line["truth"]].index(line["truth"]) + 1 for line in lines]
    hits = [rank <= len(line["prediction"]) for rank, line in zip(ranks, lines, strict=True)]
    assert scores["acc@20"] == pytest.approx(sum(hits) / len(lines))
    assert scores["mrr"] == pytest.approx(
        sum(hit / rank for hit, rank in zip(hits, ranks, strict=True)) / len(lines)
    )
    assert scores["new_places"]["samples"] == sum(not line["earlier_visits"] for line in lines) > 0
    assert scores["new_places"]["mrr"] == 0


def test_demo_supports_trajectory_protocol():
    assert "synthetic" in run_cli("run", *TRAJECTORY_OPTIONS, "--method", "markov", "--out", "run")
    assert "ceiling" in run_cli("evaluate", "run")


def test_published_scores_are_shown_only_for_same_samples_and_setting(monkeypatch):
    dataset = Setup(dataset=write_getnext_files(), targets="trajectories").open()
    command = "run", "--dataset", "NYC", *TRAJECTORY_OPTIONS, "--method", "markov"
    benchmark = published._read_benchmarks().trajectory_benchmarks["nyc"]
    monkeypatch.setattr(benchmark, "test_targets", published.hash_test_targets(dataset))
    table = " ".join(run_cli(*command).split())
    assert "give --past training" in table
    assert "LLM4POI" not in table

    command += "--past", "training"
    for text in run_cli(*command, "--out", "same"), run_cli("compare", "same", "same"):
        assert "LLM4POI (second-hand" in text
        assert "STHGCN" not in text
    table = run_cli(*command, "--no-target-time")
    assert "STHGCN (its README)" in table
    assert "LLM4POI" not in table
    assert "LLM4POI" not in run_cli(*command, "--limit", 5) + run_cli(*command, "--split", "valid")


def count_targets(source, **options):
    dataset = Setup(dataset=str(source), **{"targets": "trajectories"} | options).open()
    splits = dataset.stays["split"][dataset.is_target]
    return (splits == "valid").sum(), (splits == "test").sum()


def test_place_that_only_starts_training_trajectories_is_unseen():
    assert count_targets(BENCHMARK_CASES / "getnext-first-only") == (2, 1)


def test_stored_run_with_first_stays_as_known_opens_with_baselines():
    setup = Setup(dataset=str(BENCHMARK_CASES / "getnext-first-only"), targets="trajectories")
    stored_dataset = replace(setup.open(), first_stays_are_known=True)
    origin = mob.load(setup.dataset).fingerprint
    assert stored_dataset.fingerprint == compute_fingerprint(origin, "trajectories", "")
    options = RunOptions(dataset=setup.dataset, targets="trajectories")
    run_method(create_method("markov", {}), stored_dataset, options, output_directory=Path("old"))
    scoreboard = mob.evaluate("old")
    assert len(scoreboard.result) == 2
    assert "frequency" in scoreboard.scores.index

    assert len(mob.run(setup.dataset, "markov", targets="trajectories").result) == 1
