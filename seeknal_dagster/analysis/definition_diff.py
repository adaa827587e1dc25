"""Compares the nodes and interfaces of two versions of a project, in any file format."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

from seeknal_dagster.common import secrets
from seeknal_dagster.common.hashing import serialize_value
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project

ChangeStatus = Literal["added", "removed", "changed"]
CodeGetter = Callable[[Node, Project], object]
"""Returns the value that a node's code version hashes."""
Interfaces = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""Keyed by file, then by `input`, `output` or `parameter`, then by name."""


@dataclass(frozen=True)
class Difference:
    """One value that differs between the two versions. `before` and `after` are masked."""

    aspect: str
    """The category of the value, such as `code`, `parameter`, `edge` or `output`."""
    status: ChangeStatus = "changed"
    name: str | None = None
    before: Any = None
    after: Any = None
    affects_rows: bool = True

    def to_json(self) -> dict[str, Any]:
        """Serialize for `diff --json`. The keys are a public format."""
        return {
            "aspect": self.aspect,
            "status": self.status,
            "name": self.name,
            "before": self.before,
            "after": self.after,
            "affects_rows": self.affects_rows,
        }


@dataclass(frozen=True)
class Change:
    """An added, removed or changed node or interface file."""

    id: str
    status: ChangeStatus
    differences: tuple[Difference, ...] = ()
    label: str | None = None

    @property
    def affects_rows(self) -> bool:
        return self.status != "changed" or any(item.affects_rows for item in self.differences)

    def to_json(self) -> dict[str, Any]:
        """Serialize for `diff --json`. The keys are a public format."""
        return {
            "id": self.id,
            "status": self.status,
            "differences": [difference.to_json() for difference in self.differences],
            "label": self.label,
        }


class _Setting(NamedTuple):
    aspect: str
    get_value: Callable[[Node], object]
    affects_rows: bool = False
    shows_values: bool = True


_SETTINGS = (
    _Setting("checks", lambda node: node.checks, shows_values=False),
    _Setting("targets", lambda node: node.targets, shows_values=False),
    _Setting("label", lambda node: node.label),
    _Setting("description", lambda node: node.description),
    _Setting("owner", lambda node: node.owner),
    _Setting("tags", lambda node: node.tags),
    _Setting("group", lambda node: node.group),
    _Setting("store", lambda node: node.store),
    _Setting("mode", lambda node: node.mode, affects_rows=True),
    _Setting("keys", lambda node: node.keys, affects_rows=True),
    _Setting("history", lambda node: node.history, affects_rows=True, shows_values=False),
    _Setting("deletes", lambda node: "sync" if node.syncs_deletes else None, affects_rows=True),
    _Setting("contract", lambda node: node.contract, affects_rows=True, shows_values=False),
    _Setting("allow_duplicates", lambda node: node.allow_duplicates),
    _Setting("partitions", lambda node: node.partitions, affects_rows=True, shows_values=False),
    _Setting("retention", lambda node: node.retention and astuple(node.retention)),
    _Setting("renamed_from", lambda node: node.renamed_from),
    _Setting("cache", lambda node: node.cache),
    _Setting("retries", lambda node: node.retries),
    _Setting("timeout", lambda node: node.timeout),
    _Setting("pool", lambda node: node.pool),
    _Setting("automation", lambda node: node.automation, shows_values=False),
    _Setting("freshness", lambda node: node.freshness, shows_values=False),
)


def compare_nodes(before: Project, after: Project, get_code: CodeGetter) -> list[Change]:
    """Return the nodes that differ, sorted by id.

    Both projects must have the same root, because tasks contain absolute paths.
    """
    changes = []
    for node_id in sorted({*before.graph.nodes, *after.graph.nodes}):
        old, new = before.graph.nodes.get(node_id), after.graph.nodes.get(node_id)
        if old and new:
            old_code, new_code = _get_code(old, before, get_code), _get_code(new, after, get_code)
            differences = [] if _is_identical(old_code, new_code) else [Difference("code")]
            differences += _compare_definitions(old, new)
            if differences:
                changes.append(Change(node_id, "changed", tuple(differences), new.label))
        elif node := old or new:
            edges = tuple(_compare_mappings("edge", _get_edges(old), _get_edges(new)))
            changes.append(Change(node_id, "added" if new else "removed", edges, node.label))
    return changes


def compare_interfaces(before: Interfaces, after: Interfaces) -> Iterator[Change]:
    """Yield the templates and components whose interface differs, sorted by file."""
    for file in sorted({*before, *after}):
        if file not in before or file not in after:
            yield Change(file, "added" if file in after else "removed")
        elif differences := tuple(
            difference
            for aspect, values in after[file].items()
            for difference in _compare_mappings(aspect, before[file][aspect], values)
        ):
            yield Change(file, "changed", differences)


def find_downstream_nodes(changes: list[Change], before: Project, after: Project) -> list[str]:
    """Return the ids of the nodes whose rows may change only through their inputs."""
    changed_ids = {change.id for change in changes if change.affects_rows}
    descendants = after.graph.get_descendants(changed_ids & after.graph.nodes.keys())
    descendants |= before.graph.get_descendants(changed_ids - after.graph.nodes.keys())
    return sorted((descendants & after.graph.nodes.keys()) - changed_ids)


def _compare_definitions(old: Node, new: Node) -> Iterator[Difference]:
    yield from _compare_mappings("parameter", _get_parameters(old), _get_parameters(new))
    yield from _compare_mappings("edge", _get_edges(old), _get_edges(new))
    yield from _compare_mappings("output", _get_outputs(old), _get_outputs(new))
    if _get_documentation(old) != _get_documentation(new):
        yield Difference("documentation", affects_rows=False)
    for aspect, get_value, affects_rows, shows_values in _SETTINGS:
        values = get_value(old), get_value(new)
        if not _is_identical(*values):
            before, after = (
                _mask_value(aspect, value) if shows_values else None for value in values
            )
            yield Difference(aspect, "changed", None, before, after, affects_rows)


def _compare_mappings(
    aspect: str, before: Mapping[str, Any], after: Mapping[str, Any]
) -> Iterator[Difference]:
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        status: ChangeStatus = (
            "added" if name not in before else "removed" if name not in after else "changed"
        )
        if status != "changed" or not _is_identical(old, new):
            yield Difference(aspect, status, name, _mask_value(name, old), _mask_value(name, new))


def _is_identical(old: object, new: object) -> bool:
    """Compare as fingerprints do: unlike `==`, positions are ignored and `1` is not `true`."""
    return serialize_value(old) == serialize_value(new)


def _get_parameters(node: Node) -> Mapping[str, Any]:
    return task.values if (task := node.task.as_template) else node.params


def _get_code(node: Node, project: Project, get_code: CodeGetter) -> object:
    # A template's code version includes its values, which are reported as parameters.
    if task := node.task.as_template:
        return task.template.normalized_code
    return get_code(node, project)


def _get_edges(node: Node | None) -> dict[str, str]:
    """Return the upstream refs, keyed by the name under which `node` reads each."""
    if node is None:
        return {}
    inputs = {edge.alias or f"input_{index}": edge.key for index, edge in enumerate(node.inputs)}
    return inputs | {f"after {edge.ref}": edge.ref for edge in node.waits_for}


def _get_outputs(node: Node) -> dict[str, Any]:
    return {output.id: dict(output.port.column_types) or None for output in node.outputs}


def _get_documentation(node: Node) -> dict[str | None, object]:
    return {
        port.name: (port.description, port.column_descriptions)
        for port in node.ports
        if port.description or port.column_descriptions
    }


def _mask_value(name: str, value: Any) -> Any:
    """Convert `value` to JSON data, masking credentials."""
    if value is not None and secrets.is_secret_name(name):
        return secrets.MASK
    if isinstance(value, Mapping):
        return {str(key): _mask_value(str(key), item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mask_value(name, item) for item in value]
    scalar = json.loads(json.dumps(value, default=str))
    return secrets.mask_secrets(scalar) if isinstance(scalar, str) else scalar
