"""Connects each metric to the nodes that define the names it uses."""

from dataclasses import replace

from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.nodes import Input, Node


def link_metrics(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    """Make each metric wait for the nodes that define the names it uses.

    A semantic model that defines a name takes precedence over a metric with that name.
    """
    definers: dict[str, list[str]] = {}
    for node in nodes:
        for name in task.defines if (task := node.task.as_semantic) else ():
            definers.setdefault(name, []).append(node.id)
    definers = {node.name: [node.id] for node in nodes if node.kind == "metric"} | definers

    def link_metric(node: Node) -> Node:
        task = node.task.as_semantic
        if not (task and task.uses):
            return node
        ids = dict.fromkeys(definer for name in task.uses for definer in definers.get(name, ()))
        return replace(node, waits_for=tuple(Input(ref) for ref in ids if ref != node.id))

    return list(map(link_metric, nodes))
