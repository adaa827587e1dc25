"""Describe the batch of an export template that appends."""

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.exports.appends.deduplication import AppendBatch
from seeknal_dagster.engine.exports.destinations.identity import (
    hash_batch_values,
    list_changed_parts,
)
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.graph.templates import RESOURCE_TYPES
from seeknal_dagster.sql.text import normalize_sql
from seeknal_dagster.storage.tables import Table

_OPTION_PARAMS = ("allow_duplicates", "escape_formulas")


def build_append_batch(
    compiled: CompiledTemplate, execution: ExecutionContext, rows: Table
) -> AppendBatch:
    """Return `rows` with the hashes of the template's SQL and of the values that select rows."""
    node, parameters = execution.node, compiled.template.parameters
    resources = {name for name, parameter in parameters.items() if parameter.type in RESOURCE_TYPES}
    code = [normalize_sql(block.sql) for block in compiled.template.blocks if block.role != "test"]
    changed_parts = list_changed_parts(execution)
    is_pure = execution.compute_fingerprint().impurity is None
    return AppendBatch(
        rows=rows,
        values_hash=hash_batch_values(execution, {*resources, *_OPTION_PARAMS}),
        code_hash=compute_digest(code),
        is_pure=is_pure,
        keys=node.keys,
        allows_duplicates=node.allow_duplicates or compiled.values.get("allow_duplicates") is True,
        equals_previous=is_pure and not changed_parts,
        has_new_values=fingerprint_parts.PARAMETER_VALUES in changed_parts,
    )
