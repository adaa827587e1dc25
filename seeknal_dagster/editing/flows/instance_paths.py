"""Resolves a key such as `chase::pick:late` through nested component instances."""

from collections.abc import Iterator
from dataclasses import dataclass

from seeknal_dagster.formats.duckpad.definitions import FlowNode
from seeknal_dagster.formats.duckpad.library import FlowLibrary

DOCUMENTATION_SECTIONS = ("nodes", "datasets", "columns")
"""The sections whose keys are instance paths."""


@dataclass(frozen=True)
class PathSegment:
    """One node on an instance path."""

    owner: str | None
    """The component that the node is in, or None for the root flow."""
    node: FlowNode
    key: str
    """The remainder of the key, starting with the node id."""


def resolve_instance_path(
    library: FlowLibrary, owner: str | None, key: str
) -> Iterator[PathSegment]:
    """Yield each node that `key` names, starting in the graph `owner`, until one is missing."""
    while True:
        flow = (library.load_flow() if owner is None else library.load_component(owner)).flow
        # An id may contain colons too, so the longest match wins.
        matches = (node for node in flow.nodes if f"{key}:".startswith(f"{node.id}:"))
        node = max(matches, key=lambda match: len(match.id), default=None)
        if node is None:
            return
        yield PathSegment(owner, node, key)
        if node.component is None or not key.startswith(f"{node.id}::"):
            return
        owner, key = node.component, key.removeprefix(f"{node.id}::")
