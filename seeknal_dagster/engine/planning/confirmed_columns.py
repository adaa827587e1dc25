"""The column names of the outputs that are up to date."""

from seeknal_dagster.analysis.lineage.schemas import Schema
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.planning.fingerprint import compute_fingerprint
from seeknal_dagster.engine.planning.selection import LATEST
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.warehouse import Warehouse


def get_confirmed_columns(warehouse: Warehouse) -> dict[str, set[str]]:
    """Return the stored column names by output id.

    An output is omitted if its node, or any ancestor, changed since it last ran.
    """
    graph = warehouse.project.graph
    current: set[str] = set()
    columns: dict[str, set[str]] = {}
    with warehouse.batch_reads():
        for node in graph:
            if current.issuperset(graph.parents[node.id]) and _is_current(warehouse, node):
                current.add(node.id)
                commits = warehouse.list_commits(node)
                for output in node.outputs:
                    if names := Schema.from_commits(output.table_name, commits).names:
                        columns[output.id] = set(names)
    return columns


def _is_current(warehouse: Warehouse, node: Node) -> bool:
    """Compare fingerprints only, so that a node that reads the clock can be current too."""
    partitions = LATEST.select_partitions(node.partitions) if node.partitions else [None]
    requests = [NodeRequest(warehouse, node, RunOptions(), partition) for partition in partitions]
    try:
        with translate_errors(node):
            return all(
                request.previous_commit
                and compute_fingerprint(request).parts == request.previous_commit.fingerprint
                for request in requests
            )
    except NodeError:
        return False
