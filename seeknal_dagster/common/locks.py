"""Exclusive inter-process file locks, which the operating system releases if the holder dies."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_POLL_INTERVAL_SECONDS = 0.005


class FileLock:
    """An acquired exclusive lock."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def release(self) -> None:
        """Release the lock, and keep its file. Call it once, from any thread."""
        os.close(self._descriptor)


def try_acquire_lock(path: Path) -> FileLock | None:
    """Lock `path`, creating it and its parents, or return None if it is already locked."""
    # Imported here because it adds 30 ms to the start-up of commands that take no lock.
    from filelock import lock_descriptor

    # Unlike `filelock.FileLock`, a descriptor lock has no fallback to a marker file, which would
    # outlive a killed holder, and it follows the file through a rename.
    flags = os.O_CREAT | os.O_RDWR
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    if lock_descriptor(descriptor, blocking=False):
        return FileLock(descriptor)
    os.close(descriptor)
    return None


@contextmanager
def hold_lock(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock on `path`, calling `on_wait` between attempts. It may raise to stop waiting."""
    while (lock := try_acquire_lock(path)) is None:
        on_wait()
        time.sleep(_POLL_INTERVAL_SECONDS)
    try:
        yield
    finally:
        lock.release()
