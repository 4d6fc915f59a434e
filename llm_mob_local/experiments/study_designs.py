"""The variants (table rows) that each study runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from llm_mob_local.methods.custom import UserMethod
from llm_mob_local.storage.files import BUNDLED_DIRECTORY

StudyName = Literal["table", "ablation", "robustness"]
Format = Literal["text", "markdown", "latex", "csv"]
Diagnostic = Literal["faults", "first-shown", "tokens", "speed"]
"""The values of `--show`."""

PAPER_SETTINGS = {
    "top10_wot": (10, False),
    "top10": (10, True),
    "top1_wot": (1, False),
    "top1": (1, True),
}
"""`top_k` and `target_time`, by the name of the setting."""

DEFAULT_STUDY_DIRECTORY = Path("studies")
DEFAULT_STUDY_DATASETS = {
    "table": ("geolife", "fsq"),
    "ablation": ("geolife",),
    "robustness": ("geolife",),
}
DEFAULT_ROBUSTNESS_MODELS = ("smollm2-135m", "smollm2-360m")
_SEED_COUNT = 5
_TEMPERATURE = 0.5

FIXED_OPTIONS = {
    *("task", "known_days", "top_k", "target_time", "history", "context"),
    *("temperature", "guidance", "reason", "paper_protocol"),
}
"""The options that the variants set, and that the user therefore may not pass."""

_DEEP_METHOD_LABELS = {
    "lstm": "LSTM",
    "lstm-attn": "LSTM-Attn",
    "deepmove": "DeepMove",
    "mobtcast": "MobTcast",
    "mhsa": "MHSA",
}


class Variant(NamedTuple):
    """One run of a study."""

    label: str
    """The label of the table row. If empty, the method's label is used."""
    method: str | UserMethod = "generate"
    settings: Mapping[str, Any] = {}
    tag: str = ""
    """The suffix of the run's name, after the name of the model or the method."""
    published_key: str = ""
    """The key of the paper's scores for this row in `published.yaml`."""
    mean_label: str = ""
    """Variants that share this label are averaged in a row, which shows their published scores."""
    run_options: Mapping[str, Any] = {}
    """Overrides of `RunOptions`: `target_time` and `limit`."""
    setting: str | None = None
    """The suffix of the row's label that states k and the target's time, such as "top1_wot"."""
    details: tuple[str, ...] = ()
    """The options that distinguish this row from the others, which follow `setting`."""


def build_table_variants(
    adapter: Path | None, methods: Sequence[str | UserMethod]
) -> list[Variant]:
    """Return the variants of `methods`, or all if it is empty. Unlisted methods are appended.

    They are not yet expanded over the models, the templates and `PAPER_SETTINGS`.
    """
    variants = [
        Variant("1-MMC", "markov", {"paper_protocol": True}, published_key="markov"),
        *(
            Variant(label, method, published_key=method)
            for method, label in _DEEP_METHOD_LABELS.items()
        ),
        Variant("LLM-Mob"),
        Variant("frequency", "frequency"),
        Variant("rank, 40 + 5 stays", "rank", {"history": 40, "context": 5}, "window"),
        Variant("rank", "rank"),
        *([Variant("rank, tuned", "rank", {"adapter": adapter})] if adapter else []),
        Variant("habit", "habit"),
        Variant("blend, tuned" if adapter else "blend", "blend", {"adapter": adapter}),
    ]
    if not methods:
        return variants
    listed_methods = [variant.method for variant in variants]
    extra_variants = [Variant("", method) for method in methods if method not in listed_methods]
    return [variant for variant in variants if variant.method in methods] + extra_variants


def build_ablation_variants() -> list[Variant]:
    return [
        _make_top1_variant("Full prompt", "top1", "top1"),
        _make_top1_variant("NoHistory", history=0),
        _make_top1_variant("NoContext", context=0),
        _make_top1_variant("NoTime")._replace(run_options={"target_time": False}),
        _make_top1_variant("NoGuide", guidance=False),
        _make_top1_variant("NoReason", reason=False),
    ]


def build_robustness_variants(other_models: Sequence[str], first_seed: int) -> list[Variant]:
    """Return the reference prompt, then its sampled seeds, its paraphrases and `other_models`."""
    variants = [_make_top1_variant("Reference", "top1", "top1")]
    variants += [
        _make_top1_variant(
            f"Temperature {_TEMPERATURE}, seed {seed}",
            tag=f"seed {seed}",
            published_key="temperature",
            mean_label=f"Temperature {_TEMPERATURE}, mean",
            temperature=_TEMPERATURE,
            seed=seed,
        )
        for seed in range(first_seed, first_seed + _SEED_COUNT)
    ]
    variants += [
        _make_top1_variant(
            f"Paraphrase {path.stem}",
            tag=f"paraphrase {path.stem}",
            published_key="paraphrases",
            mean_label="Paraphrases, mean",
            template=path,
        )
        for path in sorted((BUNDLED_DIRECTORY / "prompts" / "paraphrases").glob("*.jinja"))
    ]
    variants += [
        _make_top1_variant(Path(model).name, "top1", model=model) for model in other_models
    ]
    return variants


def _make_top1_variant(
    label: str, tag: str = "", published_key: str = "", mean_label: str = "", **settings: Any
) -> Variant:
    settings = {"top_k": 1, **settings}
    return Variant(label, "generate", settings, tag or label, published_key, mean_label)
