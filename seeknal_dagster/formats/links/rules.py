"""Moves the checks of each `kind: rule` node to the node that it checks."""

from dataclasses import replace

from seeknal_dagster.formats.config.data_tests import deduplicate_check_names
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph import rules
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Input, Node


def merge_rules(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    """Return `nodes` with each rule merged into the node that it checks.

    A ref to a merged rule is redirected to the checked output. A rule that cannot be merged remains
    a node.
    """
    graph = Graph(nodes)
    if len(graph.nodes) < len(nodes):
        return nodes  # validation reports the duplicates
    merged = dict(graph.nodes)
    output_by_rule: dict[str, str] = {}
    for rule in [node for node in graph if node.kind == "rule" and node.inputs]:
        first, *others = (_redirect_edge(edge, output_by_rule) for edge in rule.inputs)
        others = [edge for edge in others if edge.ref != first.ref]
        if not _can_merge(rule, first, others, graph):
            continue
        output = graph.outputs[first.ref]
        checked_node = merged[output.node.id]
        existing_refs = {edge.ref for edge in checked_node.edges}
        merged[checked_node.id] = replace(
            checked_node,
            waits_for=(*checked_node.waits_for, *(e for e in others if e.ref not in existing_refs)),
            checks=deduplicate_check_names(
                [*checked_node.checks, *(replace(c, port=output.port.name) for c in rule.checks)]
            ),
        )
        del merged[rule.id]
        output_by_rule[rule.id] = first.ref
        # The cycle check of the next rule must include the edges added here.
        graph.parents[rule.id] = [checked_node.id]
        graph.parents[checked_node.id] += [
            graph.outputs[e.ref].node.id for e in others if not e.is_asset
        ]
    return [_redirect_node_edges(node, output_by_rule) for node in merged.values()]


def _can_merge(rule: Node, first: Input, others: list[Input], graph: Graph) -> bool:
    output = graph.outputs.get(first.ref)
    if not (output and output.port.has_table):
        return False
    if any(isinstance(check.rule, rules.Unsupported) for check in rule.checks):
        return False  # the rule must fail without failing the checked node
    secondary_outputs = [graph.outputs.get(edge.ref) for edge in others if not edge.is_asset]
    # One of several ports may be skipped, which would skip the checked node too.
    ids = {
        other.node.id if other and len(other.node.ports) == 1 else None
        for other in secondary_outputs
    }
    nodes = {node_id for node_id in ids if node_id}
    return None not in ids and output.node.id not in nodes | graph.get_ancestors(nodes)


def _redirect_edge(edge: Input, output_by_rule: dict[str, str]) -> Input:
    return replace(edge, ref=output_by_rule[edge.ref]) if edge.ref in output_by_rule else edge


def _redirect_node_edges(node: Node, output_by_rule: dict[str, str]) -> Node:
    if not any(edge.ref in output_by_rule for edge in node.edges):
        return node
    return replace(
        node,
        inputs=tuple(_redirect_edge(edge, output_by_rule) for edge in node.inputs),
        waits_for=tuple(_redirect_edge(edge, output_by_rule) for edge in node.waits_for),
    )
