"""Download and verify the files of the trajectory benchmarks."""

import logging
import os
from functools import cache
from http.client import HTTPException
from pathlib import Path

from pydantic import BaseModel

from llm_mob_local.data.archive import fetch_bytes
from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.storage.files import (
    BUNDLED_DIRECTORY,
    compute_sha256,
    get_cache_directory,
    read_yaml,
    write_atomically,
)

log = logging.getLogger(__name__)

MIRROR_VARIABLE = "LLM_MOB_LOCAL_BENCHMARKS"
"""The environment variable that names a directory or a URL prefix with copies of the files."""


class BenchmarkFile(BaseModel):
    name: str
    url: str
    sha256: str


class Manifest(BaseModel):
    """The content of `data/benchmarks.yaml`."""

    terms: str
    files: dict[str, BenchmarkFile]


@cache
def load_manifest() -> Manifest:
    return Manifest.model_validate(read_yaml(BUNDLED_DIRECTORY / "data" / "benchmarks.yaml"))


def download_benchmark(dataset_name: str) -> Path:
    """Download the file of `dataset_name` unless the cache has a valid copy. Return its path."""
    file = load_manifest().files[dataset_name]
    path = get_cache_directory() / file.name
    if path.exists():
        if compute_sha256(path.read_bytes()) == file.sha256:
            return path
        log.info("Replacing %s, which does not match its hash.", path)

    mirror = os.environ.get(MIRROR_VARIABLE)
    source = f"{mirror.rstrip('/')}/{file.name}" if mirror else file.url
    remedy = (
        f"Check the connection and try again, or save {file.url} as {file.name} and set "
        f"{MIRROR_VARIABLE} to its directory."
    )
    log.info("%s\nFetching %s", load_manifest().terms.strip(), source)
    try:
        content = fetch_bytes(source)
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(
            f"{source} cannot be fetched ({summarize_error(error)}). {remedy}"
        ) from error
    if compute_sha256(content) != file.sha256:
        raise UserError(f"{source} does not match its SHA-256 hash. {remedy}")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path
