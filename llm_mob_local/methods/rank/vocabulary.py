"""Choose the timeline vocabulary: an adapter's own, that of --template, or the bundled one."""

from pathlib import Path

from pydantic import ValidationError

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.methods.finetuning.adapter import CARD_FILE, Adapter
from llm_mob_local.methods.rank.timeline import TimelineVocabulary, read_vocabulary


def resolve_vocabulary(adapter: Adapter | None, template: Path | None) -> TimelineVocabulary:
    if adapter is None:
        return read_vocabulary(template)
    adapter.check_method("rank")
    if template:
        raise UserError("An adapter carries its own vocabulary: leave out --template.")
    try:
        return TimelineVocabulary.model_validate(adapter.card.wording)
    except ValidationError as error:
        raise UserError(
            f"{adapter.directory / CARD_FILE} is damaged ({summarize_error(error)}). "
            "Restore it from a copy."
        ) from error
