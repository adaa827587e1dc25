"""The dependency graph of a project's nodes: traversal, and lookup by name."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.graph.nodes import Node, Output


class Graph:
    """Nodes and outputs by id. Iteration yields the nodes in topological order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.outputs = {
            output.id: output for node in self.nodes.values() for output in node.outputs
        }
        self.parents: dict[str, list[str]] = {}
        self.children: dict[str, list[str]] = {node_id: [] for node_id in self.nodes}
        for node in self.nodes.values():
            refs = (edge.ref for edge in node.upstream_edges)
            upstream = (self.outputs[ref] for ref in refs if ref in self.outputs)
            self.parents[node.id] = list(dict.fromkeys(output.node.id for output in upstream))
            for parent in self.parents[node.id]:
                self.children[parent].append(node.id)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.topological_order)

    @cached_property
    def topological_order(self) -> list[Node]:
        """Parents before children, with ties broken by id. Omits cycles and their descendants."""
        pending_parents = {node_id: len(parents) for node_id, parents in self.parents.items()}
        ready = sorted(node_id for node_id, count in pending_parents.items() if count == 0)
        ordered = []
        while ready:
            node_id = heapq.heappop(ready)
            ordered.append(self.nodes[node_id])
            for child in self.children[node_id]:
                pending_parents[child] -= 1
                if pending_parents[child] == 0:
                    heapq.heappush(ready, child)
        return ordered

    def get_ancestors(self, node_ids: Iterable[str]) -> set[str]:
        """Return the ids of all nodes upstream of any of `node_ids`."""
        return _find_reachable(node_ids, self.parents)

    def get_descendants(self, node_ids: Iterable[str]) -> set[str]:
        """Return the ids of all nodes downstream of any of `node_ids`."""
        return _find_reachable(node_ids, self.children)

    def find_nodes(self, name: str) -> list[Node]:
        """Return the nodes that match `name`, or raise `UsageError` if none does.

        `name` is a node id, output id, table name, asset key, node name, rule or label.
        """
        if name in self.nodes:
            return [self.nodes[name]]
        matches = {
            output.node.id: output.node
            for output in self.outputs.values()
            if name in (output.id, output.table_name, output.node.name, "/".join(output.asset_key))
        }
        matches |= {
            node.id: node
            for node in self.nodes.values()
            for check in node.checks
            if check.origin and name in (check.origin, check.origin.partition(".")[2])
        }
        matches = matches or {node.id: node for node in self.nodes.values() if node.label == name}
        if not matches:
            choices = [*self.nodes, *(node.name for node in self.nodes.values())]
            hint = suggest_name(name, choices, "`seeknal-dagster plan` lists the nodes.")
            raise UsageError(f"There is no node '{name}'. {hint}")
        return list(matches.values())

    def find_node(self, name: str) -> Node:
        """Return the only node that matches `name`. Raise `UsageError` for none or several."""
        first, *others = self.find_nodes(name)
        if others:
            ids = ", ".join(node.id for node in [first, *others])
            raise UsageError(f"'{name}' could be any of {ids}. Give the full id.")
        return first

    def find_output(self, name: str) -> Output:
        """Return the output that `name` matches, or else the matching node's default output.

        Raises:
            UsageError: `name` is unknown or ambiguous.
        """
        outputs = self.find_node(name).outputs
        exact = [
            output
            for output in outputs
            if name in (output.id, output.table_name, "/".join(output.asset_key))
        ]
        first, *others = (
            exact or [output for output in outputs if output.port.name is None] or outputs
        )
        if others:
            ids = ", ".join(output.id for output in outputs)
            raise UsageError(f"'{name}' has several outputs. Name one of {ids}.")
        return first


def _find_reachable(starts: Iterable[str], adjacency: Mapping[str, Sequence[str]]) -> set[str]:
    reachable: set[str] = set()
    frontier = list(starts)
    while frontier:
        for neighbour in adjacency[frontier.pop()]:
            if neighbour not in reachable:
                reachable.add(neighbour)
                frontier.append(neighbour)
    return reachable
