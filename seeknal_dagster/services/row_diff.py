"""Compares the stored tables of two environments."""

from collections.abc import Iterator, Sequence

from seeknal_dagster.analysis.row_diff import TableDiff, TableVersion, TextRow, compare_tables
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.versions.forks import require_environment
from seeknal_dagster.graph.names import convert_id_to_key, format_output_id, format_table_name
from seeknal_dagster.graph.nodes import Node, Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.rules import Unique
from seeknal_dagster.services.environments import require_other_environment
from seeknal_dagster.storage.migration import rename_commit
from seeknal_dagster.storage.orphans import list_orphans
from seeknal_dagster.storage.store import MissingPartError, Store
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse

__all__ = ["TableDiff", "TextRow", "diff_rows"]

_MAX_READ_ATTEMPTS = 5


def diff_rows(
    project: Project,
    against: str,
    nodes: Sequence[Node],
    key: Sequence[str] = (),
    includes_orphans: bool = True,
) -> list[TableDiff]:
    """Compare each table in the environment of `project` with that in `against`.

    Args:
        project: Its environment has the new versions.
        against: The environment with the old versions.
        nodes: The nodes to compare.
        key: The columns to match rows on, in the tables that have them. Other tables use their
            node's `keys` or its first `unique` test.
        includes_orphans: Whether to report the nodes that only `against` has as removed.

    Raises:
        UsageError: If an environment does not exist, or no compared table has the columns `key`.
    """
    with Warehouse(project) as warehouse:
        require_other_environment(warehouse, against, "--env")
        require_environment(warehouse, project.env)
        outputs = [output for node in nodes for output in node.outputs if output.port.has_table]
        if key:
            _require_key(warehouse, outputs, key)
        diffs = [_compare_output(warehouse, output, against, key) for output in outputs]
        node_ids = [node.id for node in nodes]
        node_ids += list_orphans(warehouse, against) if includes_orphans else []
        return [*filter(None, diffs), *_iter_removed_tables(warehouse, node_ids, against)]


def _compare_output(
    warehouse: Warehouse, output: Output, against: str, key: Sequence[str]
) -> TableDiff | None:
    node = output.node
    rules = (check.rule for check in node.checks if check.port == output.port.name)
    key_choices = [key, node.keys, *(rule.columns for rule in rules if isinstance(rule, Unique))]
    for remaining_attempts in reversed(range(_MAX_READ_ATTEMPTS)):
        before, after = (_find_table(warehouse, output, env) for env in (against, None))
        try:
            if before.parts or after.parts:
                return compare_tables(warehouse, output.id, before, after, key_choices)
            break
        except MissingPartError:  # a concurrent run has superseded it
            if not remaining_attempts:
                raise
    return None


def _find_table(warehouse: Warehouse, output: Output, env: str | None) -> TableVersion:
    """An environment that has not run this code may have another store, id or partition scheme."""
    node, store = output.node, warehouse.get_node_store(output.node, env)
    if not (stored := warehouse.list_commits(node, env=env)):
        store, stored = warehouse.find_newest_commits(node.id, env)
    if not stored and node.renamed_from:
        store, stored = warehouse.find_newest_commits(node.renamed_from, env)
        stored = [(commit_key, rename_commit(commit, node)) for commit_key, commit in stored]
    return _select_table(store, stored, output.table_name)


def _select_table(store: Store, stored: Sequence[StoredCommit], name: str) -> TableVersion:
    tables = [(key, commit.tables[name]) for key, commit in stored if name in commit.tables]
    return TableVersion(store, [(key, part) for key, table in tables for part in table.parts])


def _iter_removed_tables(
    warehouse: Warehouse, node_ids: Sequence[str], against: str
) -> Iterator[TableDiff]:
    """Yield the tables that these nodes have in `against`, and that are no longer outputs."""
    nodes = warehouse.project.graph.nodes
    for node_id in node_ids:
        store, stored = warehouse.find_newest_commits(node_id, against)
        names = {name for _, commit in stored for name in commit.tables}
        if node := nodes.get(node_id):
            names -= {output.table_name for output in node.outputs}
        prefix = format_table_name(convert_id_to_key(node_id))
        for name in sorted(names):
            port = name.removeprefix(prefix).removeprefix("__") or None
            before, after = _select_table(store, stored, name), TableVersion(store, [])
            yield compare_tables(warehouse, format_output_id(node_id, port), before, after, [])


def _require_key(warehouse: Warehouse, outputs: Sequence[Output], key: Sequence[str]) -> None:
    for output in outputs:
        parts = _find_table(warehouse, output, None).parts
        names = {column.name.lower() for _, part in parts for column in part.columns}
        if names.issuperset(map(str.lower, key)):
            return
    raise UsageError(f"No compared table has the --key columns {', '.join(key)}. Check the names.")
