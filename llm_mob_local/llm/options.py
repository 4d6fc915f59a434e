"""Options for running a model. The CLI imports this module, so it must import quickly."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, PositiveInt, model_validator

from llm_mob_local.options import option

DEFAULT_MODEL = "smollm2-135m"
MODEL_HELP = "A name from `models`, a Hub ID, a directory, a YAML file or a served name."
API_KEY_VARIABLE = "LLM_MOB_LOCAL_API_KEY"

Job = Literal["generate", "score", "train"]
Backend = Literal["auto", "vllm", "torch", "server"]
DeviceType = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


def _normalize_url(url: str) -> str:
    """Validate a server URL, and strip any trailing "/" or "/v1"."""
    parts = urlsplit(url.strip())
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"the URL is saved with the run: omit any key and set {API_KEY_VARIABLE}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://localhost:8000")
    return parts.geturl().rstrip("/").removesuffix("/v1")


class EngineOptions(BaseModel, frozen=True, extra="forbid", defer_build=True):
    backend: Backend = option("auto", "auto is torch, or vllm to generate on a GPU.")
    device: DeviceType = option("auto", "auto uses a GPU if there is one.")
    dtype: Precision = option("auto", "auto depends on the hardware.")
    batch_size: PositiveInt | None = option(None, "Concurrent samples. Default: by free memory.")
    tensor_parallel: PositiveInt | None = option(None, "GPUs to shard the model across (vLLM).")
    quantization: str | None = option(None, "int8, or a vLLM method such as fp8.")
    url: Annotated[str, AfterValidator(_normalize_url)] | None = option(
        None, "For --backend server: the URL of an OpenAI-compatible server."
    )
    workers: PositiveInt | None = option(None, "Ray workers to split the users among.")
    ray_address: str | None = option(None, "The address of a running Ray cluster.")

    @model_validator(mode="after")
    def _check_remote_options(self) -> Self:
        """Require an explicit `url` or `ray_address` before any data leaves this machine."""
        if (self.backend == "server") != (self.url is not None):
            raise ValueError("--backend server and --url go together: give both")
        if self.url and self.workers:
            raise ValueError("--workers cannot be used with --url: --batch-size sets concurrency")
        if self.ray_address and not self.workers:
            raise ValueError("--ray-address needs --workers: the number of engines to start")
        return self


class ModelOptions(EngineOptions, frozen=True):
    model: Annotated[str, BeforeValidator(str)] = option(DEFAULT_MODEL, MODEL_HELP)


class ModelRequest(NamedTuple):
    """The model to load for a job. Equal requests can share one loaded model."""

    options: ModelOptions
    job: Job
    adapter: Path | None = None

    @classmethod
    def from_options(
        cls, options: ModelOptions, job: Job, adapter: Path | None = None
    ) -> ModelRequest:
        """Copy only the `ModelOptions` fields of `options`, which may be a subclass."""
        fields = options.model_dump(include={*ModelOptions.model_fields})
        return cls(ModelOptions(**fields), job, adapter.resolve() if adapter else None)
