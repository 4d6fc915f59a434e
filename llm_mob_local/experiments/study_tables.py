"""Tabulating a study's runs on one dataset, with GPT-3.5's and the published scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.baselines import BaselineEvaluator
from llm_mob_local.evaluation.comparison import Comparison, add_differences, mark_leaders
from llm_mob_local.evaluation.metrics import METRICS, Scores, average_scores
from llm_mob_local.evaluation.result import Result, collect_notes
from llm_mob_local.experiments.run_directory import RunRecord
from llm_mob_local.experiments.study_designs import PAPER_SETTINGS, StudyName, Variant
from llm_mob_local.experiments.table_rows import (
    DatasetTable,
    TableRow,
    compute_cost,
    get_run_config,
)
from llm_mob_local.methods.frequency import Frequency

_GPT35_NAME = "GPT-3.5"


class VariantRun(NamedTuple):
    """A variant with its `result`, or with the `error` that stopped it."""

    variant: Variant
    method_label: str = ""
    """Replaces an empty `variant.label`."""
    result: Result | None = None
    record: RunRecord | None = None
    error: str = ""


def build_study_table(
    name: StudyName, runs: Sequence[VariantRun], dataset: Dataset
) -> DatasetTable:
    """Raise `UserError` if all `runs` failed."""
    results = [run.result for run in runs if run.result]
    if not results:
        raise UserError(f"Every run on {dataset.name} failed. The first error: {runs[0].error}.")
    unlimited = [run.result for run in runs if run.result and not _get_own_limit(run)]
    reference = max(unlimited or results, key=len)
    is_test_split = reference.setup.split == "test"
    published = gpt35.read_published_rows(dataset.name) if is_test_split else {}
    gpt35_runs = _build_gpt35_runs(runs, reference, dataset) if is_test_split else []

    if name == "table":
        rows = _build_rows([*runs, *gpt35_runs], published)
        pairs = [
            (row, run.result)
            for row, run in zip(rows, [*runs, *gpt35_runs], strict=True)
            if run.result
        ]
        notes = [f"{row.label} failed: {row.error}." for row in rows if row.error]
        notes += _mark_leading_rows(pairs, reference)
        if gpt35_runs:
            notes += gpt35.describe_advantages((row.label, result) for row, result in pairs)
    else:
        rows = _build_rows(runs, published)
        notes = add_differences([row.scores for row in rows], Comparison.from_results(results))
        rows = [*_insert_mean_rows([run.variant for run in runs], rows)]
        frequency = BaselineEvaluator(reference, dataset).run_baseline(Frequency)
        frequency_run = VariantRun(Variant(Frequency.name), result=frequency)
        rows += _build_rows([frequency_run, *gpt35_runs[:1]], published)
        if name == "robustness" and "gpt-4" in published:
            rows.append(TableRow("GPT-4", {}, published["gpt-4"]))
    notes += collect_notes(results)
    if published:
        notes.append(
            "Published figures are for the whole test split, and beside our language model they "
            "are GPT-3.5's. The GPT-3.5 rows score its released answers on our samples."
        )
    return DatasetTable(reference, METRICS if name == "table" else ("acc@1", "f1"), rows, notes)


def _get_own_limit(run: VariantRun) -> int | None:
    return run.variant.run_options.get("limit")


def _build_gpt35_runs(
    runs: Sequence[VariantRun], reference: Result, dataset: Dataset
) -> list[VariantRun]:
    """Return GPT-3.5's answers on the samples of `reference`, and of each run with its own limit.

    If any of the runs' settings was released, the other settings are omitted.
    """
    released = gpt35.list_released_settings(dataset.name)
    used_settings = {run.variant.setting for run in runs} & PAPER_SETTINGS.keys()
    settings = [setting for setting in released if setting in used_settings] or released
    sample_sets = {"": reference.sample_ids}
    for run in runs:
        if run.result and _get_own_limit(run) and len(run.result) != len(reference):
            sample_sets[f"limit={_get_own_limit(run)}"] = run.result.sample_ids

    answers = {setting: gpt35.load_released_result(dataset, setting) for setting in settings}
    return [
        VariantRun(
            Variant(
                _GPT35_NAME,
                published_key="" if detail else setting,
                setting=setting,
                details=(detail,) if detail else (),
            ),
            result=result.select_samples(sample_ids),
        )
        for detail, sample_ids in sample_sets.items()
        for setting, result in answers.items()
    ]


def _build_rows(runs: Sequence[VariantRun], published: Mapping[str, Scores]) -> list[TableRow]:
    rows = []
    label_counts = Counter[str]()
    for variant, method_label, result, record, error in runs:
        name = variant.label or method_label
        label = ", ".join([f"{name} {variant.setting or ''}".strip(), *variant.details])
        label_counts[label] += 1
        if label_counts[label] > 1:
            label += f" ({label_counts[label]})"
        if result is None:
            rows.append(TableRow(label, {}, error=error))
            continue
        scores = result.scores() | compute_cost(record)
        row_published = published.get(variant.published_key, {})
        rows.append(TableRow(label, scores, row_published, name, get_run_config(result, record)))
    return rows


def _mark_leading_rows(pairs: Sequence[tuple[TableRow, Result]], reference: Result) -> list[str]:
    """Apply `mark_leaders` to the rows that have the samples of `reference`. Return the notes."""
    scores, results, untested_labels = [], [], []
    for row, result in pairs:
        if result.sample_ids.equals(reference.sample_ids):
            scores.append(row.scores)
            results.append(result)
        else:
            untested_labels.append(row.label)
    notes = mark_leaders(scores, Comparison.from_results(results)) if len(results) > 1 else []
    if untested_labels:
        notes.append(f"On other samples, and so in no test: {'; '.join(untested_labels)}.")
    return notes


def _insert_mean_rows(variants: Sequence[Variant], rows: Sequence[TableRow]) -> Iterator[TableRow]:
    """Yield `rows`, with a mean row after each consecutive group that shares a `mean_label`."""
    pairs = zip(variants, rows, strict=True)
    for mean_label, group in groupby(pairs, lambda pair: pair[0].mean_label):
        members = [row for _, row in group]
        if mean_label:
            yield from (row._replace(published={}) for row in members)
            yield TableRow(
                mean_label, average_scores([row.scores for row in members]), members[0].published
            )
        else:
            yield from members
