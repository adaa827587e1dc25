"""Adds the entity nodes, which join the feature groups of one entity."""

from dataclasses import replace

from seeknal_dagster.common.errors import DiagnosticCode
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.feature_tasks import EntityTask
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Input, Node


def add_entities(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    """Return `nodes` with a node `entity.<name>` for each entity that has none."""
    groups: dict[str, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        if entity := node.task.feature_entity:
            groups.setdefault(entity.name, []).append(node)
    existing_names = {node.name for node in nodes if node.kind == "entity"}
    entities = [
        _build_entity_node(name, members)
        for name, members in groups.items()
        if name not in existing_names
    ]
    if not entities:
        return nodes
    graph = Graph([*nodes, *entities])
    return nodes + [_exclude_downstream_groups(node, graph, load_context) for node in entities]


def _build_entity_node(name: str, members: list[Node]) -> Node:
    return Node(
        kind="entity",
        name=name,
        position=members[0].position,
        task=EntityTask(),
        inputs=tuple(Input(member.id) for member in members),
        description=f"The feature groups of {name}, joined on its keys and the event time.",
        group=members[0].group,
    )


def _exclude_downstream_groups(entity: Node, graph: Graph, load_context: LoadContext) -> Node:
    descendants = graph.get_descendants([entity.id])
    for edge in entity.inputs:
        if edge.ref in descendants:
            load_context.diagnostics.add_warning(
                graph.nodes[edge.ref].position,
                f"{edge.ref} is computed from {entity.id}, so it is excluded from that entity.",
                "To include it, read the other groups with ctx.ref instead.",
                code=DiagnosticCode.CYCLE,
            )
    return replace(
        entity, inputs=tuple(edge for edge in entity.inputs if edge.ref not in descendants)
    )
