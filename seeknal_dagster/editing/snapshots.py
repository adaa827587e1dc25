"""Another version of a project's definitions, such as a git commit, readable in memory."""

import errno
import os
from pathlib import Path

from seeknal_dagster.editing.definition_files import PROFILE_PATTERN, FileContents
from seeknal_dagster.formats.files import DiskFiles, OverlayFiles, ProjectFiles


def create_snapshot(root: Path, contents: FileContents) -> ProjectFiles:
    """Return the project in `root` with `contents` as its only definitions.

    The profiles on disk remain visible, because they are not under version control.
    """
    return OverlayFiles(_ProfileFiles(root), contents)


class _ProfileFiles(DiskFiles):
    """Hides everything on disk except the profiles in `root`."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._paths = [path for path in root.glob(PROFILE_PATTERN) if path.is_file()]

    def read_bytes(self, path: Path) -> bytes:
        return super().read_bytes(self._require_profile(path))

    def get_size(self, path: Path) -> int:
        return super().get_size(self._require_profile(path))

    def is_file(self, path: Path) -> bool:
        return path in self._paths

    def is_directory(self, path: Path) -> bool:
        return path == self.root

    def list_directory(self, path: Path) -> list[Path]:
        return list(self._paths) if path == self.root else []

    def _require_profile(self, path: Path) -> Path:
        if path not in self._paths:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return path
