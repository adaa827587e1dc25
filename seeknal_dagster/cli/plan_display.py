"""Renders a plan as a line per node and a summary."""

from collections import Counter
from collections.abc import Sequence

import click

from seeknal_dagster.cli.output import print_data
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.services.plan import PlanEntry, format_keys

_COLOURS = {"run": "yellow", "maybe": "cyan", "cached": "green", "skipped": "white"}
_SUMMARY = {"run": "to run", "maybe": "that may run", "cached": "up to date", "skipped": "skipped"}
_SUMMARY |= {state: state for state in ("waiting", "retained", "frozen")}


def format_label(node: Node) -> str:
    """Return the node's label as a line suffix, since a flow's generated ids are opaque."""
    return f" [{' '.join(node.label.split())}]" if node.label else ""


def print_plan(entries: Sequence[PlanEntry], orphan_ids: Sequence[str]) -> None:
    """Print each entry's action, reason, partitions and notices, the orphans, and the counts."""
    id_width = max((len(entry.node.id) for entry in entries), default=0)
    lines = []
    for entry in entries:
        node, keys = entry.node, [partition.key for partition in entry.partitions]
        rows = [(notice.state, notice.message) for notice in entry.notices]
        if entry.action in _COLOURS:  # the notices describe any other action
            key_ranges = f" ({format_keys(node, keys, max_listed=1)})" if keys else ""
            rows.insert(0, (entry.action, f"{entry.reason}{key_ranges}"))
        for state, text in rows:
            word = click.style(f"{state.upper():7}", fg=_COLOURS.get(state, "magenta"))
            lines.append(f"{word} {node.id:{id_width}}  {text}{format_label(node)}")
    lines += [
        f"{click.style('ORPHAN ', fg='magenta')} {node_id:{id_width}}  it is stored, but no longer "
        "defined: see `renamed_from` and `clean --orphans`"
        for node_id in orphan_ids
    ]
    counts: Counter[str] = Counter(entry.action for entry in entries)
    summary = ", ".join(
        f"{counts[action]} {text}" for action, text in _SUMMARY.items() if counts[action]
    )
    print_data("\n".join([*lines, f"{summary or 'No nodes'}."]))
