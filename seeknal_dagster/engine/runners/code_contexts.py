"""Resolve the `contexts` values that code nodes pass to their descendants."""

import json
from collections import defaultdict
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.slices import list_required_partitions


def resolve_inherited_contexts(request: NodeRequest) -> dict[str, Any]:
    """Merge the contexts that the node's ancestors stored. A value shadows those upstream of it.

    Raises:
        NodeError: Two ancestors set different values for a key, and neither shadows the other.
    """
    graph = request.project.graph
    contexts = {}
    for key, values in sorted(_read_ancestor_contexts(request).items()):
        shadowed_ids = graph.get_ancestors(values) if len(values) > 1 else set()
        first_id, *other_ids = (node_id for node_id in values if node_id not in shadowed_ids)
        for other_id in other_ids:
            if not _is_same_json(values[first_id], values[other_id]):
                raise NodeError(
                    f"{first_id} and {other_id} put different values in contexts['{key}'], and "
                    "neither is downstream of the other. Use a separate key in each."
                )
        contexts[key] = values[first_id]
    return contexts


def _read_ancestor_contexts(request: NodeRequest) -> dict[str, dict[str, Any]]:
    """Return the stored values by key, then by the id of the node that set them."""
    graph = request.project.graph
    values_by_key: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for node_id in sorted(graph.get_ancestors([request.node.id])):
        node = graph.nodes[node_id]
        if (task := node.task.as_code) and task.uses_contexts:
            partitions = list_required_partitions(
                node.partitions, request.node.partitions, request.partition
            )
            for _, commit in request.warehouse.list_commits(node, partitions):
                for key, value in commit.contexts.items():
                    values_by_key[key][node_id] = value
    return values_by_key


def _is_same_json(first: object, second: object) -> bool:
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
