"""Adds nodes to a flow or a component, and connects them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.editing.flows.transaction import FlowTransaction, JsonObject
from seeknal_dagster.formats.duckpad.library import FILE_ID, REF_PORT
from seeknal_dagster.graph.names import ASSET_PREFIX, sanitize_name

_JSON_TYPE_PREFIXES = ("number", "boolean", "list<", "schema")
_ROW_HEIGHT = 160


@dataclass(frozen=True)
class Connection:
    """An edge that was added or redirected. Each endpoint is `NODE:PORT`."""

    source: str
    target: str
    replaced_source: str | None = None


def add_node(
    transaction: FlowTransaction, owner: str | None, node: JsonObject, params: Mapping[str, str]
) -> None:
    """Add `node` to the graph `owner`, parsing each text in `params` by its declared type.

    Raises:
        UsageError: If the id is invalid or in use, or a parameter is unknown or invalid.
    """
    nodes = transaction.open_graph(owner)["nodes"]
    require_new_id("node", node["id"], [other["id"] for other in nodes])
    if "ref" in node and not node["ref"].startswith(ASSET_PREFIX):
        node["ref"] = transaction.project.graph.find_output(node["ref"]).id
    types = _get_parameter_types(transaction, node, owner)
    for name, text in params.items():
        if name not in types:
            raise UsageError(
                f"'{node['id']}' has no parameter '{name}'. {suggest_name(name, types)}"
            )
        node.setdefault("params", {})[name] = _parse_param_value(name, text, types[name])
    nodes.append({**node, "position": _find_free_position(nodes)})


def connect_nodes(
    transaction: FlowTransaction, owner: str | None, source: str, target: str
) -> Connection:
    """Connect `source` to `target`, each `NODE` or `NODE:PORT`, replacing any edge into it.

    Raises:
        UsageError: If a node or port is unknown or ambiguous.
    """
    graph = transaction.open_graph(owner)
    if not _match_nodes(graph, source) and not _match_nodes(graph, source.rpartition(":")[0]):
        source = _add_ref_node(transaction, owner, source)
    node, output = _resolve_port(transaction, owner, source, "outputs")
    target_node, port = _resolve_port(transaction, owner, target, "inputs")
    edges = graph.setdefault("edges", [])
    endpoint = {"source": node, "sourceHandle": output}
    source, target = f"{node}:{output}", f"{target_node}:{port}"
    for edge in edges:
        if (edge["target"], edge["targetHandle"]) == (target_node, port):
            previous = f"{edge['source']}:{edge['sourceHandle']}"
            edge |= endpoint
            return Connection(source, target, None if previous == source else previous)
    # The id is derived from the target, so branches that connect it differently conflict.
    edge_id = generate_unique_id(
        f"edge_{compute_digest(target_node, port)[:16]}", [edge["id"] for edge in edges]
    )
    edges.append({"id": edge_id, **endpoint, "target": target_node, "targetHandle": port})
    return Connection(source, target)


def find_node(graph: JsonObject, name: str) -> JsonObject:
    """Return the only node whose id, or else label, is `name`, or raise UsageError."""
    matches = _match_nodes(graph, name)
    if len(matches) > 1:
        ids = ", ".join(node["id"] for node in matches)
        raise UsageError(f"Several nodes have the label '{name}'. Give one of the ids {ids}.")
    if not matches:
        names = {node.get(key) for node in graph["nodes"] for key in ("id", "label")}
        raise UsageError(f"There is no node '{name}'. {suggest_name(name, filter(None, names))}")
    return matches[0]


def require_new_id(kind: str, new_id: str, existing_ids: Collection[str]) -> None:
    """Raise UsageError if `new_id` is not a valid id, or is in `existing_ids` in any case."""
    if not FILE_ID.fullmatch(new_id):
        raise UsageError(f"'{new_id}' cannot be an id. Use up to 200 letters, digits, _ and -.")
    if generate_unique_id(new_id, existing_ids) != new_id:
        raise UsageError(f"There is already a {kind} '{new_id}'. Choose another id.")


def generate_unique_id(preferred_id: str, existing_ids: Collection[str]) -> str:
    """Return `preferred_id`, with a numeric suffix if it is in `existing_ids`.

    Case is ignored, as it is by table names and some file systems.
    """
    used = {name.lower() for name in existing_ids}
    candidates = (f"{preferred_id}_{n}" if n > 1 else preferred_id for n in range(1, len(used) + 2))
    return next(name for name in candidates if name.lower() not in used)


def _match_nodes(graph: JsonObject, name: str) -> list[JsonObject]:
    for key, expected in (("id", name), ("id", name.removeprefix("flow.")), ("label", name)):
        if name and (matches := [node for node in graph["nodes"] if node.get(key) == expected]):
            return matches
    return []


def _resolve_port(
    transaction: FlowTransaction, owner: str | None, text: str, side: Literal["inputs", "outputs"]
) -> tuple[str, str]:
    graph = transaction.open_graph(owner)
    name, _, port = (text, "", "") if _match_nodes(graph, text) else text.rpartition(":")
    node = find_node(graph, name or text)
    interface = transaction.get_interface(node, owner)
    ports = interface.inputs if side == "inputs" else interface.outputs
    if not ports:
        raise UsageError(f"'{node['id']}' has no {side}.")
    if port and port not in ports:
        raise UsageError(f"'{node['id']}' has no {side[:-1]} '{port}'. {suggest_name(port, ports)}")
    if not port and len(ports) > 1:
        choices = ", ".join(f"{node['id']}:{port_name}" for port_name in ports)
        raise UsageError(f"'{node['id']}' has several {side}. Name one of {choices}.")
    return node["id"], port or ports[0]


def _add_ref_node(transaction: FlowTransaction, owner: str | None, name: str) -> str:
    """Return the ref node for the external output `name`, or else `name` unchanged."""
    if "." not in name or name.startswith("flow."):
        return name
    ref = transaction.project.graph.find_output(name).id
    nodes = transaction.open_graph(owner)["nodes"]
    node = next((node for node in nodes if node.get("ref") == ref), None)
    if node is None:
        node_id = generate_unique_id(
            sanitize_name(ref.partition(".")[2]), [node["id"] for node in nodes]
        )
        add_node(transaction, owner, node := {"id": node_id, "ref": ref}, {})
    return f"{node['id']}:{REF_PORT}"


def _get_parameter_types(
    transaction: FlowTransaction, node: JsonObject, owner: str | None
) -> dict[str, str]:
    transaction.get_interface(node, owner)
    if "template" in node:
        parameters = transaction.library.load_template(node["template"]).parameters
        return {name: parameter.type for name, parameter in parameters.items()}
    if "component" in node:
        exposed = transaction.library.load_component(node["component"]).flow.parameters
        return {name: str(parameter.type or "") for name, parameter in exposed.items()}
    return {}


def _parse_param_value(name: str, text: str, type_name: str) -> Any:
    """Parse `text` by the declared type, so that a text parameter keeps `007` or `true`."""
    needs_json = type_name.startswith(_JSON_TYPE_PREFIXES)
    if needs_json or not type_name or (type_name == "expressions" and text.startswith('["')):
        try:
            value = json.loads(text)
            json.dumps(value, allow_nan=False)
            return value
        except (ValueError, RecursionError):
            if needs_json:
                raise UsageError(
                    f"'{name}' is a {type_name}, which {text!r} is not. Write it as JSON: "
                    """12.5, true, ["a", "b"] or {"column": "TYPE"}."""
                ) from None
    return text


def _find_free_position(nodes: Sequence[JsonObject]) -> JsonObject:
    """Return a position below all `nodes`, so that none is covered in a graphical editor."""
    positions = (node.get("position") for node in nodes)
    rows = [position.get("y") for position in positions if isinstance(position, dict)]
    return {"x": 0, "y": max([y + _ROW_HEIGHT for y in rows if isinstance(y, int | float)] or [0])}
