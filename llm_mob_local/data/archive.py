"""Download and verify the LLM-Mob archive, which holds both benchmarks and GPT-3.5's answers."""

import hashlib
import io
import logging
import os
import re
import zlib
from collections.abc import Mapping
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, Field

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.storage.files import (
    BUNDLED_DIRECTORY,
    get_cache_directory,
    read_yaml,
    write_atomically,
)

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


class Manifest(BaseModel):
    """The content of `data/archive.yaml`."""

    url: str
    terms: str
    digests: dict[str, str] = Field(alias="folders")
    """By directory, the `compute_digest` result for its files that match `file_pattern`."""
    file_pattern: str = Field(alias="files")
    """A regular expression for the names of the files to read."""

    @property
    def directories(self) -> list[str]:
        return list(self.digests)


class DamagedArchiveError(Exception):
    """The content is not a valid zip file, or does not match the manifest's digests."""


@cache
def load_manifest() -> Manifest:
    return Manifest.model_validate(read_yaml(BUNDLED_DIRECTORY / "data" / "archive.yaml"))


def get_cache_path() -> Path:
    return get_cache_directory() / "LLM-Mob.zip"


def compute_digest(files: Mapping[str, bytes]) -> str:
    """Hash the names and contents of `files`, as `sha256sum * | sha256sum` does."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def read_directory(directory: str) -> dict[str, bytes]:
    """Return the verified files of `directory` by name. Download the archive on first use."""
    path = get_cache_path()
    if not path.exists():
        download_archive()
    try:
        return _extract_verified_files(path.read_bytes(), [directory])[directory]
    except DamagedArchiveError as error:
        raise UserError(
            f"{path} is damaged ({error}). Run `llm-mob-local download` to replace it."
        ) from error


def download_archive() -> Path:
    """Download the archive unless the cache has a valid copy, and return its path."""
    path = get_cache_path()
    directories = load_manifest().directories
    log.info(load_manifest().terms.strip())
    if path.exists():
        try:
            _extract_verified_files(path.read_bytes(), directories)
            return path
        except DamagedArchiveError as error:
            log.info("Replacing %s, which is damaged (%s).", path, error)

    source = os.environ.get("LLM_MOB_LOCAL_ARCHIVE") or load_manifest().url
    log.info("Fetching %s", source)
    try:
        content = fetch_bytes(source)
        _extract_verified_files(content, directories)
    except (OSError, HTTPException, ValueError, DamagedArchiveError) as error:
        problem = "is damaged" if isinstance(error, DamagedArchiveError) else "cannot be fetched"
        raise UserError(
            f"The data archive at {source} {problem} ({summarize_error(error)}). Check the "
            "connection and try again, or set LLM_MOB_LOCAL_ARCHIVE to a zip file saved from "
            f"{load_manifest().url}"
        ) from error
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def fetch_bytes(source: str) -> bytes:
    """Read `source`, which is a URL or a local path."""
    if "://" not in source:
        return Path(source).expanduser().read_bytes()
    with urlopen(source, timeout=_TIMEOUT_SECONDS) as response:
        return bytes(response.read())


def _extract_verified_files(content: bytes, directories: list[str]) -> dict[str, dict[str, bytes]]:
    """Return the files of `directories` in the zip `content`, by directory and file name.

    The digests cover the extracted files, because GitHub's zip files are not reproducible.
    """
    extracted: dict[str, dict[str, bytes]] = {directory: {} for directory in directories}
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                relative_path = member.partition("/")[2]  # without the top-level directory
                directory, _, name = relative_path.rpartition("/")
                if directory in extracted and re.fullmatch(load_manifest().file_pattern, name):
                    extracted[directory][name] = archive.read(member)
    except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise DamagedArchiveError(summarize_error(error)) from error
    for directory, files in extracted.items():
        if compute_digest(files) != load_manifest().digests[directory]:
            raise DamagedArchiveError(f"the files in {directory} do not match their hashes")
    return extracted
