"""`rank`: a language model reads a timeline, and its logits for the next place are the scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llm_mob_local.data.examples import Examples
from llm_mob_local.data.questions import Question, group_by_user
from llm_mob_local.errors import UserError
from llm_mob_local.llm.options import ModelOptions, ModelRequest
from llm_mob_local.methods.base import SeedSettings, WindowSettings
from llm_mob_local.methods.calibrated import CalibratedMethod
from llm_mob_local.methods.finetuning.options import ADAPTER_HELP, apply_defaults
from llm_mob_local.methods.language_model import TEMPLATE_HELP, LanguageModel
from llm_mob_local.methods.scoring_model import ScoringModel
from llm_mob_local.methods.usage import Usage
from llm_mob_local.options import option
from llm_mob_local.storage.files import compute_sha256

if TYPE_CHECKING:
    from llm_mob_local.methods.calibration import PlaceScorer
    from llm_mob_local.methods.rank.scorer import WindowEncoder

_MAX_PROBE_TOKENS = 64  # that vLLM may cache for one probe, beyond the shared prefix


class RankSettings(ModelOptions, SeedSettings, WindowSettings, frozen=True):
    adapter: Path | None = option(None, ADAPTER_HELP, "DIRECTORY")
    template: Path | None = option(None, TEMPLATE_HELP, "FILE")


class TimelineModel(ScoringModel):
    """A language model with a timeline vocabulary and an optional LoRA adapter."""

    language_model: LanguageModel

    def __init__(self, settings: RankSettings) -> None:
        from llm_mob_local.methods.finetuning.adapter import Adapter
        from llm_mob_local.methods.finetuning.loading import fetch_adapter
        from llm_mob_local.methods.rank.vocabulary import resolve_vocabulary

        if settings.adapter and settings.url:
            raise UserError("An --adapter cannot be loaded into a server: leave out --backend.")
        self._adapter = Adapter(fetch_adapter(settings.adapter)) if settings.adapter else None
        self._vocabulary = resolve_vocabulary(self._adapter, settings.template)
        model_name = self._adapter.base_model if self._adapter else settings.model
        self.settings = apply_defaults(settings, {"model": model_name})
        """`settings`, with `model` defaulting to the adapter's base model."""
        adapter_directory = self._adapter.directory if self._adapter else None
        request = ModelRequest.from_options(self.settings, "score", adapter_directory)
        self.language_model = LanguageModel(request)
        self.has_adapter = self._adapter is not None

    def compute_hashes(self) -> dict[str, str]:
        hashes = {"prompt": compute_sha256(self._vocabulary.model_dump_json().encode())}
        if self._adapter:
            hashes["adapter"] = self._adapter.hash
        return hashes

    def check_inputs(self, examples: Examples) -> list[str]:
        self._create_windows(examples)  # raises if the vocabulary does not suit the model
        if self._adapter is None:
            return []
        self._adapter.check_model(self.language_model.model.checkpoint)
        return self._adapter.check_no_leakage(examples.provenance)

    def render_prompt(self, examples: Examples, question: Question) -> str:
        ((window, _),) = self._create_windows(examples).encode([question])
        return self.language_model.model.checkpoint.tokenizer.decode(list(window.text.tokens))

    def create_scorer(
        self, questions: Sequence[Question], answer_count: int, usage: Usage
    ) -> PlaceScorer:
        from llm_mob_local.llm.memory_plan import Workload
        from llm_mob_local.methods.rank.scorer import TimelineScorer

        windows = self._create_windows(self._examples)
        max_tokens = windows.encoder.longest
        stay_count = sum(map(windows.count_input_stays, group_by_user(questions)))
        total_tokens = stay_count * max_tokens // (windows.encoder.span + 1)
        workload = Workload(answer_count, max_tokens, max_tokens, _MAX_PROBE_TOKENS, total_tokens)
        engine = self.language_model.load_engine(workload, usage)
        return TimelineScorer(windows, engine, usage.tokens)

    def _create_windows(self, examples: Examples) -> WindowEncoder:
        from llm_mob_local.methods.rank.scorer import WindowEncoder
        from llm_mob_local.methods.rank.timeline import TimelineEncoder

        checkpoint = self.language_model.model.checkpoint
        encoder = TimelineEncoder(
            self._vocabulary,
            checkpoint.tokenizer,
            checkpoint.context_length,
            examples.has_descriptions,
        )
        # Only a fine-tuned model has learned the alias that is reserved for the pooled place.
        pooled_place = examples.pooled_place if self._adapter else None
        return WindowEncoder(encoder, pooled_place, self.settings.seed)


class Rank(CalibratedMethod):
    name = "rank"
    summary = "A language model reads the user's stays, and gives each place a probability."
    Settings = RankSettings
    answer_version = 1

    def __init__(self, settings: RankSettings) -> None:
        timeline_model = TimelineModel(settings)
        super().__init__(timeline_model.settings, [timeline_model])
