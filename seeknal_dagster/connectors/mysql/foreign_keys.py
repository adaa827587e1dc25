"""The foreign keys from and to a MySQL table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pyarrow as pa

from seeknal_dagster.connectors.base.database import RowStream, StreamColumn
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.base.spool import fetch_batches, spool_stream
from seeknal_dagster.connectors.mysql import types
from seeknal_dagster.connectors.mysql.connection import MySQLConnection
from seeknal_dagster.connectors.mysql.queries import quote_name
from seeknal_dagster.sql.text import quote_identifier

_DELETE_BATCH_ROWS = 1000


@dataclass
class ForeignKey:
    """A foreign key from the quoted table `child` to the quoted table `parent`."""

    name: str
    child: str
    parent: str
    column_pairs: list[tuple[str, str]] = field(default_factory=list)
    """Each quoted child column, with the parent column that it references."""

    def count_orphans(self, database: MySQLConnection) -> int:
        """Count child rows with no parent. The read locks, so it sees the latest commits."""
        join = " AND ".join(f"c.{child} = p.{parent}" for child, parent in self.column_pairs)
        is_set = " AND ".join(f"c.{child} IS NOT NULL" for child, _ in self.column_pairs)
        ((count,),) = database.run_query(
            f"SELECT count(*) FROM {self.child} AS c LEFT JOIN {self.parent} AS p ON {join} "
            f"WHERE {is_set} AND p.{self.column_pairs[0][1]} IS NULL LOCK IN SHARE MODE"
        )
        return int(count)


def list_foreign_keys(database: MySQLConnection, schema: str, table: str) -> list[ForeignKey]:
    """Return the keys from and to the table, or none if no key references it."""
    target = quote_name(schema, table)
    schema_sql, table_sql = map(database.format_value, (schema, table))
    rows = database.run_text_query(
        "SELECT constraint_name, table_schema, table_name, column_name, referenced_table_schema, "
        "referenced_table_name, referenced_column_name FROM information_schema.key_column_usage "
        "WHERE referenced_table_name IS NOT NULL AND ("
        f"(table_schema = {schema_sql} AND table_name = {table_sql}) OR "
        f"(referenced_table_schema = {schema_sql} AND referenced_table_name = {table_sql}))"
    )
    keys: dict[tuple[str, str], ForeignKey] = {}
    for name, *parts in rows:
        quoted = list(map(quote_name, parts))
        child, parent = ".".join(quoted[0:2]), ".".join(quoted[3:5])
        key = keys.setdefault((child, name), ForeignKey(name, child, parent))
        key.column_pairs.append((quoted[2], quoted[5]))
    # information_schema ignores letter case even where table names do not.
    ((lower_case_setting,),) = database.run_query("SELECT @@lower_case_table_names")

    def is_target(name: str) -> bool:
        return name == target or (lower_case_setting != "0" and name.lower() == target.lower())

    if not any(is_target(key.parent) for key in keys.values()):
        return []
    return [key for key in keys.values() if is_target(key.parent) or is_target(key.child)]


def delete_removed_keys(database: MySQLConnection, target: str, condition: str, rows: Rows) -> bool:
    """Delete the rows whose unique keys are not in `rows`. Return False if it has no such key.

    An account cannot list the foreign keys of tables on which it has no privilege. The server
    still enforces them in this delete, which touches no row that the write inserts again.
    """
    indexes = database.run_text_query(f"SHOW INDEX FROM {target}")
    names = list(dict.fromkeys(index[4] for index in indexes if index[1] == "0"))
    if not names or not set(names) <= set(rows.types):
        return False
    fields = [f for f in database.get_fields(target) if f.name in names]
    columns = [quote_name(f.name) for f in fields]
    schema = pa.schema((f"k{index}", types.get_arrow_type(f)) for index, f in enumerate(fields))
    cursor = database.stream_query(
        f"SELECT {', '.join(columns)} FROM {target}{condition} FOR UPDATE"
    )
    stream = RowStream(
        list(map(StreamColumn, schema.names)), schema, fetch_batches(cursor.fetchmany, schema)
    )
    new_keys, matches = [], []
    for key, key_field in zip(schema.names, fields, strict=True):
        source_type = rows.types[key_field.name]
        new_keys.append(f"{quote_identifier(key_field.name)} AS {key}")
        matches.append(f"TRY_CAST(old.{key} AS {source_type}) IS NOT DISTINCT FROM new.{key}")
    with spool_stream(
        stream, rows.session, rows.create_scratch_path(), database.check_cancelled
    ) as spool:
        removed = rows.with_query(
            f"SELECT old.* FROM ({spool.query}) AS old "
            f"ANTI JOIN ({rows.select_columns(*new_keys).sql}) AS new ON {' AND '.join(matches)}"
        )
        for batch in removed.iter_batches():
            for start in range(0, len(batch), _DELETE_BATCH_ROWS):
                keys = batch[start : start + _DELETE_BATCH_ROWS]
                match = " OR ".join(_match_key(database, fields, key) for key in keys)
                database.run_query(
                    f"DELETE FROM {target}{condition or ' WHERE TRUE'} AND ({match})"
                )
    return True


def _match_key(database: MySQLConnection, fields: Sequence[Any], values: Sequence[Any]) -> str:
    def format_key(key_field: Any, value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, bytes):
            return f"x'{value.hex()}'"
        return database.format_value(
            Decimal(value) if types.get_category(key_field) == "number" else value
        )

    pairs = zip(fields, values, strict=True)
    return " AND ".join(f"{quote_name(f.name)} <=> {format_key(f, value)}" for f, value in pairs)
