"""Start processes that cannot outlive this process, even if it is killed."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

# A script in an infinite loop cannot detect its parent's exit, so a shell waits for EOF on stdin.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


@contextmanager
def spawn_with_watchdog(
    command: Sequence[str], **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `command` with Popen's `options`, and kill its process group when the block exits."""
    with (
        subprocess.Popen(
            _WATCHDOG_COMMAND, stdin=subprocess.PIPE, env={}, process_group=0
        ) as watchdog,
        subprocess.Popen(command, process_group=watchdog.pid, **options) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(watchdog.pid, signal.SIGKILL)
