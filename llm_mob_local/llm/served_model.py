"""A model on the user's server: vLLM, llama.cpp, Ollama or any OpenAI-compatible one."""

import logging
from collections.abc import Sequence
from typing import Any

from llm_mob_local.errors import UserError
from llm_mob_local.llm.adapter import LoraAdapter
from llm_mob_local.llm.catalog import has_short_reasons
from llm_mob_local.llm.checkpoint import Checkpoint
from llm_mob_local.llm.engines.server.client import ServerClient
from llm_mob_local.llm.engines.server.llama_cpp import LlamaCppEngine
from llm_mob_local.llm.engines.server.ollama import OllamaEngine
from llm_mob_local.llm.engines.server.openai import OpenAiEngine
from llm_mob_local.llm.engines.server.text_prompts import CharacterEncoder, TextEngine
from llm_mob_local.llm.engines.server.vllm import (
    VllmServerEngine,
    find_served_adapter,
    resolve_served_model,
)
from llm_mob_local.llm.hardware import Device
from llm_mob_local.llm.memory_plan import Plan, Workload, check_context_length
from llm_mob_local.llm.model_record import ModelRecord
from llm_mob_local.llm.options import ModelRequest
from llm_mob_local.llm.runtime import Runtime
from llm_mob_local.llm.tokenizer import Encoder
from llm_mob_local.options import format_flag

log = logging.getLogger(__name__)

_SERVER_SIDE_OPTIONS = {"device", "dtype", "quantization", "tensor_parallel"}
_TEXT_ENGINES = {"llama.cpp": LlamaCppEngine, "Ollama": OllamaEngine}


class ServedModel:
    def __init__(self, request: ModelRequest, url: str) -> None:
        options = request.options
        if unsupported := [
            *options.model_dump(include=_SERVER_SIDE_OPTIONS, exclude_defaults=True)
        ]:
            raise UserError(
                f"{format_flag(unsupported[0])} is set where the server starts. Omit it here."
            )
        self._client = client = ServerClient(url)
        self._runtime = Runtime(
            backend="server",
            device=Device("server", url, total_bytes=0, free_bytes=0, dtype=""),
            dtype="its own precision",  # stored in run.json
            tensor_parallel=1,
            quantization=None,
        )
        self._checkpoint: Checkpoint | None = None
        self._engine: VllmServerEngine | TextEngine
        self.tokenizer: Encoder
        if client.server_type == "vLLM":
            served_name, spec = resolve_served_model(client, options.model)
            self._checkpoint = Checkpoint(spec)
            self.tokenizer = tokenizer = self._checkpoint.tokenizer
            if request.adapter:
                adapter = LoraAdapter(request.adapter, self._checkpoint)
                served_name = find_served_adapter(client, served_name, adapter)
            self._engine = VllmServerEngine(client, served_name, tokenizer, options.batch_size)
            source = spec.source
            revision = self._checkpoint.revision
            short_reasons = spec.short_reasons
        elif request.adapter:
            raise UserError(
                f"--adapter needs a vLLM server or no server, and {url} is {client.server_type}. "
                "To use this server, merge the adapter into the model that it serves."
            )
        else:
            engine_class = _TEXT_ENGINES.get(client.server_type, OpenAiEngine)
            engine = engine_class(client, client.find_model(options.model), options.batch_size)
            self._engine = engine
            self.tokenizer = CharacterEncoder(engine.thought_markers)
            source = engine.model
            revision = engine.revision
            short_reasons = has_short_reasons(options.model)
        short_reasons &= request.job == "generate"
        dtype = self._runtime.dtype
        self.record = ModelRecord(source, revision, "server", dtype, None, short_reasons)
        self.hardware = {"device": url, "server": client.server_type}
        log.info("%s on %s at %s.", source, client.server_type, url)

    @property
    def checkpoint(self) -> Checkpoint:
        if self._checkpoint is None:
            raise UserError(
                "rank and blend need the probabilities of specified tokens, which "
                f"{self._client.server_type} does not return. Use --method generate, a vLLM "
                "server, or no server."
            )
        return self._checkpoint

    def plan_workload(self, workload: Workload) -> Plan:
        if self._checkpoint:
            check_context_length(self._checkpoint, self._runtime, workload)
        return Plan(self._runtime, workload, self._engine.batch_size, token_bytes=0)

    def load_engine(self, plan: Plan, faster_options: Sequence[str] = ()) -> Any:
        return self._engine

    def close(self) -> None:
        """Do nothing: the server holds the weights."""
