"""The rows of a write, as a lazy DuckDB query, and checks on their values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.identifiers import require_column, resolve_name
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_BATCH_ROWS = 65_536
SUBMICROSECOND_PATTERN = r":[0-9]{2}[.][0-9]{6}0*[1-9]"


@dataclass(frozen=True)
class Rows:
    """The result of the query `sql`, which `session` evaluates on each use."""

    session: "DuckDBPyConnection"
    sql: str
    create_scratch_path: Callable[[], Path]

    @cached_property
    def types(self) -> dict[str, str]:
        """The DuckDB type of each column, by name."""
        relation = self.session.sql(self.sql)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    @cached_property
    def row_count(self) -> int:
        return int(self.fetch_aggregates("count(*)")[0])

    def with_query(self, sql: str) -> "Rows":
        """Return the rows of the query `sql` in the same session."""
        return replace(self, sql=sql)

    def select_columns(self, *expressions: str) -> "Rows":
        """Return the projection of these rows to the SQL `expressions`."""
        return self.with_query(f"SELECT {', '.join(expressions)} FROM ({self.sql})")

    def fetch_aggregates(self, *aggregates: str) -> tuple[Any, ...]:
        """Evaluate the SQL `aggregates` over these rows."""
        return self.session.execute(self.select_columns(*aggregates).sql).fetchall()[0]

    def open_arrow_reader(self) -> "pa.RecordBatchReader":
        """Return a stream of the rows. The session's next query invalidates it."""
        return self.session.sql(self.sql).to_arrow_reader(_BATCH_ROWS)

    def iter_batches(self) -> Iterator[list[tuple[Any, ...]]]:
        """Yield the rows as lists of tuples. The session must run no other query meanwhile."""
        self.session.execute(self.sql)
        while batch := self.session.fetchmany(_BATCH_ROWS):
            yield batch

    def require_column(self, name: str, role: str) -> str:
        """Return the column that matches `name`, or raise a NodeError that calls it a `role`."""
        return require_column(list(self.types), name, role)

    def find_columns_where(self, names: Sequence[str], condition: str) -> list[str]:
        """Return those of `names` with a value that satisfies the SQL `condition` on `{}`."""
        if not names:
            return []
        tests = (f"bool_or({condition.format(quote_identifier(name))})" for name in names)
        flags = self.fetch_aggregates(*tests)
        return [name for name, has_match in zip(names, flags, strict=True) if has_match]

    def find_infinite_columns(self) -> list[str]:
        """Return the date and timestamp columns that contain an infinite value."""
        names = [name for name in self.types if parse_type(self.types[name]).is_date_or_timestamp]
        return self.find_columns_where(names, "isinf({})")

    def find_empty_columns(self) -> set[str]:
        """Return the all-NULL columns. Their types are only placeholders."""
        counts = self.fetch_aggregates(*(f"count({quote_identifier(name)})" for name in self.types))
        return {name for name, count in zip(self.types, counts, strict=True) if not count}

    def match_column_case(self, names: Sequence[str]) -> "Rows":
        """Rename each column to its case-insensitive match in `names`, if it has one."""
        return self.select_columns(
            *(
                f"{quote_identifier(n)} AS {quote_identifier(resolve_name(names, n) or n)}"
                for n in self.types
            )
        )

    def require_unique_keys(self, keys: Sequence[str]) -> None:
        """Raise NodeError if two rows have the same values in the columns `keys`."""
        key_list = ", ".join(
            f"{quote_identifier(self.require_column(key, 'key'))}::VARCHAR" for key in keys
        )
        grouped = ", ".join(map(quote_identifier, keys))
        query = (
            f"SELECT {key_list} FROM ({self.sql}) GROUP BY {grouped} HAVING count(*) > 1 LIMIT 1"
        )
        if duplicates := self.session.execute(query).fetchall():
            key_text = ", ".join(
                f"{k}={value}" for k, value in zip(keys, duplicates[0], strict=True)
            )
            raise NodeError(
                f"Several rows have the key {key_text}, so the upsert is ambiguous. "
                "Return one row per key, or add a column to the keys."
            )

    def find_inexact_value(self, name: str, data_type: str) -> str | None:
        """Return a value of the column `name` that the DuckDB type `data_type` cannot hold."""
        if self.types[name] == data_type:
            return None
        column = quote_identifier(name)
        condition = _build_change_condition(column, self.types[name], data_type)
        query = f"SELECT {column}::VARCHAR FROM ({self.sql}) WHERE {condition} LIMIT 1"
        matches = self.session.execute(query).fetchall()
        return matches[0][0] if matches else None

    def require_exact_values(self, target_types: Mapping[str, str]) -> None:
        """Raise NodeError if a cast to `target_types`, by column name, would change a value.

        A column whose target type is an empty string is not checked.
        """
        for name, data_type in target_types.items():
            if data_type and (value := self.find_inexact_value(name, data_type)) is not None:
                raise build_inexact_error(name, value, data_type)

    def require_known_columns(self, names: Sequence[str], table: str) -> None:
        """Raise NodeError if a column is not among `names`, the columns of `table`."""
        if unknown_names := [name for name in self.types if name not in names]:
            raise NodeError(
                f"The table {table} has no column '{unknown_names[0]}'. Add it to the table, or "
                "remove it from the output."
            )


def build_inexact_error(column: str, value: str, data_type: str) -> NodeError:
    """Return the error for a `value` of `column` that the table's `data_type` would change."""
    return NodeError(
        f"The column {column} has the value {value[:80]}, which the table's {data_type} cannot "
        "hold exactly. Cast or round it in the node, or widen the table's column."
    )


def _build_change_condition(column: str, source_type: str, target_type: str) -> str:
    """Return SQL that is true where a value does not survive a cast to `target_type` and back."""
    source, target = parse_type(source_type), parse_type(target_type)
    cast = f"TRY_CAST({column} AS {target_type})"
    is_fraction = target.is_float or target.is_decimal
    is_changed = f"TRY_CAST({cast} AS {source_type}) IS DISTINCT FROM {column}"
    if target.is_text:
        is_changed = "false"
    elif source.is_float and is_fraction:
        # Digits after the 15th are rounding error: 0.1 + 0.2 fits a decimal as 0.30.
        printed = (f"printf('%.15g', {value}::VARCHAR::DOUBLE)" for value in (cast, column))
        is_changed += f" AND {' <> '.join(printed)}"
    elif source.is_text and target.is_date_or_timestamp:
        is_changed = f"{cast} <> TRY_CAST({column} AS TIMESTAMPTZ)"
        if target_type != "TIMESTAMP_NS":
            is_changed += f" OR regexp_matches({column}, '{SUBMICROSECOND_PATTERN}')"
    elif source.is_text and is_fraction:
        is_changed = " OR ".join(
            f"TRY_CAST({cast}::VARCHAR AS {wide}) <> TRY_CAST({column} AS {wide})"
            for wide in ("DOUBLE", "DECIMAL(38,0)", "DECIMAL(38,18)")
        )
    elif source.is_text and not (target.is_integer or target.is_bignum):
        is_changed = "false"  # one boolean, UUID or time has several text representations
    return f"{column} IS NOT NULL AND ({cast} IS NULL OR ({is_changed}))"


def is_nested(data_type: str) -> bool:
    """Return whether the DuckDB type `data_type` is a container, which is exported as JSON."""
    parsed = parse_type(data_type)
    # An empty struct or tuple and a variant have no child types.
    return parsed.is_nested or parsed.name in ("STRUCT", "TUPLE", "VARIANT")


def build_text_cast(name: str, data_type: str) -> str:
    """Return SQL that converts the column `name` to text: JSON text if `data_type` is nested."""
    column = quote_identifier(name)
    if is_nested(data_type):
        return f"CASE WHEN {column} IS NOT NULL THEN to_json({column})::VARCHAR END"
    return f"{column}::VARCHAR"
