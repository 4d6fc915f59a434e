"""The `repr` and the notebook HTML of comparisons and studies."""

from bs4 import BeautifulSoup

import llm_mob_local as mob

MARKUP = "<img src=x onerror=alert(1)> & co"


def test_comparison_has_short_repr_and_escaped_html():
    mob.run("demo", "markov", limit=40, name=MARKUP, out="first")
    mob.run("demo", "frequency", limit=40, out="second")
    comparison = mob.compare(["first", "second"])
    assert repr(comparison).startswith("<ComparisonTables: 2 runs on demo")
    assert len(repr(comparison)) < 100

    page = BeautifulSoup(comparison._repr_html_(), "html.parser")
    assert not page("img")
    name, accuracy, *_ = (cell.text.strip() for cell in page.table.tbody.tr("td"))
    assert name == MARKUP
    assert accuracy in comparison.text()
    assert page("h4")[1].text == f"Paired differences from {MARKUP}"


def test_study_has_short_repr_and_html_tables():
    study = mob.study("table", "demo", method=["markov", "frequency"], limit=40)
    assert repr(study) == "<Study 'table' on demo>"
    page = BeautifulSoup(study._repr_html_(), "html.parser")
    assert [row.td.text.strip() for row in page.tbody("tr")] == [
        row.label for row in study.tables[0].rows
    ]
