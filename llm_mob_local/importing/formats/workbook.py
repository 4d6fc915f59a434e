"""Read Excel and ODS workbooks.

calamine allocates the whole rectangle up to a sheet's last cell, and aborts the process if that
fails. So it runs in a subprocess, which is killed at a memory limit.
"""

import io
import json
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import psutil

from llm_mob_local.errors import UserError
from llm_mob_local.importing.limits import SizeBudget

_BASE_MEMORY_BYTES = 200 * 10**6
_MEMORY_RATIO = 50
_POLL_SECONDS = 0.005
_WORKER_PATH = Path(__file__).with_name("workbook_worker.py")


def read_sheets(content: bytes, budget: SizeBudget) -> dict[str, bytes]:
    """Return each sheet as tab-separated UTF-8, by sheet name, the largest first."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        budget.check_expansion(sum(member.file_size for member in members), "its sheets")
    memory_limit = _BASE_MEMORY_BYTES + _MEMORY_RATIO * min(len(content), budget.disk_bytes)
    exit_code, output, errors = _run_worker(content, memory_limit)
    if exit_code == 1 and b"limit exceeded" not in errors:  # calamine limits the cell count too
        raise OSError(errors.decode(errors="replace").strip().rpartition("\n")[2])
    if exit_code:
        raise UserError(
            f"Reading it takes over {memory_limit / 1e6:,.0f} MB of memory. The limit is "
            f"{_BASE_MEMORY_BYTES / 1e6:g} MB plus {_MEMORY_RATIO} times the size on disk. Delete "
            "any cell far below or beside the table (Ctrl+End selects the last one)."
        )
    budget.consume_bytes(len(output), "its sheets")
    sheets = {name: text.encode() for name, text in json.loads(output).items()}
    return dict(sorted(sheets.items(), key=lambda item: -len(item[1])))


def _run_worker(content: bytes, memory_limit: int) -> tuple[int, bytes, bytes]:
    """Return the worker's exit code, stdout and stderr. Kill it above `memory_limit` bytes."""
    command = [sys.executable, "-P", str(_WORKER_PATH)]
    worker = psutil.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(worker.communicate, content)
        with suppress(psutil.NoSuchProcess):
            try:
                while wait([future], _POLL_SECONDS).not_done:
                    if worker.memory_info().rss > memory_limit:
                        break
            finally:
                worker.kill()
        output, errors = future.result()
    return worker.returncode, output, errors
