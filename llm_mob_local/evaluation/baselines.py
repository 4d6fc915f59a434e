"""Reference rows on a result's samples: the plain baselines, chance and the ceiling."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, Window
from llm_mob_local.data.splits import TRAJECTORY_RULES
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import Target, build_questions, build_target_table, to_targets
from llm_mob_local.evaluation.counting import count_visited_places
from llm_mob_local.evaluation.metrics import (
    Outcomes,
    Scores,
    compute_bound_outcomes,
    compute_scores,
)
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.next_place import Prediction
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.counting import EncodedTargets
from llm_mob_local.methods.frequency import Frequency
from llm_mob_local.methods.generate.answer import find_named_places
from llm_mob_local.methods.last_place import LastPlace
from llm_mob_local.methods.markov import Markov
from llm_mob_local.methods.registry import MethodTraits

BASELINES = Frequency, LastPlace, Markov


class BaselineEvaluator:
    """Scores baselines and bounds on the samples of `result`."""

    def __init__(self, result: Result, dataset: Dataset, setup: Setup | None = None) -> None:
        """`setup` sets the baselines' window and `top_k`. The default is the paper's setting."""
        if setup is None:
            setup = Setup(split=result.setup.split, top_k=max(Setup().top_k, result.setup.top_k))
        self._dataset = dataset
        self._setup = setup
        table = build_target_table(dataset, result.setup.split)
        self._target_table = table[table["id"].isin(result.sample_ids)].sort_values("id")
        self._encoded = EncodedTargets(dataset, self._target_table)
        self._rows = result.rows[["id", "user"]].assign(
            truth=self._encoded.decode_places(self._encoded.truths),
            earlier_stays=self._target_table["position"].to_numpy(),
            earlier_visits=self._target_table["earlier_visits"].to_numpy(),
        )

    @cached_property
    def targets(self) -> list[Target]:
        return to_targets(self._target_table)

    def run_baseline(self, method_type: type[BaseMethod]) -> Result:
        """Return the method's result. With a vectorized path, full predictions are made lazily."""
        setup = self._setup.model_copy(update={"whole_past": False})

        def generate_predictions() -> Iterator[Prediction]:
            settings = setup.model_dump(include={*method_type.Settings.model_fields})
            method = method_type(method_type.Settings(**settings))
            method.fit(Examples(self._dataset, setup.split))
            targets_by_id = {target.id: target for target in self.targets}
            for answer in method.predict(self._build_questions(method.window)):
                yield Prediction.from_answer(targets_by_id[answer.question_id], answer)

        traits = MethodTraits.from_config({"method": method_type.name})
        rows = self._rank_vectorized(method_type)
        return Result.from_predictions(
            method_type.name, setup, traits, self._dataset, generate_predictions, rows
        )

    def score_bounds(
        self, runs: Sequence[Result], baselines: Sequence[Result]
    ) -> tuple[list[tuple[str, Scores]], list[str]]:
        """Return the chance and ceiling rows of `runs[0]`, any further ceiling rows, and notes.

        Each other run with different candidate places gets a ceiling. One of `baselines` does only
        if it also exceeds the first ceiling.
        """
        first = runs[0]
        chance, ceiling = self._compute_bounds(first)
        rows = [("chance", chance), ("ceiling", ceiling)]
        notes = [
            f"frequency and last-place see {self._setup.history} + {self._setup.context} stays.",
            f"Chance and ceiling put the places that {first.name} may name in random order and in "
            f"the best order: those of {_describe_candidates(first)}.",
        ]
        covered = {_describe_candidates(first)}
        above_ceiling = [
            result
            for result in baselines
            if _describe_candidates(result) not in covered
            and _exceeds_ceiling(result.rank_outcomes, ceiling, first.unknown_places)
        ]
        for result in [*runs, *above_ceiling]:
            description = _describe_candidates(result)
            if description not in covered:
                covered.add(description)
                _, ceiling = self._compute_bounds(result)
                rows.append((f"ceiling for {result.name}", ceiling))
                notes.append(f"{result.name} may name the places of {description}.")
        return [
            (name, compute_scores(outcomes, first.unknown_places)) for name, outcomes in rows
        ], notes

    def compute_ungrounded_fraction(self, result: Result) -> float:
        """Return the fraction of reasons that name a place that their prompt does not show."""
        if result.traits.candidates == "prompt":
            shown = self._read_candidates(result)
        else:
            questions = self._build_questions(result.setup.window)
            shown = [question.past.list_places() for question in questions]
        is_ungrounded = [
            not find_named_places(reason) <= {*places}
            for places, reason in zip(shown, result.rows["reason"], strict=True)
        ]
        return float(np.mean(is_ungrounded))

    def _read_candidates(self, result: Result) -> list[list[Id]]:
        """Return the stored `candidates` of each sample, in the order of `_rows`."""
        by_id = {prediction.sample_id: prediction.candidates for prediction in result.predictions}
        return [by_id[sample_id] or [] for sample_id in self._rows["id"]]

    def _build_questions(self, window: Window) -> list[Question]:
        return build_questions(self._dataset, self.targets, window, self._setup.target_time)

    def _rank_vectorized(self, method_type: type[BaseMethod]) -> pd.DataFrame | None:
        """Return the `Result.rows` of the method, or None if it has no vectorized path."""
        ranking = method_type.rank_targets(self._encoded, self._setup.window)
        if ranking is None:
            return None
        ranks, first_place_codes = ranking
        return self._rows.assign(
            rank=np.where(ranks <= self._setup.top_k, ranks, 0),
            first=self._encoded.decode_places(first_place_codes),
        )

    def _compute_bounds(self, result: Result) -> tuple[Outcomes, Outcomes]:
        """Return the chance and ceiling outcomes for the candidate places of `result`."""
        if result.setup.past != self._dataset.past:
            dataset = replace(self._dataset, past=result.setup.past)
            return BaselineEvaluator(result, dataset, self._setup)._compute_bounds(result)
        if result.traits.candidates == "window":
            window_ranks = self._encoded.rank_in_windows(result.setup.window)
            is_candidate = window_ranks.last_place.rank > 0
            candidate_counts = window_ranks.place_counts
        elif result.traits.candidates == "prompt":
            candidates = self._read_candidates(result)
            pairs = zip(self._rows["truth"], candidates, strict=True)
            is_candidate = np.array([truth in places for truth, places in pairs])
            candidate_counts = np.array([len(places) for places in candidates])
        else:
            is_fit_row = self._dataset.select_fit_rows(result.setup.split).to_numpy()
            is_known_row = is_fit_row & (result.traits.candidates == "everyone")
            is_candidate, candidate_counts = count_visited_places(self._encoded, is_known_row)
        return compute_bound_outcomes(self._rows, is_candidate, candidate_counts, self._setup.top_k)


def _describe_candidates(result: Result) -> str:
    """Return a phrase for the stays whose places `result` may predict."""
    setup = result.setup
    is_restricted = setup.past == "training"
    user_stays = "training stays and trajectory" if is_restricted else "earlier stays"
    match result.traits.candidates:
        case "window":
            suffix = f", out of their {user_stays}" if is_restricted else ""
            return f"the {setup.history} + {setup.context} stays shown{suffix}"
        case "prompt":
            return f"the stays and the candidates that {result.name} was shown"
        case "past":
            return f"all of the user's {user_stays}"
        case "everyone":
            fit_stays = "training stays" if setup.targets in TRAJECTORY_RULES else "earlier splits"
            return f"the user's {user_stays} and everyone's {fit_stays}"


def _exceeds_ceiling(outcomes: Outcomes, ceiling: Outcomes, unknown_places: Collection[Id]) -> bool:
    """Return whether `outcomes` has more hits than `ceiling`, on all targets or in any scope."""
    extra_hits = np.sign(outcomes.ranks[0]) - ceiling.ranks[0]
    masks = ceiling.get_scope_masks(unknown_places).values()
    return extra_hits.sum() > 0 or any(extra_hits[mask].sum() > 0 for mask in masks)
