"""What the runner and the evaluator need to know of each task."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.splits import Task
from llm_mob_local.data.targets import Target
from llm_mob_local.evaluation.tasks.days import DayPrediction, tabulate_day_scores
from llm_mob_local.evaluation.tasks.next_place import Prediction, tabulate_predictions
from llm_mob_local.evaluation.tasks.start_time import StartPrediction, tabulate_start_errors
from llm_mob_local.methods.registry import MethodTraits

type AnyPrediction = Prediction | StartPrediction | DayPrediction

PREDICTION_TYPES: dict[Task, type[AnyPrediction]] = {
    "next-place": Prediction,
    "start-time": StartPrediction,
    "days": DayPrediction,
}


def build_prediction(dataset: Dataset, target: Target, answer: Any) -> AnyPrediction:
    """Add the truth of `target` to a method's `answer`."""
    match dataset.task:
        case "next-place":
            return Prediction.from_answer(target, answer)
        case "start-time":
            return StartPrediction.from_target(dataset, target, answer)
        case "days":
            return DayPrediction.from_target(dataset, target, answer)


def tabulate_samples(task: Task, predictions: Iterable[Any], traits: MethodTraits) -> pd.DataFrame:
    """Reduce `predictions` to the columns that scoring needs, with a row per sorted sample ID."""
    match task:
        case "next-place":
            return tabulate_predictions(predictions, traits.has_generated_reasons)
        case "start-time":
            rows = tabulate_start_errors(predictions)
        case "days":
            rows = tabulate_day_scores(predictions)
    return rows.drop_duplicates("id").sort_values("id", ignore_index=True)
