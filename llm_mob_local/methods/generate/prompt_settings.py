"""The options that determine the text of a prompt."""

import re
from pathlib import Path
from typing import Self

from pydantic import PositiveInt, field_validator, model_validator

from llm_mob_local.methods.base import SeedSettings, WindowSettings
from llm_mob_local.methods.language_model import TEMPLATE_HELP
from llm_mob_local.options import option


class PromptSettings(SeedSettings, WindowSettings, frozen=True):
    template: Path | str | None = option(None, TEMPLATE_HELP, "FILE")
    """After validation, a string is the template's source, and never a file name."""
    candidates: PositiveInt | None = option(
        None, "Also offer the model so many places that `habit` selects, including new ones."
    )
    guidance: bool = option(True, "Tell the model what to weigh.")
    reason: bool = option(True, "Ask the model for a reason.")
    reason_first: bool = option(False, "Have the reason written before the list.")

    @field_validator("template")
    @classmethod
    def _parse_template(cls, template: Path | str | None) -> Path | str | None:
        if not isinstance(template, str):
            return template
        if not re.search(r"\{\{|\{%|\n", template):
            return Path(template)
        # A run's copy of the source is read back as a text file, and must have the same hash.
        return re.sub(r"\r\n?", "\n", template.removeprefix("\ufeff"))

    @model_validator(mode="after")
    def _check_reason_options(self) -> Self:
        if self.reason_first and not self.reason:
            raise ValueError("--reason-first and --no-reason rule each other out: give one")
        return self
