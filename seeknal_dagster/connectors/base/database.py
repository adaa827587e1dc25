"""The interface of a database connector: reads as Arrow batches, and transactional writes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.append_history import AppendPlanner
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.rows import Rows

if TYPE_CHECKING:
    import pyarrow as pa


UNSIZED_DECIMAL = "unsized decimal"
"""A `StreamColumn.sql` for numbers sent as text, whose values determine the DECIMAL size."""


class StreamColumn(NamedTuple):
    """A column of a `RowStream`."""

    name: str
    sql: str = "{}"
    """DuckDB SQL that converts the received value, `{}`, to the column's type."""


@dataclass(frozen=True)
class RowStream:
    """The result of a read: Arrow batches, and how DuckDB converts each column."""

    columns: Sequence[StreamColumn]
    schema: "pa.Schema"
    batches: Iterable["pa.RecordBatch"]


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    """One atomic write of `rows` to `table`."""

    table: str
    rows: Rows
    mode: Literal["replace", "append", "upsert", "replace_span", "replace_partitions"]
    added: Rows | None = None
    """If set, the subset of `rows` that an existing table lacks."""
    obsolete: Rows | None = None
    """Rows of earlier writes. Their keys, time span or `partition_by` values are deleted too."""
    window: Sequence[Bound] = ()
    """Restricts every deletion to the table's rows within these bounds."""
    later_window: Sequence[Bound] = ()
    """Rows of later partitions, which an upsert does not update."""
    keys: Sequence[str] = ()
    time_column: str = ""
    partition_by: Sequence[str] = ()
    create_table: bool = True
    cascade: bool = False
    update_if: str | None = None
    inserts_unmatched: bool = True
    batch_bytes: int = 256 << 20
    append_planner: AppendPlanner | None = None
    """Decides which rows an Iceberg `append` adds and removes. Without one, all are added."""
    before_commit: Callable[[], None] = lambda: None
    """Called once the table has accepted the rows."""
    commit_statements: Sequence[str] = ()
    """Run in the write's transaction, just before its commit."""
    snapshot_properties: Mapping[str, str] = field(default_factory=dict)
    """Added to the summary of each Iceberg snapshot that the write appends."""

    @property
    def replaces_all_rows(self) -> bool:
        return self.mode == "replace" and not self.window

    @property
    def match_columns(self) -> list[str]:
        """The columns that identify the table's rows to replace."""
        names = {
            "upsert": self.keys,
            "replace_span": [self.time_column],
            "replace_partitions": self.partition_by,
        }
        return [*names.get(self.mode, ()), *(bound.column for bound in self.window[:1])]


class Database(ABC):
    """A connection for one read or write. Use it inside `open_connection`."""

    display_name: ClassVar[str]
    client_errors: tuple[type[Exception], ...] = ()
    """The exceptions of the client library, which `open_connection` converts to NodeError."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        root: Path,
        environ: Mapping[str, str],
        check_cancelled: Callable[[], None],
    ) -> None:
        """Store the arguments without connecting.

        Args:
            settings: The connection's settings, with lower-case keys.
            root: The directory against which relative paths are resolved.
            environ: The project's environment variables.
            check_cancelled: Raises if the operation has been cancelled.
        """
        self.settings = settings
        self.root = root
        self.environ = environ
        self.check_cancelled = check_cancelled

    @abstractmethod
    def open(self) -> None:
        """Connect to the database."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, rolling back uncommitted changes. Safe to call after a failed `open`."""

    @abstractmethod
    def cancel(self) -> None:
        """Interrupt the running statement. Another thread may call this repeatedly."""

    @abstractmethod
    def read_rows(self, table: str, query: str | None, bounds: Sequence[Bound]) -> RowStream:
        """Stream the result of `query`, or the rows of `table` if there is no query.

        `bounds` are an optimization: the stream may include rows outside them.
        """

    @abstractmethod
    def read_columns(self, table: str, names: Sequence[str], bounds: Sequence[Bound]) -> RowStream:
        """Like `read_rows`, for only the columns `names`, spelled as `read_rows` returns them."""

    @abstractmethod
    def write_rows(self, request: WriteRequest) -> None:
        """Apply `request` in one transaction."""

    @abstractmethod
    def get_table_version(
        self, table: str, watermark: str | None, lookback: float | None = None
    ) -> str | None:
        """Return a cheap token that changes when `table` gets new rows, or None if there is
        none.

        `watermark` is the column that orders the rows. `lookback` is the overlap of an incremental
        read, in seconds or as a count.
        """

    def execute_statement(self, statement: str) -> list[Any]:
        """Run one statement in a transaction of its own, and return its rows as tuples."""
        raise NotImplementedError

    def get_setting(self, name: str, default: str = "") -> str:
        """Return the setting `name` as text, or `default` if it is missing or empty."""
        value = self.settings.get(name)
        return default if value is None or value == "" else str(value)

    def get_integer_setting(self, name: str, default: int) -> int:
        """Return the setting `name` or `default`. Raise NodeError unless it is from 1 to 99999."""
        if not re.fullmatch(r"[1-9][0-9]{0,4}", text := self.get_setting(name, str(default))):
            raise NodeError(
                f"`{name}` cannot be '{text}'. Use a positive integer, such as {default}."
            )
        return int(text)

    def require_mode(self, request: WriteRequest, *supported_modes: str) -> None:
        """Raise NodeError unless `request.mode` is one of `supported_modes`."""
        if request.mode not in supported_modes:
            raise NodeError(
                f"{self.display_name} does not support the mode {request.mode}. "
                f"Use {' or '.join(supported_modes)}."
            )

    def format_error(self, error: Exception) -> str:
        """Return the message for `error`, one of `client_errors`."""
        return str(error).strip()

    @contextmanager
    def open_connection(self) -> Iterator[None]:
        """Connect for the duration of the block, converting `client_errors` to NodeError."""
        hint = "\nCheck the connection's settings, and that the server is up."
        try:
            self.open()
            hint = ""
            yield
        except self.client_errors as error:
            self.check_cancelled()
            raise NodeError(f"{self.display_name}: {self.format_error(error)}{hint}") from None
        finally:
            self.close()


def create_missing_table_error(name: str) -> NodeError:
    """Return the error for a write to the missing table `name` that may not create it."""
    return NodeError(
        f"The table {name} does not exist, and `create_table` is false. Create the table, or set "
        "`create_table: true`."
    )
