"""Read and write saved predictors: JSON settings and safetensors weights, with no stays."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors.numpy import load, save

from llm_mob_local.applications.predictor import journal
from llm_mob_local.applications.predictor.fits import Fit, FitName, FitRecord
from llm_mob_local.errors import UserError
from llm_mob_local.llm.options import ModelOptions
from llm_mob_local.methods.base import BaseMethod
from llm_mob_local.methods.registry import create_method
from llm_mob_local.options import format_flag
from llm_mob_local.storage.directories import (
    list_visible_entries,
    lock_directory,
    read_versioned_record,
)
from llm_mob_local.storage.files import check_not_symlink, compute_sha256

FORMAT_VERSION = 2
"""Version 1 differs only in having no fit for start times or days."""
RECORD_NAME = "predictor.json"

_UNSAVED_OPTIONS = {"url", "ray_address", "workers"}
"""Neither written nor read, so that a saved predictor cannot send stays to a remote address."""
_COPIED_OPTIONS = {"adapter", "system_prompt", "template"}
_LOAD_TIME_OPTIONS = {"top_k", "new", *ModelOptions.model_fields}


class _Record(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str
    settings: dict[str, Any]
    """The explicitly set options. A copied adapter or template has a relative path."""
    model_revision: str | None
    fits: dict[FitName, FitRecord]
    hashes: dict[str, str]
    """The hash of every other file, keyed by relative path."""


def check_savable(method: BaseMethod, directory: Path) -> None:
    if not method.can_be_saved:
        raise UserError(
            f"{method.label} cannot be saved, as a saved predictor holds no code, user or place. "
            "Use --method habit."
        )
    _check_replaceable(directory)


def write_predictor(directory: Path, method: BaseMethod, fits: Mapping[FitName, Fit]) -> None:
    """Replace any predictor in `directory` atomically. Its other entries are not touched."""
    settings = method.settings.model_dump(mode="json", exclude_unset=True, exclude=_UNSAVED_OPTIONS)
    if "model" in settings and Path(settings["model"]).exists():
        settings["model"] = str(Path(settings["model"]).resolve())
    contents = {f"{name}.safetensors": save(fit.weights) for name, fit in fits.items()}
    for option in _COPIED_OPTIONS & settings.keys():
        if (source := Path(settings[option])).exists():  # otherwise it names a bundled template
            contents |= _read_copied_files(option, source)
            settings[option] = f"./{option}"
    record = _Record(
        method=method.name,
        settings=settings,
        model_revision=_get_model_revision(method),
        fits={name: fit.record for name, fit in fits.items()},
        hashes={name: compute_sha256(content) for name, content in contents.items()},
    )
    contents[RECORD_NAME] = record.model_dump_json(indent=2).encode()
    with lock_directory(directory.resolve(), blocking=True):
        _check_replaceable(directory, contents)
        if journal.get_current_directory(directory) != directory:  # the last writer was interrupted
            journal.apply_journal(directory, RECORD_NAME, _list_recorded_names(directory))
        journal.commit_journal(directory, contents)
        journal.apply_journal(directory, RECORD_NAME, _list_recorded_names(directory))


def read_predictor(
    directory: Path, options: Mapping[str, Any]
) -> tuple[BaseMethod, dict[FitName, Fit]]:
    """Return the method and its fits. `options` override saved settings."""
    if fixed_options := options.keys() - _LOAD_TIME_OPTIONS:
        raise UserError(
            f"A saved predictor has its own {format_flag(min(fixed_options))}. Leave it out, or "
            "fit again."
        )
    while True:
        version = _get_version(directory)
        try:
            return _read_version(journal.get_current_directory(directory), options)
        except UserError, FileNotFoundError:
            if _get_version(directory) == version:  # otherwise a concurrent save caused the error
                raise


def _read_version(
    directory: Path, options: Mapping[str, Any]
) -> tuple[BaseMethod, dict[FitName, Fit]]:
    if not (directory / RECORD_NAME).is_file():
        raise UserError(f"{directory} holds no saved predictor. Give a directory that `fit` wrote.")
    record = read_versioned_record(directory / RECORD_NAME, _Record, FORMAT_VERSION)
    files = journal.list_files(directory)
    contents: dict[str, bytes] = {}
    weight_files = {name: f"{name}.safetensors" for name in record.fits}
    for name in sorted({*record.hashes, *weight_files.values()}):
        contents[name] = files[name].read_bytes() if name in files else b""
        if compute_sha256(contents[name]) != record.hashes.get(name):
            raise UserError(
                f"{directory / name} is missing or damaged. Restore it from a copy, or fit again."
            )
    settings = {key: value for key, value in record.settings.items() if key not in _UNSAVED_OPTIONS}
    settings |= {key: directory / key for key in _COPIED_OPTIONS if settings.get(key) == f"./{key}"}
    method = create_method(record.method, settings | dict(options))
    if _get_model_revision(method) != record.model_revision:
        raise UserError(
            f"{directory} was fitted with another version of its model. Give --model that "
            "version, or fit again."
        )
    return method, {
        name: Fit(fit_record, dict(load(contents[weight_files[name]])))
        for name, fit_record in record.fits.items()
    }


def _get_version(directory: Path) -> tuple[int, int] | None:
    """Return the inode and ctime of the current record, which change with each commit."""
    with suppress(OSError):
        status = (journal.get_current_directory(directory) / RECORD_NAME).stat()
        return status.st_ino, status.st_ctime_ns
    return None


def _list_recorded_names(directory: Path) -> set[str]:
    if not (directory / RECORD_NAME).is_file():
        return set()
    return {
        RECORD_NAME,
        *read_versioned_record(directory / RECORD_NAME, _Record, FORMAT_VERSION).hashes,
    }


def _check_replaceable(directory: Path, new_names: Collection[str] = ()) -> None:
    """Raise unless writing `new_names` would replace only the files of an earlier predictor."""
    recorded_names = _list_recorded_names(directory) | _list_recorded_names(
        directory / journal.JOURNAL
    )
    if directory.is_file() or (list_visible_entries(directory) and not recorded_names):
        raise UserError(f"{directory} is in use. Give --out a new or empty directory.")
    for name in {*recorded_names, *new_names}:
        check_not_symlink(directory / name)
        if Path(name).parent.name:
            check_not_symlink((directory / name).parent)
    conflicts = [name for name in new_names if (directory / name).is_dir()]
    conflicts += [
        name
        for name, path in journal.list_files(directory).items()
        if not (name in recorded_names or "/." in f"/{name}" or path.is_symlink())
    ]
    if conflicts:
        raise UserError(
            f"{directory} also holds {min(conflicts)}. Move that, or give another --out."
        )


def _read_copied_files(option: str, source: Path) -> dict[str, bytes]:
    """Return the files to copy for `option`. Other files in an adapter's directory are private."""
    if option != "adapter":
        return {option: source.read_bytes()}
    from llm_mob_local.methods.finetuning.adapter import ADAPTER_FILES  # slow to import

    return {
        f"{option}/{name}": (source / name).read_bytes()
        for name in ADAPTER_FILES
        if (source / name).is_file()
    }


def _get_model_revision(method: BaseMethod) -> str | None:
    return method.language_model.model.record.revision if method.language_model else None
