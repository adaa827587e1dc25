"""The list of a store's environments. The default environment always exists, and has no entry."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.storage.volumes import Volume

_DIRECTORY = "environments"
_ENTRY_SUFFIX = ".json"
_INCOMPLETE_SUFFIX = ".incomplete"


@dataclass(frozen=True)
class Environment:
    """One environment's entry."""

    name: str
    ancestors: Sequence[str] = ()
    """The environment that it was forked from, and then that one's ancestors."""
    time_ns: int | None = None
    is_complete: bool = True
    """False during `env create` and `env delete`, and after either was interrupted."""


class EnvironmentRegistry:
    """Stores one file per environment."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._registered_names = {DEFAULT_ENV}

    def list_environments(self) -> list[Environment]:
        """Return the default environment, and then the others by name."""
        files = self._volume.list_directory(_DIRECTORY)
        names = {
            name.rpartition(".")[0]
            for name in files
            if name.endswith((_ENTRY_SUFFIX, _INCOMPLETE_SUFFIX))
        }
        others = (self._read_entry(name, name + _INCOMPLETE_SUFFIX in files) for name in names)
        return [Environment(DEFAULT_ENV), *sorted(others, key=lambda entry: entry.name)]

    def find_environment(self, name: str) -> Environment | None:
        """Return the entry `name`, or None if there is no such environment."""
        if name == DEFAULT_ENV:
            return Environment(name)
        files = self._volume.list_directory(_DIRECTORY)
        is_incomplete = name + _INCOMPLETE_SUFFIX in files
        if is_incomplete or name + _ENTRY_SUFFIX in files:
            return self._read_entry(name, is_incomplete)
        return None

    def require_complete(self, name: str) -> None:
        """Raise UsageError if `name` has only some of its tables, so that a run would lose rows."""
        if (entry := self.find_environment(name)) and not entry.is_complete:
            raise UsageError(
                f"The environment '{name}' is incomplete: `env create` or `env delete` is running "
                f"or was interrupted. Repeat `seeknal-dagster env create {name}`, or delete it."
            )

    def register_environment(self, name: str, ancestors: Sequence[str] = ()) -> None:
        """Add an entry for `name`, unless it has one."""
        if name not in self._registered_names:
            content = json.dumps({"ancestors": ancestors, "time_ns": time.time_ns()}).encode()
            self._volume.create_file(_get_key(name, _ENTRY_SUFFIX), content, durable=True)
            self._registered_names.add(name)

    def mark_incomplete(self, name: str) -> None:
        """Block the use of `name`, and delete its entry."""
        self._volume.create_file(_get_key(name, _INCOMPLETE_SUFFIX), b"", durable=True)
        self._volume.delete_files([_get_key(name, _ENTRY_SUFFIX)])
        self._registered_names.discard(name)

    def clear_incomplete(self, name: str) -> None:
        """Undo `mark_incomplete`. The environment then exists only if it was registered again."""
        self._volume.delete_files([_get_key(name, _INCOMPLETE_SUFFIX)])

    def _read_entry(self, name: str, is_incomplete: bool) -> Environment:
        record = {}
        with suppress(FileNotFoundError):
            record = json.loads(self._volume.read_bytes(_get_key(name, _ENTRY_SUFFIX)))
        ancestors = tuple(record.get("ancestors", ()))
        return Environment(name, ancestors, record.get("time_ns"), not is_incomplete)


def _get_key(name: str, suffix: str) -> str:
    return f"{_DIRECTORY}/{name}{suffix}"
