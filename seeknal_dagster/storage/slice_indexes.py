"""The row count and hash of each partition's slice of a table, stored beside the tables.

An index is derived from immutable content, so a missing or damaged one costs only a scan.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.storage.parquet_layout import get_node_directory
from seeknal_dagster.storage.volumes import Volume

SliceIndex = Mapping[str, Sequence[int]]
"""By partition key, the count and the additive hash of its rows. Empty slices have no entry."""
_DIRECTORY = "slices"


class SliceIndexStore:
    """Stores one file per version of each subject, which is a table and a way of slicing it."""

    def __init__(self, volume: Volume, env: str, ancestors: Sequence[str]) -> None:
        """A fork reads the indexes of its `ancestors` too, since it shares their tables."""
        self._volume, self._envs = volume, (env, *ancestors)
        self._loaded: dict[tuple[str, str, str], SliceIndex] = {}

    def find_index(self, node_id: str, subject: str, version: str) -> SliceIndex | None:
        """Return the index that `save_index` stored with the same arguments, if there is one."""
        identity = node_id, subject, version
        for env in () if identity in self._loaded else self._envs:
            with suppress(FileNotFoundError, ValueError):
                key = f"{_get_directory(env, node_id)}/{subject}/{version}"
                self._loaded[identity] = json.loads(self._volume.read_bytes(key))
                break
        return self._loaded.get(identity)

    def save_index(
        self, node_id: str, subject: str, version: str, index: SliceIndex, current: Collection[str]
    ) -> None:
        """Store `index`, and delete the subject's versions that are not in `current`."""
        self._loaded[node_id, subject, version] = index
        directory = f"{_get_directory(self._envs[0], node_id)}/{subject}"
        with suppress(OSError, StorageError):  # `plan` may have read access only
            names = self._volume.list_directory(directory)
            obsolete = [name for name in names if name == version or name not in current]
            self._volume.delete_files(f"{directory}/{name}" for name in obsolete)
            self._volume.create_file(f"{directory}/{version}", json.dumps(index).encode(), False)


def delete_indexes(volume: Volume, env: str, node_id: str | None = None) -> None:
    """Delete the indexes of one node's tables, or all that `env` has stored."""
    root = _get_directory(env, node_id)
    listings = volume.list_tree(root)
    volume.delete_files(f"{root}/{path}/{name}" for path in listings for name in listings[path])


def _get_directory(env: str, node_id: str | None) -> str:
    # Hashed, because some file systems ignore case.
    root = f"{_DIRECTORY}/{compute_digest(env)}"
    return f"{root}/{get_node_directory(node_id)}" if node_id else root
