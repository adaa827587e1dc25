"""`kind: source` and `@source`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    ProjectError,
    find_closest_match,
    suggest_name,
)
from seeknal_dagster.formats.config.columns import parse_column_descriptions
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Lookback, Text
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.graph.nodes import Node, Port
from seeknal_dagster.graph.tasks import DatabaseSourceTask, FileSourceTask, Task, UnsupportedTask

if TYPE_CHECKING:
    from seeknal_dagster.formats.decorated.call import DecoratorCall

FILE_TYPES = ("csv", "parquet", "json", "jsonl", "excel", "hive")
DATABASE_TYPES = ("postgresql", "postgres", "mysql", "starrocks", "iceberg", "sqlite")
UNSUPPORTED_TYPES = ("bigquery", "snowflake", "redshift")
_TYPE_ALIASES = {
    "postgres": "postgresql",
    "postgresql": "postgres",
    "json": "jsonl",
    "jsonl": "json",
}


class SourceConfig(NodeConfig):
    """The keys of a source."""

    source: Annotated[str, CaseInsensitive] = Field(
        description="The type, such as csv or postgresql"
    )
    table: Text = Field("", description="A path, a glob or a table's name")
    connection: Text | None = None
    query: str | None = None
    columns: Any = Field(None, description="Documentation: it selects and casts nothing")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, with its params merged over the profile's `source_defaults`."""
        defaults = load_context.profile.source_defaults
        self.params = {
            **(defaults.get(self.source) or defaults.get(_TYPE_ALIASES.get(self.source, ""), {})),
            **{key: value for key in ("connection", "query") if (value := getattr(self, key))},
            **self.params,
        }
        if self.source in FILE_TYPES:
            self._warn_about_misspelled_params(document, load_context)
        port = Port(column_descriptions=parse_column_descriptions(self.columns))
        return self.assemble_node(
            document, load_context, self._build_task(document), ports=(port,), param_types={}
        )

    def _warn_about_misspelled_params(self, document: Document, load_context: LoadContext) -> None:
        known = [*FileOptions.model_fields, "delim", "sep"]
        for name in map(str, self.params):
            is_used = name.lower() in known or name in f"{self.table}{list(self.params.values())}"
            if not is_used and find_closest_match(name, known, cutoff=0.75):
                message = f"Unknown param `{name}` is ignored."
                load_context.diagnostics.add_warning(
                    document.get_position("params", name),
                    message,
                    suggest_name(name, known),
                    code=DiagnosticCode.UNKNOWN_KEY,
                )

    def _build_task(self, document: Document) -> Task:
        known = (*FILE_TYPES, *DATABASE_TYPES, *UNSUPPORTED_TYPES)
        if self.source not in known:
            message = f"Unknown source type '{self.source}'."
            raise ProjectError.at_position(
                document.get_position("source"),
                message,
                suggest_name(self.source, known),
                code=DiagnosticCode.INVALID_VALUE,
            )
        if self.source in UNSUPPORTED_TYPES:
            return UnsupportedTask(
                reason=f"{self.source} sources are not supported. Export the table to parquet, or "
                "read it in a Python transform that lists the client in its header."
            )
        if not self.table and (self.source in FILE_TYPES or "query" not in self.params):
            example = f"data/{self.name}.{self.source}" if self.source in FILE_TYPES else self.name
            raise ProjectError.at_position(
                document.get_position(),
                "`table` is missing.",
                f"Add `table: {example}`.",
                code=DiagnosticCode.MISSING_KEY,
            )
        if self.source in FILE_TYPES:
            return FileSourceTask(type=self.source, table=self.table)
        watermark = get_ignoring_case(self.freshness, "time_column")
        lookback = None
        if (raw_lookback := get_ignoring_case(self.freshness, "lookback")) is not None:
            with suppress(ValidationError):  # `config.automation` reports it
                lookback = TypeAdapter(Lookback).validate_python(raw_lookback)
        return DatabaseSourceTask(
            type=self.source, table=self.table, watermark=watermark, lookback=lookback
        )


def read_decorator(call: "DecoratorCall", load_context: LoadContext) -> Node:
    """Return the node that a `@source` call declares."""
    positional = ("name", "source", "table", "columns", "tags", "materialization", "query")
    document = call.build_document(
        SourceConfig, positional=(*positional, "connection"), is_called=False
    )
    document.data.setdefault("source", "csv")
    config = read_config(SourceConfig, document, load_context.diagnostics)
    return config.build_node(document, load_context)
