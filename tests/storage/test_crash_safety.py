"""Writers preserve the user's files, and stored data stays readable after SIGKILL."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from support.common import ROOT, read_prediction_lines, run_cli, run_cli_expecting_error
from support.kill_points import REPLACING_EVENTS, kill_at_each_step
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.applications.predictor import journal
from llm_mob_local.applications.predictor import storage as saved_predictor
from llm_mob_local.methods.finetuning.adapter import Adapter
from llm_mob_local.storage.outputs import write_output

STAYS = make_commuters(3, 21)
FORMATS = ROOT / "tests/formats"
USER_FILES = ".env", ".lock", ".writing-notes/draft", "notes/.keep", ".git/HEAD"
USER_LINKS = {"to-directory": "..", "to-file": ".env", "dangling": "missing"}


def add_user_entries(directory):
    for name in USER_FILES:
        write_file(name, f"{directory}/{name}")
    for name, target in USER_LINKS.items():
        Path(directory, name).symlink_to(target)


def assert_user_entries_exist(directory):
    assert [Path(directory, name).read_text() for name in USER_FILES] == [*USER_FILES]
    assert {name: str(Path(directory, name).readlink()) for name in USER_LINKS} == USER_LINKS


def read_tree(directory):
    """Return the content of each file under `directory`, and None for other entries."""
    return {
        str(path.relative_to(directory)): path.read_bytes() if path.is_file() else None
        for path in Path(directory).rglob("*")
    }


def read_saved_method(directory):
    method, _ = saved_predictor.read_predictor(Path(directory), {})
    return method.name


@pytest.fixture(scope="module")
def predictors():
    fitted = {method: mob.predictor(STAYS, method) for method in ("tallies", "frequency", "markov")}
    for predictor in fitted.values():
        predictor.predict()
    return fitted


def test_fit_preserves_hidden_files_symlinks_and_directory(monkeypatch):
    source = write_file(STAYS.to_csv(index=False)).absolute()
    shutil.copytree(FORMATS / "predictor-1/predictor", "saved")
    add_user_entries("saved")
    monkeypatch.chdir("saved")
    run_cli("fit", source, "--method", "frequency", "--out", ".")
    assert_user_entries_exist(".")
    assert read_saved_method(".") == "frequency"


@pytest.mark.parametrize(("old", "new"), [("tallies", "frequency"), ("frequency", "tallies")])
def test_killed_save_leaves_old_or_new_predictor(predictors, old, new):
    for directory, method in ("saved", old), ("expected", "markov"):
        predictors[method].save(directory)
        add_user_entries(directory)
    predictors[new].save("fitted")  # so that the forked writers need no fit
    loaded_methods = []
    for _ in kill_at_each_step(lambda: predictors[new].save("saved"), "saved"):
        loaded_methods.append(read_saved_method("saved"))
        predictors["markov"].save("saved")
        assert read_tree("saved") == read_tree("expected")
    assert loaded_methods == [old] * loaded_methods.count(old) + [new] * loaded_methods.count(new)
    assert {*loaded_methods} == {old, new}


def test_killed_first_save_can_be_retried(predictors):
    predictors["markov"].save("expected")
    Path("parent").mkdir()
    save = partial(predictors["markov"].save, "parent/saved")
    for _ in kill_at_each_step(save, "parent", REPLACING_EVENTS):
        save()
        assert [*Path("parent").iterdir()] == [Path("parent/saved")]
        assert read_tree("parent/saved") == read_tree("expected")


def test_load_during_save_reads_consistent_version(predictors, monkeypatch):
    predictors["tallies"].save("saved")
    list_files = journal.list_files

    def save_before_listing(directory):
        monkeypatch.setattr(journal, "list_files", list_files)
        predictors["frequency"].save("saved")
        return list_files(directory)

    monkeypatch.setattr(journal, "list_files", save_before_listing)
    assert read_saved_method("saved") == "frequency"


def test_concurrent_saves_are_serialized(predictors):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda predictor: predictor.save("saved"), [*predictors.values()] * 5))
    predictors[read_saved_method("saved")].save("expected")
    assert read_tree("saved") == read_tree("expected")


@pytest.mark.parametrize("name", ["predictor.json", "with-time.safetensors"])
def test_symlinked_predictor_file_is_not_replaced(predictors, name):
    predictors["tallies" if name == "predictor.json" else "frequency"].save("saved")
    link = Path("saved", name)
    link.symlink_to(link.rename("target").absolute() if link.exists() else "missing")
    before = read_tree(".")
    with pytest.raises(mob.UserError, match=f"{name} is a symbolic link"):
        predictors["tallies"].save("saved")
    assert read_tree(".") == before


def test_predictor_copies_and_deletes_only_adapter_files(predictors):
    shutil.copytree(FORMATS / "0.1.0", ".", dirs_exist_ok=True)
    add_user_entries("adapter")
    predictor = mob.predictor(STAYS, adapter="adapter", model="model")
    predictor.save("saved")
    assert read_tree("saved/adapter") == read_tree(FORMATS / "0.1.0/adapter")
    add_user_entries("saved/adapter")
    predictors["markov"].save("saved")
    assert_user_entries_exist("saved/adapter")
    assert not [*Path("saved/adapter").glob("adapter*")]

    Path("saved/adapter").rename("moved-adapter")
    Path("saved/adapter").symlink_to("../adapter")
    with pytest.raises(mob.UserError, match="adapter is a symbolic link"):
        predictor.save("saved")


def test_import_is_atomic_when_killed():
    stays = mob.load(STAYS)
    Path("parent").mkdir()
    add_user_entries("parent")
    for _ in kill_at_each_step(lambda: stays.save("parent/imported"), "parent"):
        stays.save("parent/imported")  # refuses a partial directory
        assert mob.load("parent/imported").table.to_csv() == stays.table.to_csv()
        assert_user_entries_exist("parent")


@pytest.mark.parametrize(
    "create_entry", [Path.touch, Path.mkdir, lambda path: path.symlink_to("none")]
)
def test_import_preserves_hidden_entries(create_entry):
    Path("imported").mkdir()
    create_entry(Path("imported/.entry"))
    assert "imported" in run_cli_expecting_error(
        "import", write_file(STAYS.to_csv(index=False)), "--out", "imported"
    )
    assert [*read_tree("imported")] == [".entry"]


@pytest.mark.parametrize("stored_count", [3, 6])
def test_killed_run_keeps_predictions_and_resumes(stored_count):
    def run_frequency():
        mob.run("demo", "frequency", limit=6, out="run")

    run_frequency()
    expected = read_prediction_lines("run")
    add_user_entries("run")
    predictions = Path("run/predictions.jsonl")
    predictions.write_text("".join(predictions.read_text().splitlines(True)[:stored_count]))
    for _ in kill_at_each_step(run_frequency, "run", REPLACING_EVENTS):
        assert read_prediction_lines("run")[:stored_count] == expected[:stored_count]
        run_frequency()
        assert read_prediction_lines("run") == expected
        assert_user_entries_exist("run")
        assert not [*Path("run").glob(".llm-mob-local*")]


def test_symlinked_run_file_is_not_replaced():
    arguments = "run", "--method", "frequency", "--limit", 6, "--out", "run"
    run_cli(*arguments)
    (link := Path("run/predictions.jsonl")).symlink_to(link.rename("target").absolute())
    assert "is a symbolic link" in run_cli_expecting_error(*arguments)
    assert link.is_symlink()
    assert "frequency" in run_cli("evaluate", "run")


def test_killed_study_resumes():
    def run_study():
        return mob.study("table", "demo", method="frequency", limit=6, out="study").text()

    Path("study").mkdir()
    add_user_entries("study")
    expected = run_study()
    shutil.rmtree("study/runs")
    for _ in kill_at_each_step(run_study, "study", REPLACING_EVENTS):
        assert run_study() == expected
        assert_user_entries_exist("study")


def test_killed_finetune_resumes(tiny):
    def run_finetune(directory="adapter"):
        mob.finetune(STAYS, directory, model=tiny, steps=1, targets="loose", device="cpu")

    run_finetune("expected")
    write_file("private", "adapter/.env")
    for _ in kill_at_each_step(run_finetune, "adapter", REPLACING_EVENTS):
        run_finetune()
        assert Adapter(Path("adapter")).card.progress.steps == 1
        assert Path("adapter/.env").read_text() == "private"


def test_kill_during_cache_write_does_not_change_backtest(monkeypatch, predictors):
    def run_backtest():
        return mob.predictor(STAYS, "markov").backtest()

    expected = predictors["markov"].backtest()
    monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", "cache")
    Path("cache").mkdir()
    add_user_entries("cache")
    for _ in kill_at_each_step(run_backtest, "cache", REPLACING_EVENTS):
        pd.testing.assert_frame_equal(run_backtest(), expected)
        assert_user_entries_exist("cache")


def test_killed_export_leaves_old_or_new_file(monkeypatch):
    monkeypatch.setenv("LLM_MOB_LOCAL_CACHE", "output/cache")
    write_output(path := Path("output/table.csv"), b"old")
    (link := Path("output/link.csv")).symlink_to(path.name)
    for _ in kill_at_each_step(lambda: write_output(link, b"new"), "output"):
        assert path.read_bytes() in (b"old", b"new")
        write_output(link, b"repeated")  # the file is still recognized as replaceable
        assert link.is_symlink()
