"""Definitions of the report's terms, for a reader who knows neither the manual nor the paper."""

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.evaluation.breakdowns import MIN_FREQUENT_VISITS
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.methods.registry import METHODS
from llm_mob_local.reporting.page.compared_runs import ComparedRuns
from llm_mob_local.reporting.tables import ALL_METRIC_HEADINGS

SCOPE_DEFINITIONS = {
    "Known places": "Only the targets at places that the training split has.",
    "New places": "Only the targets at places that their user had never visited.",
}
_METRIC_DEFINITIONS = {
    "acc@1": "How often the first place was the true one, in percent.",
    **{
        f"acc@{k}": f"How often the true place was among the first {k}, in percent."
        for k in (5, 10, 20)
    },
    "f1": "From 0 to 1. Like Acc@1, but lower where a few places are named too often.",
    "ndcg@5": "From 0 to 1. The true place earns 1 if it is first, and less down to fifth.",
    "ndcg@10": "From 0 to 1. The true place earns 1 if it is first, and less down to tenth.",
    "mrr": "Mean reciprocal rank. The true place earns 1 if first, 1/2 if second, and so on, "
    "and 0 if it is not listed.",
}


def define_metrics(metrics: list[str]) -> dict[str, str]:
    """Return the definitions of `metrics`, by column heading."""
    return {ALL_METRIC_HEADINGS[metric]: _METRIC_DEFINITIONS[metric] for metric in metrics}


def define_rows(compared: ComparedRuns) -> dict[str, str]:
    """Return definitions for the score table's row labels. Custom methods have none."""
    methods = {name: record.config["method"] for name, record in compared.records.items()}
    for baseline in compared.baselines:
        methods[baseline.name] = baseline.name.split()[0]  # without a suffix such as "(2)"
    terms = {name: METHODS[method].summary for name, method in methods.items() if method in METHODS}
    if compared.has_gpt35:
        terms["GPT-3.5"] = (
            "The answers that the paper's authors released. It gave 1 place (top1) or 10, and in "
            "top10_wot it did not know the target's time."
        )
    if compared.peers:
        paper_setup = Setup()
        terms["chance"] = "The score of guessing at random among the places that a run may name."
        terms["ceiling"] = "The best that any list of those places could score. It is no method."
        terms[f"{paper_setup.history} + {paper_setup.context} stays"] = (
            f"The user's last {paper_setup.history} stays before the "
            f"{compared.runs[0].setup.split} split, and up to {paper_setup.context} just before "
            "the target."
        )
    return terms


def explain_pooled_place(dataset: Dataset) -> str:
    return (
        f"Place {dataset.pooled_place}, the pooled place, stands for every place that the "
        "training split lacks."
    )


def explain_place_kinds(dataset: Dataset) -> str:
    text = (
        f"The user had been to a frequent place at least {MIN_FREQUENT_VISITS} times, to a rare "
        "one less often, and to a new one never."
    )
    return text if dataset.pooled_place is None else f"{text} {explain_pooled_place(dataset)}"
