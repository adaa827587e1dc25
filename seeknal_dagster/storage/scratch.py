"""A process's private directory, for the tables that it computes and reads."""

import itertools
import shutil
import uuid
from pathlib import Path

from seeknal_dagster.common.locks import hold_lock, try_acquire_lock
from seeknal_dagster.common.permissions import create_private_directory


class ScratchDirectory:
    """A temporary directory, locked by its owner so that others can delete it after a kill."""

    def __init__(self, parent: Path) -> None:
        # Every table is staged here first, so restrict the state directory before any exists.
        create_private_directory(parent.parent)
        self.directory = parent / uuid.uuid4().hex[:12]
        self._counter = itertools.count()
        with hold_lock(parent / "sweep.lock"):
            _delete_orphaned_directories(parent)
            self._lock = try_acquire_lock(self.directory / "owner.lock")

    def create_path(self, suffix: str = ".parquet") -> Path:
        """Return a path that has not been returned before. The file is not created."""
        return self.directory / f"{next(self._counter)}{suffix}"

    def close(self) -> None:
        """Delete the directory and its files. Later calls do nothing."""
        if self._lock is not None:
            with hold_lock(self.directory.parent / "sweep.lock"):
                shutil.rmtree(self.directory, ignore_errors=True)
            self._lock.release()
            self._lock = None


def _delete_orphaned_directories(parent: Path) -> None:
    """Delete the scratch directories of processes that were killed."""
    for directory in parent.iterdir():
        if directory.is_dir() and (lock := try_acquire_lock(directory / "owner.lock")) is not None:
            shutil.rmtree(directory, ignore_errors=True)
            lock.release()
