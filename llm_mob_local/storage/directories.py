"""Locking and versioned records for the directories of runs, adapters and predictors."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.storage.files import SCRATCH_PREFIX

_LOCK_NAME = ".llm-mob-local-lock"


def read_versioned_record[Record: BaseModel](
    path: Path, record_type: type[Record], max_version: int
) -> Record:
    """Parse the JSON file at `path`, whose `format_version` must not exceed `max_version`."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > max_version:
            raise UserError(f"{path.parent} is from a newer llm-mob-local. Upgrade to open it.")
        return record_type.model_validate(fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged ({summarize_error(error)}). Restore it from a copy, "
            "or run again with another --out."
        ) from error


@contextmanager
def lock_output_directory(record_path: Path, content_name: str) -> Iterator[None]:
    """Lock the parent of `record_path`, which must contain that file or only hidden entries.

    `content_name`, such as "run", is for the error message.
    """
    directory = record_path.parent
    if directory.is_file():
        raise UserError(f"{directory} is a file. Give --out a directory.")
    if list_visible_entries(directory) and not record_path.exists():
        raise UserError(
            f"{directory} holds files and no {content_name}. Give --out a new or empty directory."
        )
    with lock_directory(directory):
        yield


@contextmanager
def lock_directory(directory: Path, blocking: bool = False) -> Iterator[None]:
    """Create and lock `directory`, and delete the scratch directories of killed writers.

    If this call created `directory` and it is empty on exit, it is removed.
    """
    is_new = not directory.exists()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_NAME).acquire(blocking=blocking)
    except Timeout:
        raise UserError(
            f"Another run is writing to {directory}. Wait for it, or give another --out."
        ) from None
    with lock:
        try:
            for leftover in directory.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover)
            yield
        finally:
            with suppress(OSError):
                # A waiter that has opened this inode sees that it is unlinked, and retries.
                (directory / _LOCK_NAME).unlink()
                if is_new:
                    directory.rmdir()


def list_visible_entries(directory: Path) -> list[Path]:
    return [*directory.glob("[!.]*")]


def check_same_identity(
    directory: Path, stored: Mapping[str, Any], requested: Mapping[str, Any]
) -> None:
    """Raise unless the job in `directory` was started with the `requested` settings and code."""
    changed_keys = [key for key in {**requested, **stored} if stored.get(key) != requested.get(key)]
    if "code hash" in changed_keys and stored.get("method") == requested.get("method"):
        raise UserError(
            f"{directory} was written by another version of the code, whose results may differ. "
            "If it is finished, it still opens as it is. Give another --out."
        )
    if changed_keys:
        changes = "; ".join(
            f"{key} {stored.get(key)!s:.12} there, {requested.get(key)!s:.12} now"
            for key in changed_keys
        )
        raise UserError(
            f"{directory} holds a run with another configuration ({changes}). "
            "Give another --out, or repeat that run's options."
        )
