"""Say on a predictor's page how it was made, without local paths."""

from pathlib import Path
from typing import NamedTuple

from llm_mob_local.console.text import format_count
from llm_mob_local.importing.stays import Stays
from llm_mob_local.methods.registry import AnyMethod
from llm_mob_local.reporting.paths import strip_directories


class Provenance(NamedTuple):
    headline: str
    method: str
    data: str


def describe_provenance(method: AnyMethod, stays: Stays) -> Provenance:
    file_name = Path(stays.name).name
    method_sentences = [f"{method.label}.", method.summary]
    if method.language_model:
        model_name = strip_directories(method.language_model.model.record.source)
        method_sentences.append(f"The language model is {model_name}.")
    if method.new_only:
        method_sentences.append("It lists only places that are new to the user.")
    table = stays.table
    first, last = table["started_at"].agg(["min", "max"])
    return Provenance(
        headline=f"Predicted by the method {method.label} from {file_name}.",
        method=" ".join(method_sentences),
        data=f"{file_name}: {format_count(len(table), 'stay')} of "
        f"{format_count(table['user_id'].nunique(), 'user')} at "
        f"{format_count(table['location_id'].nunique(), 'place')}, "
        f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}.",
    )
