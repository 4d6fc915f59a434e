"""What `run` returns is concise to display, and is accepted wherever a run directory is."""

from pathlib import Path

import pandas as pd
from support.common import read_run_record, run_cli
from support.stay_files import make_commuters

import llm_mob_local as mob


class SeededMethod:
    seed = 0

    def predict(self, questions):
        return [[question.past[-1 - self.seed].place] for question in questions]


def test_repr_is_one_short_line():
    result = mob.run("demo", "markov", limit=20)
    assert repr(result).startswith("<RunResult 'markov' on demo")
    assert "20 samples" in repr(result)
    assert len(repr(result)) < 120


def test_html_is_an_escaped_table():
    html = mob.run("demo", "markov", limit=20, name="<script>&")._repr_html_()
    assert "<table" in html
    assert "&lt;script&gt;&amp;" in html
    assert "<script>" not in html


def test_text_equals_command_output():
    expected = run_cli("run", "--method", "markov", "--limit", 20)
    assert mob.run("demo", "markov", limit=20).text() + "\n" == expected


def test_tokens_and_timing_match_run_record(tiny):
    result = mob.run("demo", model=tiny, limit=2, history=3, out="run")
    record = read_run_record("run")
    assert result.tokens["prompt"] > 0
    for reported in result, mob.evaluate("run"):
        assert reported.directory == Path("run")
        assert (reported.tokens, reported.timing) == (record["tokens"], record["timing"])


def test_unsaved_run_keeps_timing_and_leaves_no_files():
    result = mob.run("demo", "markov", limit=20)
    assert result.timing["predict_s"] > 0
    assert result.tokens == {}
    assert result.directory is None
    assert not list(Path().iterdir())


def test_evaluate_accepts_results():
    result = mob.run("demo", "markov", limit=20)
    pd.testing.assert_frame_equal(mob.evaluate(result).scores, result.scores)
    assert [len(item.predictions) for item in mob.evaluate([result, result])] == [20, 20]


def test_compare_accepts_saved_results():
    results = [mob.run("demo", name, limit=20, out=name) for name in ("frequency", "markov")]
    assert mob.compare(results).as_dict() == mob.compare(["frequency", "markov"]).as_dict()


def test_default_directory_is_reported():
    result = mob.run("demo", "markov", limit=20, out=True)
    assert result.timing == read_run_record(result.directory)["timing"]


def test_compare_accepts_unsaved_results_and_seed_lists():
    def run_methods(markov_directory, seed_directory):
        return [
            mob.run("demo", "markov", limit=20, out=markov_directory),
            mob.run("demo", SeededMethod(), limit=20, seed=[0, 1], out=seed_directory),
        ]

    run_methods("markov", "seeds")
    comparison = mob.compare(run_methods(None, None))
    assert list(comparison.scores.index) == ["markov", "SeededMethod (2 seeds)"]
    assert comparison.as_dict() == mob.compare(["markov", "seeds"]).as_dict()


def test_compare_numbers_equal_names_and_translates_notes():
    comparison = mob.compare([mob.run("demo", "markov", limit=20, top_k=k) for k in (1, 5)])
    assert list(comparison.scores.index) == ["markov (1)", "markov (2)"]
    assert "`top_k`" in comparison.text()


def test_report_of_unsaved_results_on_dataframe_has_baselines():
    stays = make_commuters()
    targets = mob.samples(stays).query("target")
    targets["prediction"] = [[place] for place in targets["location_id"]]
    results = [mob.run(stays, "markov"), mob.score(targets, stays, name="oracle")]
    mob.report(results, "report.html")
    page = Path("report.html").read_text()
    assert all(name in page for name in ("markov", "oracle", "last-place", "ceiling"))
    assert "GPT-3.5" not in page


def test_gpt35_result_is_accepted(benchmarks):
    answers = mob.evaluate("gpt-3.5:geolife/top1")
    assert (answers.directory, answers.tokens, answers.timing) == (None, {}, {})
    result = mob.run(dataset="geolife", method="frequency", limit=20)
    mob.report([result, answers], "report.html", individuals=False)
    assert "GPT-3.5" in Path("report.html").read_text()
