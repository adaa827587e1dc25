"""Resolution of a source's `table` to files, and detection of changes to them."""

import errno
import glob
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG

import xxhash

from seeknal_dagster.common.errors import MissingFileError, NodeError, suggest_name

COMPRESSIONS = (".gz", ".zst", ".bz2")
READER_VERSION = 2
"""Increment it when the same file would produce another table, to invalidate stored sources."""
SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt"),
    "parquet": (".parquet", ".pq"),
    "json": (".json", ".jsonl", ".ndjson"),
    "jsonl": (".json", ".jsonl", ".ndjson"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "hive": (".parquet", ".pq", ".csv"),
}

_MAX_HASHED_FILE_BYTES = 1 << 20
_MAX_HASHED_TOTAL_BYTES = 32 << 20
_CLOCK_TICK_NS = 20_000_000
# Marker files, editors' hidden files, and the lock file that Excel creates for an open workbook.
_IGNORED_PREFIXES = (".", "_", "~$")


@dataclass(frozen=True)
class SourceFile:
    """A local file or an S3 object that a source reads."""

    name: str
    """The path or URL, relative if the source's `table` is."""
    path: Path
    size: int
    change_token: tuple[int | str, ...]
    """Changes on any write, even one that preserves the size and restores the mtime."""
    is_local: bool = True


def get_format_suffix(name: str) -> str:
    """Return the lower-case suffix of `name`, ignoring a compression suffix."""
    path = Path(name.lower())
    return (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix


def is_data_name(name: str) -> bool:
    """Return whether the entry `name` of a source's directory belongs to the table."""
    return not name.startswith(_IGNORED_PREFIXES) or (name.startswith("_") and "=" in name)


def list_files(root: Path, table: str, source_type: str) -> list[SourceFile]:
    """Return the files that `table` names under `root`, sorted by name.

    `table` is a file, a directory, or a glob if no such path exists. `source_type` selects the
    suffixes that are read from a directory.
    """
    table = str(Path(table).expanduser())
    names = [table]
    if not (root / table).exists():
        names = glob.glob(table, root_dir=root, recursive=True)  # noqa: PTH207 (it may be absolute)
    files_by_name = {
        file.name: file
        for name in names
        if name == table or not Path(name).name.startswith("~$")
        for file in _iter_files(root, name, SUFFIXES[source_type])
    }
    return _deduplicate_links(root, [files_by_name[name] for name in sorted(files_by_name)])


def _deduplicate_links(root: Path, files: list[SourceFile]) -> list[SourceFile]:
    """Keep one name for each file that symbolic links reach twice, preferring the real path."""
    inode_counts = Counter(file.change_token[-1] for file in files)
    aliases: dict[Path, list[SourceFile]] = {}
    for file in files:
        if inode_counts[file.change_token[-1]] > 1:
            aliases.setdefault(file.path.resolve(), []).append(file)

    def count_links(file: SourceFile) -> int:
        name = Path(file.name)
        return sum((root / path).is_symlink() for path in (name, *name.parents))

    duplicates = {
        file.name for group in aliases.values() for file in sorted(group, key=count_links)[1:]
    }
    return [file for file in files if file.name not in duplicates]


def compute_signatures(files: Sequence[SourceFile]) -> dict[str, str]:
    """Return a hash for each file name that changes when the file does.

    Small local files are hashed by content, so a fresh checkout or a `touch` changes nothing.
    """
    small_file_bytes = sum(file.size for file in files if file.size <= _MAX_HASHED_FILE_BYTES)
    max_hashed_size = _MAX_HASHED_FILE_BYTES if small_file_bytes <= _MAX_HASHED_TOTAL_BYTES else -1
    return {
        file.name: xxhash.xxh3_128_hexdigest(
            file.path.read_bytes()
            if file.is_local and file.size <= max_hashed_size
            else repr(file.change_token).encode()
        )
        for file in files
    }


def create_no_match_error(root: Path, table: str) -> NodeError:
    """Return the error for a `table` that matches no file, with a hint for the likely cause."""
    path = root / table
    sibling_names = os.listdir(path.parent) if path.parent.is_dir() else []  # noqa: PTH208
    hint = "A relative path starts at the project root."
    if "://" in table:
        is_s3 = table.lower().startswith("s3")
        hint = "Check the bucket and the key." if is_s3 else "Only s3:// URLs are supported."
    elif path.is_dir():
        hint = "The directory contains no file of this type. For other suffixes, use a glob."
    elif "\\" in table:
        hint = "Use / as the path separator."
    elif not glob.has_magic(path.name):
        hint = suggest_name(path.name, sibling_names, hint)
    return MissingFileError(f"No file matches {table}. {hint}")


def _iter_files(
    root: Path, name: str, suffixes: Sequence[str], ancestors: tuple[tuple[int, int], ...] = ()
) -> Iterator[SourceFile]:
    path = root / name
    try:
        status = path.stat()
    except FileNotFoundError:
        if path.is_symlink():
            raise NodeError(f"{name} is a link to a file that does not exist.") from None
        return
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return  # a link cycle leads to no file that has not been listed
    if S_ISDIR(status.st_mode):
        if (directory_id := (status.st_dev, status.st_ino)) in ancestors:
            return
        for entry in os.scandir(path):
            if is_data_name(entry.name) and (
                get_format_suffix(entry.name) in suffixes or _is_dir(entry)
            ):
                child = f"{name}/{entry.name}"
                yield from _iter_files(root, child, suffixes, (*ancestors, directory_id))
        return
    if not S_ISREG(status.st_mode):
        raise NodeError(f"{name} is not a regular file. Save its content to a file first.")
    # File times have a coarse resolution, so a second write in the same tick would be missed.
    if 0 < (wait_ns := status.st_ctime_ns + _CLOCK_TICK_NS - time.time_ns()) <= _CLOCK_TICK_NS:
        time.sleep(wait_ns / 1e9)
    change_token = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    yield SourceFile(name, path, status.st_size, change_token)


def _is_dir(entry: os.DirEntry[str]) -> bool:
    # `DirEntry.is_dir` raises for a link to itself.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()
