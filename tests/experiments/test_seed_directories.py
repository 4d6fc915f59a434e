"""A directory of seeds is rejected if any of its seeds is unfinished."""

import shutil
from pathlib import Path

import pytest
from support.common import run_cli, run_cli_expecting_error
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob


@pytest.mark.parametrize("command", [["compare"], ["report", "--out", "report.html"]])
@pytest.mark.parametrize("deleted_pattern", ["*", "run.json", "predictions.jsonl"])
def test_error_names_unfinished_seed(command, deleted_pattern):
    mob.run("demo", "frequency", limit=6, out="seeds/seed-0")
    for path in Path(shutil.copytree("seeds/seed-0", "seeds/seed-1")).glob(deleted_pattern):
        path.unlink()
    assert "seeds/seed-1" in run_cli_expecting_error(*command, "seeds")
    assert run_cli(*command, "seeds/seed-0")


def test_error_names_unstarted_seeds():
    class InterruptedInSecondFit:
        seed = None

        def fit(self, examples):
            if self.seed == 1:
                raise KeyboardInterrupt

        def predict(self, questions):
            return [mob.Answer(question.id, [question.past[-1].place]) for question in questions]

    with pytest.raises(KeyboardInterrupt):
        mob.run("demo", InterruptedInSecondFit(), limit=6, seed=[0, 1, 2], out="seeds")
    assert "seeds/seed-1, seeds/seed-2" in run_cli_expecting_error("compare", "seeds")


def test_rejected_run_leaves_no_seed_directory():
    arguments = "run", "--method", "habit", "--seed", 0, "--seed", 1, "--out", "seeds"
    source = write_file(make_commuters(2, 2).to_csv(index=False))
    assert "too little data" in run_cli_expecting_error(*arguments, "--dataset", source)
    assert not [*Path().glob("seeds/*")]
