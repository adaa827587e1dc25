"""Distinguish active runs from killed ones, by a file lock that each run holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seeknal_dagster.common.locks import try_acquire_lock
from seeknal_dagster.graph.project import Project


@contextmanager
def hold_run_lock(project: Project, run_id: str) -> Iterator[None]:
    """Hold the lock of `run_id` during the block, unless its lock file already exists.

    After an error the file is kept, since the history may lack the failure, as on a full disk.
    """
    path = _get_lock_directory(project) / run_id
    if path.exists():
        yield
        return
    # Lock before renaming, or another process could report the run as dead.
    lock = try_acquire_lock(path.with_suffix(".new"))
    path.with_suffix(".new").rename(path)
    try:
        yield
        path.unlink(missing_ok=True)
    finally:
        if lock is not None:
            lock.release()


def find_dead_runs(project: Project) -> Iterator[Path]:
    """Yield the unheld lock files, named by run id. Delete each after failing its run."""
    for path in _get_lock_directory(project).glob("*"):
        if not path.suffix and (lock := try_acquire_lock(path)) is not None:
            lock.release()
            yield path


def has_active_run(project: Project) -> bool:
    """Return whether a process on this machine is running the project in its environment."""
    paths = {path for path in _get_lock_directory(project).glob("*") if not path.suffix}
    return any(path.exists() for path in paths - set(find_dead_runs(project)))


def _get_lock_directory(project: Project) -> Path:
    return project.state_directory / "running" / project.env
