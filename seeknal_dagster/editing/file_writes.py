"""Writes several files, and rolls all of them back on failure."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from seeknal_dagster.common.atomic_files import get_temporary_path


def write_files_atomically(contents: Mapping[Path, bytes | None]) -> None:
    """Write `contents` by path, where None deletes the file.

    All files are staged first and then replaced in the order given. Symbolic links are written
    through, and permissions are preserved.
    """
    with ExitStack() as cleanup, ExitStack() as rollback:
        staged: dict[Path, Path] = {}
        for target, content in contents.items():
            if content is not None:
                path = target.resolve()
                _create_directory(path.parent, rollback)
                staged[target] = get_temporary_path(path)
                rollback.callback(staged[target].unlink, missing_ok=True)
                staged[target].write_bytes(content)
                with suppress(FileNotFoundError):
                    shutil.copymode(path, staged[target])
        backups = {}
        for target in filter(Path.exists, contents):
            backups[target] = get_temporary_path(target.resolve())
            cleanup.callback(backups[target].unlink, missing_ok=True)
            shutil.copy2(target, backups[target])
        for target in contents:
            path = target.resolve()
            if target in staged:
                staged[target].replace(path)
            else:
                target.unlink()
            if target in backups:
                rollback.callback(backups[target].replace, path if target in staged else target)
            else:
                rollback.callback(path.unlink)
        rollback.pop_all()


def _create_directory(directory: Path, rollback: ExitStack) -> None:
    if not directory.is_dir():
        _create_directory(directory.parent, rollback)
        directory.mkdir()
        rollback.callback(directory.rmdir)
