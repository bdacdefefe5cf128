"""Ends the processes that a run started when the run itself dies, by `kill -9` too.

Everything that the run starts inherits a marker in its environment. A watcher in a session of its own holds
one end of a pipe, which closes however the run ends, and then kills what carries the marker.
Only the standard library is used, since `./run` needs this before anything is installed.
"""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def no_orphans() -> Iterator[None]:
    marker = f"WHICHGPU_RUN_{secrets.token_hex(8)}"
    command = [sys.executable, "-I", __file__, marker]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        os.environ[marker] = "1"
        try:
            yield
        finally:
            del os.environ[marker]


def _marked(marker: str) -> list[int]:
    """The marked processes, oldest first, so that a parent is gone before it can record its child's death."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            entries = (entry.partition(b"=") for entry in (process / "environ").read_bytes().split(b"\0"))
            environment = {os.fsdecode(name): os.fsdecode(value) for name, _, value in entries}
            # A submitted job inherits the marker and may run on this host. It is meant to outlive the run.
            if marker in environment and environment.get("SLURM_JOB_ID") == os.environ.get("SLURM_JOB_ID"):
                started = int((process / "stat").read_text().rpartition(")")[2].split()[19])
                found.append((started, int(process.name)))
    return [pid for _, pid in sorted(found)]


def _watch(marker: str) -> None:
    sys.stdin.read()
    killed: set[int] = set()
    # A process may have forked between the search and the kill.
    while pids := [pid for pid in _marked(marker) if pid not in killed]:
        killed.update(pids)
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _watch(sys.argv[1])
