"""The columns of a MySQL table, and the changes that they need to hold an output exactly."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.provisional_columns import (
    PROVISIONAL_TYPE_COMMENT,
    find_untyped_columns,
    list_columns_to_retype,
)
from seeknal_dagster.connectors.base.round_trip import TypeFamily, find_inexact_value
from seeknal_dagster.connectors.base.rows import Rows, build_inexact_error
from seeknal_dagster.connectors.mysql import types
from seeknal_dagster.connectors.mysql.connection import MySQLConnection
from seeknal_dagster.connectors.mysql.queries import quote_name
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier

_DATABASE_ACCESS_DENIED = 1044
_MAX_DECIMAL_DIGITS = 65
_DOUBLE_DIGITS = 15
_INTEGER_TYPES = ("tinyint", "smallint", "mediumint", "int", "bigint")

_FAMILIES: dict[str, TypeFamily] = {
    **dict.fromkeys((*_INTEGER_TYPES, "bit", "year"), "integer"),
    **dict.fromkeys(("date", "datetime", "timestamp"), "timestamp"),
    "decimal": "decimal",
    "float": "float32",
    "double": "float64",
    "time": "time",
    "json": "json",
}


@dataclass(frozen=True)
class Column:
    """The definition of a table's column."""

    name: str
    data_type: str
    """As SHOW COLUMNS prints it."""
    collation: str | None = None
    rejects_null: bool = False
    has_default: bool = True
    is_provisional: bool = False

    @property
    def base_type(self) -> str:
        return re.split(r"\W", self.data_type, maxsplit=1)[0].lower()


def list_columns(database: MySQLConnection, target: str) -> dict[str, Column]:
    """Return the columns of the quoted table `target` by name."""
    columns = {}
    for row in database.run_text_query(f"SHOW FULL COLUMNS FROM {target}"):
        name, data_type, collation, nullable, _, default, extra = row[:7]
        is_computed = re.search("auto_increment|(virtual|stored) generated", extra, re.IGNORECASE)
        rejects_null = nullable == "NO" and not is_computed
        has_default = not rejects_null or default is not None
        is_provisional = row[-1] == PROVISIONAL_TYPE_COMMENT
        columns[name] = Column(
            name, data_type, collation, rejects_null, has_default, is_provisional
        )
    return columns


def select_values(rows: Rows, columns: Sequence[Column]) -> Rows:
    """Return `columns` of `rows` in the form that the client sends."""

    def get_expression(column: Column) -> str:
        source_type = rows.types[column.name]
        if column.base_type == "bit" and _is_integral(source_type):
            return f"{quote_identifier(column.name)}::HUGEINT"  # BIT would take text as its bytes
        return types.build_upload_sql(column.name, source_type)

    return rows.select_columns(*map(get_expression, columns))


def plan_new_columns(database: MySQLConnection, rows: Rows, names: Sequence[str]) -> list[str]:
    """Return the definitions of columns that hold the output's columns `names`."""
    untyped = find_untyped_columns(rows) if names else set()
    comment = f" COMMENT {database.format_value(PROVISIONAL_TYPE_COMMENT)}"
    definitions = []
    for name in names:
        if rows.types[name] == "TIMESTAMP_NS":
            rows.require_exact_values({name: "TIMESTAMP"})
        data_type = types.get_mysql_type(rows.types[name])
        data_type += " CHARACTER SET utf8mb4" if data_type == "LONGTEXT" else ""
        definitions.append(f"{quote_name(name)} {data_type}{comment if name in untyped else ''}")
    return definitions


def list_retyped_columns(
    database: MySQLConnection, target: str, rows: Rows, columns: Mapping[str, Column]
) -> list[str]:
    """Return the provisional columns of `target` that receive their first values from `rows`."""

    def has_stored_values(name: str) -> bool:
        query = f"SELECT 1 FROM {target} WHERE {quote_name(name)} IS NOT NULL LIMIT 1"
        return bool(database.run_query(query))

    names = [name for name in rows.types if name in columns and columns[name].is_provisional]
    return list_columns_to_retype(rows, names, has_stored_values)


def plan_widening(
    database: MySQLConnection,
    schema: str,
    target: str,
    request: WriteRequest,
    columns: Mapping[str, Column],
) -> list[str]:
    """Return the MODIFY clauses that `request` needs. Raise NodeError if no wider type fits."""
    rows = request.rows
    clauses = []
    for column in (columns[name] for name in rows.types if name in columns):
        try:
            value = _find_inexact_value(database, schema, rows, column)
        except database.client_errors as error:
            if error.args[0] != _DATABASE_ACCESS_DENIED:
                raise
            # With no temporary tables, strict mode checks the range and DuckDB the precision.
            rows.require_exact_values(
                {
                    field.name: types.get_duckdb_type(field)
                    for field in database.get_fields(target)
                    if field.name in rows.types and types.get_category(field) != "text"
                    if field.type_code not in (types.FIELD_TYPE.BIT, types.FIELD_TYPE.TIME)
                }
            )
            return []
        if value is None:
            continue
        candidates = _list_wider_types(column) if request.create_table else []
        if request.create_table and request.replaces_all_rows:
            candidates += _list_converted_types(database, target, column, rows.types[column.name])
        for data_type in candidates:
            wider = replace(column, data_type=data_type)
            if _find_inexact_value(database, schema, rows, wider) is None:
                clauses.append(_build_modify_clause(database, target, column, data_type))
                break
        else:
            raise build_inexact_error(column.name, value, column.data_type)
    return clauses


def _find_inexact_value(
    database: MySQLConnection, schema: str, rows: Rows, column: Column
) -> str | None:
    source_type = rows.types[column.name]
    if (
        source_type != "TIMESTAMP_NS"
        and column.data_type == types.get_mysql_type(source_type).lower()
    ):
        return None
    if column.base_type in _INTEGER_TYPES and _is_integral(source_type):
        name = quote_identifier(column.name)
        rows = rows.select_columns(f"unnest([min({name}), max({name})]) AS {name}")
    probe = f"{quote_name(schema)}.seeknal_round_trip"
    collation = f" COLLATE {column.collation}" if column.collation else ""
    database.run_query(
        f"CREATE TEMPORARY TABLE {probe} (position INT PRIMARY KEY, "
        f"value {column.data_type}{collation} NULL) ENGINE=InnoDB"
    )
    family = _FAMILIES.get(column.base_type, "other")
    round_trip = partial(_store_and_read, database, probe, column)
    value = find_inexact_value(select_values(rows, [column]), source_type, family, round_trip)
    database.run_query(f"DROP TEMPORARY TABLE {probe}")
    return value


def _store_and_read(
    database: MySQLConnection, probe: str, column: Column, values: list[Any]
) -> list[Any]:
    database.run_query(f"DELETE FROM {probe}")
    # IGNORE stores what does not fit as a different value, which the caller can then name.
    database.insert_rows(f"INSERT IGNORE INTO {probe}", list(enumerate(values)))
    conversion = {"float": " + 0e0", "bit": " + 0"}.get(column.base_type, "")
    stored = dict(database.run_query(f"SELECT position, value{conversion} FROM {probe}"))
    return [stored.get(str(position)) for position in range(len(values))]


def _list_wider_types(column: Column) -> list[str]:
    """Return types of the same family with more range, narrowest first."""
    base_type = column.base_type
    sign = " unsigned" if "unsigned" in column.data_type else ""
    if base_type in _INTEGER_TYPES:
        wider = _INTEGER_TYPES[_INTEGER_TYPES.index(base_type) + 1 :]
        return [data_type + sign for data_type in wider if data_type in ("int", "bigint")]
    if base_type == "decimal":
        precision, scale = _parse_decimal_type(column.data_type)
        precisions = (digits for digits in (18, 38, _MAX_DECIMAL_DIGITS) if digits > precision)
        return [f"decimal({digits},{scale}){sign}" for digits in precisions]
    return []


def _list_converted_types(
    database: MySQLConnection, target: str, column: Column, source_type: str
) -> list[str]:
    """Return types of the output's family that also hold the old rows, should the write fail."""
    new_type = types.get_mysql_type(source_type).lower()
    is_integer = column.base_type in _INTEGER_TYPES
    if source_type == "VARCHAR" and (
        is_integer or column.base_type in ("decimal", "double", "date")
    ):
        return ["longtext CHARACTER SET utf8mb4"]
    if column.base_type == "date":
        return [new_type] if new_type.startswith("datetime") else []
    if not (is_integer or column.base_type == "decimal"):
        return []
    precision, scale = (20, 0) if is_integer else _parse_decimal_type(column.data_type)
    if new_type.startswith("decimal"):
        new_precision, new_scale = _parse_decimal_type(new_type)
        whole_digits = max(precision - scale, new_precision - new_scale)
        scale = max(scale, new_scale)
        fits = whole_digits + scale <= _MAX_DECIMAL_DIGITS
        return [f"decimal({whole_digits + scale},{scale})"] if fits else []
    if new_type == "double":
        limit = f"1e{_DOUBLE_DIGITS - scale}"
        query = (
            f"SELECT 1 FROM {target} WHERE abs({quote_name(column.name)} + 0e0) >= {limit} LIMIT 1"
        )
        return [] if database.run_query(query) else [new_type]
    return ["bigint"] if is_integer and not column.data_type.startswith("bigint") else []


def _parse_decimal_type(data_type: str) -> tuple[int, int]:
    precision, scale = map(int, re.findall(r"\d+", data_type))
    return precision, scale


def _build_modify_clause(
    database: MySQLConnection, target: str, column: Column, data_type: str
) -> str:
    """MODIFY replaces the whole definition, so it repeats the default, comment and the rest."""
    # Some modes change the quoting of SHOW CREATE TABLE, or make it omit column options.
    ((sql_mode,),) = database.run_text_query("SELECT @@sql_mode")
    database.run_query("SET sql_mode = '', sql_quote_show_create = 1")
    statement = database.run_text_query(f"SHOW CREATE TABLE {target}")[0][1]
    database.run_query(f"SET sql_mode = {database.format_value(sql_mode)}")
    prefix = re.escape(f"  {quote_name(column.name)} {column.data_type}")
    if not (match := re.search(f"^{prefix}(.*?),?$", statement, re.MULTILINE)):
        raise NodeError(f"The column {column.name} of {target} is too narrow. Make it {data_type}.")
    return f"MODIFY {quote_name(column.name)} {data_type}{match[1]}"


def _is_integral(source_type: str) -> bool:
    return parse_type(source_type).is_integer or source_type == "BOOLEAN"
