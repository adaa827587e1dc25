"""Watches the files that define a project. Data files are ignored."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import watchfiles

_DEFINITION_SUFFIXES = (".yml", ".yaml", ".py", ".sql", ".js")
_DEFINITION_FILE_NAMES = (".env", "flow.json", "documentation.json")
_FLOW_DIRECTORIES = ("templates", "components")
_IGNORED_DIRECTORIES = ("__pycache__", "node_modules")

_FileStates = dict[Path, tuple[int, int, int]]


def watch_definitions(root: Path, extra_file: Path | None, stop: threading.Event) -> Iterator[None]:
    """Return an iterator that yields after each change since this call, until `stop` is set.

    `extra_file` is watched too, and may be outside `root`.
    """
    return _yield_changes(root, extra_file, stop, _scan_definitions(root, extra_file)[1])


def _yield_changes(
    root: Path, extra_file: Path | None, stop: threading.Event, previous_states: _FileStates
) -> Iterator[None]:
    # Not recursive, because that would include the store and any virtual environment.
    while not stop.is_set():
        watched = _scan_definitions(root, extra_file)[0]
        is_first = True  # changes made before the watch started produce no event
        with suppress(FileNotFoundError):
            for events in watchfiles.watch(
                *watched,
                watch_filter=None,
                recursive=False,
                stop_event=stop,
                rust_timeout=500,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                if events or is_first:
                    is_first = False
                    directories, files = _scan_definitions(root, extra_file)
                    if files != previous_states:
                        previous_states = files
                        yield
                    if directories != watched:
                        break
        stop.wait(0.05)


def _scan_definitions(root: Path, extra_file: Path | None) -> tuple[dict[Path, int], _FileStates]:
    """Return the inode of each directory to watch, and the state of each definition file."""
    directories: dict[Path, int] = {}
    files = [extra_file] if extra_file else []
    for directory_name, subdirectories, names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        if (
            directory.resolve() in directories
            or "pyvenv.cfg" in names
            or directory == root / "target"
        ):
            subdirectories.clear()
            continue
        with suppress(OSError):
            directories[directory.resolve()] = directory.stat().st_ino
        subdirectories[:] = [
            n for n in subdirectories if not n.startswith(".") and n not in _IGNORED_DIRECTORIES
        ]
        is_flow_directory = any(directory.is_relative_to(root / name) for name in _FLOW_DIRECTORIES)
        files += [
            directory / name for name in names if _is_definition_file(name, is_flow_directory)
        ]
    states: _FileStates = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            states[file] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if file == extra_file or file.is_symlink():
                directories.setdefault(file.resolve().parent, 0)
    return directories, states


def _is_definition_file(name: str, is_flow_directory: bool) -> bool:
    suffixes = (*_DEFINITION_SUFFIXES, ".json") if is_flow_directory else _DEFINITION_SUFFIXES
    return name in _DEFINITION_FILE_NAMES or (
        not name.startswith(".") and name.lower().endswith(suffixes)
    )
