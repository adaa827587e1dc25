"""Builds the metadata of materializations and check results, with secrets masked."""

import re
from collections.abc import Mapping
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.common.markdown import format_markdown_table
from seeknal_dagster.engine.context.results import CheckResult, SqlText
from seeknal_dagster.orchestration.assets.specs import build_table_schema, get_check_name
from seeknal_dagster.storage.commits import StoredTable


def build_table_metadata(
    table: StoredTable, descriptions: Mapping[str, str], is_partition: bool
) -> dict[str, Any]:
    """Return the row count, column schema and preview of `table`."""
    columns = table.latest_part.columns
    types = {column.name: column.type for column in table.columns}
    preview_columns = [column.name for column in columns][
        : len(table.preview[0]) if table.preview else 24
    ]
    return {
        "dagster/partition_row_count" if is_partition else "dagster/row_count": table.row_count,
        "dagster/column_schema": build_table_schema(types, descriptions),
        "preview": dg.MetadataValue.md(format_markdown_table(preview_columns, table.preview)),
    }


def build_runner_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a runner's `metadata` to values that Dagster can store."""
    return {name: _convert_value(value) for name, value in metadata.items()}


def build_check_result(result: CheckResult, key: dg.AssetKey) -> dg.AssetCheckResult:
    """Convert `result` to a check result for the asset `key`."""
    metadata: dict[str, Any] = {}
    if result.violations is not None:
        metadata["violations"] = result.violations
    if result.sample:
        metadata["sample"] = dg.MetadataValue.md(
            format_markdown_table(result.sample_columns, result.sample)
        )
    return dg.AssetCheckResult(
        passed=result.passed,
        asset_key=key,
        check_name=get_check_name(result.name),
        description=secrets.mask_secrets(result.message) or None,
        severity=dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
        metadata=metadata,
    )


def _convert_value(value: Any) -> Any:
    if isinstance(value, SqlText):
        fence = "`" * max(3, max(map(len, re.findall("`+", value.text)), default=0) + 1)
        return dg.MetadataValue.md(f"{fence}sql\n{secrets.mask_secrets(value.text)}\n{fence}")
    if isinstance(value, Mapping):
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_value, value))
    return secrets.mask_secrets(value) if isinstance(value, str) else value
