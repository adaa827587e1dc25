"""Restricts the directories that hold tables and state to their owner."""

import stat
from contextlib import suppress
from pathlib import Path


def create_private_directory(path: Path) -> None:
    """Create `path` if it is missing, and restrict it. Its parents get the default mode."""
    path.mkdir(parents=True, exist_ok=True)
    restrict_directory(path)


def restrict_directory(path: Path) -> None:
    """Remove the permissions of other users, and of the group unless `path` is setgid."""
    # `path` may be missing, owned by another user, or on a file system without modes.
    with suppress(OSError):
        mode = path.stat().st_mode
        denied = stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG
        if stat.S_ISDIR(mode) and mode & denied:
            path.chmod(stat.S_IMODE(mode) & ~denied)
