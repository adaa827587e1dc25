"""Moves nodes into a new component, and replaces them with an instance of it."""

from collections.abc import Sequence
from contextlib import suppress

from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector, ProjectError
from seeknal_dagster.editing.flows.instance_paths import (
    DOCUMENTATION_SECTIONS,
    resolve_instance_path,
)
from seeknal_dagster.editing.flows.nodes import find_node, generate_unique_id, require_new_id
from seeknal_dagster.editing.flows.transaction import (
    FlowTransaction,
    JsonObject,
    get_component_file,
)
from seeknal_dagster.formats.duckpad.library import get_node_sql_path
from seeknal_dagster.graph.names import sanitize_name


def group_nodes(
    transaction: FlowTransaction,
    owner: str | None,
    names: Sequence[str],
    component: str,
    label: str | None,
) -> JsonObject:
    """Group the nodes `names` of the graph `owner`, and return the new component's JSON.

    `component` is the id of both the component and its instance.
    """
    return _Grouping(transaction, owner, names, component).create_component(label)


class _Grouping:
    def __init__(
        self, transaction: FlowTransaction, owner: str | None, names: Sequence[str], name: str
    ) -> None:
        self._transaction, self._owner, self._component_id = transaction, owner, name
        self._graph = transaction.open_graph(owner)
        ids = {node["id"] for node in self._graph["nodes"]}
        self._moved_ids = {
            node if node in ids else find_node(self._graph, node)["id"] for node in names
        }
        require_new_id("component", name, transaction.library.component_ids)
        require_new_id("node", name, ids - self._moved_ids)
        self._component: JsonObject = {
            "id": name,
            "edges": [],
            "inputs": {},
            "outputs": {},
            "parameters": {},
        }
        self._ports: dict[tuple[str, str, str], str] = {}

    def create_component(self, label: str | None) -> JsonObject:
        self._reject_external_consumers()
        self._move_nodes(label)
        self._move_edges()
        self._redirect_boundary()
        self._expose_unconnected_ports()
        self._move_documentation()
        self._transaction.create_file(get_component_file(self._component_id), self._component)
        return self._component

    def _reject_external_consumers(self) -> None:
        diagnostics = DiagnosticCollector()
        for node in self._transaction.project.graph.nodes.values():
            for edge in node.edges if node.kind != "flow" else ():
                key = edge.ref.removeprefix("flow.")
                if key != edge.ref and (new_key := self._rewrite_key(None, key)) != key:
                    diagnostics.add_error(
                        edge.position or node.position,
                        f"{node.id} reads {edge.ref}, whose id would change.",
                        f"Write flow.{new_key} there, and then repeat the command.",
                        code=DiagnosticCode.UNKNOWN_REFERENCE,
                    )
        diagnostics.raise_errors()

    def _move_nodes(self, label: str | None) -> None:
        nodes = self._graph["nodes"]
        moved = [node for node in nodes if node["id"] in self._moved_ids]
        self._component |= {"name": label or self._component_id, "nodes": moved}
        instance = {
            "id": self._component_id,
            "component": self._component_id,
            "label": label or self._component_id,
        }
        if "position" in moved[0]:
            instance["position"] = moved[0]["position"]
        self._graph["nodes"] = [
            instance if node is moved[0] else node
            for node in nodes
            if node is moved[0] or node["id"] not in self._moved_ids
        ]
        for node in moved:
            self._transaction.get_interface(node, self._owner)
            if not any(node.get(key) for key in ("template", "component", "ref")):
                self._transaction.move_file(
                    get_node_sql_path(node["id"], self._owner),
                    get_node_sql_path(node["id"], self._component_id),
                )

    def _move_edges(self) -> None:
        outer = []
        for edge in self._graph.get("edges", []):
            if {edge["source"], edge["target"]} <= self._moved_ids:
                self._component["edges"].append(edge)
                continue
            outer.append(edge)
            self._redirect_endpoint(edge, "outputs", "source", "sourceHandle")
            self._redirect_endpoint(edge, "inputs", "target", "targetHandle")
        self._graph["edges"] = outer

    def _redirect_boundary(self) -> None:
        """Route the ports and parameters of the enclosing component through the new instance."""
        if self._owner is None:
            return
        for side in ("inputs", "outputs"):
            for port in self._graph.get(side, {}).values():
                self._redirect_endpoint(port, side, "node", "port")
        for name, exposed in self._graph.get("parameters", {}).items():
            targets = exposed.get("targets", [])
            if inner := [target for target in targets if target["node"] in self._moved_ids]:
                self._component["parameters"][name] = {**exposed, "targets": inner}
                exposed["targets"] = [target for target in targets if target not in inner]
                exposed["targets"].append({"node": self._component_id, "param": name})

    def _expose_unconnected_ports(self) -> None:
        edges = self._component["edges"]
        inner = {("inputs", edge["target"], edge["targetHandle"]) for edge in edges}
        inner |= {("outputs", edge["source"], edge["sourceHandle"]) for edge in edges}
        for node in self._component["nodes"]:
            interface = self._transaction.get_interface(node, self._owner)
            for side, ports in (("inputs", interface.inputs), ("outputs", interface.outputs)):
                for port in ports:
                    if (side, node["id"], port) not in inner:
                        self._get_boundary_port(side, node["id"], port)

    def _redirect_endpoint(
        self, endpoint: JsonObject, side: str, node_key: str, port_key: str
    ) -> None:
        if endpoint[node_key] in self._moved_ids:
            endpoint[port_key] = self._get_boundary_port(
                side, endpoint[node_key], endpoint[port_key]
            )
            endpoint[node_key] = self._component_id

    def _get_boundary_port(self, side: str, node: str, port: str) -> str:
        if (side, node, port) not in self._ports:
            name, existing = port, self._component[side]
            if name in existing:
                name = sanitize_name(f"{node}_{port}")
            self._ports[side, node, port] = name = (
                generate_unique_id(name, existing) if name in existing else name
            )
            self._component[side][name] = {"node": node, "port": port}
        return self._ports[side, node, port]

    def _move_documentation(self) -> None:
        """Move the owner's descriptions into the component, and re-key those of outer graphs."""
        for documented_owner in (None, *self._transaction.library.component_ids):
            for section in DOCUMENTATION_SECTIONS:
                descriptions = self._get_descriptions(documented_owner, section)
                new_keys = {key: self._rewrite_key(documented_owner, key) for key in descriptions}
                moved = {key: descriptions.pop(key) for key, new in new_keys.items() if new != key}
                if documented_owner != self._owner:
                    descriptions |= {new_keys[key]: text for key, text in moved.items()}
                elif moved:
                    self._component.setdefault("documentation", {})[section] = moved

    def _get_descriptions(self, documented_owner: str | None, section: str) -> JsonObject:
        descriptions: JsonObject = self._transaction.open_documentation(documented_owner).get(
            section, {}
        )
        return descriptions

    def _rewrite_key(self, documented_owner: str | None, key: str) -> str:
        with suppress(ProjectError):  # a key through a missing component stays unchanged
            for segment in resolve_instance_path(self._transaction.library, documented_owner, key):
                if segment.owner == self._owner and segment.node.id in self._moved_ids:
                    return f"{key.removesuffix(segment.key)}{self._component_id}::{segment.key}"
        return key
