"""Replace several files of a directory as one transaction, and leave its other entries in place.

No portable system call swaps two directories, so the new version is first committed by one rename
to the subdirectory `JOURNAL`, and then copied over the old files. Readers use `JOURNAL` while it
exists. After a crash, the next writer repeats the copy. Writers must hold the directory's lock.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from llm_mob_local.storage.files import SCRATCH_PREFIX, write_atomically

JOURNAL = ".llm-mob-local-journal"


def get_current_directory(directory: Path) -> Path:
    """Return the directory that holds the last committed version in full."""
    return directory / JOURNAL if (directory / JOURNAL).is_dir() else directory


def list_files(directory: Path) -> dict[str, Path]:
    """Return every file under `directory`, keyed by its relative POSIX path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def commit_journal(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Make `contents`, keyed by relative path, the current version. No journal may exist."""
    with TemporaryDirectory(dir=directory, prefix=SCRATCH_PREFIX) as temporary:
        for name, content in contents.items():
            _write_file(Path(temporary, JOURNAL, name), content)
        Path(temporary, JOURNAL).rename(directory / JOURNAL)


def apply_journal(directory: Path, record_name: str, old_names: Collection[str]) -> None:
    """Copy the journal's files into `directory`, delete the other `old_names`, and remove it.

    `record_name` lists `old_names`, so it is replaced last: a repeated call then still has them.
    """
    new_files = list_files(directory / JOURNAL)
    for name, path in list_files(directory).items():
        if name in old_names and name not in new_files:
            path.unlink()
            with suppress(OSError):  # the parent is not empty
                path.parent.rmdir()
    for name in sorted(new_files, key=lambda name: name == record_name):
        _write_file(directory / name, new_files[name].read_bytes())
    with TemporaryDirectory(dir=directory, prefix=SCRATCH_PREFIX) as temporary:
        (directory / JOURNAL).rename(Path(temporary, JOURNAL))


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, content)
