"""Build the report's score tables, their notes, and a sentence on each table's winner."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llm_mob_local.console.text import format_count
from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.comparison import Comparison, mark_leaders
from llm_mob_local.evaluation.metrics import Scores
from llm_mob_local.evaluation.published import get_benchmark_scores
from llm_mob_local.evaluation.result import collect_notes
from llm_mob_local.evaluation.significance import SIGNIFICANCE_LEVEL, Leaderboard
from llm_mob_local.experiments.table_rows import TableRow
from llm_mob_local.reporting.diagnostics import select_columns
from llm_mob_local.reporting.page.compared_runs import ComparedRuns
from llm_mob_local.reporting.page.glossary import SCOPE_DEFINITIONS, explain_pooled_place
from llm_mob_local.reporting.tables import (
    PUBLISHED_HEADING,
    SCOPE_TITLES,
    ScoreRows,
    format_p_value,
    format_score,
    group_rows_by_scope,
    select_metric_headings,
    split_by_scope,
)

MIN_RELIABLE_USER_COUNT = 10  # below this, a significance test has little power


class ScoreTable(NamedTuple):
    heading: str
    rows: ScoreRows
    explanation: str = ""
    winner: str = ""

    @property
    def metrics(self) -> list[str]:
        """The metrics that have a value in at least one row."""
        _, first_scores = next(iter(self.rows))
        return [
            metric
            for metric in select_metric_headings(first_scores)
            if any(scores.get(metric) is not None for _, scores in self.rows)
        ]


class ScoresSection(NamedTuple):
    rows: list[tuple[str, Scores]]
    """One row per result, followed by chance and the ceilings."""
    tables: list[ScoreTable]
    """One table per scope, starting with all targets."""
    published: ScoreTable
    notes: list[str]


def build_scores_section(compared: ComparedRuns) -> ScoresSection:
    rows = [(result.name, result.scores()) for result in compared.results]
    notes = collect_notes(compared.runs)
    notes += _describe_faults(compared, rows)
    winners = {}
    if len(rows) > 1:
        comparison = Comparison.from_results(compared.results)
        row_scores = [scores for _, scores in rows]
        notes += mark_leaders(row_scores, comparison)
        winners = _describe_winners_by_scope(comparison, row_scores)
    if compared.unshared_count:
        notes.append(
            f"{compared.unshared_count:,} samples are left out, as not every run has them."
        )
    if compared.dataset is None or compared.peers is None:
        notes.append("The data could not be opened as it was, so the runs stand alone.")
    else:
        peer_results = [*compared.gpt35_results, *compared.baselines]
        bound_rows, bound_notes = compared.peers.score_bounds(compared.runs, peer_results)
        rows += bound_rows
        notes += bound_notes
        if compared.dataset.pooled_place is not None:
            notes.append(
                f"{explain_pooled_place(compared.dataset)} Naming it counts as a hit, as in the "
                "paper. Known places leave it out."
            )
    if compared.gpt35_results:
        notes += gpt35.describe_advantages((run.name, run) for run in compared.runs)

    scopes = zip(split_by_scope(rows[0][1]), group_rows_by_scope(rows).items(), strict=True)
    tables = [
        ScoreTable(heading, scope_rows, SCOPE_DEFINITIONS.get(scope, ""), winners.get(scope, ""))
        for scope, (heading, scope_rows) in scopes
    ]
    first_run = compared.runs[0]
    published = {} if compared.unshared_count else get_benchmark_scores(first_run.benchmark)
    published = gpt35.get_unreleased_scores(first_run.setup) | published
    return ScoresSection(rows, tables, ScoreTable(PUBLISHED_HEADING, published.items()), notes)


def _describe_faults(compared: ComparedRuns, rows: ScoreRows) -> Iterator[str]:
    """Yield each generated row's shares of faulty answers, if any run was unconstrained."""
    records = compared.records
    table_rows = [
        TableRow(name, scores, config=records[name].config if name in records else {})
        for name, scores in rows
    ]
    columns = select_columns(table_rows, show=())
    for row in table_rows:
        if columns and columns[0].key in row.scores:
            shares = ", ".join(f"{column.heading} {column.format_cell(row)}" for column in columns)
            yield f"Faulty answers of {row.label}: {shares}."


def _describe_winners_by_scope(comparison: Comparison, rows: Sequence[Scores]) -> dict[str, str]:
    """Return a sentence for each scope that has targets, by scope title.

    The gaps come from the table's `rows`, as `comparison` omits samples with disputed truths.
    """
    names = [result.name for result in comparison.results]
    winners = {}
    for scope, outcomes in comparison.split_outcomes_by_scope().items():
        if len(outcomes[0].users):
            title = SCOPE_TITLES[scope]
            accuracies = [split_by_scope(row).get(title, {}).get("acc@1") for row in rows]
            winners[title] = describe_winner(
                names, Leaderboard.from_outcomes(outcomes, "acc@1", accuracies)
            )
    return winners


def describe_winner(names: Sequence[str], standings: Leaderboard) -> str:
    """Return one sentence on the best Acc@1, from the tests that also highlight the table."""
    means = standings.means
    p_values = standings.p_values
    best, *others = means
    # The rival is the best method that is not significantly worse, or else the runner-up.
    rival = next(
        (other for other in others if p_values[best, other] >= SIGNIFICANCE_LEVEL), others[0]
    )
    is_tie = means[best] == means[rival]
    users = format_count(standings.user_count, "user")
    has_few_users = standings.user_count < MIN_RELIABLE_USER_COUNT
    if is_tie:
        sentence = f"{names[best]} and {names[rival]} tie in Acc@1"
    else:
        gap = _format_gap(means[best], means[rival])
        sentence = f"{names[best]} leads {names[rival]} by {gap} of Acc@1"
    if standings.user_count == 1:
        return f"{sentence}, but {users} is too few to tell which is better."

    significance = _format_significance(p_values[best, rival])
    leaders = standings.leaders
    if leaders == [best]:
        caveat = f", though on only {users}" if has_few_users else ""
        return f"{sentence} ({significance}), and so wins{caveat}."
    if has_few_users:
        sentence += f" ({significance}), but {users} are too few to tell which is better"
    elif not is_tie:
        sentence += f" ({significance}), which may be luck"
    if not leaders:
        return f"{sentence}."

    non_leaders = [index for index in means if index not in leaders]
    max_p_value = max(p_values[leader, other] for leader in leaders for other in non_leaders)
    *first_names, last_name = (names[index] for index in leaders)
    subject = "both" if leaders == [best, rival] else f"{', '.join(first_names)} and {last_name}"
    min_gap = _format_gap(means[leaders[-1]], means[non_leaders[0]])
    return (
        f"{sentence}; {subject} beat every other method, by at least {min_gap} "
        f"({_format_significance(max_p_value, '≤')})."
    )


def _format_gap(higher: float, lower: float) -> str:
    """Subtract the accuracies as the table rounds them, so that a reader gets the same figure."""
    gap = float(format_score(higher, "acc@1")) - float(format_score(lower, "acc@1"))
    return f"{gap:.1f} percentage points" if gap else "under 0.1 percentage points"


def _format_significance(p_value: float, relation: str = "=") -> str:
    text = format_p_value(p_value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p {relation} {text}"
