"""Locate the bundled files and the cache, and write files atomically."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from platformdirs import user_cache_path

from llm_mob_local.errors import UserError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has models.yaml, prompts/ and data/ inside the package. A checkout has them beside it.
_WHEEL_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"
BUNDLED_DIRECTORY = (
    _WHEEL_DATA_DIRECTORY if _WHEEL_DATA_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent
)
SCRATCH_PREFIX = ".llm-mob-local-tmp-"  # must be specific: leftovers are deleted by this prefix


def get_cache_directory() -> Path:
    directory = os.environ.get("LLM_MOB_LOCAL_CACHE") or user_cache_path("llm-mob-local")
    return Path(directory).expanduser()


def read_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        return yaml.safe_load(file)


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_not_symlink(path: Path) -> None:
    if path.is_symlink():
        raise UserError(
            f"{path} is a symbolic link, and writing would replace it. "
            "Move the link, or replace it with a copy of its target."
        )


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Replace `path` with a file of mode 0600. A crash or a full disk leaves the old file."""
    check_not_symlink(path)
    with TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as scratch_directory:
        temporary_path = Path(scratch_directory, path.name)
        temporary_path.touch(mode=0o600)
        with temporary_path.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
