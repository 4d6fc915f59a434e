"""The hardware, tokens and time that a method used."""

import platform
from collections import Counter

from pydantic import BaseModel, Field


class Timing(BaseModel, defer_build=True):
    """Durations in seconds, summed over every start of a run."""

    load_s: float = 0.0
    fit_s: float = 0.0
    predict_s: float = 0.0
    """Includes calibration, which scores some of the run's questions in the same pass."""


class Usage(BaseModel, defer_build=True):
    """The hardware that a method ran on, with its token counts and timing."""

    network: dict[str, int] | None = None
    """The layer sizes of a deep baseline."""
    batch_size: int | None = None
    hardware: dict[str, str] = Field(
        default_factory=lambda: {"system": platform.platform(), "machine": platform.machine()}
    )
    tokens: Counter[str] = Field(default_factory=Counter)
    timing: Timing = Field(default_factory=Timing)
