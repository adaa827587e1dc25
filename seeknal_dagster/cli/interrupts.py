"""Handles Ctrl-C in `run` while Dagster's signal handler is not installed."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_RESTORE_TERMINAL = b"\r\x1b[2K\x1b[?25h"  # the spinner's line goes, and the cursor comes back


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Exit immediately on SIGINT within the block. A run tolerates that as it does SIGKILL.

    A KeyboardInterrupt would often be raised inside an import, where Python may discard it or leave
    the import lock held, which blocks every other thread.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a background job
        yield
        return
    signal.signal(signal.SIGINT, _exit_immediately)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _exit_immediately(*_: object) -> None:
    with suppress(OSError):
        os.write(2, (_RESTORE_TERMINAL if os.isatty(2) else b"") + b"Cancelled.\n")
    os._exit(130)
