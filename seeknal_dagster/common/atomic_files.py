"""Atomic file replacement: a reader sees the old content or the new, never a partial write."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def get_temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the directory of `path`, so that a rename to it is atomic."""
    return path.with_name(f".{uuid.uuid4().hex[:12]}.draft")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    The temporary file is removed on failure. The parent of `path` must exist.
    """
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: str | bytes, *, mode: int = 0o666) -> None:
    """Replace `path` with `content`. Text is encoded as UTF-8, and the umask applies to `mode`."""
    with replace_atomically(path) as temporary_path:
        temporary_path.touch(mode)
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def copy_atomically(source: Path, path: Path) -> None:
    """Replace `path` with a copy of the content of the file `source`."""
    with replace_atomically(path) as temporary_path:
        shutil.copyfile(source, temporary_path)


def move_atomically(source: Path, path: Path) -> None:
    """Move the file or directory `source` to `path`, which may be on another file system.

    Missing parents are created, and a replaced file keeps its mode. Replacing a directory takes
    two renames: `path` is briefly absent, and is restored if the second rename fails.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = get_temporary_path(path)
    staging_directory.mkdir()
    new_path, old_path = staging_directory / "new", staging_directory / "old"
    try:
        shutil.move(source, new_path)
        if path.is_dir():
            path.rename(old_path)
        elif path.exists():
            shutil.copymode(path, new_path)
        new_path.replace(path)
    finally:
        if old_path.exists() and not path.exists():
            old_path.rename(path)
        shutil.rmtree(staging_directory)
