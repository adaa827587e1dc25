"""The keys that determine how a node's rows combine with its stored ones."""

from collections.abc import Iterator
from dataclasses import replace

from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import HistorySettings, Node


def apply_write_mode(
    node: Node,
    history: HistorySettings,
    deletes: str | None,
    document: Document,
    diagnostics: DiagnosticCollector,
) -> Node:
    """Return `node` with its `history` and `deletes` settings, and report those that conflict."""
    if node.mode in ("merge", "history") and not node.keys:
        diagnostics.add_error(
            document.get_position("mode"),
            f"`mode: {node.mode}` needs keys.",
            "Add `keys: [column]`.",
            code=DiagnosticCode.MISSING_KEY,
        )
    for key, message, hint in _find_conflicts(node, deletes):
        diagnostics.add_error(
            document.get_position(key), message, hint, code=DiagnosticCode.CONFLICTING_SETTINGS
        )
    if node.mode == "history":
        return replace(node, history=history)
    # Seeknal ignores these keys, so its projects may have them.
    unused = {"track": history.tracked_columns, "updated_at": history.updated_at}
    for key in (key for key, value in unused.items() if value and node.mode != "replace"):
        diagnostics.add_warning(
            document.get_position(key),
            f"`{key}` is ignored without `mode: history`.",
            "Set that mode, or remove the key.",
            code=DiagnosticCode.CONFLICTING_SETTINGS,
        )
    return replace(node, syncs_deletes=True) if deletes == "sync" else node


def _find_conflicts(node: Node, deletes: str | None) -> Iterator[tuple[str, str, str]]:
    source = node.task.as_database_source
    has_watermark = bool(source and source.watermark and "query" not in node.params)
    move_hint = "Set `mode: history` on an unpartitioned transform that reads this node."
    if node.mode == "history" and has_watermark:
        yield "mode", "`mode: history` needs every row, and a watermark reads only some.", move_hint
    if node.mode == "history" and node.partitions and node.partitions.type != "static":
        yield "mode", "`mode: history` cannot have time partitions.", move_hint
    if node.mode == "history" and not node.ports[0].has_table:
        yield "mode", f"`mode: history` needs a table, and {node.id} has none.", "Remove `mode`."
    if deletes == "sync" and not (has_watermark and node.keys):
        yield (
            "deletes",
            "`deletes: sync` needs a database source with `keys` and `freshness.time_column`, and "
            "without `query`.",
            "Add those keys. `mode: history` takes `deletes: close` or `deletes: ignore`.",
        )
    if deletes == "close" and node.mode != "history":
        yield (
            "deletes",
            "`deletes: close` needs `mode: history`.",
            "Set that mode. A watermarked source takes `deletes: sync`.",
        )
