"""The state that all node executions of one run share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.engine.context.fingerprints import Fingerprinter
from seeknal_dagster.engine.context.slicer import Slicer
from seeknal_dagster.engine.context.untyped_columns import PartitionTypeCache
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.tables import Column, Table

if TYPE_CHECKING:
    from seeknal_dagster.engine.workers.pool import WorkerPool


@dataclass
class RunResources:
    """The workers, services and caches of one run."""

    workers: "WorkerPool"
    fingerprinter: Fingerprinter
    planned_node_ids: set[str] = field(default_factory=set)
    """The ids of the nodes that the run may compute."""
    partition_types: PartitionTypeCache = field(default_factory=PartitionTypeCache)
    slicer: Slicer = field(default_factory=Slicer)
    pending_partitions: dict[str, Sequence[Partition]] = field(default_factory=dict)
    """By node id, the partitions that its step may compute."""
    shared_sources: dict[str, dict[str, Table | Exception]] = field(default_factory=dict)
    """By node id and version, the result of reading the files that its partitions share."""
    null_rows: dict[tuple[Path, ...], Table | None] = field(default_factory=dict)
    """By the files of an output, its rows whose partition column is NULL."""
    query_columns: dict[Hashable, tuple[Column, ...]] = field(default_factory=dict)
    """By node, SQL and input columns, the columns of a pure query."""
    _seen_keys: set[Hashable] = field(default_factory=set)

    def is_first_occurrence(self, *key: Hashable) -> bool:
        """Return True for the first call with `key` in this run."""
        is_new = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_new
