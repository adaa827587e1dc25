"""Tables as Parquet files, the form in which they pass between nodes, processes and stores."""

import glob
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from seeknal_dagster.common.hashing import Record, compute_digest
from seeknal_dagster.sql.data_types import DataType, parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Version 2 packs integers into half the size, and is faster to write and to read. So is a small
# dictionary size limit.
FORMAT_OPTIONS = (
    "FORMAT parquet, PARQUET_VERSION v2, DICTIONARY_SIZE_LIMIT 4096, WRITE_BLOOM_FILTER false"
)
_PARQUET_OPTIONS = f"{FORMAT_OPTIONS}, USE_TMP_FILE false"
_MIN_ROW_GROUP_SIZE = 2048
ORDER_COLUMN = "__seeknal_order"
ARROW_SCHEMA_KEY = "ARROW:schema"
# Parquet would round these and 128-bit integers, so they are written as an exact type.
_WRITTEN_AS_TEXT = frozenset({"INTERVAL", "TIME WITH TIME ZONE"})
_READ_AS_ANOTHER_TYPE = _WRITTEN_AS_TEXT | {
    *("HUGEINT", "UHUGEINT", "BIGNUM", "BIT", "TIMESTAMP_S", "TIMESTAMP_MS"),
    *("ENUM", "UNION", "TUPLE"),
}
_HUGE_INTEGER_STORAGE_TYPE = "DECIMAL(38,0)"


class Column(NamedTuple):
    """The name and type of a table's column."""

    name: str
    type: str
    """DuckDB's canonical text for the type."""

    @property
    def data_type(self) -> DataType:
        return parse_type(self.type)

    @property
    def needs_cast(self) -> bool:
        """Whether a Parquet scan returns another type for this column."""
        return _needs_cast(self.type)

    def to_record(self) -> Record:
        """Return the stored name and fields under which a column is hashed."""
        return Record("Column", name=self.name, type=self.type)


class ColumnStatistics(NamedTuple):
    """What the Parquet writer recorded of one column. It may omit the extreme values."""

    null_count: int
    minimum: str | None
    maximum: str | None


@dataclass(frozen=True)
class Table:
    """Immutable Parquet files with one schema, in row order."""

    files: tuple[Path, ...]
    columns: tuple[Column, ...]
    row_count: int
    reformatted_columns: tuple[str, ...] | None = None
    """Lower-case names of the columns whose text in the source file may differ from a cast to
    VARCHAR, as 1.10 and `yes` do. None if that is unknown."""
    has_row_numbers: bool = False
    """Whether the files have an extra column, which `sql` hides and `merge_files` removes."""
    statistics: Mapping[str, ColumnStatistics] | None = field(default=None, compare=False)
    """By column name, if the writer of its only file was asked for them."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def sql(self) -> str:
        """A query that returns the rows with their original types."""
        casts = {column.name: column.type for column in self.columns if column.needs_cast}
        source = format_parquet_scan(self.files)
        if self.has_row_numbers:
            source = f"(SELECT * EXCLUDE ({ORDER_COLUMN}) FROM {source})"
        return select_with_casts(source, casts)

    def find_column(self, name: str) -> Column | None:
        """Return the column `name`, ignoring case, or None."""
        return find_column(self.columns, name)

    @property
    def content_version(self) -> str:
        """A hash of the schema and file bytes. Equal tables nearly always have equal versions."""
        return compute_digest(
            [tuple(column) for column in self.columns], *map(_hash_file, self.files)
        )


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    """Return the column `name`, ignoring case, or None."""
    return next((each for each in columns if each.name.lower() == name.lower()), None)


@lru_cache(maxsize=1024)  # a scratch path is never reused
def _hash_file(path: Path) -> str:
    content = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def format_parquet_scan(files: Sequence[Path]) -> str:
    """Return a `read_parquet` call that reads exactly `files`."""
    # A directory named env=prod is not a Hive partition, and one named [old] is not a glob.
    paths = format_literal([glob.escape(str(file)) for file in files])
    return f"read_parquet({paths}, hive_partitioning = false)"


def describe_query(
    session: "DuckDBPyConnection", query: str, parameters: Mapping[str, object] | None = None
) -> tuple[Column, ...]:
    """Return the columns of `query` without executing it."""
    import duckdb

    # As a subquery, so that repeated column names get the suffix that they get in a file.
    subquery = f"FROM (\n{query}\n)"
    if not parameters:
        # Binding alone is faster, but its errors do not quote the line.
        with suppress(duckdb.Error):
            relation = session.sql(subquery)
            return tuple(map(Column, relation.columns, map(str, relation.types)))
    rows = session.execute(f"DESCRIBE {subquery}", parameters).fetchall()
    return tuple(Column(name, type_name) for name, type_name, *_ in rows)


def write_table(
    session: "DuckDBPyConnection",
    query: str,
    path: Path,
    parameters: Mapping[str, object] | None = None,
    columns: tuple[Column, ...] | None = None,
    arrow_schema: str | None = None,
    row_group_size: int | None = None,
    has_statistics: bool = False,
) -> Table:
    """Write the rows of `query` to a new Parquet file. A retry may execute it a second time.

    Args:
        session: The connection that executes it.
        query: One query, without a final semicolon.
        path: The file to create.
        parameters: The values of the query's named parameters.
        columns: The query's columns, if they are known.
        arrow_schema: An encoded Arrow schema for the file's metadata.
        row_group_size: Rows per row group. None is DuckDB's default.
        has_statistics: Whether to set `Table.statistics`, which can save later queries.
    """
    import duckdb

    columns = columns or describe_query(session, query, parameters)

    def copy_rows(
        huge_integer_type: str = _HUGE_INTEGER_STORAGE_TYPE,
        row_group_size: int | None = row_group_size,
    ) -> Table:
        rows = select_storage_types(query, columns, huge_integer_type)
        options = _PARQUET_OPTIONS + (
            f", ROW_GROUP_SIZE {row_group_size}" if row_group_size else ""
        )
        if arrow_schema:
            # pyarrow cannot read version 2's text into the categories that the schema may declare.
            options = options.replace("PARQUET_VERSION v2", "PARQUET_VERSION v1")
            options += f", KV_METADATA {format_literal({ARROW_SCHEMA_KEY: arrow_schema})}"
        options += ", RETURN_STATS" * has_statistics
        session.execute(f"COPY ({rows}) TO {format_literal(str(path))} ({options})", parameters)
        count = session.fetchone()
        if count and has_statistics:
            return Table((path,), columns, count[1], statistics=parse_statistics(count[4], columns))
        return (
            Table((path,), columns, count[0])
            if count
            else describe_parquet_file(session, path, columns)
        )

    try:
        return copy_rows()
    except duckdb.OutOfMemoryException:
        # The writer holds whole row groups, which exceeds the memory limit for very wide rows.
        return copy_rows(row_group_size=_MIN_ROW_GROUP_SIZE)
    except duckdb.ConversionException as error:
        if not (any(map(has_huge_integer, columns)) and _HUGE_INTEGER_STORAGE_TYPE in str(error)):
            raise
        return copy_rows("VARCHAR")  # 128-bit integers reach 39 digits


def parse_statistics(
    fields_by_path: Mapping[str, Mapping[str, str]], columns: Sequence[Column]
) -> dict[str, ColumnStatistics]:
    """Parse the `column_statistics` that COPY returns with RETURN_STATS."""
    return {
        name: ColumnStatistics(int(fields["null_count"]), fields.get("min"), fields.get("max"))
        for name, _ in columns
        if "null_count"
        in (fields := fields_by_path.get('"{}"'.format(name.replace('"', '""')), {}))
    }


def select_storage_types(query: str, columns: Sequence[Column], huge_integer_type: str) -> str:
    """Return `query` with `columns` cast to types in which Parquet holds them exactly."""
    types = {column: _get_storage_type(column, huge_integer_type) for column in columns}
    casts = {column.name: each for column, each in types.items() if each != column.type}
    return select_with_casts(f"(\n{query}\n)", casts)


def describe_parquet_file(
    session: "DuckDBPyConnection", path: Path, columns: tuple[Column, ...] | None = None
) -> Table:
    """Return the table for an existing Parquet file, reading `columns` from it if they are None."""
    query = f"FROM {format_parquet_scan([path])}"
    (row_count,) = session.execute(f"SELECT count(*) {query}").fetchall()[0]
    return Table((path,), columns or describe_query(session, query), row_count)


def read_arrow_schema(session: "DuckDBPyConnection", path: Path) -> str | None:
    """Return the file's Arrow schema, which records named time zones and ordered categories."""
    rows = session.execute(
        "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = encode(?)",
        [glob.escape(str(path)), ARROW_SCHEMA_KEY],
    ).fetchall()
    return rows[0][0] if rows else None


def list_null_columns(session: "DuckDBPyConnection", table: Table) -> set[str]:
    """Return the top-level columns that the files' statistics show to hold only NULLs."""
    if table.statistics is not None:
        return {
            name for name, each in table.statistics.items() if each.null_count == table.row_count
        }
    rows = session.execute(
        "SELECT path_in_schema FROM parquet_metadata(?) GROUP BY ALL "
        "HAVING bool_and(stats_null_count IS NOT DISTINCT FROM row_group_num_rows)",
        [[glob.escape(str(file)) for file in table.files]],
    ).fetchall()
    return {name for (name,) in rows}


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Return all rows of `tables`, which must have the same columns, without copying a file."""
    if len(tables) == 1:
        return tables[0]
    files = tuple(file for table in tables for file in table.files)
    row_count = sum(table.row_count for table in tables)
    known = [table.reformatted_columns for table in tables if table.reformatted_columns is not None]
    reformatted_columns = tuple(sorted(set().union(*known))) if len(known) == len(tables) else None
    return replace(
        tables[0],
        files=files,
        row_count=row_count,
        reformatted_columns=reformatted_columns,
        statistics=None,
    )


@lru_cache(maxsize=1024)
def _needs_cast(type_name: str) -> bool:
    return any(
        data_type.name in _READ_AS_ANOTHER_TYPE or (data_type.is_list and data_type.arguments)
        for data_type in parse_type(type_name).iter_types()
    )


def _get_storage_type(column: Column, huge_integer_type: str) -> str:
    """Return a type in which Parquet holds the column's values exactly."""

    def convert_leaf(leaf: DataType) -> DataType | str:
        if leaf.is_huge_integer:
            return huge_integer_type
        return "VARCHAR" if leaf.name in _WRITTEN_AS_TEXT else leaf

    return str(column.data_type.map_leaves(convert_leaf)) if column.needs_cast else column.type


def has_huge_integer(column: Column) -> bool:
    """Return whether the column's type is or contains a 128-bit integer."""
    return column.data_type.contains_type(lambda data_type: data_type.is_huge_integer)


def select_with_casts(source: str, types: Mapping[str, str]) -> str:
    """Return a query for all columns of `source`, with those in `types` cast."""
    casts = ", ".join(
        f"CAST({quote_identifier(name)} AS {type_name}) AS {quote_identifier(name)}"
        for name, type_name in types.items()
    )
    return f"SELECT * REPLACE ({casts}) FROM {source}" if casts else f"SELECT * FROM {source}"
