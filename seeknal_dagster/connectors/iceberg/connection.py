"""The catalogs that one Iceberg operation has opened."""

from contextlib import suppress
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import Database
from seeknal_dagster.connectors.base.identifiers import split_qualified_name
from seeknal_dagster.connectors.iceberg.catalogs import open_catalog
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import exceptions


class IcebergConnection(Database):
    """Resolves and loads tables, opening each catalog on first use."""

    display_name = "Iceberg"
    # pyiceberg propagates the errors of HTTP, SQL and file libraries, which share no base class.
    client_errors = (Exception,)

    def open(self) -> None:
        """Start with no open catalog."""
        self._catalogs: dict[str, Any] = {}

    def close(self) -> None:
        """Close every catalog that was opened."""
        for catalog in self._catalogs.values():
            catalog.close()

    def cancel(self) -> None:
        """Do nothing: no statement runs on a server, and each batch checks for cancellation."""

    def format_error(self, error: Exception) -> str:
        """Return the message of `error`, prefixed with its class unless it is a NodeError."""
        if isinstance(error, NodeError):
            return str(error)
        return f"{type(error).__name__}: {error}".partition("\n\nLINE ")[0]  # omit generated SQL

    def resolve_table(self, name: str) -> tuple[Any, tuple[str, ...]]:
        """Return the catalog of `name`, and the table's namespace and name within it."""
        catalog, *identifier = split_qualified_name(name)
        if len(identifier) < 2:
            raise NodeError(f"'{name}' has too few parts. Write it as catalog.namespace.table.")
        if catalog not in self._catalogs:
            self._catalogs[catalog] = open_catalog(catalog, self.settings, self.root, self.environ)
        return self._catalogs[catalog], tuple(identifier)

    def load_table(self, name: str) -> Any:
        """Return the pyiceberg table `name`, or None if it does not exist."""
        catalog, identifier = self.resolve_table(name)
        self.check_cancelled()
        with suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return catalog.load_table(identifier)
        return None
