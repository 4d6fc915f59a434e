"""Send SIGKILL to a writer before each of its file system operations in turn."""

import multiprocessing
import os
import shutil
import signal
import sys
import warnings
from itertools import count
from pathlib import Path

import torch

REPLACING_EVENTS = ("os.rename", "os.remove")
ALL_EVENTS = (*REPLACING_EVENTS, "os.mkdir", "os.rmdir", "open")
TIMEOUT_S = 300


def run_until_killed(write, kill_index, events=ALL_EVENTS):
    """Call `write` in a forked process, and kill it at the audit event numbered `kill_index`.

    Return False if it finished first.
    """
    event_indices = count()

    def kill_at_event(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in events and not is_read and next(event_indices) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def run_writer():
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        sys.dont_write_bytecode = True
        sys.addaudithook(kill_at_event)
        write()

    process = multiprocessing.get_context("fork").Process(target=run_writer, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    process.join(TIMEOUT_S)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def kill_at_each_step(write, directory, events=ALL_EVENTS):
    """Yield after each kill of `write`, which always starts from the same state of `directory`."""
    backup = Path(shutil.copytree(directory, f"{directory}-backup", symlinks=True))
    for kill_index in count():
        if not run_until_killed(write, kill_index, events):
            assert kill_index > 0
            shutil.rmtree(backup)
            return
        yield kill_index
        shutil.rmtree(directory)
        shutil.copytree(backup, directory, symlinks=True)
