"""`study table` over several models and rows, and `compare` over several data sets."""

import base64
import gzip
import io
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from support.common import (
    parse_prompt_places,
    read_prediction_lines,
    run_cli,
)
from support.stay_files import make_commuters, write_file

import llm_mob_local as mob
from llm_mob_local.cli.main import main
from llm_mob_local.data.targets import list_targets
from llm_mob_local.experiments.study_plan import plan_study
from llm_mob_local.llm.engines.torch import engine
from llm_mob_local.reporting.page.cases import serialize_cases
from llm_mob_local.reporting.page.compared_runs import load_compared_runs
from llm_mob_local.reporting.page.scores import build_scores_section

SHORT_PROMPT = "history=3 context=2 reason=no"


def parse_latex_rows(text):
    """Return the cells of the header row, and of each later row."""
    lines = [line.removesuffix(r"\\") for line in text.splitlines() if line.endswith(r"\\")]
    return [[cell.strip() for cell in line.split(" & ")] for line in lines[1:]]


def edit_run(directory, config, line_updates):
    """Update a stored run's config, and its first predictions with one dict each."""
    record_path = Path(directory, "run.json")
    record = json.loads(record_path.read_text())
    record_path.write_text(json.dumps(record | {"config": record["config"] | config}))
    lines = read_prediction_lines(directory)
    for line, update in zip(lines, line_updates, strict=False):
        line.update(update)
    Path(directory, "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))


def test_plan_is_product_of_models_templates_and_settings():
    options = {"method": "generate", "model": ["a/x", "a/y"], "template": ["paper", "evidence"]}
    variants = plan_study("table", options)
    actual = [
        (*map(variant.settings.get, ("model", "template", "top_k")), *variant.run_options.values())
        for variant in variants
    ]
    assert actual == [
        (model, template, top_k, target_time)
        for model in ("a/x", "a/y")
        for template in (None, "evidence")
        for top_k in (10, 1)
        for target_time in (False, True)
    ]
    assert variants[-1].details == ("y", "template=evidence")


def test_row_options_override_axes_and_shared_options():
    rows = ["model=a/z seed=2 limit=5", {"top_k": 5, "target_time": False}, "method=markov"]
    first, second, third = plan_study(
        "table", {"row": rows, "model": "a/x", "setting": "top1", "seed": 1}
    )
    assert first.settings == {"model": "a/z", "seed": "2", "top_k": 1}
    assert first.run_options == {"target_time": True, "limit": 5}
    assert first.details == ("z", "seed=2", "limit=5")
    assert second.settings == {"model": "a/x", "seed": 1, "top_k": 5}
    assert second.run_options == {"target_time": False}
    assert (third.method, third.settings) == ("markov", {})


def test_failed_model_is_reported_and_retried_without_reloading_others(tiny, monkeypatch):
    shutil.copytree(tiny, "broken")
    loaded, broken_names = [], {"broken"}
    weights_class = engine.Weights

    def load_weights(checkpoint, *arguments):
        if checkpoint.directory.name in broken_names:
            raise RuntimeError("corrupt weights")
        loaded.append(checkpoint.directory.name)
        return weights_class(checkpoint, *arguments)

    monkeypatch.setattr(engine, "Weights", load_weights)
    options = {"model": ["broken", tiny], "setting": ["top1", "top1_wot"], "limit": 2}
    study = mob.study("table", "demo", row=f"name=Short {SHORT_PROMPT}", show="tokens", **options)
    assert loaded == ["tiny"]
    assert study.failures[0] == "demo, Short top1, broken: corrupt weights."
    assert re.search(r"Short top1, broken +- +failed", study.text())
    header, *body = parse_latex_rows(study.text("latex"))
    assert [row[header.index("Acc@1")] == "failed" for row in body] == [True, True, False, False]
    scores = study.scores.query("targets == 'all targets'")
    assert scores["error"].notna().tolist() == [True, True, False, False]
    assert scores["prompt_tokens"].iloc[2] > scores["prompt_tokens"].iloc[3] > 0

    arguments = ["study", "table", "--dataset", "demo", "--limit", 2, "--setting", "top1"]
    arguments += ["--model", "broken", "--model", tiny, "--row", f"name=Short {SHORT_PROMPT}"]
    outcome = CliRunner().invoke(main, [*map(str, arguments)])
    assert outcome.exit_code == 1
    assert re.search(r"Short top1, tiny +2 ", outcome.stdout)
    assert "demo, Short top1, broken: corrupt weights" in outcome.stderr
    broken_names.clear()
    assert "failed" not in run_cli(*arguments)
    assert loaded == ["tiny", "broken"]
    assert "Short top1, broken" in Path("studies/table-demo.svg").read_text()


@pytest.mark.usefixtures("benchmarks")
def test_row_with_own_limit_gets_gpt35_on_same_samples():
    rows = ["method=frequency", "method=markov limit=20"]
    study = mob.study("table", "geolife", row=rows, limit=40)
    counts = study.scores.query("targets == 'all targets'").set_index("row")["samples"]
    labels = ["frequency", "markov, limit=20", "GPT-3.5 top1", "GPT-3.5 top1, limit=20"]
    assert counts[labels].tolist() == [40, 20, 40, 20]
    header, *body = parse_latex_rows(study.text("latex"))
    assert not any("textbf" in "".join(row) for row in body if row[header.index("Samples")] == "20")


def test_compare_joins_datasets_as_column_groups():
    source = write_file(make_commuters().to_csv(index=False), "a_b.csv")
    runs = [
        mob.run("demo", "markov", top_k=5, limit=30),
        mob.run("demo", "markov", top_k=1, limit=30),
        mob.run(source, "frequency", top_k=5, limit=20),
        mob.run(source, "markov", top_k=1, limit=20),
    ]
    comparison = mob.compare(runs, show="speed")
    latex = comparison.text("latex")
    assert (latex.count(r"\begin{tabular}"), latex.count(r"\caption{")) == (1, 1)
    assert r"{|c}{a\_b.csv}" in latex
    header, *body = parse_latex_rows(latex)
    assert [row[:2] for row in body] == [["markov", "5"], ["markov", "1"], ["frequency", "5"]]
    first, second = (index for index, heading in enumerate(header) if heading == "Acc@1")
    assert (body[2][first], body[0][second]) == ("-", "-")
    best = max(run.result.scores()["acc@1"] for run in runs[2:])
    assert any(row[second].startswith(rf"\textbf{{{100 * best:.1f}") for row in body)

    assert re.search(r"demo Acc@1 +a_b.csv Acc@1", comparison.text())
    assert comparison.scores["samples"].tolist() == [30, 30, 20, 20]
    table = pd.read_csv(io.StringIO(comparison.text("csv")))
    assert table["dataset"].unique().tolist() == ["demo", "a_b.csv"]
    rate = comparison.as_dict()["datasets"][0]["runs"][0]["predictions_per_second"]
    assert rate == pytest.approx(30 / runs[0].timing["predict_s"])
    comparison.save_figure("time.svg")
    assert "markov, k=1" in Path("time.svg").read_text()


def test_compare_pairs_runs_only_if_their_samples_are_equal():
    stays = make_commuters()
    plain, described, fewer = (
        mob.run(table, "markov", name=name)
        for name, table in {
            "plain": stays,
            "described": stays.assign(category="cafe"),
            "fewer": stays.iloc[1:],
        }.items()
    )
    assert plain.result.data_hash != described.result.data_hash
    comparison = mob.compare([plain, described])
    assert comparison.compute_differences()[0]["acc@1"] == 0
    assert "read different data" in " ".join(comparison.text().split())
    assert len(mob.compare([plain, fewer]).comparisons) == 2


@pytest.mark.parametrize(
    ("template", "index"),
    [("{{ history }} {{ context }}", 0), ("{{ context_stays[-1].place }} {{ history }}", None)],
)
def test_first_shown_place_follows_template(tiny, template, index):
    path = write_file(template, "custom.jinja")
    run = mob.run(
        "demo", model=tiny, template=path, history=3, top_k=1, reason=False, limit=3, out="run"
    )
    lines = read_prediction_lines("run")
    for line in lines:
        prompt = mob.prompt("demo", line["sample_id"], template=path, history=3)
        expected = int(prompt.split()[0]) if index is None else parse_prompt_places(prompt)[index]
        assert line["first_shown"] == expected
    matches = [line["prediction"] == [line["first_shown"]] for line in lines]
    assert json.loads(Path("run/metrics.json").read_text())["first_shown"] == sum(matches) / 3
    assert "Invalid JSON" not in run.text()


def test_unconstrained_run_shows_faults_and_thinking(tiny):
    mob.run("demo", model=tiny, history=3, top_k=2, reason=False, limit=4, out="run")
    updates = [
        {"prediction": [], "thinking": "<b>Home?</b>"},
        {"prediction": [999, 999], "unlisted": [999, 999]},
        {"prediction": [999], "unlisted": [999]},
    ]
    edit_run("run", {"decoding": "unconstrained"}, updates)
    for command in "compare", "evaluate":
        assert re.search(r"tiny +25\.0% +25\.0% +50\.0%", run_cli(command, "run"))

    notes = build_scores_section(load_compared_runs(["run"])).notes
    assert any("tiny: Invalid JSON 25.0%, Repeated place 25.0%" in note for note in notes)

    run = mob.evaluate("run").finished_run
    targets = [
        target for target in list_targets(run.dataset, "test") if target.id in run.result.sample_ids
    ]
    encoded = serialize_cases(run.dataset, targets, [run.result])
    answers = json.loads(gzip.decompress(base64.b64decode(encoded)))["runs"][0]["answers"]
    assert [answer[3:] for answer in answers] == [["<b>Home?</b>"], [], [], []]
