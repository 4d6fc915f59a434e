"""List the files of a directory or a zip archive, and open them within the size limits."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from xml.parsers.expat import ExpatError

import ijson
import pyarrow as pa

from llm_mob_local.errors import UserError, summarize_error
from llm_mob_local.importing.limits import MAX_BYTES, SizeBudget, check_depth

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_READ_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    UnicodeError,
    ExpatError,
    ijson.JSONError,
    lzma.LZMAError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)
_HIDDEN_PREFIXES = (".", "__MACOSX")
_CHUNK_BYTES = 2**20

File = Path | zipfile.Path


class Entry(NamedTuple):
    """A file in a directory or a zip archive."""

    directories: tuple[str, ...]
    """The names of its parent directories, from the source's root downward."""
    file: File


class EmptyFileError(UserError):
    """The file has no bytes after decompression."""


class FileOpener:
    """Opens and decompresses the files of one source, and counts them against one budget."""

    def __init__(self) -> None:
        self.budget = SizeBudget()
        self._counted_paths: set[str] = set()

    @contextmanager
    def open_stream(self, file: File) -> Iterator[io.BufferedReader[Any]]:
        """Yield the decompressed content of `file`, or raise `EmptyFileError` if it has none."""
        if str(file) not in self._counted_paths and file.is_file():
            self._counted_paths.add(str(file))
            self._count_size(file)
        with _open_decompressed(file) as stream:
            if not stream.peek():
                raise EmptyFileError("It is empty. Export it again.")
            yield stream

    def read_bytes(self, file: File) -> bytes:
        """Return the decompressed content of `file`, which may be a pipe."""
        with self.open_stream(file) as stream:
            if file.is_file():
                return stream.read()
            self.budget.disk_bytes = MAX_BYTES  # a pipe has no size, and cannot be read twice
            return b"".join(self._read_chunks(stream))

    def _count_size(self, file: File) -> None:
        """Count the decompressed size of `file` without keeping its content."""
        if isinstance(file, Path):
            disk_bytes = content_bytes = file.stat().st_size
        else:
            member = file.root.getinfo(file.at)
            disk_bytes, content_bytes = member.compress_size, member.file_size
        self.budget.disk_bytes += disk_bytes
        if _is_compressed(file):
            with _open_decompressed(file) as stream:
                for _ in self._read_chunks(stream):
                    pass
        else:
            self.budget.consume_bytes(content_bytes, "its content")

    def _read_chunks(self, stream: IO[bytes]) -> Iterator[bytes]:
        while chunk := stream.read(_CHUNK_BYTES):
            self.budget.consume_bytes(len(chunk), "its content")
            yield chunk


def _is_compressed(file: File) -> bool:
    return file.suffix.lower() in _DECOMPRESSORS


@contextmanager
def _open_decompressed(file: File) -> Iterator[io.BufferedReader[Any]]:
    with file.open("rb") as raw_stream:
        decompress = _DECOMPRESSORS.get(file.suffix.lower())
        stream: Any = decompress(raw_stream) if decompress else raw_stream
        with io.BufferedReader(stream) as reader:
            yield reader


@contextmanager
def handle_read_errors(file: File) -> Iterator[None]:
    """Convert I/O and parsing errors to `UserError`, and add the path of `file` to the message."""
    try:
        yield
    except UserError as error:
        error.args = (f"{file}: {error}",)
        raise
    except _READ_ERRORS as error:
        raise UserError(
            f"Cannot read {file} ({summarize_error(error)}). Check that it is complete, and that "
            "its extension matches its format."
        ) from error


def get_decompressed_name(file: File) -> PurePosixPath:
    """Return the name of `file` without a compression suffix: `a.csv` for `a.csv.gz`."""
    return PurePosixPath(file.stem if _is_compressed(file) else file.name)


def get_format_suffix(file: File) -> str:
    """Return the lowercase suffix that identifies the format: ".csv" for `a.CSV.gz`."""
    return get_decompressed_name(file).suffix.lower()


def list_entries(source: Path) -> list[Entry]:
    """Return each non-hidden file of a directory or a zip archive once, sorted by path."""
    entries = _walk_directory(source) if source.is_dir() else _walk_archive(source)
    return sorted(entries, key=lambda entry: (*entry.directories, entry.file.name))


def _walk_archive(source: Path) -> Iterator[Entry]:
    archive = zipfile.ZipFile(source)
    directories_by_member = {}
    for name in archive.namelist():
        parts = PurePosixPath(name).parts
        check_depth(len(parts), "directories")
        if not name.endswith("/") and not any(part.startswith(_HIDDEN_PREFIXES) for part in parts):
            directories_by_member[name] = parts[:-1]
    # Most archives have a single top-level directory, whose name is not a user ID.
    has_single_root = len({directories[:1] for directories in directories_by_member.values()}) == 1
    root = zipfile.Path(archive)
    for name, directories in directories_by_member.items():
        yield Entry(directories[1:] if has_single_root else directories, root / name)


def _walk_directory(root: Path) -> Iterator[Entry]:
    """Yield the files under `root`.

    Symbolic links are followed last, and only to a target that is unvisited and not an ancestor.
    """
    visited = set(root.resolve().parents)
    pending: deque[tuple[tuple[str, ...], Path]] = deque([((), root)])
    while pending:
        parts, path = pending.popleft()
        if (target := path.resolve()) in visited:
            continue
        visited.add(target)
        if path.is_dir():
            check_depth(len(parts), "directories")
            visited.update(target.parents)
            for child in sorted(path.iterdir()):
                if not child.name.startswith(_HIDDEN_PREFIXES):
                    enqueue = pending.append if child.is_symlink() else pending.appendleft
                    enqueue(((*parts, child.name), child))
        elif path.is_file() or not path.exists():  # a broken link is reported when it is read
            yield Entry(parts[:-1], path)
