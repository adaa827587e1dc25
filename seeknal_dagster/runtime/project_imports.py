"""Import the project's modules from the text that was fingerprinted, not from disk."""

from __future__ import annotations

import importlib.machinery
import linecache
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any


def compile_source(text: str, path: str) -> CodeType:
    """Compile `text` as the file `path`."""
    # Tracebacks quote this text too. linecache never refreshes an entry without a timestamp.
    linecache.cache[path] = (len(text), None, [f"{line}\n" for line in text.split("\n")], path)
    return compile(text, path, "exec", dont_inherit=True)


class ProjectFinder:
    """A meta path finder that loads the project's modules from `sources`.

    It also bypasses cached bytecode, which misses an edit made within the same second.
    """

    def __init__(self, root: str, sources: dict[str, str], local_packages: list[str]) -> None:
        self._root = root + os.sep
        self._local_packages = tuple(path + os.sep for path in local_packages)
        self._sources = {os.path.realpath(Path(root, file)): sources[file] for file in sources}
        self.untracked_modules: list[str] = []
        """The project's files that were imported although `sources` lacks them."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Delegate to the other finders, and replace the loader of a project module."""
        finders = (
            finder
            for finder in sys.meta_path
            if finder is not self and hasattr(finder, "find_spec")
        )
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        origin = (spec and spec.origin) or ""
        if not (spec and origin.endswith(".py")) or "site-packages" in origin:
            return spec
        text = self._sources.get(os.path.realpath(origin))
        is_local_package = origin.startswith(self._local_packages)
        if text is not None or is_local_package or origin.startswith(self._root):
            spec.loader = _SourceLoader(name, origin, text)
            if text is None and not is_local_package:
                self.untracked_modules.append(origin[len(self._root) :])
        return spec


class _SourceLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, text: str | None) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        if self._text is None:
            return self.source_to_code(self.get_data(self.path), self.path)
        return compile_source(self._text, self.path)
