"""Detect the changes that make a sensor or a condition start a run."""

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.fingerprint_parts import INPUT_DATA
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.reasons import ReasonCode
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.engine.planning.input_digests import hash_inputs
from seeknal_dagster.engine.planning.partition_plans import PartitionPlanner
from seeknal_dagster.engine.planning.scopes import ScopeResolver
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.engine.sources.file_listing import get_file_signatures
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.warehouse import Warehouse

_REUSE_OPTIONS = RunOptions(reuse=True)


def get_source_state(warehouse: Warehouse, source: Node) -> str | None:
    """Return a hash that changes with the source's data, or None while no file matches.

    It does not depend on the clock, so a new file with an old modification time changes it too.
    """
    if database_task := source.task.as_database_source:
        from seeknal_dagster.engine.runners.database_source import get_source_version

        latest = source.partitions.get_latest() if source.partitions else None
        request = NodeRequest(warehouse, source, _REUSE_OPTIONS, latest)
        with translate_errors(source):
            return compute_digest(get_source_version(database_task, request))
    if template_task := source.task.as_template:
        from seeknal_dagster.engine.sources.template_reads import get_file_versions
        from seeknal_dagster.engine.templates.compiled import CompiledTemplate

        request = NodeRequest(warehouse, source, _REUSE_OPTIONS)
        with translate_errors(source):
            return compute_digest(get_file_versions(CompiledTemplate(template_task, request)))
    task, cache = source.task.as_file_source, ReadCache(warehouse)
    assert task
    partitions: list[Partition | None] = (
        [*source.partitions.list_partitions()] if source.partitions else [None]
    )
    files: dict[str, str] = {}
    with translate_errors(source):
        for partition in partitions:
            request = NodeRequest(warehouse, source, _REUSE_OPTIONS, partition, shared_cache=cache)
            files |= get_file_signatures(task, request)
            if not uses_partition_values(request):
                break
    return compute_digest(sorted(files.items())) if files else None


def hash_new_inputs(warehouse: Warehouse, node: Node) -> str:
    """Return a hash of the pending partitions that are missing or have new input rows, or ''."""
    cache, new_inputs = ReadCache(warehouse), []
    with warehouse.batch_reads():
        resolver = ScopeResolver(warehouse, cache, [node.id], _REUSE_OPTIONS, PartitionSelection())
        planner = PartitionPlanner(warehouse, cache, _REUSE_OPTIONS)
        for request, decision in planner.plan_partitions(
            node, resolver.resolve_scopes({})[node.id]
        ):
            if decision.action != "run":
                continue
            if decision.reason.code is ReasonCode.FAILURE_EXPECTED:  # its run reports the cause
                new_inputs.append((request.commit_key.partition, decision.reason.detail))
            elif request.previous_commit is None:
                versions = [request.resolve_input(edge).data_versions for edge in node.edges]
                new_inputs.append((request.commit_key.partition, compute_digest(versions)))
            elif (digest := hash_inputs(request)[0]) != request.previous_commit.fingerprint.get(
                INPUT_DATA
            ):
                new_inputs.append((request.commit_key.partition, digest))
    return compute_digest(new_inputs) if new_inputs else ""
