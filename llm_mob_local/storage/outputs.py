"""Write reports, figures and exports, and never overwrite a file from another program.

A CSV file cannot carry metadata, so the cache has a marker file for each output, named by the hash
of its path and content.
"""

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path

from llm_mob_local.errors import UserError
from llm_mob_local.storage.files import get_cache_directory, write_atomically


def check_output(path: Path) -> None:
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise UserError(
            f"{path} exists, and is not a file as llm-mob-local wrote it, so it is not replaced. "
            "Give another name, or delete it first."
        )


def write_output(path: Path, content: bytes) -> None:
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    marker = _get_marker_path(path, io.BytesIO(content))
    # Create the marker first, so that a kill cannot leave an output without one.
    with suppress(OSError):  # without a marker, the output is never overwritten
        marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.touch()
    write_atomically(path.resolve(), content)


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        return not path.stat().st_size or _get_marker_path(path, file).exists()


def _get_marker_path(path: Path, content: io.BufferedIOBase) -> Path:
    hasher = hashlib.file_digest(content, lambda: hashlib.sha256(os.fsencode(path.resolve())))
    return get_cache_directory() / "outputs" / hasher.hexdigest()
