"""The node selection options of the command line."""

from dataclasses import dataclass

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Node


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The values of `--nodes`, `--tags` and similar options. Empty selects all nodes."""

    nodes: tuple[str, ...] = ()
    """Node names. Their descendants are selected too."""
    tags: tuple[str, ...] = ()
    """Selects the tagged nodes and their ancestors."""
    node_ids: frozenset[str] | None = None
    """The result of `--select`."""
    kinds: tuple[str, ...] = ()
    exclude_tags: tuple[str, ...] = ()

    def resolve_node_ids(self, graph: Graph) -> set[str]:
        """Return the ids of the selected nodes. Raise `UsageError` for an unknown name or tag."""
        is_explicit = self.nodes or self.tags or self.node_ids is not None
        selected = set(self.node_ids or ()) if is_explicit else set(graph.nodes)
        named = {node.id for name in self.nodes for node in graph.find_nodes(name)}
        selected |= named | graph.get_descendants(named)

        _require_known("tag", self.tags, {tag for node in graph for tag in _get_tags(node)})
        tagged = {node.id for node in graph if _get_tags(node) & set(self.tags)}
        selected |= tagged | graph.get_ancestors(tagged)

        if self.kinds:
            _require_known(
                "type", self.kinds, {kind for node in graph for kind in _get_kinds(node)}
            )
            selected &= {node.id for node in graph if _get_kinds(node) & set(self.kinds)}
        return selected - {node.id for node in graph if set(node.tags) & set(self.exclude_tags)}


def _get_tags(node: Node) -> set[str]:
    """Return the tags of `node` and of its rules, which run as part of it."""
    return {*node.tags, *(tag for check in node.checks for tag in check.tags)}


def _get_kinds(node: Node) -> set[str]:
    return {node.kind, *("rule" for check in node.checks if check.origin)}


def _require_known(attribute: str, requested: tuple[str, ...], known: set[str]) -> None:
    for name in requested:
        if name not in known:
            raise UsageError(f"No node has the {attribute} '{name}'. {suggest_name(name, known)}")
