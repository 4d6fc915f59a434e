"""Turning the options of `study` into the variants that it runs."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, get_args

from llm_mob_local.errors import UserError
from llm_mob_local.evaluation.setup import RunOptions
from llm_mob_local.experiments import study_designs as designs
from llm_mob_local.experiments.study_designs import PAPER_SETTINGS, StudyName, Variant
from llm_mob_local.experiments.table_rows import format_option_value
from llm_mob_local.llm.options import DEFAULT_MODEL
from llm_mob_local.methods.registry import (
    METHOD_OPTIONS,
    create_method,
    get_method_class,
)
from llm_mob_local.options import format_flag, validate_options

_TABLE_OPTIONS = {"adapter", "method", "row", "setting", "size", "template"}
_RUN_OPTIONS = ("limit", "target_time")
_ROW_KEYS = {"method", "name", "setting", *_RUN_OPTIONS, *METHOD_OPTIONS}
_UNLABELED_KEYS = {"method", "model", "ray_address", "setting", "template", "url"}
"""The keys of a row that its label shows in another form, or that would disclose a host."""
_PAPER_TEMPLATE = "paper"  # names the default template, so that it can be one of several
_ROW_EXAMPLE = '"model=smollm2-360m top-k=5"'


def plan_study(name: StudyName, options: dict[str, Any]) -> list[Variant]:
    """Return the study's variants, each with those of `options` that its method accepts."""
    if name not in get_args(StudyName):
        raise UserError(f"There is no study {name}. Give one of {', '.join(get_args(StudyName))}.")
    if fixed := sorted(options.keys() & designs.FIXED_OPTIONS):
        raise UserError(
            f"A study sets {format_flag(fixed[0])} itself. Leave it out, or make a single run."
        )
    options = {option: value for option, value in options.items() if value is not None}
    if name != "table" and (table_options := sorted(options.keys() & _TABLE_OPTIONS)):
        raise UserError(f"{format_flag(table_options[0])} is for `study table`. Leave it out.")

    shared_options = dict(options)
    default_models = designs.DEFAULT_ROBUSTNESS_MODELS if name == "robustness" else ()
    models = _to_unique_list(shared_options.pop("model", default_models))
    if name == "table":
        variants = _plan_table(models, shared_options)
    else:
        if name == "ablation" and len(models) > 1:
            raise UserError("ablation takes one --model. `study table` compares several.")
        if models:
            shared_options["model"] = models[0]
        if name == "ablation":
            variants = designs.build_ablation_variants()
        else:
            variants = designs.build_robustness_variants(models[1:], options.get("seed", 0))

    variants = [_add_shared_options(variant, shared_options) for variant in variants]
    used_options = {option for variant in variants for option in variant.settings}
    for option in shared_options.keys() - used_options:
        # Raises the UserError that names the methods which take the option.
        create_method(variants[0].method, {option: shared_options[option]})
    return variants


def _plan_table(models: list[Any], shared_options: dict[str, Any]) -> list[Variant]:
    """Return the variants of `study table`, and remove its own options from `shared_options`."""
    methods, rows, settings, templates = (
        _to_unique_list(shared_options.pop(option, ()))
        for option in ("method", "row", "setting", "template")
    )
    adapter = shared_options.pop("adapter", None)
    if adapter and not models:  # the other rows use the adapter's base model too
        models = [create_method(None, {"adapter": adapter}).settings.model]
    designed = designs.build_table_variants(adapter, methods) if methods or not rows else []
    if adapter and len(models) == 1:  # --model may locate the adapter's base model
        designed = [
            _apply_axis_values(variant, {"model": models[0]})
            if variant.settings.get("adapter")
            else variant
            for variant in designed
        ]
    base_variants = [*designed, *map(_build_row_variant, rows)]

    axes = {"model": models, "template": templates, "setting": settings}
    open_axes = [_list_open_axes(variant) for variant in base_variants]
    given_options = {option for option in axes if axes[option]}
    if adapter:
        given_options.add("adapter")
    used_options = set().union(*open_axes)
    used_options.update(option for variant in designed for option in variant.settings)
    if unused := sorted(given_options - used_options):
        raise UserError(
            f"No row of this table would use {format_flag(unused[0])}. Leave it out, or add a "
            "--method or a --row that takes it."
        )

    axes["setting"] = settings or [*PAPER_SETTINGS]
    variants = []
    for variant, names in zip(base_variants, open_axes, strict=True):
        names = [name for name in names if axes[name]]
        for values in product(*(axes[name] for name in names)):
            variants.append(_apply_axis_values(variant, dict(zip(names, values, strict=True))))
    return _label_variants(_to_unique_list(variants))


def _build_row_variant(row: str | Mapping[str, Any]) -> Variant:
    """Return the variant for one `--row`, before it is expanded over models and settings."""
    row = _parse_row(row) if isinstance(row, str) else row
    options = {key.replace("-", "_"): value for key, value in row.items() if value is not None}
    if unknown := sorted(options.keys() - _ROW_KEYS):
        raise UserError(
            f"A --row has no key {unknown[0].replace('_', '-')!r}. Give a method's option, or "
            f"method, setting, target-time, limit or name, as in {_ROW_EXAMPLE}."
        )
    label = str(options.pop("name", ""))
    details = tuple(
        f"{key.replace('_', '-')}={format_option_value(value)}"
        for key, value in options.items()
        if not label and key not in _UNLABELED_KEYS
    )
    method = options.pop("method", None)
    if method is None:  # as for `run`, the default depends on the adapter
        method = create_method(None, {"adapter": options.get("adapter")}).name
    axis_names = [key for key in ("setting", "template") if key in options]
    axis_values: dict[str, Any] = {key: options.pop(key) for key in axis_names}
    if "setting" in axis_values and not get_method_class(method).generative:
        raise UserError(
            "In a --row, `setting` is for a method that generates text. Give top-k and "
            "target-time instead."
        )
    run_options = {key: options.pop(key) for key in _RUN_OPTIONS if key in options}
    validated = validate_options(RunOptions, **run_options).model_dump(include={*run_options})
    variant = Variant(label, method, options, tag=label, run_options=validated, details=details)
    return _apply_axis_values(variant, axis_values)


def _parse_row(text: str) -> dict[str, str]:
    """Parse `key=value` pairs that are separated, and may be quoted, as in a shell."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"Cannot parse --row {text!r} ({error}). Check its quotes.") from error
    options: dict[str, str] = {}
    for word in words:
        key, _, value = word.partition("=")
        if not value or key in options:
            raise UserError(
                f"Cannot parse {word!r} in --row {text!r}. Give each option once, as key=value, "
                f"as in {_ROW_EXAMPLE}."
            )
        options[key] = value
    return options


def _list_open_axes(variant: Variant) -> list[str]:
    """Return those of "model", "template" and "setting" that `variant` takes and does not set."""
    method_class = get_method_class(variant.method)
    settings = variant.settings
    has_model = "model" in settings or settings.get("adapter")  # an adapter names its base model
    is_open = {
        "model": "model" in method_class.Settings.model_fields and not has_model,
        "template": method_class.generative and "template" not in settings,
        "setting": method_class.generative and variant.setting is None,
    }
    return [name for name in is_open if is_open[name]]


def _apply_axis_values(variant: Variant, values: dict[str, Any]) -> Variant:
    """Add a model, a template or a setting to `variant`. Its own options take precedence."""
    setting = values.pop("setting", None)
    if values.get("template") == _PAPER_TEMPLATE:
        values["template"] = None
    variant = variant._replace(settings={**variant.settings, **values})
    if setting is None:
        return variant
    if setting not in PAPER_SETTINGS:
        raise UserError(f"There is no setting {setting!r}. Give {', '.join(PAPER_SETTINGS)}.")
    top_k, target_time = PAPER_SETTINGS[setting]
    run_options = {"target_time": target_time, **variant.run_options}
    if "top_k" in variant.settings:  # the name of a setting would misstate k
        setting = "" if run_options["target_time"] else "wot"
    else:
        setting = f"top{top_k}" if run_options["target_time"] else f"top{top_k}_wot"
    return variant._replace(
        settings={"top_k": top_k, **variant.settings}, run_options=run_options, setting=setting
    )


def _label_variants(variants: Sequence[Variant]) -> list[Variant]:
    """Label each variant with the options in which it differs, and derive its run's name."""
    models = [_get_model_name(variant) for variant in variants]
    has_several_models = len(set(models) - {""}) > 1
    labeled = []
    for variant, model in zip(variants, models, strict=True):
        is_generative = get_method_class(variant.method).generative
        template = variant.settings.get("template")
        details = [f"template={format_option_value(template)}"] if template else []
        details += variant.details
        name = variant.label or ("LLM-Mob" if is_generative else "")
        is_paper_prompt = is_generative and not (details or variant.tag)
        labeled.append(
            variant._replace(
                label=name,
                tag=" ".join(filter(None, [variant.tag, variant.setting, *details])),
                published_key=(is_paper_prompt and variant.setting) or variant.published_key,
                details=(model, *details) if has_several_models and model else tuple(details),
            )
        )
    return labeled


def _get_model_name(variant: Variant) -> str:
    """Return the name of the variant's language model, or "" if its method takes none."""
    if "model" not in get_method_class(variant.method).Settings.model_fields:
        return ""
    if variant.settings.get("adapter"):
        options = {"adapter": variant.settings["adapter"], "model": variant.settings.get("model")}
        return Path(create_method(variant.method, options).settings.model).name
    return Path(variant.settings.get("model", DEFAULT_MODEL)).name


def _add_shared_options(variant: Variant, options: dict[str, Any]) -> Variant:
    """Add the `options` that the variant's method accepts. The variant's settings override them."""
    accepted = get_method_class(variant.method).Settings.model_fields.keys() & options.keys()
    settings = {option: options[option] for option in accepted}
    return variant._replace(settings=settings | {**variant.settings})


def _to_unique_list(value: Any) -> list[Any]:
    """Wrap a scalar in a list, or drop duplicates from a sequence. Items need not be hashable."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for index, item in enumerate(items) if item not in items[:index]]
