"""Load a report's runs and their peers, restricted to the samples that the runs share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, count

from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.baselines import BASELINES, BaselineEvaluator
from llm_mob_local.evaluation.comparison import fill_past_counts, find_shared_samples
from llm_mob_local.evaluation.result import Result
from llm_mob_local.experiments.finished_run import FinishedRun
from llm_mob_local.experiments.references import (
    Reference,
    expand_seed_directories,
    open_result,
    read_record,
    reopen_dataset,
)
from llm_mob_local.experiments.run_directory import RunRecord


@dataclass(frozen=True)
class ComparedRuns:
    """The results that a report shows. Their names are unique."""

    runs: list[Result]
    records: dict[str, RunRecord]
    """By run name. GPT-3.5's stored answers, and unsaved results of `score`, have no record."""
    unshared_count: int
    """The number of samples that are excluded because some run lacks them."""
    dataset: Dataset | None = None
    """None if the data has changed or cannot be opened. The runs then have no peers."""
    peers: BaselineEvaluator | None = None
    gpt35_results: list[Result] = field(default_factory=list)
    baselines: list[Result] = field(default_factory=list)
    frequency_baselines: list[Result] = field(default_factory=list)
    """The `frequency` element of `baselines`; empty if one of the runs is that baseline."""

    @property
    def results(self) -> list[Result]:
        return [*self.runs, *self.gpt35_results, *self.baselines]

    @property
    def has_gpt35(self) -> bool:
        """Whether GPT-3.5's answers are included, as a peer or as a run."""
        return bool(self.gpt35_results) or any(
            run.traits.has_generated_reasons and run.name not in self.records for run in self.runs
        )

    @property
    def sampling_note(self) -> str:
        """A warning if the runs cover only a subset of their split, and otherwise ""."""
        sample_count = len(self.runs[0])
        if self.dataset is None:
            limits = [record.config.get("limit") for record in self.records.values()]
            is_subset = self.unshared_count or sample_count in limits
            return "Only a sample of the split" if is_subset else ""
        is_in_split = self.dataset.stays["split"] == self.runs[0].setup.split
        target_count = (self.dataset.is_target & is_in_split).sum()
        if sample_count >= target_count:
            return ""
        return f"Only a sample of the split: {sample_count:,} of its {target_count:,} targets"


def load_compared_runs(references: Sequence[Reference]) -> ComparedRuns:
    """Load the runs that `references` name, and compute their baselines."""
    if not references:
        raise UserError("A report needs a run. Give the directory that `run` wrote.")
    used_names: set[str] = set()

    def assign_unique_name(result: Result) -> Result:
        candidates = chain([result.name], (f"{result.name} ({number})" for number in count(2)))
        name = next(candidate for candidate in candidates if candidate not in used_names)
        used_names.add(name)
        return replace(result, name=name)

    load_cached_dataset = cache(load_dataset)
    results: dict[Reference, Result] = {
        reference: assign_unique_name(open_result(reference, load_cached_dataset))
        for reference in dict.fromkeys(expand_seed_directories(references))
    }
    if not all(result.has_rankings for result in results.values()):
        raise UserError("A report is for runs of --task next-place. Use `compare` for the others.")
    sample_ids, unshared_count = find_shared_samples(list(results.values()))
    if sample_ids.empty:
        raise UserError("These runs have no sample in common. Make a report of each.")
    runs: list[Result] = [result.select_samples(sample_ids) for result in results.values()]
    records = {
        result.name: record
        for reference, result in results.items()
        if (record := read_record(reference))
    }
    if isinstance(references[0], FinishedRun):
        dataset = references[0].dataset  # which may exist only in memory
    else:
        dataset = reopen_dataset(runs[0].setup, runs[0].data_hash)
    if dataset is None:
        return ComparedRuns(runs, records, unshared_count)

    def drop_duplicates(peers: Iterable[Result]) -> list[Result]:
        return [
            assign_unique_name(peer) for peer in peers if not any(map(peer.is_duplicate_of, runs))
        ]

    gpt35_results = []
    if runs[0].setup.split == "test":
        gpt35_results = drop_duplicates(gpt35.load_released_results(dataset, sample_ids).values())
    peers = BaselineEvaluator(runs[0], dataset)
    frequency_baselines, *others = (
        drop_duplicates([peers.run_baseline(method)]) for method in BASELINES
    )
    baselines = list(chain(frequency_baselines, *others))
    runs = fill_past_counts([*runs, *baselines])[: len(runs)]
    return ComparedRuns(
        runs, records, unshared_count, dataset, peers, gpt35_results, baselines, frequency_baselines
    )
