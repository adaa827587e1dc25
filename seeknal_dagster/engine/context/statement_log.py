"""Record the statements that a node executes, for its materialization's metadata."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.context.results import SqlText
from seeknal_dagster.engine.context.sql_error_lines import attach_executed_sql
from seeknal_dagster.sql.text import format_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_LOG_LENGTH = 100_000


class StatementRecorder:
    """A proxy for a DuckDB connection that records the statements that it executes."""

    def __init__(self, session: "DuckDBPyConnection") -> None:
        self._session = session
        self._statements: list[str] = []

    @property
    def session(self) -> "DuckDBPyConnection":
        return cast("DuckDBPyConnection", self)

    @property
    def recorded_sql(self) -> SqlText:
        text = secrets.mask_secrets("\n\n".join(self._statements))
        truncation_notice = "\n-- Truncated." if len(text) > _MAX_LOG_LENGTH else ""
        return SqlText(text[:_MAX_LOG_LENGTH] + truncation_notice)

    def execute(self, sql: str, bindings: Mapping[str, object] | None = None) -> object:
        """Record and execute `sql`. DESCRIBE statements are not recorded."""
        if not sql.startswith("DESCRIBE "):
            self._statements.append(format_statement(sql, bindings or {}))
        with _attach_sql_to_errors(sql):
            return self._session.execute(sql, bindings or None)

    def extract_statements(self, sql: str) -> object:
        """Parse `sql` into statements, attaching it to any error."""
        with _attach_sql_to_errors(sql):
            return self._session.extract_statements(sql)

    def add_comment(self, comment: str) -> None:
        """Record `comment` as a one-line SQL comment."""
        self._statements.append("-- " + " ".join(comment.splitlines()))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


def format_statement(sql: str, bindings: Mapping[str, object]) -> str:
    """Return `sql` preceded by comments that show its bound values, with secrets masked."""
    lines = []
    for name, value in bindings.items():
        text = (
            secrets.MASK
            if secrets.is_secret_name(name)
            else secrets.mask_secrets(format_literal(value))
        )
        lines.append(f"-- ${name} = " + text.replace("\n", "\\n").replace("\r", "\\r"))
    return "\n".join([*lines, f"{sql};"])


@contextmanager
def _attach_sql_to_errors(sql: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        attach_executed_sql(error, sql)
        raise
