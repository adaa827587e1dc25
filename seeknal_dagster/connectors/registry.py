"""The database types that a connection can have. Each connector is imported on first use."""

from collections.abc import Callable

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.connectors.base.database import Database


def _load_postgresql() -> type[Database]:
    from seeknal_dagster.connectors.postgresql.client import PostgreSQL

    return PostgreSQL


def _load_mysql() -> type[Database]:
    from seeknal_dagster.connectors.mysql.client import MySQL

    return MySQL


def _load_starrocks() -> type[Database]:
    from seeknal_dagster.connectors.mysql.starrocks import StarRocks

    return StarRocks


def _load_sqlite() -> type[Database]:
    from seeknal_dagster.connectors.sqlite.client import SQLite

    return SQLite


def _load_iceberg() -> type[Database]:
    from seeknal_dagster.connectors.iceberg.client import Iceberg

    return Iceberg


_LOADERS: dict[str, Callable[[], type[Database]]] = {
    "postgresql": _load_postgresql,
    "postgres": _load_postgresql,
    "mysql": _load_mysql,
    "starrocks": _load_starrocks,
    "sqlite": _load_sqlite,
    "iceberg": _load_iceberg,
}
DATABASE_TYPES = tuple(_LOADERS)


def load_database_class(database_type: str) -> type[Database]:
    """Import and return the connector for `database_type`, one of DATABASE_TYPES.

    Raises:
        NodeError: The type is unknown, or its optional dependency is not installed.
    """
    if database_type not in _LOADERS:
        hint = suggest_name(database_type, _LOADERS)
        raise NodeError(f"'{database_type}' is not a type of database. {hint}")
    return _LOADERS[database_type]()
