"""A result's scores with those of GPT-3.5, the baselines and the bounds, on the same samples."""

from dataclasses import dataclass, field

import msgspec
import numpy as np
import pandas as pd

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.evaluation import gpt35
from llm_mob_local.evaluation.baselines import BASELINES, BaselineEvaluator
from llm_mob_local.evaluation.breakdowns import compute_accuracy_by_group, group_by_past_length
from llm_mob_local.evaluation.comparison import find_conflicting_samples
from llm_mob_local.evaluation.metrics import Scores, build_scores_frame, compute_scores
from llm_mob_local.evaluation.published import get_benchmark_scores
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.task_baselines import run_task_baselines
from llm_mob_local.methods.tallies import Tallies


@dataclass
class Scoreboard:
    """The contents of the tables that `run` and `evaluate` print."""

    result: Result
    rows: list[tuple[str, Scores]]
    """Each row's name and scores, starting with those of `result`."""
    notes: list[str]
    published: dict[str, Scores] = field(default_factory=dict)
    """Published scores on the whole test split, for which no predictions are available."""
    accuracy_by_past_length: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By number of earlier stays: the sample count, then Acc@1 of each row with predictions."""
    ungrounded_shares: dict[str, float] = field(default_factory=dict)
    """By model: the share of its reasons that name a place absent from the prompt."""
    gain_over_tallies: Scores | None = None
    """For a generative method: the paired differences from the `tallies` baseline."""
    differences: list[tuple[str, Scores]] = field(default_factory=list)
    """For start times and days: each baseline's name, and the paired differences from it."""

    @property
    def scores(self) -> pd.DataFrame:
        """One row for the run and for each baseline. `result.scores()` has the intervals."""
        return build_scores_frame(self.rows)

    @property
    def predictions(self) -> pd.DataFrame:
        """One row per sample, with the fields of `predictions.jsonl`."""
        return pd.DataFrame(map(msgspec.to_builtins, self.result.predictions))


def build_scoreboard(result: Result, dataset: Dataset | None) -> Scoreboard:
    """Score `result`, and unless `dataset` is None, the baselines on the same samples."""
    board = Scoreboard(
        result,
        rows=[(result.name, result.scores())],
        notes=list(result.notes),
        published=get_benchmark_scores(result.benchmark),
    )
    if dataset is None:
        board.notes.append(
            f"{result.setup.dataset} cannot be opened as it was, so the run stands alone."
        )
        return board

    if result.has_rankings:
        _add_ranking_peers(board, dataset)
    else:
        _add_task_baselines(board, dataset)
    return board


def _add_task_baselines(board: Scoreboard, dataset: Dataset) -> None:
    result = board.result
    baselines = [
        baseline
        for baseline in run_task_baselines(result, dataset)
        if not baseline.is_duplicate_of(result)
    ]
    board.rows += [(baseline.name, baseline.scores()) for baseline in baselines]
    board.differences = [
        (baseline.name, compute_scores(result.outcomes, (), baseline.outcomes))
        for baseline in baselines
    ]


def _add_ranking_peers(board: Scoreboard, dataset: Dataset) -> None:
    result = board.result
    peers = BaselineEvaluator(result, dataset, result.setup)
    peer_results = (
        _load_gpt35_results(board, dataset) if gpt35.list_released_settings(dataset.name) else []
    )
    if result.traits.has_generated_reasons:
        board.ungrounded_shares = {
            model_result.name: peers.compute_ungrounded_fraction(model_result)
            for model_result in [*peer_results, result]
        }
    if result.traits.generative:
        tallies_result = peers.run_baseline(Tallies)
        peer_results.append(tallies_result)
        board.gain_over_tallies = compute_scores(
            result.outcomes, result.unknown_places, tallies_result.outcomes
        )
    peer_results += map(peers.run_baseline, BASELINES)
    bound_rows, bound_notes = peers.score_bounds([result], peer_results)
    distinct_peers = [peer for peer in peer_results if not peer.is_duplicate_of(result)]
    board.rows += [(peer.name, peer.scores()) for peer in distinct_peers]
    board.rows += bound_rows
    board.notes += bound_notes
    board.accuracy_by_past_length = _compute_accuracy_by_past_length([result, *distinct_peers])


def _compute_accuracy_by_past_length(results: list[Result]) -> pd.DataFrame:
    masks = group_by_past_length(results)
    group_indices = np.argmax(list(masks.values()), axis=0)
    return compute_accuracy_by_group(
        pd.Categorical.from_codes(group_indices, pd.Index(masks)), results
    )


def _load_gpt35_results(board: Scoreboard, dataset: Dataset) -> list[Result]:
    """Return GPT-3.5's answers in the setting closest to the run's, and add notes to `board`.

    If those were not released, return every released setting, and set `board.published`.
    """
    result = board.result
    if result.setup.split != "test":
        board.notes.append("GPT-3.5 answered the test split only.")
        return []
    settings = [gpt35.get_nearest_setting(result.setup)]
    if settings[0] not in gpt35.list_released_settings(dataset.name):
        board.published = gpt35.get_unreleased_scores(result.setup)
        settings = gpt35.list_released_settings(dataset.name)
    gpt35_results = [
        gpt35.load_released_result(dataset, setting).select_samples(result.sample_ids)
        for setting in settings
    ]
    for answers in gpt35_results:
        if disputed_ids := find_conflicting_samples([result, answers], answers.sample_ids):
            board.notes.append(
                f"{len(disputed_ids)} rows of {answers.name} record another target's truth. They "
                "are scored against it, as in the paper; `compare` leaves them out."
            )
    paper_setup = gpt35_results[0].setup
    board.notes.append(
        f"GPT-3.5 saw {paper_setup.history} + {paper_setup.context} stays and gave 1 place (top1) "
        "or 10; in top10_wot it did not know the target's time."
    )
    board.notes += gpt35.describe_advantages([(result.name, result)])
    return gpt35_results
