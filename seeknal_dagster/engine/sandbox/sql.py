"""Run a SQL script in its own restricted DuckDB instance."""

import errno
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.sql_error_lines import find_error_offset
from seeknal_dagster.engine.sandbox.errors import ScriptError, create_limit_error
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.graph.tasks import ScriptTask
from seeknal_dagster.sql.text import split_spans
from seeknal_dagster.storage.tables import Table


def run_sql_script(
    task: ScriptTask, execution: ExecutionContext, source: Table | None, params: Mapping[str, Any]
) -> Table:
    """Run the script's query with `source` as the table `rows`, and `params` bound to `$name`.

    Raises:
        ScriptError: The query failed or exceeded a limit.
    """
    limits = execution.request.warehouse.limits
    memory_bytes = min(task.memory_mb << 20, limits.divide_memory(2 * limits.threads).memory_bytes)
    restricted_session = RestrictedSession(
        execution,
        {"rows": source} if source else {},
        prepare=lambda session: session.execute(f"SET memory_limit = '{memory_bytes}B'"),
    )
    code = " ".join(text for kind, text in split_spans(task.text) if kind == "code")
    bound_params = {name: params[name] for name in re.findall(r"\$(\w+)", code) if name in params}
    max_rows = task.max_output_rows
    with _interrupt_after(task.timeout_ms / 1000, restricted_session.cursor.interrupt) as timed_out:
        try:
            table = restricted_session.run_query(
                task.text, bound_params, limit=None if max_rows is None else max_rows + 1
            )
        except (duckdb.Error, NodeError) as error:
            if isinstance(error, duckdb.Error) and os.strerror(errno.ENOSPC) in str(error):
                raise  # a full disk is not the script's failure
            if timed_out.is_set():
                raise create_limit_error(task, "timeout") from None
            if isinstance(error, duckdb.OutOfMemoryException):
                raise create_limit_error(task, "memory") from None
            raise ScriptError(str(error), line=_find_error_line(error, task.text)) from None
    if max_rows is not None and table.row_count > max_rows:
        raise create_limit_error(task, "max_output_rows")
    return table


@contextmanager
def _interrupt_after(
    timeout_seconds: float, interrupt: Callable[[], None]
) -> Iterator[threading.Event]:
    """Call `interrupt` once the block exceeds the timeout. Yields an event that is then set."""
    finished, timed_out = threading.Event(), threading.Event()

    def wait_for_timeout() -> None:
        # An interrupt between two statements is lost, so it is repeated.
        while not finished.wait(0.01 if timed_out.is_set() else timeout_seconds):
            timed_out.set()
            interrupt()

    timer = threading.Thread(target=wait_for_timeout, daemon=True)
    timer.start()
    try:
        yield timed_out
    finally:
        finished.set()
        timer.join()


def _find_error_line(error: Exception, sql: str) -> int | None:
    offset = find_error_offset(error, sql)
    return None if offset is None else sql.count("\n", 0, offset) + 1
