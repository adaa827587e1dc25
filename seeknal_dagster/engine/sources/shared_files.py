"""Fingerprint each partition of a source by its own rows, when all read the same files."""

from dataclasses import dataclass

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.files.listing import READER_VERSION
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.engine.context.slice_digests import (
    describe_unassigned_rows,
    get_index_subject,
    scan_slices,
)
from seeknal_dagster.engine.context.slices import NO_PARTITION
from seeknal_dagster.engine.sources.file_listing import get_file_signatures
from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.graph.tasks import FileSourceTask
from seeknal_dagster.storage.slice_indexes import SliceIndex
from seeknal_dagster.storage.tables import Table

_SCHEMA_KEY = "\0"  # no partition has this key


@dataclass(frozen=True)
class SharedFiles:
    """One version of the files that a source slices by `partitions.column`."""

    scheme: Partitions
    subject: str
    files_digest: str
    version: str
    """A hash of the files and of the options that they are read with."""

    def hash_slice(self, request: NodeRequest) -> str | None:
        """Return a hash of the partition's rows, or None until a run has read the files."""
        if (index := self._find_index(request)) is None:
            return None
        # Checks see the rows whose partition column is NULL too.
        keys = [
            _SCHEMA_KEY,
            request.commit_key.partition,
            *[NO_PARTITION] * bool(request.node.checks),
        ]
        return repr([list(index.get(key, ())) for key in keys])

    def describe_unassigned_rows(self, request: NodeRequest) -> list[str]:
        """Describe the rows that are in no partition, if a run has read the files."""
        index = self._find_index(request)
        return describe_unassigned_rows([index], self.scheme, request.node.id) if index else []

    def save_index(self, execution: ExecutionContext, table: Table) -> None:
        """Scan `table`, which has the files' rows, and store the hash of each slice."""
        schema_entry = {_SCHEMA_KEY: (0, int(compute_digest(table.columns), 16))}
        index = {**scan_slices(execution.cursor, table, self.scheme), **schema_entry}
        execution.request.warehouse.slice_indexes.save_index(
            execution.node.id, self.subject, self.version, index, current=()
        )

    def _find_index(self, request: NodeRequest) -> SliceIndex | None:
        return request.warehouse.slice_indexes.find_index(
            request.node.id, self.subject, self.version
        )


def find_shared_files(task: FileSourceTask, request: NodeRequest) -> SharedFiles | None:
    """Return the source's files, unless each partition has its own or reads all of their rows."""
    scheme = request.node.partitions
    if not (scheme and scheme.column and request.partition):
        return None
    signatures, params = get_file_signatures(task, request), request.params
    if uses_partition_values(request):
        return None

    def describe_files() -> SharedFiles:
        subject, files_digest = get_index_subject(scheme, "files"), compute_digest(signatures)
        definition = request.node.id, request.node.mode, task, params, READER_VERSION
        return SharedFiles(
            scheme, subject, files_digest, compute_digest(subject, files_digest, definition)
        )

    return request.cache.get_or_compute(("shared files", request.node.id), describe_files)
