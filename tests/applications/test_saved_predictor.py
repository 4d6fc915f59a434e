"""Saving and loading predictors."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from safetensors.numpy import load_file
from support.common import ROOT, run_cli, run_cli_expecting_error
from support.stay_files import make_check_ins, make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.predictor.fits import FitName

TOWN = make_commuters(4, 28)
TIMES = "9:00", "Saturday 11:00"


@pytest.fixture
def stays_file():
    return write_file(TOWN.to_csv(index=False))


@pytest.fixture
def saved_directory(stays_file):
    assert "by counting visits" in run_cli("fit", stays_file, "--out", "saved")
    return Path("saved")


def assert_round_trip(predictor, times=TIMES):
    predictor.save("saved")
    loaded = mob.load_predictor("saved", TOWN)
    for time in None, times:
        pd.testing.assert_frame_equal(
            loaded.predict(at=time), predictor.predict(at=time), check_exact=True
        )
        pd.testing.assert_frame_equal(loaded.backtest(), predictor.backtest())


@pytest.mark.parametrize("method", ["habit", "tallies", "frequency", "markov"])
def test_loaded_predictor_equals_saved_predictor(method):
    assert_round_trip(mob.predictor(TOWN, method, top_k=2))


def test_loading_needs_no_fit_or_cache(saved_directory, stays_file, monkeypatch):
    command = "predict", stays_file, "--at", "Saturday 11:00"
    printed = run_cli(*command)
    monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", "empty")
    monkeypatch.setattr("llm_mob_local.methods.habit.training.train_network", None)
    assert run_cli(*command, "--predictor", saved_directory) == printed


def test_adapter_is_copied_and_model_revision_is_checked(tiny):
    mob.finetune("demo", "adapter", model=tiny, steps=2)
    assert_round_trip(mob.predictor(TOWN, adapter="adapter"), "9:00")
    shutil.rmtree("adapter")
    Path("saved").rename("moved")
    assert mob.load_predictor("moved", TOWN).predict("001")["prediction"][0]
    other = Path(shutil.copytree(tiny, "other"))
    (other / "config.json").write_text((other / "config.json").read_text() + " ")
    with pytest.raises(mob.UserError, match="another version of its model"):
        mob.load_predictor("moved", TOWN, model="other")


def test_saved_files_contain_no_pickle_or_ids(saved_directory):
    names = ["predictor.json", *(f"{name}.safetensors" for name in get_args(FitName))]
    assert {path.name for path in saved_directory.iterdir()} == {*names}
    assert saved_directory.stat().st_mode & 0o077 == 0
    for path in saved_directory.iterdir():
        assert not any(word in path.read_bytes() for word in (b"office", b"home-", b'"001"'))
    mob.predictor(make_commuters(2, 9)).save("smaller")
    shapes = [
        {name: array.shape for name, array in load_file(f"{directory}/{names[1]}").items()}
        for directory in (saved_directory, "smaller")
    ]
    assert shapes[0] == shapes[1]


def test_url_in_saved_settings_is_ignored(tiny):
    mob.predictor(TOWN, "generate", model=tiny).save("saved")
    path = Path("saved/predictor.json")
    record = json.loads(path.read_text())
    record["settings"] |= {"backend": "server", "url": "http://127.0.0.1:1"}
    path.write_text(json.dumps(record))
    with pytest.raises(mob.UserError, match='backend="server" and `url` go together'):
        mob.load_predictor("saved", TOWN)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("with-time.safetensors", lambda content: content[:-1] + b"?", "missing or damaged"),
        ("without-time.safetensors", None, "missing or damaged"),
        ("predictor.json", lambda content: content[:99], "is damaged"),
        ("predictor.json", lambda content: content.replace(b'n": 2', b'n": 3', 1), "Upgrade"),
        ("predictor.json", None, "holds no saved predictor"),
    ],
)
def test_corrupt_directory_is_rejected(saved_directory, stays_file, name, change, message):
    path = saved_directory / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    assert message in run_cli_expecting_error("predict", stays_file, "--predictor", saved_directory)


def test_save_overwrites_only_predictor_files(saved_directory, stays_file):
    run_cli("fit", stays_file, "--method", "frequency", "--out", saved_directory)
    assert not (saved_directory / "with-time.safetensors").exists()
    notes = write_file("mine", "saved/notes.txt")
    assert "also holds notes.txt" in run_cli_expecting_error(
        "fit", stays_file, "--out", saved_directory
    )
    assert "is in use" in run_cli_expecting_error("fit", stays_file, "--out", ".")
    assert notes.read_text() == "mine"


def test_fit_options_cannot_be_overridden(saved_directory, stays_file):
    command = "predict", stays_file, "--predictor", saved_directory, "--user", "001"
    for option in ["--method", "markov"], ["--seed", 1]:
        assert f"has its own {option[0]}" in run_cli_expecting_error(*command, *option)
    assert json.loads(run_cli(*command, "--top-k", 1, "--json"))[0]["prediction"] == ["office"]
    assert "cannot be saved" in run_cli_expecting_error(
        "fit", stays_file, "--method", "lstm", "--out", "lstm"
    )


def test_saved_fit_is_not_used_for_time_within_its_training_data(saved_directory):
    time = "2024-01-20 11:00"
    predictors = mob.load_predictor(saved_directory, TOWN), mob.predictor(TOWN[TOWN["time"] < time])
    pd.testing.assert_frame_equal(*(predictor.predict(at=time) for predictor in predictors))


def test_service_guide_runs(capsys):
    table = make_check_ins()
    table[:-25].to_csv("checkins.csv", index=False)
    table[-25:].to_csv("today.csv", index=False)
    page = (ROOT / "docs/guides/running-a-service.md").read_text()
    scope = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, scope)
        else:
            run_cli(*shlex.split(code)[1:])
    assert len(scope["predictor"].stays.table) == len(table)
    assert capsys.readouterr().out.endswith("everyone\n")
    assert all(
        'id="basemap"' in Path(f"{name}.html").read_text() for name in ("places", "arrivals")
    )
