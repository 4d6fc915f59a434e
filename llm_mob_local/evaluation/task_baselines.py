"""Run the counting baselines of start times or of days on a result's samples."""

from collections.abc import Iterator

from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import WHOLE_PAST
from llm_mob_local.data.targets import build_questions, list_targets
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.tasks.registry import build_prediction
from llm_mob_local.methods.registry import MethodTraits, create_task_baselines


def run_task_baselines(result: Result, dataset: Dataset) -> Iterator[Result]:
    targets = {
        target.id: target
        for target in list_targets(dataset, result.setup.split)
        if target.id in result.sample_ids
    }
    questions = build_questions(dataset, targets.values(), WHOLE_PAST)
    for method in create_task_baselines(dataset.task):
        predictions = [
            build_prediction(dataset, targets[answer.question_id], answer)
            for answer in method.predict(questions)
        ]
        yield Result.from_predictions(
            method.label, result.setup, MethodTraits(), dataset, predictions.copy
        )
