"""GPT-3.5's predictions as released by the LLM-Mob authors, and their published scores."""

import csv
import io
import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from llm_mob_local.data import archive
from llm_mob_local.data.bundled import BENCHMARKS
from llm_mob_local.data.dataset import Dataset
from llm_mob_local.data.questions import Question, group_by_key
from llm_mob_local.data.stays import Id
from llm_mob_local.data.targets import Target, build_questions, list_targets
from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.metrics import METRICS, Scores
from llm_mob_local.evaluation.result import Result
from llm_mob_local.evaluation.setup import Setup
from llm_mob_local.evaluation.tasks.next_place import Prediction
from llm_mob_local.methods.registry import MethodTraits
from llm_mob_local.storage.files import BUNDLED_DIRECTORY, read_yaml


class _Setting(NamedTuple):
    top_k: int
    target_time: bool


PREFIX = "gpt-3.5:"
SETTINGS = {
    "top1": _Setting(top_k=1, target_time=True),
    "top10": _Setting(top_k=10, target_time=True),
    "top10_wot": _Setting(top_k=10, target_time=False),
}
_FAILED_CALL_PLACE = -100  # what the released files hold where an API call failed


def parse_reference(reference: str) -> tuple[str, str]:
    """Split a reference such as `gpt-3.5:geolife/top1` into the dataset name and the setting."""
    dataset_name, _, setting = reference.removeprefix(PREFIX).partition("/")
    if dataset_name not in BENCHMARKS or setting not in SETTINGS:
        raise UserError(
            f"There is no {reference}. Write {PREFIX}DATASET/SETTING, with DATASET one of "
            f"{', '.join(BENCHMARKS)} and SETTING one of {', '.join(SETTINGS)}."
        )
    return dataset_name, setting


def list_released_settings(dataset_name: str) -> list[str]:
    """Return the settings whose predictions are in the authors' archive."""
    directories = archive.load_manifest().directories
    return [setting for setting in SETTINGS if f"results/{dataset_name}/{setting}" in directories]


def get_unreleased_scores(setup: Setup) -> dict[str, Scores]:
    """Return the published test scores of the settings whose predictions were never released."""
    if setup.split != "test":
        return {}
    rows = read_published_rows(setup.dataset)
    return {
        f"GPT-3.5 {setting}": rows[setting]
        for setting in SETTINGS
        if setting in rows and setting not in list_released_settings(setup.dataset)
    }


def get_nearest_setting(setup: Setup) -> str:
    if not setup.target_time:
        return "top10_wot"
    return "top1" if setup.top_k == 1 else "top10"


def describe_advantages(labeled_results: Iterable[tuple[str, Result]]) -> list[str]:
    """Return notes on the results that, unlike GPT-3.5, were trained or saw all earlier stays."""
    labeled_results = list(labeled_results)
    notes = []
    if labels := [label for label, result in labeled_results if result.traits.trained]:
        verb = "were" if len(labels) > 1 else "was"
        notes.append(f"Unlike GPT-3.5, {'; '.join(labels)} {verb} trained on mobility data.")
    if labels := [label for label, result in labeled_results if result.setup.whole_past]:
        paper_setup = Setup()
        notes.append(
            f"{'; '.join(labels)} could see all earlier stays. For a like-for-like row, run with "
            f"--history {paper_setup.history} --context {paper_setup.context}."
        )
    return notes


def load_released_results(dataset: Dataset, sample_ids: Collection[int]) -> dict[str, Result]:
    """Load the result of each released setting, restricted to the test samples `sample_ids`."""
    return {
        setting: load_released_result(dataset, setting).select_samples(sample_ids)
        for setting in list_released_settings(dataset.name)
    }


def load_released_result(dataset: Dataset, setting: str) -> Result:
    """Load the predictions of `setting`. Each user's file has a row per test target, in order."""
    files = archive.read_directory(f"results/{dataset.name}/{setting}")
    top_k, target_time = SETTINGS[setting]
    setup = Setup(dataset=dataset.name, top_k=top_k, target_time=target_time)
    targets_by_user = group_by_key(list_targets(dataset, "test"), lambda target: target.user_id)
    predictions: list[Prediction] = []
    for user_id, targets in targets_by_user.items():
        rows = csv.DictReader(io.StringIO(files[f"{user_id:02}.csv"].decode()))
        questions = build_questions(dataset, targets, setup.window)
        predictions += map(_parse_row, targets, questions, rows, strict=True)
    traits = MethodTraits(has_generated_reasons=True)
    result = Result.from_predictions(
        f"GPT-3.5 {setting}", setup, traits, dataset, lambda: predictions
    )
    return replace(result, notes=dataset.notes)


def _parse_row(target: Target, question: Question, row: dict[str, str]) -> Prediction:
    """Parse a CSV row without correcting it, so that the published scores are reproduced.

    Duplicate and nonexistent places are kept. So is `ground_truth`, although in Geolife `top1` a
    few rows record another target's.
    """
    answer = json.loads(row["prediction"])
    values = answer if isinstance(answer, list) else [answer]
    places: list[Id] = [int(value) for value in values if value != _FAILED_CALL_PLACE]
    shown_places = {stay.place for stay in question.past}
    return Prediction(
        sample_id=target.id,
        user_id=target.user_id,
        truth=int(row["ground_truth"]),
        prediction=places,
        reason=row["reason"],
        first_shown=question.past[0].place,
        unlisted=[place for place in places if place not in shown_places] or None,
        earlier_stays=target.position,
        earlier_visits=target.earlier_visits,
    )


@cache
def read_published_rows(dataset_name: str) -> dict[str, Scores]:
    """Return the paper's test scores by method or setting. Empty unless in `BENCHMARKS`."""
    rows = read_yaml(BUNDLED_DIRECTORY / "data" / "published.yaml")
    return dict(rows[dataset_name]) if dataset_name in BENCHMARKS else {}


def get_published_scores(dataset_name: str, row_name: str) -> Scores:
    """Return one of the paper's rows, with None for the metrics that it does not report."""
    row = read_published_rows(dataset_name)[row_name]
    return dict.fromkeys(METRICS) | row | {"published_only": True}
