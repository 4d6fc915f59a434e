"""The content of the file that `report` writes."""

import base64
import gzip
import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from support.common import ROOT, read_prediction_lines, run_cli, run_cli_expecting_error
from support.stay_files import make_commuters, write_file
from support.timelines import make_random_dataset

import llm_mob_local as mob
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.evaluation.breakdowns import compute_target_attributes
from llm_mob_local.evaluation.metrics import Outcomes
from llm_mob_local.evaluation.significance import Leaderboard
from llm_mob_local.reporting.page.scores import describe_winner
from llm_mob_local.reporting.tables import format_score


def render_report(*arguments):
    run_cli("report", *arguments, "--out", "report.html")
    return BeautifulSoup(Path("report.html").read_text(), "html.parser")


def parse_rows(table):
    rows = [[" ".join(cell.text.split()) for cell in row.select("th, td")] for row in table("tr")]
    return {name: cells for name, *cells in rows[1:]}


def decode_cases(page):
    return json.loads(gzip.decompress(base64.b64decode(page.select_one("#payload").text)))


def test_scores_and_breakdowns_match_the_run():
    scores = mob.run("demo", "markov", out="run", name="mine").result.scores()
    page = render_report("run", "--figures", "figures", "--figure-format", "pdf")
    rows = parse_rows(page.select_one(".scores"))
    assert [*rows] == ["mine", "frequency", "last-place", "markov", "chance", "ceiling"]
    low, high = scores["intervals"]["acc@1"]
    assert rows["mine"][0] == f"{100 * scores['acc@1']:.1f} [{100 * low:.1f}, {100 * high:.1f}]"
    for name in "by-hour", "by-weekday", "by-history", "by-kind", "per-user":
        groups = parse_rows(page.select_one(f"#{name}-figure table")).values()
        assert sum(int(samples) for samples, *_ in groups) == scores["samples"]
        hits = sum(round(int(samples) * float(accuracy) / 100) for samples, accuracy, *_ in groups)
        assert hits == round(scores["acc@1"] * scores["samples"])
        assert Path(f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_target_attributes_match_known_values():
    stays = make_random_dataset(user_count=1, count=8, place_count=2).stays
    stays = stays.assign(location_id=[*[7] * 6, 1, 9], started_at=pd.Timestamp("2024-01-07 20:00"))
    attributes = compute_target_attributes(
        Dataset("", stays, pooled_place=1, local_offset_minutes=480), [7, 0, 4, 5, 6]
    )
    assert attributes["kind"].tolist() == ["new", "rare", "frequent", "pooled", "new"]
    assert attributes.iloc[0].tolist()[:2] == [4, "Mon"]
    assert attributes["history"].tolist() == ["0", "4", "5", "6", "7"]
    buckets = compute_target_attributes(
        make_random_dataset(user_count=1, count=20, place_count=2), range(10, 20)
    )["history"]
    assert buckets.unique().tolist() == ["10-11", "12-13", "14-15", "16-17", "18-19"]


def test_imported_data_omits_individuals_by_default(tiny, tmp_path):
    stays = make_commuters().replace({"002": "user-secret", "office": "place-secret"})
    source = write_file(stays.to_csv(index=False), "directory-secret/name-secret.csv")
    run_cli("run", "--dataset", source, "--model", tiny, "--limit", 60, "--out", "run")
    page = render_report(tmp_path / "run")
    images = [base64.b64decode(image["src"].partition(",")[2]).decode() for image in page("img")]
    assert not page("script")
    assert "Imported data, test split" in page.title.text
    for secret in "secret", str(tmp_path), str(tiny.parent):
        assert secret not in str(page) + "".join(images)

    cases = decode_cases(render_report("run", "--individuals"))
    assert "user-secret" in cases["users"]
    assert all(place["position"] for place in cases["places"])
    answer, line = cases["runs"][0]["answers"][0], read_prediction_lines("run")[0]
    assert [cases["places"][code]["id"] for code in answer[0]] == line["prediction"]

    run_cli("run", "--method", "markov", "--out", "demo")
    assert not render_report("demo", "--no-individuals")("script")


def test_duplicate_names_get_suffixes_and_unshared_samples_are_excluded():
    for limit in 1, 30:
        run_cli("run", "--method", "frequency", "--limit", limit, "--out", limit)
    page = render_report("1", "30", "30")
    assert [*parse_rows(page.select_one(".scores"))][:3] == [
        "frequency",
        "frequency (2)",
        "last-place",
    ]
    assert "29 samples are left out" in page.text


def make_outcomes(hit_counts, user_count):
    """Return a run's outcomes on ten targets per user. `hit_counts` is cycled over the users."""
    users, target_indices = np.divmod(np.arange(10 * user_count), 10)
    is_hit = target_indices < np.resize(hit_counts, user_count)[users]
    return Outcomes.from_rows(
        pd.DataFrame({"user": users, "truth": 0, "rank": is_hit.astype(int)}), 1
    )


@pytest.mark.parametrize(
    ("hits_by_run", "user_count", "expected"),
    [
        ((2, 9, 6), 30, "b leads c by 30.0 percentage points of Acc@1 (p < .001), and so wins."),
        ((0, 10), 4, "(p = .008), and so wins, though on only 4 users."),
        ((5, 6), 3, "(p = .225), but 3 users are too few to tell which is better."),
        ((0, 10), 1, "100.0 percentage points of Acc@1, but 1 user is too few to tell which is"),
        ((5, 5), 30, "a and b tie in Acc@1."),
        ((8, [9, 8, 7, 9], 2, 1), 12, "which may be luck; both beat every other method, by at"),
        ((8, 8, 2, 1), 30, "tie in Acc@1; both beat every other method, by at least 60.0 "),
        ((9, 8, [10, 10, 0]), 30, "a leads b by 10.0 percentage points of Acc@1 (p < .001), and"),
        ((9, 8, [10, 10, 0]), 12, "a leads c by 23.3 percentage points of Acc@1 (p = .2"),
    ],
)
def test_describe_winner(hits_by_run, user_count, expected):
    runs = [make_outcomes(hit_counts, user_count) for hit_counts in hits_by_run]
    assert expected in describe_winner("abcd", Leaderboard.from_outcomes(runs, "acc@1"))


def test_winner_sentence_matches_table_and_highlights():
    mob.run("demo", "markov", out="run")
    page = render_report("run")
    first = {name: float(cells[0].split()[0]) for name, cells in parse_rows(page.table).items()}
    pattern = (
        r"markov leads frequency by (\S+) percentage points of Acc@1 \(p < .001\), and so wins."
    )
    gap = re.fullmatch(pattern, page.select_one(".winner").text)[1]
    assert float(gap) == pytest.approx(first["markov"] - first["frequency"])
    assert {mark.find_parent("tr").th.text for mark in page.table("mark")} == {"markov"}
    assert len(page.select(".winner")) == len(page.select(".scores"))

    mob.run("demo", "markov", limit=12, out="few")
    page = render_report("few")
    assert "2 users are too few to tell" in page.select_one(".winner").text
    assert "No score is marked" in page.text
    assert "a marked method" not in page.text


@given(st.lists(st.integers(0, 999), min_size=2, max_size=2, unique=True))
def test_gap_equals_difference_of_rounded_scores(hit_counts):
    means = sorted((count / 999 for count in hit_counts), reverse=True)
    higher, lower = (Decimal(format_score(mean, "acc@1")) for mean in means)
    sentence = describe_winner("ab", Leaderboard(dict(enumerate(means)), {(0, 1): 0.5}, 30))
    assert f"by {higher - lower or 'under 0.1'} percentage points" in sentence


@pytest.mark.usefixtures("benchmarks")
def test_gap_includes_samples_that_significance_tests_exclude():
    page = render_report("gpt-3.5:geolife/top10")
    assert "23 samples are left out of the tests" in page.text
    for sentence, table in zip(page.select(".winner")[:2], page.select(".scores"), strict=False):
        scores = {name: Decimal(cells[0].split()[0]) for name, cells in parse_rows(table).items()}
        best, rival, gap = re.match(r"(.+?) leads (.+?) by (\S+)", sentence.text).groups()
        assert Decimal(gap) == scores[best] - scores[rival]


def test_glossary_defines_exactly_the_terms_in_use():
    mob.run(
        write_file(make_commuters().to_csv(index=False)),
        "frequency",
        top_k=5,
        out="run",
        name="mine",
    )
    page = render_report("run", "--individuals")
    for script in page("script"):
        script.extract()
    explained = {term.text for term in page.select("#terms dt")}
    headings = [heading.text for heading in page.table.select("thead th")][1:]
    assert headings == ["Acc@1", "Acc@5", "F1", "nDCG@5", "MRR"]
    rows = {name.partition(" for ")[0] for name in parse_rows(page.table)}
    assert explained == {*headings, *rows, "[low, high]", "p", "40 + 5 stays"}
    for word in "GPT", "pooled", "paper", "published", "Acc@20", "Calibration", "data's terms":
        assert word not in page.text


@pytest.mark.parametrize("limit", [None, 30])
def test_exported_figures_include_sampling_note(limit):
    target_count = len(mob.run("demo", "markov", out="all").result)
    mob.run("demo", "frequency", limit=limit, out="other")
    page = render_report("all", "other", "--figures", "figures")
    label = f"Only a sample of the split: 30 of its {target_count} targets"
    assert (label in page.header.text) == bool(limit)
    for name in "scores", "by-hour", "by-weekday", "by-history", "by-kind", "per-user":
        figure = Path(f"figures/{name}.svg").read_text()
        assert f"demo (synthetic data), test split: {limit or target_count} samples" in figure
        assert (label in figure) == ("Only a sample" in figure) == bool(limit)
    assert "Samples (relative number)" in Path("figures/by-hour.svg").read_text()
    for samples in target_count, limit or target_count:
        assert f"({samples} samples)" in Path("figures/speed.svg").read_text()


def test_runs_with_missing_data_are_scored_without_peers():
    mob.run(make_commuters(), "markov", limit=20, out="run")
    page = render_report("run", "--individuals")
    assert [*parse_rows(page.select_one(".scores"))] == ["markov"]
    assert "stand alone" in page.text
    assert "Only a sample" in page.header.text


def test_provenance_lists_explicit_history_window():
    mob.run("demo", lambda question: [question.past[-1].place], history=40, out="run")
    assert "--history 40 --context 5" in render_report("run").select_one("#made").text


def test_run_in_format_1_loads():
    assert render_report(ROOT / "tests/formats/run-1").select("#made dd")


def test_new_place_scores_are_recomputed_for_older_runs():
    mob.run("demo", "markov", out="run")
    expected = render_report("run").select(".scores")
    lines = [
        {key: value for key, value in line.items() if "earlier" not in key}
        for line in read_prediction_lines("run")
    ]
    Path("run/predictions.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert len(expected) == 3
    assert render_report("run").select(".scores") == expected


@pytest.mark.usefixtures("benchmarks")
def test_gpt35_scores_match_paper_and_mismatched_answers_are_null():
    page = render_report("gpt-3.5:geolife/top1")
    rows = parse_rows(page.select_one(".scores"))
    assert [cells[0][:4] for cells in rows.values()][:4] == ["45.1", "36.6", "33.0", "36.6"]
    assert decode_cases(page)["runs"][0]["answers"].count(None) == 23
    assert "GPT-3.5" in [term.text for term in page.select("#terms dt")]


def test_invalid_arguments_write_no_output():
    mob.run("demo", "markov", out="test")
    mob.run("demo", "markov", out="valid", split="valid")
    assert "same data" in run_cli_expecting_error("report", "test", "valid", "--out", "a.html")
    assert "is not a run" in run_cli_expecting_error("report", "nothing", "--out", "a.html")
    assert "End test/run.json in .html" in run_cli_expecting_error(
        "report", "test", "--out", "test/run.json"
    )
    assert not Path("a.html").exists()
