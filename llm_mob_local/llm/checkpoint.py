"""A model's files. The weights are downloaded last, so that configuration errors surface early."""

import hashlib
import json
import math
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.catalog import ModelSpec
from llm_mob_local.llm.hub import download_snapshot
from llm_mob_local.llm.tokenizer import Tokenizer

# These patterns exclude executable content: Python files and pickled weights.
_METADATA_PATTERNS = ["*.json", "*.jinja", "merges.txt", "vocab.txt", "*.model"]
_WEIGHT_PATTERNS = ["model*.safetensors"]

_LLAMA_LIKE_TYPES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_MIN_SLIDING_WINDOW = 4096  # tokens: well above the length of the paper's prompts


class Checkpoint:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.is_local = Path(spec.source).is_absolute()
        self.directory = self._fetch_files(_METADATA_PATTERNS, spec.revision)
        if not (self.directory / "config.json").is_file():
            raise UserError(
                f"{spec.source} has no config.json. --model must be in transformers' format."
            )
        import torch  # slow to import, so deferred until the model is known to exist
        from transformers import AutoConfig, AutoModelForCausalLM

        try:
            self.config: Any = AutoConfig.from_pretrained(self.directory, trust_remote_code=False)
            self.tokenizer = Tokenizer(self.directory)
            with torch.device("meta"):
                self.meta_model: Any = AutoModelForCausalLM.from_config(
                    self.config, trust_remote_code=False
                )
                """The transformers model on the meta device: it has shapes but no weights."""
        except Exception as error:  # transformers raises many types for unreadable files
            raise UserError(
                f"Cannot open the model in {self.directory} ({summarize_error(error)}). If its "
                "files are damaged, download them again. Models that need custom code are not run."
            ) from error
        self.parameter_count: int = self.meta_model.num_parameters()

    @property
    def is_llama_like(self) -> bool:
        """Whether `llama.py` supports it: Llama's layers, with full causal attention."""
        return (
            self.config.model_type in _LLAMA_LIKE_TYPES
            and self.config.hidden_act == "silu"
            and self._sliding_window >= _MIN_SLIDING_WINDOW
        )

    @property
    def cache_shape(self) -> tuple[int, int, int]:
        """The layer count, the key-value head count and the head dimension."""
        config = self.config.get_text_config()
        head_count = getattr(config, "num_attention_heads", 1)  # a state-space model has none
        return (
            config.num_hidden_layers,
            getattr(config, "num_key_value_heads", None) or head_count,
            getattr(config, "head_dim", None) or config.hidden_size // head_count,
        )

    @property
    def vocabulary_size(self) -> int:
        """The number of logits per token, which may exceed the tokenizer's size."""
        return len(self.meta_model.get_output_embeddings().weight)

    @property
    def max_positions(self) -> float:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None) or math.inf

    @property
    def context_length(self) -> float:
        """The torch engine's token limit. `llama.py` does not implement a sliding window."""
        return (
            min(self.max_positions, self._sliding_window)
            if self.is_llama_like
            else self.max_positions
        )

    @property
    def _sliding_window(self) -> float:
        return getattr(self.config, "sliding_window", None) or math.inf

    @property
    def quantization(self) -> dict[str, Any]:
        return getattr(self.config, "quantization_config", None) or {}

    @cached_property
    def revision(self) -> str:
        """The Hub commit, or for a local directory a SHA-256 hash of the model's files."""
        if not self.is_local:
            return self.directory.name
        hashes = {}
        patterns = _METADATA_PATTERNS + _WEIGHT_PATTERNS
        for path in sorted(chain.from_iterable(map(self.directory.glob, patterns))):
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of each tensor's first row, which is equal for all copies of the weights."""
        rows = {}
        for path in self.fetch_weight_files():
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (it is not a dict)
                    if (tensor := file.get_slice(name)).get_shape():
                        rows[name] = tensor[:1].float().numpy().tobytes()
        return hashlib.sha256(b"".join(rows[name] for name in sorted(rows))).hexdigest()

    def fetch_weight_files(self) -> list[Path]:
        return sorted(self.fetch_weights().glob(*_WEIGHT_PATTERNS))

    def fetch_weights(self) -> Path:
        """Download any missing weight files, validate them and return their directory."""
        directory = self._fetch_files(_WEIGHT_PATTERNS, self.directory.name)
        if not any(directory.glob(*_WEIGHT_PATTERNS)):
            raise UserError(
                f"{self.spec.source} has no model.safetensors. Pickled weights can run code, so "
                "they are not loaded: use a copy of the model in the safetensors format."
            )
        for path in directory.glob(*_WEIGHT_PATTERNS):
            try:
                safe_open(path, "numpy")
            except SafetensorError as error:
                raise UserError(
                    f"{path} is damaged ({summarize_error(error)}). Delete it and download it "
                    "again."
                ) from error
        return directory

    def _fetch_files(self, patterns: list[str], revision: str | None) -> Path:
        if self.is_local:
            return Path(self.spec.source)
        return download_snapshot(
            self.spec, revision, patterns, log_download=patterns is _WEIGHT_PATTERNS
        )
