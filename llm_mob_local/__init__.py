"""Predict a person's next place with an open language model on your own machine."""

from importlib import import_module
from typing import Any

from llm_mob_local.errors import set_flag_translator

__version__ = "0.1.0"

# Each name is imported on first use, so that `--help` loads neither pandas nor PyTorch.
# Editors and type checkers read `__init__.pyi` instead, which scripts/api_signatures.py generates.
_MODULE_BY_NAME = {
    "load": "api.data",
    "samples": "api.data",
    "predictor": "api.prediction",
    "load_predictor": "api.prediction",
    "fill_masked": "api.submissions",
    "forecast": "api.forecasting",
    "describe": "api.description",
    "run": "api.runs",
    "score": "api.runs",
    "evaluate": "api.runs",
    "prompt": "api.prompts",
    "compare": "api.comparison",
    "report": "api.comparison",
    "study": "api.studies",
    "finetune": "api.finetuning",
    "load_model": "api.models",
    "Answer": "methods.base",
    "Examples": "data.examples",
    "LoadedModel": "api.models",
    "Method": "methods.base",
    "Predictor": "applications.predictor.predictor",
    "Question": "data.questions",
    "RunResult": "api.run_result",
    "Stays": "importing.stays",
    "UserError": "errors",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def _translate_flags(message: str) -> str:
    return str(import_module(f"{__name__}.api.keywords").translate_flags(message))


set_flag_translator(_translate_flags)
