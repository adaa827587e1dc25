"""Removes the descriptions of columns that an output does not have."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from seeknal_dagster.editing.flows.instance_paths import resolve_instance_path
from seeknal_dagster.editing.flows.transaction import (
    DOCUMENTATION_FILE,
    FlowTransaction,
    get_component_file,
)
from seeknal_dagster.formats.duckpad.flatten import flatten_flow


class DroppedColumn(NamedTuple):
    """A column description that was removed."""

    file: str
    key: str
    """The key of the output in `file`."""
    column: str


@dataclass
class PruneResult:
    """The removed descriptions, and the outputs that were skipped."""

    dropped: list[DroppedColumn] = field(default_factory=list)
    unconfirmed: set[str] = field(default_factory=set)
    """The documented outputs whose columns are not confirmed."""


def prune_documentation(
    transaction: FlowTransaction, columns: Mapping[str, Collection[str]]
) -> PruneResult:
    """Remove the descriptions of columns that are absent from `columns`.

    `columns` is keyed by output id, and contains only the outputs whose columns are confirmed.
    """
    outputs: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for key, output in flatten_flow(transaction.library).ports.items():
        for segment in resolve_instance_path(transaction.library, None, key):
            outputs[segment.owner, segment.key].add(output)

    result = PruneResult()
    for (owner, key), output_ids in outputs.items():
        documented = transaction.open_documentation(owner).get("columns", {})
        if not documented.get(key):
            continue
        # All instances share a component's description, so every one must lack the column.
        if unconfirmed := output_ids - columns.keys():
            result.unconfirmed |= unconfirmed
            continue
        present = {name.lower() for output in output_ids for name in columns[output]}
        file = DOCUMENTATION_FILE if owner is None else get_component_file(owner)
        for name in [name for name in documented[key] if name.lower() not in present]:
            del documented[key][name]
            result.dropped.append(DroppedColumn(file, key, name))
        if not documented[key]:
            del documented[key]
    return result
