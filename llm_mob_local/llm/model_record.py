"""The description of a model that is stored with a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelRecord:
    """A model's identity and runtime, with every "auto" option resolved."""

    source: str
    revision: str
    backend: str
    dtype: str
    quantization: str | None
    short_reasons: bool = False
    """The setting of `ModelSpec`, if the model generates."""
