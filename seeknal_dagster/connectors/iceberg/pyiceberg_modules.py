"""The pyiceberg modules that this package shares. Importing them requires the `iceberg` extra."""

from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module

exceptions = import_optional_module("pyiceberg.exceptions", "iceberg")
expressions = import_optional_module("pyiceberg.expressions", "iceberg")
arrow_io = import_optional_module("pyiceberg.io.pyarrow", "iceberg")
snapshots = import_optional_module("pyiceberg.table.snapshots", "iceberg")
tables = import_optional_module("pyiceberg.table", "iceberg")
iceberg_types = import_optional_module("pyiceberg.types", "iceberg")
