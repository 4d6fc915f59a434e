"""The interface of a language model, whether it runs locally, on Ray or on a server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from llm_mob_local.llm.model_record import ModelRecord
from llm_mob_local.llm.options import ModelRequest

if TYPE_CHECKING:
    from llm_mob_local.llm.checkpoint import Checkpoint
    from llm_mob_local.llm.memory_plan import Plan, Workload
    from llm_mob_local.llm.tokenizer import Encoder


class Model(Protocol):
    record: ModelRecord
    hardware: dict[str, str]

    @property
    def tokenizer(self) -> Encoder: ...

    @property
    def checkpoint(self) -> Checkpoint: ...

    def plan_workload(self, workload: Workload) -> Plan:
        """Choose a batch size. Raise `UserError` if `workload` exceeds the context or memory."""

    def load_engine(self, plan: Plan, faster_options: Sequence[str] = ()) -> Any:
        """Return an `Engine` or a `Scorer`, according to the request's `job`.

        The weights stay loaded until `close`. `faster_options` are suggested to the user if the
        estimated run time is long.
        """

    def close(self) -> None: ...


def open_model(request: ModelRequest) -> Model:
    """Read the model's configuration and tokenizer, without loading its weights."""
    from llm_mob_local.llm.local_model import LocalModel  # these import PyTorch
    from llm_mob_local.llm.served_model import ServedModel

    url = request.options.url
    return ServedModel(request, url) if url else LocalModel(request)
