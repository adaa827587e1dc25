"""Run user queries in a DuckDB instance that can access only its named inputs.

DuckDB cannot allow a file for reading only. The instance therefore gets one private directory with
the inputs in it, and a user's query runs only as a subquery, where DuckDB rejects COPY and INSERT.
"""

import glob
import itertools
import re
import shutil
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.template_sql import get_used_bindings, inline_bindings
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.statement_log import StatementRecorder
from seeknal_dagster.engine.context.statements import get_query_text, is_query
from seeknal_dagster.sql.scopes import PURE_FUNCTIONS
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.session import lock_session
from seeknal_dagster.storage.tables import Table, write_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from seeknal_dagster.storage.warehouse import Warehouse

SessionInitializer = Callable[["DuckDBPyConnection"], object]

_MAX_COPY_BYTES = 8 << 20
_MEMORY_PER_STORED_BYTE = 10


@dataclass(frozen=True)
class _Instance:
    session: "DuckDBPyConnection"
    directory: Path


@dataclass
class _Pool:
    idle: deque[_Instance] = field(default_factory=deque)
    extra_memory: threading.Lock = field(default_factory=threading.Lock)
    """The holder's memory limit is that of the shared instance."""
    unsafe_functions: frozenset[str] = frozenset()


_pools: "WeakKeyDictionary[Warehouse, _Pool]" = WeakKeyDictionary()


class RestrictedSession:
    """A restricted DuckDB session that closes with its execution. DuckDB's errors propagate."""

    def __init__(
        self,
        execution: ExecutionContext,
        tables: Mapping[str, Table],
        *,
        files: Sequence[Path] = (),
        prepare: SessionInitializer | None = None,
        is_validated: bool = False,
    ) -> None:
        """Open the session.

        Args:
            execution: Owns the session, and interrupts it on a cancel or a timeout.
            tables: The tables that queries may read, by name.
            files: Other files that queries may read.
            prepare: Called with the instance before its configuration is locked.
            is_validated: Whether the SQL's table functions were validated. Such SQL leaves no state
                behind, so its instance is reused.
        """
        self._execution = execution
        self._tables = dict(tables)
        self._defined: set[str] = set()
        self._links: list[tuple[Path, Path]] = []
        self._counter = itertools.count()
        self._pool = _pools.setdefault(execution.request.warehouse, _Pool())

        is_large = is_validated and self._acquire_extra_memory(files)
        if is_validated and not (files or prepare or is_large):
            try:
                self._instance = self._pool.idle.pop()
            except IndexError:
                self._instance = self._open_instance()
            execution.cleanup.callback(self._pool.idle.append, self._instance)
        else:
            self._instance = self._open_instance(files, prepare, is_large)
            execution.cleanup.callback(self._instance.session.close)
        self._instance.directory.mkdir()
        execution.cleanup.callback(shutil.rmtree, self._instance.directory)
        cursor = self._instance.session.cursor()
        execution.cleanup.callback(cursor.close)
        execution.cleanup.enter_context(execution.interrupt_with(cursor.interrupt))
        self.recorder = StatementRecorder(cursor)
        self.cursor = self.recorder.session

    def add_table(self, name: str, table: Table) -> None:
        """Make `table` available to later queries as `name`."""
        self._tables[name] = table

    def run_query(
        self, sql: str, parameters: Mapping[str, object] | None = None, limit: int | None = None
    ) -> Table:
        """Run one query into scratch space, with `parameters` bound to its `$name` markers."""
        query = self.build_subquery(sql, parameters or {})
        if limit is not None:
            query += f" LIMIT {limit}"
        path = self.create_path()
        table = write_table(self.cursor, query, path, get_used_bindings(query, parameters or {}))
        scratch_path = path.rename(self._execution.create_scratch_path())
        return Table((scratch_path,), table.columns, table.row_count)

    def build_subquery(self, sql: str, parameters: Mapping[str, object]) -> str:
        """Return a query for the rows of `sql` that is safe to embed in another statement.

        Raises:
            NodeError: `sql` is not exactly one query.
        """
        import duckdb

        try:
            statements = self.cursor.extract_statements(sql)
        except duckdb.ParserException as error:
            if not (parameters and "PIVOT" in str(error)):
                raise
            return self.build_subquery(inline_bindings(sql, parameters), {})
        if len(statements) != 1 or not is_query(statements[0]):
            raise NodeError("The SQL must be exactly one query, such as a SELECT.")
        self.define_tables(sql)
        query = f"FROM (\n{get_query_text(statements[0])}\n)"
        if statements[0].type == duckdb.StatementType.SELECT:
            return query
        # A PIVOT that discovers its columns can be neither described nor given parameters.
        return self.materialize_query(inline_bindings(query, parameters), {})

    def materialize_query(self, query: str, parameters: Mapping[str, object]) -> str:
        """Store a result of `build_subquery` in a temporary table, and return a query for it."""
        name = f"__materialized_{next(self._counter)}"
        self.cursor.execute(
            f"CREATE TEMP TABLE {name} AS {query}", get_used_bindings(query, parameters)
        )
        return f"FROM {name}"

    def define_tables(self, sql: str) -> None:
        """Create a view for each table whose name occurs in `sql`."""
        for name, table in self._tables.items():
            if name not in self._defined and name.lower().replace('"', '""') in sql.lower():
                self._defined.add(name)
                files = tuple(map(self._link_or_copy, table.files))
                query = Table(files, table.columns, table.row_count).sql
                self.cursor.execute(f"CREATE TEMP VIEW {quote_identifier(name)} AS {query}")
        if self._links and self._may_write(sql.lower()):
            for file, link in self._links:
                link.unlink()
                shutil.copyfile(file, link)
            self._links.clear()

    def create_path(self, suffix: str = ".parquet") -> Path:
        """Return a new path that the instance may write to."""
        return self._instance.directory / f"{next(self._counter)}{suffix}"

    def _open_instance(
        self,
        files: Sequence[Path] = (),
        prepare: SessionInitializer | None = None,
        is_large: bool = False,
    ) -> _Instance:
        warehouse = self._execution.request.warehouse
        instance = _Instance(
            warehouse.open_private_session(), warehouse.scratch.create_path(".locked")
        )
        try:
            if is_large:
                memory = warehouse.limits.divide_memory(2).memory_bytes
                instance.session.execute(f"SET memory_limit = '{memory}B'")
            if prepare:
                prepare(instance.session)
            # Readers take patterns, so a path that contains [ is also allowed in escaped form.
            lock_session(
                instance.session,
                _add_escaped_paths(files),
                _add_escaped_paths([instance.directory]),
            )
        except BaseException:
            instance.session.close()
            raise
        return instance

    def _acquire_extra_memory(self, files: Sequence[Path]) -> bool:
        limits = self._execution.request.warehouse.limits
        stored = [file for table in self._tables.values() for file in table.files]
        required_bytes = (
            sum(file.stat().st_size for file in [*files, *stored]) * _MEMORY_PER_STORED_BYTE
        )
        needs_extra_memory = required_bytes > limits.divide_memory(2 * limits.threads).memory_bytes
        if needs_extra_memory and self._pool.extra_memory.acquire(blocking=False):
            self._execution.cleanup.callback(self._pool.extra_memory.release)
            return True
        return False

    def _link_or_copy(self, file: Path) -> Path:
        path = self.create_path()
        if file.stat().st_size > _MAX_COPY_BYTES:
            with suppress(OSError):  # not every file system has hard links
                path.hardlink_to(file)
                self._links.append((file, path))
                return path
        return shutil.copyfile(file, path)

    def _may_write(self, sql: str) -> bool:
        """Return whether `sql` may write through a hard link, as a function that runs SQL could."""
        if not self._pool.unsafe_functions:
            query = "SELECT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%'"
            names = self._instance.session.execute(query).fetchall()
            self._pool.unsafe_functions = frozenset(name for (name,) in names) - PURE_FUNCTIONS
        # Any occurrence of a name counts, and U&"..." could encode any name.
        words = {"copy", *self._pool.unsafe_functions}
        return "u&" in sql or not words.isdisjoint(re.findall("[a-z_0-9]+", sql))


def _add_escaped_paths(paths: Sequence[Path]) -> list[Path]:
    return list({*paths, *(Path(glob.escape(str(path))) for path in paths)})
