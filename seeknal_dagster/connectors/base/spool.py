"""Buffering of a row stream on disk, at the server's speed, for DuckDB to query."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from seeknal_dagster.connectors.base.database import UNSIZED_DECIMAL, RowStream
from seeknal_dagster.sql.data_types import MAX_DECIMAL_PRECISION
from seeknal_dagster.sql.text import quote_identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


# Not the maximum: DuckDB rounds when it unions such a decimal with one of a larger scale.
_MIN_INTEGER_DIGITS = 20
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 20_000


class ArrowStreamFile:
    """An Arrow stream on disk. Unlike a reader, it can be scanned repeatedly."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return pa.ipc.open_stream(pa.OSFile(str(self._path))).__arrow_c_stream__(requested_schema)


class Spool(NamedTuple):
    """A buffered stream. `query` selects its rows with their DuckDB types."""

    query: str
    view_name: str
    file: ArrowStreamFile
    """The data behind `view_name`, which another session can register to run `query`."""
    row_count: int
    row_bytes: int
    """The average size of a row."""


def fetch_batches(
    fetch: Callable[[int], Sequence[Sequence[Any]]], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a cursor's `fetchmany` as Arrow batches of bounded memory size."""
    batch_size = 100
    while rows := fetch(batch_size):
        yield (batch := pa.record_batch(list(zip(*rows, strict=True)), schema=schema))
        batch_size = min(_BATCH_ROWS, 1 + _BATCH_BYTES * len(rows) // (1 + batch.nbytes))


@contextmanager
def spool_stream(
    stream: RowStream,
    session: "DuckDBPyConnection",
    path: Path,
    check_cancelled: Callable[[], None],
    warn: Callable[[str], None] = lambda _: None,
) -> Iterator[Spool]:
    """Write `stream` to the scratch file `path`, and register it in `session`.

    The spool's query is valid until the block exits, which deletes the file.
    """
    # A query's columns may share a name, so they are numbered.
    names = [f"c{index}" for index in range(len(stream.columns))]
    schema = pa.schema(map(pa.Field.with_name, stream.schema, names))
    view, row_count = f"spool_{uuid.uuid4().hex}", 0
    try:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in stream.batches:
                check_cancelled()
                row_count += len(batch)
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        session.register(view, rows := ArrowStreamFile(path))
        selected = []
        for field, (name, sql) in zip(schema, stream.columns, strict=True):
            if (
                sql == UNSIZED_DECIMAL
                and (sql := _build_decimal_cast(session, view, field)) == "{}"
            ):
                warn(
                    f"The column {name} is kept as text: it has NaN or more than "
                    f"{MAX_DECIMAL_PRECISION} digits, which no DECIMAL holds. Round or cast it "
                    "in `query` for a number."
                )
            selected.append(f"{sql.replace('{}', field.name)} AS {quote_identifier(name)}")
        row_bytes = 1 + path.stat().st_size // max(row_count, 1)
        yield Spool(f"SELECT {', '.join(selected)} FROM {view}", view, rows, row_count, row_bytes)
        session.unregister(view)
    finally:
        path.unlink(missing_ok=True)


def _build_decimal_cast(session: "DuckDBPyConnection", view: str, field: pa.Field) -> str:
    is_list = pa.types.is_list(field.type)
    integer_digits, written_scale, required_scale, has_non_finite = session.execute(
        f"""SELECT coalesce(max(strlen(ltrim(split_part(number, '.', 1), '-0'))), 0),
            coalesce(max(strlen(split_part(number, '.', 2))), 0),
            coalesce(max(strlen(rtrim(split_part(number, '.', 2), '0'))), 0),
            bool_or(number IN ('NaN', 'Infinity', '-Infinity', 'nan', 'inf', '-inf'))
        FROM (SELECT {"unnest" * is_list}({field.name}) AS number FROM {view})"""
    ).fetchall()[0]
    if has_non_finite or integer_digits + required_scale > MAX_DECIMAL_PRECISION:
        return "{}"
    scale = min(written_scale, MAX_DECIMAL_PRECISION - integer_digits)
    precision = min(max(integer_digits, _MIN_INTEGER_DIGITS) + scale, MAX_DECIMAL_PRECISION)
    return f"{{}}::DECIMAL({precision}, {scale}){'[]' * is_list}"
