"""The language model of a method: opened on first use, and loaded for a planned workload."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from llm_mob_local.llm.model import Model, open_model
from llm_mob_local.llm.options import ModelRequest
from llm_mob_local.methods.usage import Usage

if TYPE_CHECKING:
    from llm_mob_local.llm.memory_plan import Workload

TEMPLATE_HELP = "A prompt of your own, or `evidence`; or a timeline vocabulary of your own."


class LanguageModel:
    """A lazy handle on the model that `request` describes."""

    def __init__(self, request: ModelRequest, template_source: str | None = None) -> None:
        self.request = request
        self.template_source = template_source
        """The text of the prompt template, which a run copies into its directory."""

    @cached_property
    def model(self) -> Model:
        """The opened model. A study assigns it, so that its runs share one loaded model."""
        return open_model(self.request)

    def load_engine(
        self, workload: Workload, usage: Usage, faster_options: Sequence[str] = ()
    ) -> Any:
        """Return an `Engine` or a `Scorer` planned for `workload`, and record the load in `usage`.

        `faster_options` are suggested to the user if the job will take long.
        """
        plan = self.model.plan_workload(workload)
        start_time = time.perf_counter()
        engine = self.model.load_engine(plan, [*faster_options, "--method habit"])
        usage.timing.load_s += time.perf_counter() - start_time
        usage.hardware |= self.model.hardware
        if self.request.job == "generate":
            usage.batch_size = plan.batch_size
        return engine

    def close(self) -> None:
        """Unload the weights, if the model was opened."""
        if "model" in vars(self):
            self.model.close()
