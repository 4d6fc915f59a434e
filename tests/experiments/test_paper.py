"""The workflow for a paper: seeds, table formats, external runs and prompt reconstruction."""

import io
import json
import re
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd
import pytest
from support.common import (
    ROOT,
    assert_guarantee,
    open_checkpoint,
    parse_prompt_places,
    read_prediction_lines,
    read_run_record,
    run_cli,
    run_cli_expecting_error,
)
from support.stay_files import write_getnext_files

import llm_mob_local as mob
from llm_mob_local.evaluation.significance import apply_holm_correction


class Seeded:
    seed = 0

    def predict(self, questions):
        return [question.past.list_places()[self.seed :] for question in questions]


def test_guide_examples_produce_latex_table():
    write_getnext_files()
    page = (ROOT / "docs/guides/writing-a-paper.md").read_text()
    namespace = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        elif language == "sh":
            for line in code.splitlines():
                output = run_cli(*line.split()[1:])
    assert re.search(r"habit \(3 seeds\) .*[\d.]+ \$\\pm\$ ", output)
    assert output.count(r"\begin{tabular}") == 1
    for part in r"\caption{", r"\textbf{", "Mine (3 seeds)", "Theirs", "& Time", "MRR":
        assert part in output


def test_seeds_produce_separate_runs_and_one_comparison_row():
    scoreboards = mob.run("demo", Seeded(), seed=[0, 1, 2], out="custom")
    accuracies = [scoreboard.result.scores()["acc@1"] for scoreboard in scoreboards]
    assert [read_run_record(f"custom/seed-{seed}")["config"]["seed"] for seed in range(3)] == [
        0,
        1,
        2,
    ]
    baseline_accuracy = mob.run("demo", "frequency", out="first").result.scores()["acc@1"]

    comparison = mob.compare(["first", "custom"])
    row = comparison.scores.loc["Seeded (3 seeds)"]
    assert (row["acc@1"], row["acc@1_sd"]) == pytest.approx((fmean(accuracies), stdev(accuracies)))
    assert comparison.compute_differences()[0]["acc@1"] == pytest.approx(
        fmean(accuracies) - baseline_accuracy
    )
    assert len(mob.compare(["custom/seed-0", "custom/seed-0"]).scores) == 2
    mob.run("demo", Seeded(), seed=3, history=5, out="other")
    assert len(mob.compare(["custom", "other"]).scores) == 2


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run --method markov --method frequency", "--method is given 2 times"),
        ("predict demo --top-k 1 --top-k 2", "--top-k is given 2 times"),
        ("study table --seed 0 --seed 1", "--seed is given 2 times"),
        ("run --reason --no-reason", "--reason is given 2 times"),
        ("run --method habit --seed 1 --seed 1", "each --seed once"),
        ("run --method markov --seed 0 --seed 1", "markov takes no --seed"),
        ("run --reason-first --no-reason", "rule each other out"),
        ("compare a b --json --format csv", "not both"),
    ],
)
def test_repeated_or_conflicting_options_are_rejected(arguments, expected_message):
    assert expected_message in run_cli_expecting_error(*arguments.split())


def test_all_formats_report_same_corrected_p_values():
    runs = ["frequency", "markov", "tallies"]
    for method in runs:
        run_cli("run", "--method", method, "--limit", 200, "--out", method)
    uncorrected = [
        mob.compare([runs[0], run]).compute_differences()[0]["p"]["mrr"] for run in runs[1:]
    ]
    comparison = json.loads(run_cli("compare", *runs, "--json"))
    assert [row["p"]["mrr"] for row in comparison["differences"]] == apply_holm_correction(
        uncorrected
    )
    assert sum(rows[0]["samples"] for rows in comparison["by_length_of_past"].values()) == 200
    table = pd.read_csv(io.StringIO(run_cli("compare", *runs, "--format", "csv")))
    table = table.query("metric == 'mrr' and targets == 'all targets'")
    assert table["p_holm"][1:].tolist() == pytest.approx(apply_holm_correction(uncorrected))
    assert "| MRR " in run_cli("compare", *runs, "--format", "markdown")


def test_external_file_is_saved_as_run():
    table = mob.samples("demo")
    table["prediction"] = table["location_id"].shift(2)
    table.query("target").to_csv("external.csv")
    arguments = (
        "evaluate",
        "external.csv",
        "--dataset",
        "demo",
        "--name",
        "Two back",
        "--out",
        "external",
    )
    assert run_cli(*arguments) == run_cli("evaluate", "external") == run_cli(*arguments)
    run_cli("run", "--method", "markov", "--out", "markov")
    assert "Two back" in run_cli("compare", "markov", "external")
    run_cli("report", "markov", "external", "--out", "report.html")
    assert "Two back" in Path("report.html").read_text()

    table.query("target")[1:].to_csv("external.csv")
    assert "another configuration" in run_cli_expecting_error(*arguments)


def test_reason_first_output_is_valid_and_stored_as_text(tiny):
    run_cli("run", "--model", tiny, "--reason-first", "--limit", 3, "--history", 9, "--out", "run")
    for line in read_prediction_lines("run"):
        prompt = run_cli("prompt", "run", "--sample", line["sample_id"])
        assert prompt.index('"reason"') < prompt.index('"prediction"')
        assert_guarantee(line, parse_prompt_places(prompt), 10)
        assert [*json.loads(line["text"]).items()] == [
            (key, line[key]) for key in ("reason", "prediction")
        ]


def test_reconstructed_prompt_equals_model_input(tiny, monkeypatch):
    from llm_mob_local.llm.engines.torch.engine import TorchEngine

    prompt_tokens = {}
    complete_requests = TorchEngine.complete_requests

    def record_prompts(engine, groups, sampling):
        for prefix, requests in groups:
            prompt_tokens.update({request.key: [*prefix, *request.suffix] for request in requests})
        return complete_requests(engine, groups, sampling)

    monkeypatch.setattr(TorchEngine, "complete_requests", record_prompts)
    Path("custom.jinja").write_text(
        "{% for e in examples[:2] %}{{ e.context }} {{ e.target }} is {{ e.place }}\n{% endfor %}"
        "Now: {{ context }} {{ target }}"
    )
    arguments = (
        "--template",
        "custom.jinja",
        "--context",
        2,
        "--top-k",
        1,
        "--seed",
        3,
        "--limit",
        2,
    )
    run_cli("run", "--model", tiny, *arguments, "--split", "valid", "--no-reason", "--out", "run")
    Path("custom.jinja").unlink()
    tokenizer = open_checkpoint(tiny).tokenizer
    for line in read_prediction_lines("run"):
        prompt = mob.prompt("run", line["sample_id"])
        assert tokenizer.encode([prompt]) == [prompt_tokens[line["sample_id"]]]
        assert prompt.count(") is ") == 2
        assert line["prediction"][0] in parse_prompt_places(prompt.partition("Now")[2])

    assert "has no sample 1" in run_cli_expecting_error("prompt", "run", "--sample", 1)
    assert "its own options" in run_cli_expecting_error(
        "prompt", "run", "--sample", 1, "--top-k", 2
    )
    Path("run/template.jinja").write_text("{{ history }}")
    assert "has changed" in run_cli_expecting_error("prompt", "run", "--sample", line["sample_id"])
