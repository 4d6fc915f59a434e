"""The `study` command, and the prompt options that the ablation varies."""

import csv
import io
import json
import re
from pathlib import Path
from statistics import fmean, stdev

import pytest
from support.common import (
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.experiments.study_designs import build_robustness_variants
from llm_mob_local.llm.engines.torch import engine, scorer
from llm_mob_local.llm.engines.torch.llama import Weights
from llm_mob_local.methods.deep import training
from llm_mob_local.reporting.markup import MARKUPS, Highlighted

DEMO_OPTIONS = ["--dataset", "demo", "--limit", 12]  # two users, so that there are intervals


@pytest.fixture
def loaded_models(monkeypatch):
    """Record the directory name of each checkpoint whose weights are loaded."""
    loaded = []

    def load_weights(checkpoint, *adapter):
        loaded.append(checkpoint.directory.name)
        return Weights(checkpoint, *adapter)

    for module in engine, scorer:
        monkeypatch.setattr(module, "Weights", load_weights)
    return loaded


def parse_rows(text, targets="all targets"):
    rows = csv.DictReader(io.StringIO(text))
    return {row["row"]: row for row in rows if row["targets"] == targets}


def find_run_directory(pattern):
    (directory,) = Path("studies/runs").glob(pattern)
    return directory


@pytest.mark.parametrize(
    ("option", "removed_part"),
    [
        (["--history", 0], "history"),
        (["--context", 0], "context"),
        (["--no-target-time"], "target_stay"),
        (["--no-guidance"], "Weigh"),
        (["--no-reason"], "reason"),
    ],
)
def test_ablation_option_removes_only_its_prompt_part(option, removed_part):
    parts = {"history", "context", "target_stay", "Weigh", "reason"}
    prompt = run_cli("prompt", "--sample", 240, *option)
    assert {part for part in parts if part in prompt} == parts - {removed_part}


def test_no_guidance_is_rejected_if_template_ignores_it():
    template = write_file("{{ history }}", "custom.jinja")
    assert "change nothing" in run_cli_expecting_error(
        "prompt", "--sample", 240, "--template", template, "--no-guidance"
    )


def test_paraphrases_are_distinct_and_contain_same_stays():
    templates = [variant.settings.get("template") for variant in build_robustness_variants([], 0)]
    default = run_cli("prompt", "--sample", 240, "--top-k", 1)
    prompts = {run_cli("prompt", "--sample", 240, "--template", path) for path in templates if path}
    assert len(prompts - {default}) == 5
    assert all(prompt.splitlines()[-3:] == default.splitlines()[-3:] for prompt in prompts)


@pytest.mark.parametrize("top_k", [1, 10])
def test_no_reason_still_yields_valid_ranking(tiny, top_k):
    run_cli("run", "--model", tiny, "--limit", 5, "--top-k", top_k, "--no-reason", "--out", "run")
    for line in read_prediction_lines("run"):
        prompt_places = {*parse_prompt_places(run_cli("prompt", "--sample", line["sample_id"]))}
        assert len({*line["prediction"]} & prompt_places) == min(top_k, len(prompt_places))
        assert line["reason"] == ""


def test_ablation_loads_model_once_resumes_and_matches_standalone_run(tiny, loaded_models):
    arguments = ["study", "ablation", *DEMO_OPTIONS, "--model", tiny, "--format", "csv"]
    rows = parse_rows(output := run_cli(*arguments))
    names = ["Full prompt", "NoHistory", "NoContext", "NoTime", "NoGuide", "NoReason", "frequency"]
    assert ([*rows], len(loaded_models)) == (names, 1)
    assert "NoGuide" in Path("studies/ablation-demo.svg").read_text()
    assert (run_cli(*arguments), len(loaded_models)) == (output, 1)

    truncated_path = find_run_directory("*NoTime*") / "predictions.jsonl"
    truncated_path.write_text(truncated_path.read_text()[:900])
    assert (run_cli(*arguments), len(loaded_models)) == (output, 2)

    run_cli(
        "run", *DEMO_OPTIONS, "--model", tiny, "--top-k", 1, "--history", 0, "--out", "standalone"
    )
    assert read_prediction_lines("standalone") == read_prediction_lines(
        find_run_directory("*NoHistory*")
    )
    (difference,) = json.loads(
        run_cli("compare", find_run_directory("*top1*"), "standalone", "--json")
    )["differences"]
    actual = [float(rows["NoHistory"][f"acc@1_difference{end}"]) for end in ("", "_low", "_high")]
    assert actual == pytest.approx([difference["acc@1"], *difference["intervals"]["acc@1"]])


@pytest.mark.slow
def test_robustness_loads_each_model_once_and_reports_means(tiny, loaded_models):
    other_model = Path("other")
    other_model.mkdir()
    for file in tiny.iterdir():
        (other_model / file.name).symlink_to(file)
    rows = parse_rows(
        run_cli(
            "study",
            "robustness",
            *DEMO_OPTIONS,
            "--model",
            tiny,
            "--model",
            other_model,
            "--format",
            "csv",
        )
    )
    assert sorted(loaded_models) == ["other", "tiny"]
    assert rows["other"]["acc@1"] == rows["Reference"]["acc@1"]
    for mean_label, label_part in (
        ("Temperature 0.5, mean", "seed"),
        ("Paraphrases, mean", "Paraphrase "),
    ):
        values = [float(row["acc@1"]) for label, row in rows.items() if label_part in label]
        assert len(values) == 5
        assert stdev(values) > 0
        actual = float(rows[mean_label]["acc@1"]), float(rows[mean_label]["acc@1_sd"])
        assert actual == pytest.approx((fmean(values), stdev(values)))
    assert (
        len({json.dumps(read_prediction_lines(run)) for run in Path("studies/runs").glob("*seed*")})
        == 5
    )


def test_table_study_runs_every_method_on_imported_data(tiny, loaded_models, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 1)
    study = mob.study("table", make_commuters(), model=tiny, limit=12)
    scores = study.scores.query("targets == 'all targets'").set_index("row")
    assert (len(scores), {*scores["samples"]}) == (15, {12})
    assert len(loaded_models) == 2  # once for scoring, and once for generation
    assert scores["acc@1"]["habit"] == 1
    assert not any("published" in column for column in scores)
    assert read_run_record(find_run_directory("*rank-window*"))["config"]["whole_past"] is False


def test_adapter_selects_base_model_and_adds_row(tiny):
    mob.finetune("demo", "adapter", model=str(tiny), steps=1)
    text = run_cli("study", "table", *DEMO_OPTIONS, "--adapter", "adapter", "--method", "rank")
    assert "rank, tuned" in text
    assert "language model is tiny" in " ".join(text.split())


@pytest.mark.usefixtures("benchmarks")
def test_table_study_includes_published_scores_and_marks_leader():
    study = mob.study("table", method=["markov", "frequency"])
    geolife, fsq = study.text().split("\nfsq, test split")
    assert re.search(r"1-MMC +3,414 +24\.1 .* 24\.1 / 38\.1 / 39\.5 / \.227 / \.327", geolife)
    assert re.search(r"GPT-3\.5 top1 +12,141 +\*27\.4 .* 27\.4 / - / - / \.221 / -", fsq)
    assert "23 samples are left out of the tests" in " ".join(geolife.split())
    assert "**27.4 [" in study.text("markdown")
    assert r"\textbf{27.4$^\dagger$}" in study.text("latex")
    assert "Published" not in mob.study("table", "geolife", method="markov", split="valid").text()


def test_names_are_escaped_in_markdown_and_latex():
    name = r"a_b & $5 | *x* <i> \input{y} [z](w) _u_"
    tables = {
        key: markup.format_table(["h"], [[name], [Highlighted("1")]])
        for key, markup in MARKUPS.items()
    }
    assert r"a_b \& \$5 \| \*x\* \<i\> \\input{y} [z\](w) \_u\_" in tables["markdown"]
    assert (
        r"a\_b \& \$5 \textbar{} {*}x{*} \textless{}i\textgreater{} \textbackslash{}input\{y\}"
        in tables["latex"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["ablation", "--model", "a", "--model", "b"], "takes one --model"),
        (["table", "--method", "habit", "--size", "small"], "--size is for --method lstm"),
        (["table", "--method", "markov", "--setting", "top1"], "would use --setting"),
        (["table", "--method", "markov", "--model", "a/b"], "would use --model"),
        (["table", "--row", "model=a/b", "--model", "a/c"], "would use --model"),
        (["table", "--method", "rank", "--template", "evidence"], "would use --template"),
        (["table", "--row", "colour=red"], "has no key 'colour'"),
        (["table", "--row", "top-k"], "as key=value"),
        (["table", "--row", "top-k=1 top-k=2"], "each option once"),
        (["table", "--row", "name='a"], "Check its quotes"),
        (["table", "--row", "setting=top3"], "no setting 'top3'"),
        (["table", "--row", "method=markov setting=top1"], "is for a method that generates"),
        (["table", "--row", "limit=0"], "--limit"),
        (["table", "--row", "top-k=many"], "--top-k"),
        (["table", "--row", "method=markov temperature=1"], "takes no --temperature"),
        (["ablation", "--row", "top-k=1"], "is for `study table`"),
        (["table", "--method", "markov", "--dtype", "float32"], "--dtype is for --method generate"),
        (["table", "--model", "llama-33"], "llama-33"),
        (["ablation", "--figure", "a.docx"], "End it in .svg"),
        (["ablation", "--adapter", "a"], "is for `study table`"),
        (["ablation", "--limit", "0"], "--limit"),
    ],
)
def test_invalid_options_are_rejected_before_any_run(options, message):
    assert message in run_cli_expecting_error("study", "--dataset", "demo", *options)
    assert not Path("studies").exists()
