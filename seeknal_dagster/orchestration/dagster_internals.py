"""The only importer of Dagster's private modules. Check it first when upgrading Dagster."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from dagster import AssetKey, DagsterEvent, DagsterInstance
from dagster._config.config_type import ConfigScalar, ConfigScalarKind
from dagster._core.definitions.assets.job.asset_job import IMPLICIT_ASSET_JOB_NAME
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.definitions.repository_definition.valid_definitions import (
    SINGLETON_REPOSITORY_NAME,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
from dagster._core.errors import DagsterExecutionInterruptedError, DagsterUserCodeUnreachableError
from dagster._core.events import (
    ASSET_CHECK_EVENTS,
    ASSET_EVENTS,
    EVENT_TYPE_TO_PIPELINE_RUN_STATUS,
    AssetMaterializationPlannedData,
    EngineEventData,
)
from dagster._core.execution.api import (
    ExecuteRunWithPlanIterable,
    create_execution_plan,
    job_execution_iterator,
)
from dagster._core.execution.backfill import BULK_ACTION_TERMINAL_STATUSES, PartitionBackfill
from dagster._core.execution.context.system import (
    PlanExecutionContext,
    PlanOrchestrationContext,
    StepExecutionContext,
)
from dagster._core.execution.context_creation_job import (
    PlanExecutionContextManager,
    PlanOrchestrationContextManager,
    orchestration_context_event_generator,
)
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.execute_plan import _trigger_hook as trigger_hooks
from dagster._core.execution.plan.execute_plan import dagster_event_sequence_for_step
from dagster._core.execution.plan.instance_concurrency_context import InstanceConcurrencyContext
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode
from dagster._core.remote_origin import (
    ManagedGrpcPythonEnvCodeLocationOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.snap import snapshot_from_execution_plan
from dagster._core.storage.base_storage import DagsterStorage
from dagster._core.storage.compute_log_manager import CapturedLogContext, ComputeIOType
from dagster._core.storage.event_log.base import AssetRecord
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.runs.sqlite.sqlite_run_storage import SqliteRunStorage
from dagster._core.storage.schedules.sqlite.sqlite_schedule_storage import SqliteScheduleStorage
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._core.storage.tags import (
    ASSET_PARTITION_RANGE_END_TAG,
    ASSET_PARTITION_RANGE_START_TAG,
    ASSET_RESUME_RETRY_TAG,
    BACKFILL_ID_TAG,
    PARTITION_NAME_TAG,
    PRIORITY_TAG,
    RESUME_RETRY_TAG,
    RETRY_NUMBER_TAG,
)
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.load_target import WorkspaceLoadTarget
from dagster._utils.interrupts import capture_interrupts
from dagster_shared.check import CheckError
from dagster_shared.serdes.serdes import _WHITELIST_MAP as SERIALIZERS
from dagster_shared.serdes.serdes import NamedTupleSerializer, ObjectSerializer, pack_value
from dagster_shared.yaml_utils import DagsterYamlLoader

_MAX_SQL_PARAMETERS = 500
RETRY_TAGS = (RESUME_RETRY_TAG, ASSET_RESUME_RETRY_TAG, RETRY_NUMBER_TAG)

__all__ = [
    "ASSET_CHECK_EVENTS",
    "ASSET_EVENTS",
    "ASSET_PARTITION_RANGE_END_TAG",
    "ASSET_PARTITION_RANGE_START_TAG",
    "BACKFILL_ID_TAG",
    "BULK_ACTION_TERMINAL_STATUSES",
    "EVENT_TYPE_TO_PIPELINE_RUN_STATUS",
    "IMPLICIT_ASSET_JOB_NAME",
    "PARTITION_NAME_TAG",
    "PRIORITY_TAG",
    "SERIALIZERS",
    "SINGLETON_REPOSITORY_NAME",
    "SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION",
    "ActiveExecution",
    "AssetRecord",
    "CapturedLogContext",
    "CheckError",
    "ComputeIOType",
    "ConfigScalar",
    "ConfigScalarKind",
    "DagsterExecutionInterruptedError",
    "DagsterSqliteStorage",
    "DagsterStorage",
    "DagsterUserCodeUnreachableError",
    "DagsterYamlLoader",
    "EngineEventData",
    "ExecuteRunWithPlanIterable",
    "ExecutionPlan",
    "InMemoryJob",
    "InstanceConcurrencyContext",
    "LoadableTargetOrigin",
    "ManagedGrpcPythonEnvCodeLocationOrigin",
    "NamedTupleSerializer",
    "ObjectSerializer",
    "PartitionBackfill",
    "PlanExecutionContext",
    "PlanExecutionContextManager",
    "PlanOrchestrationContext",
    "PlanOrchestrationContextManager",
    "RemoteRepositoryOrigin",
    "RetryMode",
    "SqliteEventLogStorage",
    "SqliteRunStorage",
    "SqliteScheduleStorage",
    "StepExecutionContext",
    "WorkspaceLoadTarget",
    "capture_interrupts",
    "create_execution_plan",
    "dagster_event_sequence_for_step",
    "job_execution_iterator",
    "orchestration_context_event_generator",
    "pack_value",
    "snapshot_from_execution_plan",
    "trigger_hooks",
]


def set_run_config_parser(parser: Callable[[str], Any]) -> None:
    """Replace the function with which this process's GraphQL server parses a run config."""
    from dagster_graphql.schema import runs

    vars(runs)["load_run_config_yaml"] = parser


@cache
def allow_steps_without_partitions() -> None:
    """Let a partitioned step in this process start in a run that names no partition.

    Dagster would fail it while fetching the data versions of its inputs' partitions. Only a
    dg.Output's provenance uses those, and such a step reports each partition separately.
    """
    fetch_versions = StepExecutionContext.fetch_external_input_asset_version_info

    def fetch_versions_if_known(self: StepExecutionContext) -> None:
        if self.has_partitions or self.entity_partitions_def is None:
            fetch_versions(self)

    StepExecutionContext.fetch_external_input_asset_version_info = fetch_versions_if_known  # type: ignore[method-assign]


def report_planned_partition(context: StepExecutionContext, key: AssetKey, partition: str) -> None:
    """Record that the step's run targets a partition, which fails if that is not materialized."""
    event = DagsterEvent.build_asset_materialization_planned_event(
        context.job_name, context.step.key, AssetMaterializationPlannedData(key, partition)
    )
    context.instance.report_dagster_event(event, context.run_id, logging.DEBUG)


def wipe_partitions(instance: DagsterInstance, key: AssetKey, partitions: Sequence[str]) -> None:
    """Make `partitions` missing. Dagster's SQL storages cannot, so their events lose the key."""
    storage, table = instance.event_log_storage, SqlEventLogStorageTable
    if not isinstance(storage, SqlEventLogStorage):
        instance.wipe_asset_partitions(key, partitions)
        return
    with storage.index_connection() as connection:
        for start in range(0, len(partitions), _MAX_SQL_PARAMETERS):
            is_wiped = table.c.partition.in_(partitions[start : start + _MAX_SQL_PARAMETERS])
            statement = table.update().where(table.c.asset_key == key.to_string(), is_wiped)
            connection.execute(statement.values(partition=None))
    storage.wipe_asset_cached_status(key)


def import_server_classes() -> tuple[Any, ...]:
    """Return the workspace context class, the daemon controller class and the daemon factory.

    They take as long to import as the rest of Dagster, and only `dev` needs them.
    """
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._daemon import controller

    # No setting shortens the 30 seconds that a backfill would wait to start.
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 3
    create_daemons = controller.create_daemons_from_instance
    return WorkspaceProcessContext, controller.DagsterDaemonController, create_daemons
