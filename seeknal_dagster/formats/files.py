"""The file interface through which every reader accesses a project's definitions."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError

MAX_FILE_BYTES = 16 * 1024 * 1024


class ProjectFiles(ABC):
    """Read-only access to the files of the project in `root`.

    Every `path` argument is absolute. It may be outside `root`, as a shared profile is.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    @abstractmethod
    def read_bytes(self, path: Path) -> bytes:
        """Return the content of the file `path`, or raise OSError."""

    @abstractmethod
    def get_size(self, path: Path) -> int:
        """Return the size of the file `path` in bytes, or raise OSError."""

    @abstractmethod
    def is_file(self, path: Path) -> bool:
        """Return whether `path` is a regular file or a link to one."""

    @abstractmethod
    def is_directory(self, path: Path) -> bool:
        """Return whether `path` is a directory or a link to one."""

    @abstractmethod
    def list_directory(self, path: Path) -> list[Path]:
        """Return the entries of the directory `path` in arbitrary order, or raise OSError."""

    def exists(self, path: Path) -> bool:
        """Return whether `path` is a file or a directory."""
        return self.is_file(path) or self.is_directory(path)

    def glob(self, directory: Path, pattern: str) -> list[Path]:
        """Return the sorted entries of `directory` whose names match `pattern`.

        A missing or unreadable directory has no entries.
        """
        try:
            entries = self.list_directory(directory)
        except OSError:
            return []
        return sorted(entry for entry in entries if fnmatchcase(entry.name, pattern))

    def find_yaml_file(self, path: Path) -> Path | None:
        """Return the `.yml` file `path` if it exists, else its `.yaml` variant, else None."""
        return next(filter(self.is_file, (path, path.with_suffix(".yaml"))), None)

    def read_text(self, path: Path) -> str:
        """Return the text of the file `path`, without a BOM and with LF line endings.

        Raises:
            ProjectError: If the file is unreadable, is not UTF-8, or exceeds `MAX_FILE_BYTES`.
        """
        file = format_path(path, self.root)
        try:
            if self.get_size(path) > MAX_FILE_BYTES:
                raise ProjectError.at_position(
                    Position(file),
                    f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.",
                    "Split it, or keep its data in a file that a source reads.",
                    code=DiagnosticCode.LIMIT_EXCEEDED,
                )
            text = self.read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ProjectError.at_position(
                Position(file, line),
                "The file is not UTF-8 text.",
                "Save it as UTF-8.",
                code=DiagnosticCode.UNREADABLE_FILE,
            ) from None
        except OSError as error:
            raise ProjectError.at_position(
                Position(file),
                f"The file cannot be read: {error.strerror}.",
                "Check its path and permissions.",
                code=DiagnosticCode.UNREADABLE_FILE,
            ) from None
        return text.replace("\r\n", "\n").replace("\r", "\n")


class DiskFiles(ProjectFiles):
    """The files as they are saved on disk."""

    def read_bytes(self, path: Path) -> bytes:
        """Return the saved content of `path`."""
        return path.read_bytes()

    def get_size(self, path: Path) -> int:
        """Return the saved size of `path`."""
        return path.stat().st_size

    def is_file(self, path: Path) -> bool:
        """Return whether `path` is a file on disk."""
        return path.is_file()

    def is_directory(self, path: Path) -> bool:
        """Return whether `path` is a directory on disk."""
        return path.is_dir()

    def list_directory(self, path: Path) -> list[Path]:
        """Return the entries of `path` on disk."""
        return list(path.iterdir())


class OverlayFiles(ProjectFiles):
    """Unsaved changes on top of other files, which are never modified.

    Args:
        base: The files to read wherever `changes` has no entry.
        changes: The new content of each file, or None to delete it. A key is absolute, or relative
            to `base.root`. The parent directories of a new file exist implicitly.
    """

    def __init__(
        self,
        base: ProjectFiles,
        changes: Mapping[str, str | bytes | None] | Mapping[Path, str | bytes | None],
    ) -> None:
        super().__init__(base.root)
        self._base = base
        self._contents = {
            _normalize_path(base.root / path): _encode_content(content)
            for path, content in changes.items()
        }
        self._added_entries: dict[Path, set[str]] = {}
        for path, content in self._contents.items():
            if content is not None:
                for entry in (path, *path.parents[:-1]):
                    self._added_entries.setdefault(entry.parent, set()).add(entry.name)

    def read_bytes(self, path: Path) -> bytes:
        """Return the unsaved content of `path`, or else its content in the base."""
        if (key := _normalize_path(path)) not in self._contents:
            return self._base.read_bytes(path)
        if (content := self._contents[key]) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return content

    def get_size(self, path: Path) -> int:
        """Return the size of the content that `read_bytes` returns."""
        is_changed = _normalize_path(path) in self._contents
        return len(self.read_bytes(path)) if is_changed else self._base.get_size(path)

    def is_file(self, path: Path) -> bool:
        """Return whether `path` is an unsaved file, or an undeleted file of the base."""
        if (key := _normalize_path(path)) in self._contents:
            return self._contents[key] is not None
        return self._base.is_file(path)

    def is_directory(self, path: Path) -> bool:
        """Return whether `path` contains an unsaved file, or is a directory of the base."""
        return _normalize_path(path) in self._added_entries or self._base.is_directory(path)

    def list_directory(self, path: Path) -> list[Path]:
        """Return the entries of the base, with new files added and deleted files removed."""
        key = _normalize_path(path)
        names = set(self._added_entries.get(key, ()))
        if not names or self._base.is_directory(path):
            base_names = (entry.name for entry in self._base.list_directory(path))
            names.update(name for name in base_names if key / name not in self._contents)
        return [path / name for name in names]


def format_path(path: Path, root: Path) -> str:
    """Return `path` as diagnostics show it: relative to `root` if it is inside, else absolute."""
    return str(path).removeprefix(f"{root}/")


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _encode_content(content: str | bytes | None) -> bytes | None:
    # `read_text` reports a lone surrogate as invalid UTF-8, with its line.
    return content.encode(errors="surrogatepass") if isinstance(content, str) else content
