"""Describe where a table differs from a build from nothing, and why."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.planning.decisions import HELD_ACTIONS, Decision
from seeknal_dagster.graph.nodes import Node

UNASSIGNED = "left out"
_MAX_LISTED_KEYS = 8
_MAX_LISTED_RANGES = 20


@dataclass(frozen=True)
class Notice:
    """The partitions of one node that are waiting, retained or frozen for one reason."""

    state: str
    """One of `HELD_ACTIONS`, or UNASSIGNED for rows that are in no partition."""
    message: str
    partition_keys: Sequence[str] = ()


def build_notices(node: Node, decisions: Iterable[tuple[str, Decision]]) -> list[Notice]:
    """Group the held partitions among `decisions`, which are by key and in order."""
    groups: dict[Decision, list[str]] = {}
    for key, decision in decisions:
        if decision.action in HELD_ACTIONS:
            groups.setdefault(decision, []).append(key)
    notices = []
    for (action, reason), keys in groups.items():
        if node.partitions:
            subject = "1 partition is" if len(keys) == 1 else f"{len(keys):,} partitions are"
            message = f"{subject} {action} ({format_keys(node, keys)}): {reason}"
            notices.append(Notice(action, message, keys))
        else:
            notices.append(Notice(action, f"it is {action}: {reason}"))
    return notices


def list_result_notices(node: Node, results: Mapping[str, NodeResult]) -> list[Notice]:
    """Like `build_notices`, for the `results` of a run."""
    decisions = (
        (key, Decision(result.status, result.reason))
        for key, result in results.items()
        if result.reason and result.status != "computed" and result.status != "reused"
    )
    return build_notices(node, decisions)


def format_keys(node: Node, keys: Sequence[str], max_listed: int = _MAX_LISTED_KEYS) -> str:
    """Return `keys`, which are in order. More than `max_listed` are given as ranges."""
    scheme = node.partitions
    if scheme is None or len(keys) <= max_listed:
        return ", ".join(keys)
    runs = groupby(enumerate(keys), lambda item: (scheme.get_index(item[1]) or 0) - item[0])
    ranges = [
        " to ".join(dict.fromkeys([run[0][1], run[-1][1]]))
        for run in (list(items) for _, items in runs)
    ]
    omitted_count = len(ranges) - _MAX_LISTED_RANGES
    earlier = [f"{omitted_count:,} earlier ranges"] if omitted_count > 0 else []
    return ", ".join([*earlier, *ranges[-_MAX_LISTED_RANGES:]])
