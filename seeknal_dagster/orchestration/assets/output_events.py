"""Converts a node's results to the outputs, materializations and check results of its step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from seeknal_dagster.engine.context.results import CheckResult, NodeResult
from seeknal_dagster.graph.nodes import Node, Output
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.io_managers import CommittedOutput
from seeknal_dagster.orchestration.assets.lineage import build_materialized_lineage
from seeknal_dagster.orchestration.assets.metadata import (
    build_check_result,
    build_runner_metadata,
    build_table_metadata,
)
from seeknal_dagster.orchestration.execution.project_run import ProjectRun
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import get_commit_key

# Dagster records no materialization for an output with this key, but runs its consumers.
_ALREADY_RECORDED = {dagster_internals.SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True}


def iterate_output_events(
    context: dg.AssetExecutionContext, project_run: ProjectRun, node: Node, result: NodeResult
) -> Iterator[dg.Output[CommittedOutput] | dg.AssetMaterialization]:
    """Yield the events that record the step's only `result`, and let its consumers run."""
    for output in node.outputs:
        key = project_run.naming.get_asset_key(output)
        if key in context.selected_asset_keys and _is_emitted(output, result):
            metadata = _build_metadata(output, result, project_run)
            context.add_asset_metadata(metadata, key, _get_partition_key(result))
            yield dg.Output(
                CommittedOutput(_get_location(project_run, output, result)),
                context.assets_def.get_output_name_for_asset_key(key),
                data_version=dg.DataVersion(_get_data_version(output, result)),
            )
        elif _was_written(output, result):
            yield _build_materialization(context, project_run, output, result)


def iterate_partition_events(
    context: dg.AssetExecutionContext, project_run: ProjectRun, node: Node, result: NodeResult
) -> Iterator[dg.AssetMaterialization]:
    """Yield the materializations of one partition. A dg.Output would cover the run's range."""
    for output in node.outputs:
        is_selected = project_run.naming.get_asset_key(output) in context.selected_asset_keys
        if (is_selected and _is_emitted(output, result)) or _was_written(output, result):
            yield _build_materialization(context, project_run, output, result)


def iterate_recorded_outputs(
    context: dg.AssetExecutionContext, naming: Naming, node: Node, results: Collection[NodeResult]
) -> Iterator[dg.Output[CommittedOutput]]:
    """Let the consumers run, after `iterate_partition_events` has recorded the `results`."""
    for output in node.outputs:
        key = naming.get_asset_key(output)
        if key in context.selected_asset_keys and any(_is_emitted(output, r) for r in results):
            name = context.assets_def.get_output_name_for_asset_key(key)
            yield dg.Output(CommittedOutput(None), name, metadata=_ALREADY_RECORDED)


def iterate_check_results(
    context: dg.AssetExecutionContext, naming: Naming, node: Node, results: Sequence[CheckResult]
) -> Iterator[dg.AssetCheckResult]:
    """Yield the selected checks' results. Over a partition range, the first failure is used."""
    results_by_check: dict[tuple[str | None, str], CheckResult] = {}
    for result in sorted(results, key=lambda result: result.passed):
        results_by_check.setdefault((result.port, result.name), result)
    for result in results_by_check.values():
        asset_key = naming.get_asset_key(node.get_output(result.port))
        check_result = build_check_result(result, asset_key)
        check_key = dg.AssetCheckKey(asset_key, check_result.check_name or "")
        if check_key in context.selected_asset_check_keys:
            yield check_result


def _build_materialization(
    context: dg.AssetExecutionContext, project_run: ProjectRun, output: Output, result: NodeResult
) -> dg.AssetMaterialization:
    key, metadata = (
        project_run.naming.get_asset_key(output),
        {**_build_metadata(output, result, project_run)},
    )
    if location := _get_location(project_run, output, result):
        metadata["dagster/uri"] = location
    # With a code version but no input versions, Dagster would show every partition as unsynced.
    tags = {"dagster/data_version": _get_data_version(output, result)}
    return dg.AssetMaterialization(
        key, metadata=metadata, partition=_get_partition_key(result), tags=tags
    )


def _is_emitted(output: Output, result: NodeResult) -> bool:
    return result.commit is not None and output.id not in result.commit.skipped_outputs


def _was_written(output: Output, result: NodeResult) -> bool:
    """An output that was not emitted may still be written, as when an error table is emptied."""
    if result.status != "computed" or not (result.commit and result.request):
        return False
    previous_commit = result.request.previous_commit
    previous_table = previous_commit.tables.get(output.table_name) if previous_commit else None
    is_changed = result.commit.tables.get(output.table_name) != previous_table
    return _is_emitted(output, result) or is_changed


def _get_partition_key(result: NodeResult) -> str | None:
    return result.partition.key if result.partition else None


def _get_data_version(output: Output, result: NodeResult) -> str:
    assert result.commit
    return result.commit.get_data_version(output.table_name)


def _build_metadata(
    output: Output, result: NodeResult, project_run: ProjectRun
) -> Mapping[str, Any]:
    assert result.commit
    metadata = build_runner_metadata(result.metadata)
    if result.status != "computed":
        metadata["reused"] = True
    if table := result.commit.tables.get(output.table_name):
        descriptions = output.port.column_descriptions
        metadata |= build_table_metadata(table, descriptions, result.partition is not None)
        metadata |= _get_lineage(output, result, project_run)
    return metadata


def _get_lineage(output: Output, result: NodeResult, project_run: ProjectRun) -> Mapping[str, Any]:
    """Time partitions with the same input and output columns have the same lineage."""
    request, commit = result.request, result.commit
    if not (request and commit and result.partition and result.partition.start):
        return build_materialized_lineage(output, result, project_run.naming)
    inputs = map(request.resolve_input, output.node.inputs)
    commits = (commit, *(each for upstream in inputs for _, each in upstream.commits))
    schemas = {(name, table.columns) for each in commits for name, table in each.tables.items()}
    if (key := (output.id, frozenset(schemas))) not in project_run.lineage_cache:
        project_run.lineage_cache[key] = build_materialized_lineage(
            output, result, project_run.naming
        )
    return project_run.lineage_cache[key]


def _get_location(project_run: ProjectRun, output: Output, result: NodeResult) -> str | None:
    table = result.commit and result.commit.tables.get(output.table_name)
    if not table:
        return None
    store = project_run.engine.warehouse.get_node_store(output.node)
    commit_key = get_commit_key(output.node, result.partition)
    return store.get_location(commit_key, output.table_name, table.parts[-1])
