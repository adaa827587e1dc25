"""Serialize commits as the JSON records that both stores hold.

The keys, and the order of the fields in lists, are a stored format. They do not follow attribute
names.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.storage.commits import (
    BatchOrigin,
    ColumnBounds,
    Commit,
    InputState,
    Part,
    StoredTable,
    Version,
)
from seeknal_dagster.storage.tables import Column

FORMAT_VERSION = 2
_DELETION_PREFIX = f'{{"format": {FORMAT_VERSION}, "is_deleted": true'


class DamagedRecordError(StorageError):
    """A commit record is not valid JSON, or lacks a required field."""


def serialize_commit(commit: Commit) -> str:
    """Return the JSON record of `commit`."""
    origin = commit.batch_origin
    record = {
        "format": FORMAT_VERSION,
        "is_deleted": commit.is_deleted,
        "node": commit.node_id,
        "sequence": commit.sequence,
        "time_ns": commit.time_ns,
        "tables": _serialize_tables(commit.tables),
        "fingerprint": commit.fingerprint,
        "not_reusable": commit.not_reusable,
        "is_gathered": commit.is_accumulated,
        "silent": commit.skipped_outputs,
        "state": commit.state,
        "contexts": commit.contexts,
        "checks": commit.checks,
        "run_id": commit.run_id,
        "batch_origin": origin and _serialize_origin(origin),
        "internal_tables": _serialize_tables(commit.internal_tables),
        "version": _serialize_version(commit.version),
        "earlier_versions": [
            [sequence, _serialize_version(version)]
            for sequence, version in commit.earlier_versions.items()
        ],
        "is_inherited": commit.is_inherited,
        "base": commit.base_digest,
        "targets": commit.targets_digest,
    }
    if (inputs := commit.input_state) != InputState():
        record["inputs"] = [
            inputs.has_rows,
            inputs.is_window_open,
            inputs.is_retained,
            inputs.is_untracked,
        ]
    return json.dumps(record)


def is_deletion_record(text: str) -> bool:
    """Return whether the record `text` is a deletion, without parsing it."""
    return text.startswith(_DELETION_PREFIX)


def parse_commit(text: str | bytes, upgrade: Callable[[Any], Any] | None = None) -> Commit:
    """Parse a JSON record, after `upgrade` has converted it from an earlier format.

    Raises:
        DamagedRecordError: `text` is not a complete commit record.
        StorageError: The record has another format version.
    """
    try:
        record = json.loads(text)
        return _parse_record(upgrade(record) if upgrade else record)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedRecordError(f"{type(error).__name__}: {error}") from None


def _serialize_version(version: Version) -> list[object]:
    return [
        version.number,
        version.time_ns,
        version.run_id,
        version.command_id,
        version.restored_number,
    ]


def _serialize_tables(tables: Mapping[str, StoredTable]) -> dict[str, Any]:
    return {name: _serialize_table(table) for name, table in tables.items()}


def _serialize_table(table: StoredTable) -> dict[str, Any]:
    schemas = list(dict.fromkeys(part.columns for part in table.parts))
    return {
        "schemas": list(map(_serialize_columns, schemas)),
        "parts": [_serialize_part(part, schemas.index(part.columns)) for part in table.parts],
        "preview": table.preview,
        "unified_columns": _serialize_columns(table.unified_columns),
    }


def _serialize_part(part: Part, schema_index: int) -> list[object]:
    bounds = [[each.column, each.minimum, each.maximum, each.has_null] for each in part.bounds]
    identity = [part.name, part.version, part.file, part.size]
    return [*identity, part.row_count, schema_index, part.reformatted_columns, bounds]


def _serialize_columns(columns: Sequence[Column]) -> list[list[str]]:
    return [[column.name, column.type] for column in columns]


def _serialize_origin(origin: BatchOrigin) -> dict[str, Any]:
    return {
        "inputs": origin.inputs,
        "declared_values": origin.declared_values,
        "runtime_values": origin.runtime_values,
        "is_own_part": origin.is_separate_part,
    }


def _parse_record(record: Mapping[str, Any]) -> Commit:
    if (version := int(record["format"])) > FORMAT_VERSION:
        raise StorageError(
            f"The store has format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade seeknal-dagster."
        )
    origin = record.get("batch_origin")
    return Commit(
        sequence=int(record["sequence"]),
        time_ns=int(record["time_ns"]),
        tables=_parse_tables(record["tables"]),
        fingerprint=dict(record["fingerprint"]),
        not_reusable=record.get("not_reusable"),
        is_accumulated=record.get("is_gathered", False),
        skipped_outputs=tuple(record["silent"]),
        state=dict(record["state"]),
        contexts=dict(record["contexts"]),
        checks=tuple(map(dict, record["checks"])),
        run_id=record.get("run_id", ""),
        batch_origin=_parse_origin(origin) if origin else None,
        internal_tables=_parse_tables(record.get("internal_tables", {})),
        version=_parse_version(record["version"]),
        earlier_versions={
            int(sequence): _parse_version(fields)
            for sequence, fields in record.get("earlier_versions", ())
        },
        node_id=record.get("node", ""),
        is_deleted=record.get("is_deleted", False),
        is_inherited=record.get("is_inherited", False),
        base_digest=record.get("base", ""),
        targets_digest=record.get("targets", ""),
        input_state=_parse_input_state(record.get("inputs", (None, False, False, False))),
    )


def _parse_input_state(fields: Sequence[Any]) -> InputState:
    has_rows, is_window_open, is_retained, is_untracked, *_ = fields
    return InputState(
        None if has_rows is None else dict(has_rows), is_window_open, is_retained, is_untracked
    )


def _parse_version(fields: Sequence[Any]) -> Version:
    number, time_ns, run_id, command_id, restored_number, *_ = fields
    return Version(int(number), int(time_ns), run_id, command_id, restored_number)


def _parse_tables(tables: Mapping[str, Any]) -> dict[str, StoredTable]:
    return {name: _parse_table(table) for name, table in tables.items()}


def _parse_table(table: Mapping[str, Any]) -> StoredTable:
    if not table["parts"]:
        raise ValueError("a table has no parts")
    schemas = list(map(_parse_columns, table["schemas"]))
    return StoredTable(
        parts=tuple(_parse_part(fields, schemas) for fields in table["parts"]),
        preview=tuple(map(tuple, table["preview"])),
        unified_columns=_parse_columns(table.get("unified_columns", ())),
    )


def _parse_part(fields: Sequence[Any], schemas: Sequence[tuple[Column, ...]]) -> Part:
    name, version, file, size, row_count, schema_index, reformatted_names, bounds, *_ = fields
    return Part(
        name=name,
        version=version,
        row_count=int(row_count),
        columns=schemas[schema_index],
        size=size,
        reformatted_columns=None if reformatted_names is None else tuple(reformatted_names),
        file=file,
        bounds=tuple(ColumnBounds(*each) for each in bounds),
    )


def _parse_columns(columns: Sequence[Sequence[str]]) -> tuple[Column, ...]:
    return tuple(Column(*column) for column in columns)


def _parse_origin(record: Mapping[str, Any]) -> BatchOrigin:
    return BatchOrigin(
        inputs=record.get("inputs", ""),
        declared_values=record.get("declared_values", {}),
        runtime_values=record.get("runtime_values", {}),
        is_separate_part=record.get("is_own_part", False),
    )
