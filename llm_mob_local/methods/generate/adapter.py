"""`generate`'s --adapter: the defaults that it supplies, and the checks before a run."""

from pathlib import Path

from llm_mob_local.data.examples import Examples
from llm_mob_local.errors import UserError
from llm_mob_local.llm.options import ModelOptions
from llm_mob_local.methods.finetuning.loading import open_adapter
from llm_mob_local.methods.finetuning.options import apply_defaults
from llm_mob_local.methods.language_model import LanguageModel


class AdapterSelection:
    """The adapter at `source`. If `source` is None, no method has any effect."""

    def __init__(self, source: Path | None) -> None:
        self._adapter = open_adapter(source) if source else None
        self.directory = self._adapter.directory if self._adapter else None
        if self._adapter:
            self._adapter.check_method("generate")

    def apply_defaults[Settings: ModelOptions](self, settings: Settings) -> Settings:
        """Return `settings` with the adapter's model, template and prompt options where unset."""
        if self._adapter is None:
            return settings
        if not (self._adapter.base_model or "model" in settings.model_fields_set):
            raise UserError(f"The adapter in {self.directory} names no base model. Give --model.")
        defaults = {"model": self._adapter.base_model} | self._adapter.get_prompt_options()
        return apply_defaults(settings, defaults)

    def compute_hashes(self) -> dict[str, str]:
        return {"adapter": self._adapter.hash} if self._adapter else {}

    def check_inputs(self, language_model: LanguageModel, examples: Examples) -> list[str]:
        """Raise for another base model, or for scored stays in training. Return any notes."""
        if self._adapter is None:
            return []
        if not language_model.request.options.url:  # a server's weights cannot be read
            self._adapter.check_model(language_model.model.checkpoint)
        return self._adapter.check_no_leakage(examples.provenance)
