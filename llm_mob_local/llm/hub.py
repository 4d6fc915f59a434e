"""Downloads from the Hugging Face Hub, or from a mirror of it."""

import logging
from contextlib import suppress
from pathlib import Path

from httpx2 import HTTPError
from huggingface_hub import constants, get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.llm.catalog import ModelSpec

log = logging.getLogger(__name__)

# poll() takes its timeout as 32-bit milliseconds, about 24 days. Some mirrors' instructions set
# HF_HUB_ETAG_TIMEOUT far higher, and httpcore2 2.19 then raises OverflowError.
MAX_TIMEOUT_SECONDS = 86_400


def download_snapshot(
    spec: ModelSpec, revision: str | None, patterns: list[str], log_download: bool
) -> Path:
    """Return the cache directory with the files that match `patterns`, downloading missing ones.

    With `log_download`, a download is logged with the model's licence.
    """
    source = spec.source
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)

    def get_snapshot(revision: str | None, offline: bool) -> Path:
        return Path(
            snapshot_download(
                source,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns="*/*",
                local_files_only=offline,
            )
        )

    try:
        with suppress(LocalEntryNotFoundError, CachedRepoTreeNotFoundError):
            directory = get_snapshot(revision, offline=True)
            revision = directory.name
            # Another program may have fetched a few files. The commit's listing reveals that.
            get_cached_repo_tree(source, revision=revision)
            return directory
        if log_download:
            log.info("Fetching %s (licence: %s)", source, spec.licence or "see its page")
        return get_snapshot(revision, offline=False)
    except GatedRepoError as error:
        raise UserError(
            f"{source} is gated. Accept its terms at https://huggingface.co/{source} and run "
            "`hf auth login`, or choose an ungated copy from `llm-mob-local models`."
        ) from error
    except (RepositoryNotFoundError, RevisionNotFoundError, HFValidationError) as error:
        requested = f"{source} at revision {revision}" if revision else source
        raise UserError(
            f"{requested} is neither a directory nor a model on the Hub. Check the spelling, "
            "or run `hf auth login` if it is private."
        ) from error
    except Exception as error:
        raise UserError(f"Cannot fetch {source} {_describe_failure(error)}") from error


def _describe_failure(error: BaseException) -> str:
    """Return the cause and the fix. The Hub's client wraps any error in a generic one."""
    cause = (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error
    if isinstance(cause, (HTTPError, OSError)):
        return (
            f"({summarize_error(cause)}). Check the connection and the free disk space, "
            "or set --model to a local directory."
        )
    return (
        f"because of an unexpected {type(cause).__name__} in the download libraries "
        f"({summarize_error(cause)}). Install the tested versions, from constraints/, "
        "or set --model to a local directory."
    )
