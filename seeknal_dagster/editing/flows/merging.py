"""Three-way merge of flow.json, a component or documentation.json, by id."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from seeknal_dagster.editing.flows.json_format import KeyPath, is_param_value, sort_keys

_ABSENT: Any = object()
_ENDPOINT_KEYS = ("source", "sourceHandle", "target", "targetHandle")


@dataclass(frozen=True)
class Conflict:
    """A value that the two sides changed incompatibly."""

    keys: KeyPath
    cause: str

    def __str__(self) -> str:
        return f"{' > '.join(self.keys) or 'The file'} {self.cause}."


@dataclass(frozen=True)
class MergeResult:
    """The merged document under both resolutions of its conflicts."""

    ours: Any
    """Both sides' edits, with our side of each conflict."""
    theirs: Any
    """Both sides' edits, with their side of each conflict."""
    conflicts: list[Conflict]


def merge_documents(base: Any, ours: Any, theirs: Any) -> MergeResult:
    """Merge the edits from `base` to `ours` and `theirs`. `base` is None if both added the file."""
    mergers = _Merger("ours"), _Merger("theirs")
    base_value = _ABSENT if base is None else base
    first, second = (merger.merge_value(base_value, ours, theirs, ()) for merger in mergers)
    return MergeResult(first, second, mergers[0].conflicts)


class _Merger:
    def __init__(self, preferred_side: Literal["ours", "theirs"]) -> None:
        self._preferred_side = preferred_side
        self.conflicts: list[Conflict] = []

    def merge_value(self, base: Any, ours: Any, theirs: Any, keys: KeyPath) -> Any:
        sides = (base, ours, theirs)
        if keys in (("nodes",), ("edges",)) and all(map(_has_unique_ids, sides)):
            by_id = [
                {} if side is _ABSENT else {item["id"]: item for item in side} for side in sides
            ]
            items = list(self._merge_mappings(by_id, keys).values())
            if not items and _ABSENT in (ours, theirs):
                return _ABSENT if base is not _ABSENT or ours is theirs else []
            return _drop_duplicate_edges(items, *by_id) if keys == ("edges",) else items
        if _is_identical(base, theirs, keys) or _is_identical(ours, theirs, keys):
            return ours
        if _is_identical(base, ours, keys):
            return theirs
        if _is_mergeable_by_key(sides, keys):
            return self._merge_mappings([{} if side is _ABSENT else side for side in sides], keys)
        match keys:
            # A node's position in the editor never causes a conflict.
            case ("nodes", _, "position"):
                return ours
            case ("nodes", _):
                for moved, replaced in ((ours, theirs), (theirs, ours)):
                    if _is_identical(_clear_position(base), _clear_position(moved), keys):
                        return replaced
        self.conflicts.append(Conflict(keys, _describe_conflict(*sides)))
        return ours if self._preferred_side == "ours" else theirs

    def _merge_mappings(self, sides: Sequence[dict[str, Any]], keys: KeyPath) -> dict[str, Any]:
        base, ours, theirs = sides
        merged = {
            key: self.merge_value(
                base.get(key, _ABSENT),
                ours.get(key, _ABSENT),
                theirs.get(key, _ABSENT),
                (*keys, key),
            )
            for key in {**ours, **theirs}
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}


def _is_mergeable_by_key(sides: Sequence[Any], keys: KeyPath) -> bool:
    """Return whether edits of different keys within the value may be combined."""
    if is_param_value(keys) or not all(side is _ABSENT or isinstance(side, dict) for side in sides):
        return False
    match keys:
        # Merging an edge or port by key could produce a link that neither side made.
        case ("edges" | "inputs" | "outputs", _) | ("origin",) | ("nodes", _, "position"):
            return False
        # Entries that both sides added under one id, or that run different code, are distinct.
        case ("nodes" | "parameters", _):
            return (
                _ABSENT not in sides and len({_get_implementation_key(side) for side in sides}) == 1
            )
        case ():
            return _ABSENT not in sides[1:]
    return True


def _get_implementation_key(node: dict[str, Any]) -> str:
    return json.dumps([node.get(key) for key in ("template", "component", "ref")])


def _has_unique_ids(items: Any) -> bool:
    if not isinstance(items, list):
        return items is _ABSENT
    ids = [item.get("id") if isinstance(item, dict) else None for item in items]
    return all(isinstance(item_id, str) for item_id in ids) and len(set(ids)) == len(ids)


def _is_identical(first: Any, second: Any, keys: KeyPath) -> bool:
    """Compare more strictly than `==`: `1` is not `true`, and a schema's column order counts."""
    if first is _ABSENT or second is _ABSENT:
        return first is second
    return bool(first == second) and (
        json.dumps(sort_keys(first, keys)) == json.dumps(sort_keys(second, keys))
    )


def _clear_position(node: Any) -> Any:
    return {**node, "position": None} if isinstance(node, dict) else node


def _drop_duplicate_edges(
    edges: list[Any], base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any]
) -> list[Any]:
    """Drop their new edges that equal one of ours, since an editor assigns random edge ids."""

    def get_endpoints(edge: dict[str, Any]) -> str:
        return json.dumps([edge.get(key) for key in _ENDPOINT_KEYS])

    added_endpoints = {
        get_endpoints(edge) for edge in edges if edge["id"] in ours and edge["id"] not in theirs
    }
    return [
        edge
        for edge in edges
        if edge["id"] in ours or edge["id"] in base or get_endpoints(edge) not in added_endpoints
    ]


def _describe_conflict(base: Any, ours: Any, theirs: Any) -> str:
    if _ABSENT in (ours, theirs):
        return "was removed on one side and changed on the other"
    return f"was {'added' if base is _ABSENT else 'changed'} on both sides, in different ways"
