"""The services that a runner uses during one attempt at one node."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from seeknal_dagster.common.errors import NodeError, SeeknalDagsterError
from seeknal_dagster.engine.context.fingerprints import Fingerprint, FingerprintInputs
from seeknal_dagster.engine.context.inputs import InputProvider, StoredInputProvider
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import Slicing, list_window_partitions
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.run_resources import RunResources
from seeknal_dagster.engine.context.slice_digests import describe_unassigned_rows, scan_slices
from seeknal_dagster.engine.context.slices import (
    NO_PARTITION,
    build_slice_condition,
    get_span,
)
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table, write_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Stream = Literal["stdout", "stderr"]


class NodeLog:
    """Receives a node's messages. This base class discards them; a subclass masks secrets."""

    def write_output(self, lines: str, stream: Stream = "stdout") -> None:
        """Receive complete lines that the node printed."""

    def log_warning(self, message: str) -> None:
        """Receive a warning, which does not fail the node."""


class ExecutionContext:
    """What a runner uses to compute one node: inputs, clock, log, sessions and cancellation."""

    def __init__(
        self,
        resources: RunResources,
        request: NodeRequest,
        log: NodeLog,
        inputs: InputProvider | None = None,
    ) -> None:
        """Without `inputs`, the node reads the stored tables. The caller closes `cleanup`."""
        self.request = request
        self.node = request.node
        self.log = log
        self.inputs = inputs or StoredInputProvider(request)
        self.clock = request.clock
        self.workers = resources.workers
        self.planned_node_ids: Set[str] = resources.planned_node_ids
        """The nodes that the run may compute."""
        self.cleanup = ExitStack()
        """Closed after the node is committed, or has failed."""
        self.unassigned_rows: dict[str | None, Table] = {}
        """By port, the output rows whose partition column is NULL. Checks on it still see them."""

        self.resources = resources
        self._abort_error: SeeknalDagsterError | None = None
        self._interrupt_callbacks: list[Callable[[], object]] = []
        self._input_tables: dict[str, Table] = {}
        self._lock = threading.Lock()

    def create_result(self, table: Table | None = None) -> RunnerResult:
        """Return a result with the node's mode and saved state, and `table` on the default port."""
        tables: dict[str | None, Table] = {} if table is None else {None: table}
        return RunnerResult(
            mode=self.node.mode, state=dict(self.request.saved_state), tables=tables
        )

    def with_request(self, request: NodeRequest) -> "ExecutionContext":
        """Return a context for a variant of this request. The caller closes its `cleanup`."""
        return ExecutionContext(self.resources, request, self.log, self.inputs)

    def compute_fingerprint(self) -> Fingerprint:
        """Return the node's fingerprint, which includes the placeholders rendered so far."""
        return self.resources.fingerprinter.compute_fingerprint(self.request)

    def get_code_version(self) -> str:
        """Return the hash of the node's definition."""
        return self.resources.fingerprinter.get_code_version(self.request)

    def get_runner_inputs(self, request: NodeRequest) -> FingerprintInputs:
        """Return the fingerprint inputs that the node's runner reports for `request`."""
        return self.resources.fingerprinter.get_runner_inputs(request)

    def read_input(self, edge: Input) -> Table:
        """Return an input's rows, sliced to this partition. Raises NodeError if it has no table."""
        if (table := self._get_input_table(edge)).has_row_numbers:
            table = self._input_tables[edge.key] = self.request.warehouse.merge_files(table)
        return table

    def query_input(self, edge: Input) -> str:
        """Return a query for the rows of `read_input`, which avoids a copy of a slice."""
        return self._get_input_table(edge).sql

    def list_input_schemas(self) -> list[tuple[Column, ...]]:
        """Return the columns of each input that has been read."""
        return [table.columns for table in self._input_tables.values()]

    def retype_inputs(self, retype: Callable[[Table], Table]) -> bool:
        """Apply `retype` to the inputs that have been read. Return whether any changed."""
        retyped = {ref: retype(table) for ref, table in self._input_tables.items()}
        is_changed, self._input_tables = retyped != self._input_tables, retyped
        return is_changed

    def read_internal_table(self, name: str) -> Table | None:
        """Return what an earlier run of this node and partition put in `internal_tables`."""
        request, previous = self.request, self.request.previous_commit
        if not (previous and (stored := previous.internal_tables.get(name))):
            return None
        parts = [(request.commit_key, part) for part in stored.parts]
        return request.warehouse.read_parts(request.node_store, parts)

    def slice_output(self, table: Table, port: str | None = None, is_shared: bool = False) -> Table:
        """Return this partition's rows of the node's own output, and report those in none.

        `is_shared` tells that the node's other partitions will pass the same `table`.
        """
        scheme, partition = self.node.partitions, self.request.partition
        column = scheme and scheme.column and table.find_column(scheme.column)
        if not (scheme and column and partition):
            return table
        nulls = self.resources.null_rows
        if table.files not in nulls:
            index = scan_slices(self.cursor, table, scheme)
            for message in describe_unassigned_rows([index], scheme, self.node.id):
                self.warn_once(message)
            query = f"FROM ({table.sql}) WHERE {quote_identifier(column.name)} IS NULL"
            nulls[table.files] = self.write_table(query) if NO_PARTITION in index else None
        if rows := nulls[table.files]:
            self.unassigned_rows[port] = rows
        sliced = self._slice_table(table, [partition], (0, 0) if is_shared else None)
        return self.request.warehouse.merge_files(sliced)

    def warn_once(self, message: str) -> None:
        """Log a warning for the first partition in the run that has it."""
        if self.resources.is_first_occurrence(self.node.id, message):
            self.log.log_warning(message)

    @cached_property
    def cursor(self) -> "DuckDBPyConnection":
        """A connection to the run's shared instance. Create only TEMP objects on it."""
        return self._register_session(self.request.warehouse.open_cursor())

    def open_private_session(self) -> "DuckDBPyConnection":
        """Open a separate instance, for SQL that changes settings or must be restricted."""
        return self._register_session(self.request.warehouse.open_private_session())

    def create_scratch_path(self, suffix: str = ".parquet") -> Path:
        """Return a new path in the scratch directory, which is deleted after the run."""
        return self.request.warehouse.scratch.create_path(suffix)

    def write_table(
        self,
        query: str,
        session: "DuckDBPyConnection | None" = None,
        parameters: Mapping[str, object] | None = None,
        columns: tuple[Column, ...] | None = None,
    ) -> Table:
        """Write the rows of `query` to a scratch file, on `session` or else on `cursor`."""
        return write_table(
            session or self.cursor,
            query,
            self.create_scratch_path(),
            parameters,
            columns,
            has_statistics=self.request.partition is not None,
        )

    @contextmanager
    def interrupt_with(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Have another thread call `interrupt`, possibly repeatedly, on a cancel or timeout."""
        with self._lock:
            self._interrupt_callbacks.append(interrupt)
        try:
            self.raise_if_aborted()
            yield
        finally:
            with self._lock:
                self._interrupt_callbacks.remove(interrupt)

    def abort(self, error: SeeknalDagsterError) -> None:
        """Interrupt the execution, from any thread. The first `error` is the one raised."""
        with self._lock:
            self._abort_error = self._abort_error or error
            for interrupt in self._interrupt_callbacks:
                interrupt()

    def raise_if_aborted(self) -> None:
        """Raise the error of `abort`, if that was called."""
        if self._abort_error:
            raise copy(self._abort_error)  # several threads may raise it, and handlers modify it

    def _get_input_table(self, edge: Input) -> Table:
        if edge.key not in self._input_tables:
            table = self.inputs.read_table(edge)
            if table is None:
                raise NodeError(f"{edge.ref} has no table to read.", edge.position)
            table = self._slice_input(edge, table) if self.request.partition else table
            table = self.resources.partition_types.type_input(self, self.request, edge, table)
            self._input_tables[edge.key] = table
        return self._input_tables[edge.key]

    def _slice_input(self, edge: Input, table: Table) -> Table:
        request, scheme = self.request, self.node.partitions
        upstream = request.resolve_input(edge)
        if not (scheme and table.row_count and table.find_column(scheme.column or "")):
            is_whole = any(not commit_key.scheme for commit_key, _ in upstream.commits)
            if edge.window and table.row_count and is_whole:
                raise NodeError(
                    f"`window` cannot select rows of {edge.ref}, which has no partitions and no "
                    "column that `partitions.column` names. Set that key, or remove `window`.",
                    edge.position,
                )
            return table
        if upstream.commits and upstream.slicing is Slicing.NONE:
            return table
        window = list_window_partitions(self.node, request.partition, edge)
        is_shared = upstream.slicing is Slicing.SHARED
        sliced = self._slice_table(table, window, (edge.window or (0, 0)) if is_shared else None)
        if upstream.slicing is Slicing.FILTERED and sliced.row_count < table.row_count:
            self.log.log_warning(
                f"{table.row_count - sliced.row_count:,} rows of {edge.ref} are left out of "
                f"{request.commit_key.partition}, because their {scheme.column} is NULL or is "
                f"outside the partition of {edge.ref} that holds them."
            )
        return sliced

    def _slice_table(
        self, table: Table, partitions: Sequence[Partition], window: tuple[int, int] | None
    ) -> Table:
        """With a `window`, also cut the slices that the node's later partitions will read."""
        scheme, scratch = self.node.partitions, self.request.warehouse.scratch
        assert scheme
        if window is None:
            span = get_span(partitions)
            whole = Partition("", *span) if span else partitions[0]
            query = f"FROM ({table.sql}) WHERE {build_slice_condition(table, scheme, whole)}"
            return replace(self.write_table(query), reformatted_columns=table.reformatted_columns)
        pending = self.resources.pending_partitions.get(self.node.id, ())
        upcoming = (each for own in pending for each in scheme.list_window(own, window))
        return self.resources.slicer.read_slices(
            self.cursor, scratch, table, scheme, partitions, upcoming
        )

    def _register_session(self, session: "DuckDBPyConnection") -> "DuckDBPyConnection":
        self.cleanup.callback(session.close)
        self.cleanup.enter_context(self.interrupt_with(session.interrupt))
        return session
