"""Record changes to the store that no run makes, so that Dagster's asset pages agree with it."""

from collections.abc import Collection, Iterable, Sequence

import dagster as dg

from seeknal_dagster.engine.context.results import CheckResult
from seeknal_dagster.graph.names import convert_id_to_key, format_table_name
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.metadata import build_check_result, build_table_metadata
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse


class AssetHistory:
    """The asset events of one project in one instance."""

    def __init__(self, instance: dg.DagsterInstance, naming: Naming) -> None:
        self._instance, self._naming = instance, naming

    def report_commits(self, node: Node, stored: Iterable[StoredCommit], description: str) -> None:
        """Report each output and check result in the commits `stored` as the latest."""
        for commit_key, commit in stored:
            for output in node.outputs:
                table = commit.tables.get(output.table_name)
                if output.port.has_table and not table:
                    continue
                descriptions, partition = (
                    output.port.column_descriptions,
                    commit_key.partition or None,
                )
                materialization = dg.AssetMaterialization(
                    self._naming.get_asset_key(output),
                    description=description,
                    metadata=build_table_metadata(table, descriptions, bool(partition))
                    if table
                    else {},
                    partition=partition,
                    tags={"dagster/data_version": commit.get_data_version(output.table_name)},
                )
                self._instance.report_runless_asset_event(materialization)
            checks = {(check.port, check.name) for check in node.checks}
            for result in map(CheckResult.from_record, commit.checks):
                if (result.port, result.name) in checks:
                    asset_key = self._naming.get_asset_key(node.get_output(result.port))
                    self._instance.report_runless_asset_event(_build_evaluation(asset_key, result))

    def report_unrecorded(self, warehouse: Warehouse, nodes: Iterable[Node]) -> None:
        """Report the stored tables that the instance lacks, as after a fork, a wipe or a kill."""
        for node in nodes:
            keys = map(self._naming.get_asset_key, node.outputs)
            if not node.partitions and any(
                map(self._instance.get_latest_materialization_event, keys)
            ):
                continue
            recorded_keys = self.list_recorded_partitions(node)
            for commit_key, commit in warehouse.list_commits(node):
                if commit_key.partition not in recorded_keys:
                    description = (
                        "Inherited from the parent environment."
                        if commit.is_inherited
                        else "Found in the store."
                    )
                    self.report_commits(node, [(commit_key, commit)], description)

    def list_recorded_partitions(self, node: Node) -> set[str]:
        """Return the partitions that have a materialization of any of the node's outputs."""
        keys = map(self._naming.get_asset_key, node.outputs)
        return set().union(*map(self._instance.get_materialized_partitions, keys))

    def wipe_partitions(self, node: Node, partition_keys: Sequence[str]) -> None:
        """Show the deleted partitions `partition_keys` as missing."""
        for output in node.outputs if partition_keys else ():
            asset_key = self._naming.get_asset_key(output)
            dagster_internals.wipe_partitions(self._instance, asset_key, partition_keys)

    def report_rename(self, node: Node, warehouse: Warehouse) -> None:
        """Wipe the assets of the node's `renamed_from`, and report the partitions that it had."""
        keys = (convert_id_to_key(node.renamed_from or "", port.name) for port in node.ports)
        self._instance.wipe_assets([dg.AssetKey([*self._naming.prefix, *key]) for key in keys])
        if node.partitions:
            description = f"Taken over from {node.renamed_from}."
            self.report_commits(node, warehouse.list_commits(node), description)

    def reset_assets(self, node: Node, stored: Sequence[StoredCommit]) -> None:
        """Show as missing whatever is not in `stored`, which are all of the node's commits."""
        if node.partitions and stored:
            stored_keys = {commit_key.partition for commit_key, _ in stored}
            self.wipe_partitions(node, sorted(self.list_recorded_partitions(node) - stored_keys))
        elif not stored:
            self._instance.wipe_assets(list(map(self._naming.get_asset_key, node.outputs)))

    def wipe_orphan(self, node_id: str, table_names: Collection[str]) -> None:
        """Wipe the assets of a node that is no longer defined, and that had these tables."""
        node_key = convert_id_to_key(node_id)
        self._instance.wipe_assets(
            [
                key
                for key in self._instance.get_asset_keys(prefix=[node_key[0]])
                if tuple(key.path) == node_key or format_table_name(tuple(key.path)) in table_names
            ]
        )

    def list_computed_assets(self, run_ids: Iterable[str]) -> set[tuple[tuple[str, ...], str]]:
        """Return the key and the partition of each asset that these runs computed."""
        entries = (
            entry
            for run_id in run_ids
            if self._instance.has_run(run_id)
            for entry in self._instance.all_logs(run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
        )
        return {
            (tuple(event.asset_key.path), event.partition or "")
            for entry in entries
            if (event := entry.asset_materialization) and "reused" not in event.metadata
        }


def _build_evaluation(asset_key: dg.AssetKey, result: CheckResult) -> dg.AssetCheckEvaluation:
    check = build_check_result(result, asset_key)
    return dg.AssetCheckEvaluation(
        asset_key=asset_key,
        check_name=check.check_name or "",
        passed=check.passed,
        metadata=check.metadata,
        severity=check.severity,
        description=check.description,
    )
