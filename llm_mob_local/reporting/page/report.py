"""Assemble and write the HTML report."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from llm_mob_local.data.targets import sample_targets
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.baselines import BaselineEvaluator
from llm_mob_local.experiments.references import Reference
from llm_mob_local.methods.frequency import Frequency
from llm_mob_local.reporting import tables
from llm_mob_local.reporting.figures import (
    add_title,
    get_figure_format,
    plot_accuracies,
    render_figure,
    write_figure,
)
from llm_mob_local.reporting.maps.basemap import build_map_resources
from llm_mob_local.reporting.page import charts, glossary
from llm_mob_local.reporting.page.cases import MAX_CASES, serialize_cases
from llm_mob_local.reporting.page.charts import Chart
from llm_mob_local.reporting.page.compared_runs import ComparedRuns, load_compared_runs
from llm_mob_local.reporting.page.provenance import format_provenance
from llm_mob_local.reporting.page.scores import build_scores_section
from llm_mob_local.reporting.templates import render_template
from llm_mob_local.storage.outputs import check_output, write_output

_ASSET_DIRECTORY = Path(__file__).parent / "assets"
_SCRIPT_NAMES = (
    *("elements", "basemap", "map", "selection"),
    *("timeline", "case_map", "case", "filters", "browser"),
)


def write_report(
    references: Sequence[Reference],
    out: Path,
    individuals: bool | None,
    figures: Path | None,
    figure_format: str,
) -> None:
    """Write the report on the runs in `references` to `out`.

    `individuals` includes per-user data; None means True, except for imported data. If `figures`
    is a directory, each chart is also exported there in `figure_format`.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is one HTML file. End {out} in .html.")
    get_figure_format(Path(f"figure.{figure_format}"))
    check_output(out)
    compared = load_compared_runs(references)
    if individuals is None:
        individuals = compared.dataset is not None and not compared.dataset.is_imported
    page, all_charts = _render_report(compared, individuals)
    exports = {}
    if figures:
        exports = {figures / f"{chart.name}.{figure_format}": chart.figure for chart in all_charts}
    for path in exports:
        check_output(path)
    write_output(out, page.encode())
    for path, figure in exports.items():
        write_figure(figure, path)


def _render_report(compared: ComparedRuns, individuals: bool) -> tuple[str, list[Chart]]:
    """Return the HTML and the charts that it embeds."""
    title = tables.format_title(compared.runs[0], anonymous=True)
    scores = build_scores_section(compared)
    overview = Chart("scores", "Acc@1", "", plot_accuracies(scores.rows[: len(compared.results)]))
    breakdowns = list(charts.build_breakdown_charts(compared, individuals))
    calibration = list(charts.build_calibration_charts(compared))
    # The speed chart gets no title, as each speed is measured on all of its run's samples.
    for chart in overview, *breakdowns, *calibration:
        add_title(chart.figure, [title, compared.sampling_note])
    diagnostics = [*calibration, *charts.build_speed_charts(compared)]
    cases = _build_cases_section(compared) if individuals else None
    map_resources = cases["map_resources"] if cases else None
    page = render_template(
        _ASSET_DIRECTORY,
        "page",
        _SCRIPT_NAMES,
        map_resources.script if map_resources else "",
        title=title,
        compared=compared,
        scores=scores,
        overview=overview,
        breakdowns=breakdowns,
        diagnostics=diagnostics,
        plots_all_runs=compared.runs[-1].name in charts.get_line_styles(compared),
        cases=cases,
        map_resources=map_resources,
        provenance={name: format_provenance(record) for name, record in compared.records.items()},
        to_data_url=_to_data_url,
        tables=tables,
        glossary=glossary,
    )
    return page, [overview, *breakdowns, *diagnostics]


def _build_cases_section(compared: ComparedRuns) -> dict[str, Any] | None:
    """Return the template context of the case browser, or None if the data is unavailable."""
    dataset = compared.dataset
    if dataset is None or compared.peers is None:
        return None
    samples = sample_targets(compared.peers.targets, MAX_CASES)
    sample_ids = [sample.id for sample in samples]
    results = [
        result.select_samples(sample_ids) for result in compared.runs + compared.gpt35_results
    ]
    frequency = BaselineEvaluator(results[0], dataset).run_baseline(
        Frequency
    )  # predicts only these samples
    results += [replace(frequency, name=baseline.name) for baseline in compared.frequency_baselines]
    stays = dataset.stays[dataset.stays["user_id"].isin({sample.user_id for sample in samples})]
    return {
        "map_resources": build_map_resources(stays, in_degrees=dataset.is_imported),
        "payload": serialize_cases(dataset, samples, results),
        "truncated_count": MAX_CASES if len(compared.runs[0]) > MAX_CASES else None,
        "offset_hours": dataset.local_offset_minutes // 60,
        "place_kinds": glossary.explain_place_kinds(dataset),
        "is_synthetic": compared.runs[0].synthetic,
        "is_imported": dataset.is_imported,
    }


def _to_data_url(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{b64encode(render_figure(chart.figure, 'svg')).decode()}"
