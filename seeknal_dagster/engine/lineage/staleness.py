"""Decides whether a node's stored columns are still those that a run would produce."""

from collections.abc import Sequence
from contextlib import suppress

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.s3.client import is_s3_url
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.planning.fingerprint import compute_fingerprint, get_code_version
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse

_COMPARED_PARTS = (fingerprint_parts.INPUT_DATA, fingerprint_parts.SOURCE_FILE)


def is_schema_stale(warehouse: Warehouse, node: Node, stored: Sequence[StoredCommit]) -> bool:
    """Return whether the code, inputs or local files of `node` changed since its last commit."""
    commit_key, commit = max(stored, key=lambda entry: entry[1].time_ns)
    if commit.fingerprint.get(fingerprint_parts.CODE) != get_code_version(node, warehouse.project):
        return True
    # A fingerprint may need a value that only a run supplies, or a missing file.
    with suppress(NodeError), translate_errors(node):
        partition = node.partitions.get_partition(commit_key.partition) if node.partitions else None
        request = NodeRequest(warehouse, node, RunOptions(), partition)
        if _is_local(request):
            parts = compute_fingerprint(request).parts
            return any(parts.get(name) != commit.fingerprint.get(name) for name in _COMPARED_PARTS)
    return False


def _is_local(request: NodeRequest) -> bool:
    """Return whether the fingerprint can be computed without contacting another system."""
    task = request.node.task
    if source := task.as_file_source:
        return not is_s3_url(request.scope.render_text(source.table))
    if template_task := task.as_template:
        parameters = template_task.template.parameters.values()
        if any(parameter.type == "connection" for parameter in parameters):
            return False
        values = template_task.values.values()
        return not any(is_s3_url(request.scope.render_text(str(value))) for value in values)
    return task.as_source is None
