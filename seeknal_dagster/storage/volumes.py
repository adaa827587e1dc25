"""The file operations that the Parquet store needs, all of which S3 supports too."""

import filecmp
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Volume(Protocol):
    """Keys are relative and use `/`. Reading a missing one raises FileNotFoundError."""

    def list_directory(self, directory: str) -> Mapping[str, int]:
        """Return the entries of `directory`, with file sizes. A missing directory is empty."""

    def read_bytes(self, key: str) -> bytes:
        """Return the content of the file `key`."""

    def list_tree(self, directory: str) -> Mapping[str, Mapping[str, int]]:
        """Return `list_directory` of each directory with files below `directory`, by its path."""

    def read_files(self, group: str, keys: Sequence[str]) -> Mapping[str, bytes]:
        """Read those of `keys` that exist, as of the last `list_tree`.

        A remote volume caches the files of the last call with each `group`.
        """

    def create_file(self, key: str, content: bytes, durable: bool) -> bool:
        """Create the file atomically, or return False if `key` exists."""

    def put_file(self, key: str, source: Path, durable: bool) -> None:
        """Store the local file `source` as `key`, which must be new."""

    def verify_file(self, key: str, source: Path, durable: bool) -> bool:
        """Return whether the file `key`, of the same hash and size, can stand in for `source`."""

    def get_file(self, key: str, destination: Path) -> None:
        """Make the file `key` available at the local path `destination`."""

    def delete_files(self, keys: Iterable[str]) -> None:
        """Delete the files `keys`, ignoring missing ones."""

    def get_uri(self, key: str) -> str:
        """Return the path or URL of `key`, for display."""


class LocalVolume:
    """A `Volume` in a directory. Hard links avoid copies, and keep a deleted file readable."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def list_directory(self, directory: str) -> Mapping[str, int]:
        """Return the entries of `directory`. Sizes are read on demand."""
        return _DirectoryListing(self.get_uri(directory))

    def read_bytes(self, key: str) -> bytes:
        """Return the file's content."""
        with open(self.get_uri(key), "rb", buffering=0) as file:  # noqa: PTH123 (twice as fast)
            return file.read()

    def list_tree(self, directory: str) -> Mapping[str, Mapping[str, int]]:
        """Return the listing of each directory below `directory`. Sizes are read on demand."""
        root, listings, pending = self.get_uri(directory), {}, [""]
        while pending:
            listing = _DirectoryListing(root + (path := pending.pop()))
            children = listing.list_subdirectories()
            pending += [f"{path}/{name}" for name in children]
            if path and len(children) < len(listing):
                listings[path[1:]] = listing
        return listings

    def read_files(self, group: str, keys: Sequence[str]) -> Mapping[str, bytes]:
        """Return the content of each file that exists."""
        contents = {}
        for key in keys:
            with suppress(FileNotFoundError):
                contents[key] = self.read_bytes(key)
        return contents

    def create_file(self, key: str, content: bytes, durable: bool) -> bool:
        """Write a temporary file and link it to `key`. Return False if that is or was taken."""
        temporary_path = self._root / f"{key}.{uuid.uuid4().hex[:8]}.draft"
        try:
            _create_directory(temporary_path.parent, durable)
            temporary_path.write_bytes(content)
            # Once another writer has taken `key`, its garbage collection deletes this draft.
            with suppress(FileExistsError, FileNotFoundError):
                self.put_file(key, temporary_path, durable)
                return True
            return False
        finally:
            temporary_path.unlink(missing_ok=True)

    def put_file(self, key: str, source: Path, durable: bool) -> None:
        """Link `source` to `key`. With `durable`, flush the file and its directory."""
        path = self._root / key
        if durable:
            _fsync_path(source)
        try:
            path.hardlink_to(source)
        except FileNotFoundError:
            _create_directory(path.parent, durable)
            path.hardlink_to(source)
        if durable:
            _fsync_path(path.parent)

    def verify_file(self, key: str, source: Path, durable: bool) -> bool:
        """Compare the bytes, which a power failure may have lost. With `durable`, flush them."""
        path = self._root / key
        with suppress(FileNotFoundError):
            if path.samefile(source) or filecmp.cmp(path, source, shallow=False):
                if durable:
                    _fsync_path(path)
                return True
        return False

    def get_file(self, key: str, destination: Path) -> None:
        """Link the file to `destination`."""
        destination.hardlink_to(self.get_uri(key))

    def delete_files(self, keys: Iterable[str]) -> None:
        """Delete the files that exist."""
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def get_uri(self, key: str) -> str:
        """Return the file's path."""
        return f"{self._root}/{key}"


class SubdirectoryVolume:
    """The `Volume` under one directory of another."""

    def __init__(self, parent: Volume, directory: str) -> None:
        self._parent, self._directory = parent, directory

    def list_directory(self, directory: str) -> Mapping[str, int]:
        """See `Volume`."""
        return self._parent.list_directory(self._get_key(directory).removesuffix("/"))

    def read_bytes(self, key: str) -> bytes:
        """See `Volume`."""
        return self._parent.read_bytes(self._get_key(key))

    def list_tree(self, directory: str) -> Mapping[str, Mapping[str, int]]:
        """See `Volume`."""
        return self._parent.list_tree(self._get_key(directory))

    def read_files(self, group: str, keys: Sequence[str]) -> Mapping[str, bytes]:
        """See `Volume`."""
        contents = self._parent.read_files(self._get_key(group), list(map(self._get_key, keys)))
        return {key[len(self._directory) + 1 :]: content for key, content in contents.items()}

    def create_file(self, key: str, content: bytes, durable: bool) -> bool:
        """See `Volume`."""
        return self._parent.create_file(self._get_key(key), content, durable)

    def put_file(self, key: str, source: Path, durable: bool) -> None:
        """See `Volume`."""
        self._parent.put_file(self._get_key(key), source, durable)

    def verify_file(self, key: str, source: Path, durable: bool) -> bool:
        """See `Volume`."""
        return self._parent.verify_file(self._get_key(key), source, durable)

    def get_file(self, key: str, destination: Path) -> None:
        """See `Volume`."""
        self._parent.get_file(self._get_key(key), destination)

    def delete_files(self, keys: Iterable[str]) -> None:
        """See `Volume`."""
        self._parent.delete_files(map(self._get_key, keys))

    def get_uri(self, key: str) -> str:
        """See `Volume`."""
        return self._parent.get_uri(self._get_key(key))

    def _get_key(self, key: str) -> str:
        return f"{self._directory}/{key}"


class _DirectoryListing(Mapping[str, int]):
    """File sizes by name. Most callers need only the names, so `stat` is called lazily."""

    def __init__(self, directory: str) -> None:
        self._entries: dict[str, os.DirEntry[str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
            self._entries = {entry.name: entry for entry in entries}

    def list_subdirectories(self) -> list[str]:
        return [name for name, entry in self._entries.items() if entry.is_dir()]

    def __getitem__(self, name: str) -> int:
        try:
            return self._entries[name].stat().st_size
        except FileNotFoundError:
            raise KeyError(name) from None

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _create_directory(directory: Path, durable: bool) -> None:
    """With `durable`, flush each new directory's entry, without which its files would be lost."""
    if not directory.is_dir():
        _create_directory(directory.parent, durable)
        directory.mkdir(exist_ok=True)
        if durable:
            _fsync_path(directory.parent)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
