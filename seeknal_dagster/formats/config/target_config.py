"""The keys of one PostgreSQL or Iceberg target, and the checks that span several keys."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    ProjectError,
    find_closest_match,
    suggest_name,
)
from seeknal_dagster.formats.config.field_types import ByteSize, CaseInsensitive, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.sql.text import split_spans

# The modes of each target type, with the key that each requires. The first is the default.
TARGET_MODES = {
    "postgresql": {
        "full": None,
        "upsert_by_key": "unique_keys",
        "incremental_by_time": "time_column",
    },
    "iceberg": {
        "append": None,
        "overwrite": None,
        "insert_overwrite": "partition_by",
        "upsert": "unique_keys",
    },
}
_ALL_MODES = [mode for modes in TARGET_MODES.values() for mode in modes]
_FOREIGN_MODE_KEYS = ("if_exists", "write_mode", "write_disposition", "incremental_strategy")


def _format_table_name(value: Any) -> Any:
    if isinstance(value, dict) and {"namespace", "name"} <= value.keys():
        return f"{value.get('catalog') or 'atlas'}.{value['namespace']}.{value['name']}"
    return value


class TargetConfig(ConfigModel):
    """One PostgreSQL or Iceberg target."""

    forbids_extra_keys: ClassVar[bool] = False
    ignored_keys: ClassVar[tuple[str, ...]] = ("offline", "online", "event_time_col")

    type: Annotated[Literal["iceberg", "postgresql", "postgres"], CaseInsensitive] = "iceberg"
    enabled: bool = True
    table: Annotated[str, BeforeValidator(_format_table_name)] = Field(
        "", description="schema.table, or for Iceberg catalog.namespace.table"
    )
    mode: Annotated[str, CaseInsensitive] | None = Field(
        None, json_schema_extra={"enum": [*_ALL_MODES]}
    )
    connection: Text | None = Field(None, description="Its name in profiles.yml")
    create_table: bool = True
    unique_keys: TextList = []

    time_column: Text | None = None
    lookback: Text | None = Field(
        None, description="Accepted for compatibility; it deletes no additional rows"
    )
    cascade: bool = Field(False, description="Whether views on a table may be dropped with it")
    host: Text | None = None
    port: Text | None = None
    database: Text | None = None
    user: Text | None = None
    password: Text | None = None
    sslmode: Text | None = None

    catalog_uri: str | None = None
    warehouse: Text | None = None
    partition_by: TextList = []
    when_matched_update_if: str | None = Field(None, description="SQL over `source` and `target`")
    compare_columns: TextList = []
    when_not_matched: Annotated[Literal["insert", "skip"], CaseInsensitive] = "insert"
    max_batch_bytes: ByteSize = 256 << 20


def reject_misspelled_mode_key(document: Document, *path: str | int) -> None:
    """Raise ProjectError if the block at `path` has no `mode`, but has a key that resembles it.

    Other unknown keys are warnings. This one is an error because the default mode can replace rows.
    """
    data = document.get_value(*path)
    if not isinstance(data, dict) or get_ignoring_case(data, "mode"):
        return
    for key in map(str, data):
        is_misspelled = (
            key.lower() != "mode"
            and find_closest_match(key, ["mode"], 0.75)
            and find_closest_match(str(data.get(key)), _ALL_MODES)
        )
        if is_misspelled or key.lower() in _FOREIGN_MODE_KEYS:
            message = f"Unknown key `{key}`, so the rows would be written in the default mode."
            raise ProjectError.at_position(
                document.get_position(*path, key),
                message,
                "Did you mean 'mode'?",
                code=DiagnosticCode.UNKNOWN_KEY,
            )


def find_target_errors(
    config: TargetConfig, target_type: str, has_connection: bool, node_document: Document
) -> Iterator[tuple[str, DiagnosticCode, str, str]]:
    """Yield the key, code, message and hint of each error."""
    name_format = "catalog.namespace.table" if target_type == "iceberg" else "schema.table"
    dot_count = sum(
        text.count(".") for span_kind, text in split_spans(config.table) if span_kind == "code"
    )
    has_valid_name = dot_count >= 2 if target_type == "iceberg" else dot_count <= 1
    if not config.table:
        yield (
            "table",
            DiagnosticCode.MISSING_KEY,
            "The target has no `table`.",
            f"Add `table: {name_format}`.",
        )
    elif "{{" not in config.table and not has_valid_name:
        type_hint = " For PostgreSQL, add `type: postgresql`." if target_type == "iceberg" else ""
        message = f"'{config.table}' is not a valid table name for {target_type}."
        yield (
            "table",
            DiagnosticCode.INVALID_NAME,
            message,
            f"Write it as {name_format}.{type_hint}",
        )
    if target_type == "postgresql" and not has_connection:
        message = "The target has no `connection`."
        yield "type", DiagnosticCode.MISSING_KEY, message, "Name one from profiles.yml."
    modes, mode = TARGET_MODES[target_type], config.mode or ""
    if mode not in modes:
        message = f"{target_type} targets have no mode '{mode}'."
        yield "mode", DiagnosticCode.INVALID_VALUE, message, suggest_name(mode, modes)
    elif (required_key := modes[mode]) and not getattr(config, required_key):
        message = f"The mode {mode} needs `{required_key}`."
        yield "mode", DiagnosticCode.MISSING_KEY, message, f"Add `{required_key}:` to the target."
    if config.compare_columns and not config.when_matched_update_if:
        message = "`compare_columns` needs `when_matched_update_if`."
        hint = "Add the predicate, or remove `compare_columns`."
        yield "compare_columns", DiagnosticCode.MISSING_KEY, message, hint
    if mode != "upsert" and (config.when_matched_update_if or config.when_not_matched == "skip"):
        message = "`when_matched_update_if` and `when_not_matched` apply to Iceberg's upsert only."
        hint = "Use `mode: upsert`, or remove them."
        yield "mode", DiagnosticCode.CONFLICTING_SETTINGS, message, hint
    partitions = node_document.get_value("partitions")
    if mode in ("full", "overwrite") and partitions and not get_ignoring_case(partitions, "column"):
        message = f"With the mode {mode}, each partition would delete the others' rows."
        hint = "Add `column:` to `partitions`, so that each partition replaces only its own rows."
        yield "mode", DiagnosticCode.CONFLICTING_SETTINGS, message, hint
