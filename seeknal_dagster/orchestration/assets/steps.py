"""One node as one Dagster step, with its ports as outputs."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from inspect import Parameter, Signature
from typing import Any

import dagster as dg

from seeknal_dagster.common.errors import RunCancelledError, SeeknalDagsterError
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.results import CheckResult, ChecksFailedError
from seeknal_dagster.engine.planning.notices import list_result_notices
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Check, Node
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.asset_history import AssetHistory
from seeknal_dagster.orchestration.assets.output_events import (
    iterate_check_results,
    iterate_output_events,
)
from seeknal_dagster.orchestration.assets.partitioned_steps import PartitionedStep
from seeknal_dagster.orchestration.assets.specs import build_check_specs, get_check_name
from seeknal_dagster.orchestration.execution.launchpad import build_config_schema, get_overrides
from seeknal_dagster.orchestration.execution.project_run import ProjectRun
from seeknal_dagster.orchestration.execution.run_tags import get_tagged_partitions
from seeknal_dagster.orchestration.execution.step_log import DagsterStepLog
from seeknal_dagster.orchestration.failures import create_failure
from seeknal_dagster.orchestration.instance.config_secrets import restore_secrets
from seeknal_dagster.orchestration.naming import Naming

_SIGNATURE = Signature([Parameter("context", Parameter.POSITIONAL_OR_KEYWORD)])


def build_node_assets(
    node: Node, specs: Sequence[dg.AssetSpec], naming: Naming
) -> dg.AssetsDefinition:
    """Return the multi-asset that computes `node`, with one of `specs` for each output."""

    def compute_node(context: dg.AssetExecutionContext) -> Iterator[Any]:
        project_run = getattr(context.resources, naming.engine_resource_key)
        yield from _NodeStep(context, node, project_run).iterate_events()

    # Dagster inspects the function twenty times, which was a fifth of the cost of defining it.
    compute_node.__signature__ = _SIGNATURE  # type: ignore[attr-defined]
    compute_node.__annotations__ = {}
    return dg.multi_asset(
        name=naming.get_step_key(node),
        specs=specs,
        check_specs=build_check_specs(node, naming),
        can_subset=len(specs) > 1 or bool(node.checks),
        required_resource_keys={naming.engine_resource_key},
        config_schema=build_config_schema(node),
        retry_policy=dg.RetryPolicy(max_retries=node.retries) if node.retries else None,
        pool=node.pool and sanitize_name(node.pool),
        backfill_policy=dg.BackfillPolicy.single_run() if node.partitions else None,
    )(compute_node)


class _NodeStep:
    def __init__(
        self, context: dg.AssetExecutionContext, node: Node, project_run: ProjectRun
    ) -> None:
        self._context, self._node, self._project_run = context, node, project_run
        self._check_results: list[CheckResult] = []

    def iterate_events(self) -> Iterator[Any]:
        node, progress = self._node, self._project_run.progress
        progress.on_start(node)
        try:
            if not self._context.selected_asset_keys:
                self._check_results += self._evaluate_stored_checks()
            else:
                yield from self._run_node()
        except SeeknalDagsterError as error:
            failure = error
        else:
            yield from self._report_checks()
            return

        if isinstance(failure, RunCancelledError):
            raise dagster_internals.DagsterExecutionInterruptedError(str(RunCancelledError()))
        is_final = isinstance(failure, ChecksFailedError)
        retries = 0 if is_final else max(node.retries, self._project_run.options.retries)
        will_retry = self._context.retry_number < retries
        progress.on_failure(node, str(failure), will_retry)
        if isinstance(failure, ChecksFailedError):
            self._check_results += failure.results
        if not will_retry:
            yield from self._report_checks()
        dagster_failure = create_failure(str(failure), allow_retries=not is_final)
        if retries > node.retries:
            raise dg.RetryRequested(retries) from dagster_failure
        raise dagster_failure

    def _run_node(self) -> Iterator[Any]:
        context, node, project_run = self._context, self._node, self._project_run
        engine, overrides = project_run.engine, self._get_overrides()
        if node.id not in engine.planned_node_ids:  # under one of Dagster's own executors
            step_keys = context.run.step_keys_to_execute or context.job_def.graph.node_names()
            engine.planned_node_ids.update(each.id for each in project_run.get_nodes(step_keys))
        with closing(DagsterStepLog(context, node, project_run.progress)) as log:
            if node.partitions:
                step = PartitionedStep(context, node, project_run, overrides, log)
                try:
                    yield from step.iterate_events()
                finally:
                    self._check_results += step.list_check_results()
                return
            policy = PartitionPolicy(waits_for_inputs=project_run.selection is not None)
            try:
                result = engine.run_node(node, project_run.options, None, overrides, log, policy)
            finally:
                if node.id in engine.renamed_node_ids:
                    history = AssetHistory(context.instance, project_run.naming)
                    history.report_rename(node, engine.warehouse)
            for notice in list_result_notices(node, {"": result}):
                log.log_warning(notice.message)
        project_run.progress.on_success(node, [result])
        self._check_results += result.checks
        yield from iterate_output_events(context, project_run, node, result)

    def _evaluate_stored_checks(self) -> list[CheckResult]:
        from seeknal_dagster.engine.execution.stored_checks import evaluate_stored_checks

        context, node, project_run = self._context, self._node, self._project_run

        def is_selected(check: Check) -> bool:
            asset_key = project_run.naming.get_asset_key(node.get_output(check.port))
            check_key = dg.AssetCheckKey(asset_key, get_check_name(check))
            return check_key in context.selected_asset_check_keys

        scheme = node.partitions
        # A job of checks alone has no partitions definition, so the context cannot list the keys.
        partitions = get_tagged_partitions(scheme, context.run.tags) if scheme else None
        with closing(DagsterStepLog(context, node, project_run.progress)) as log:
            return evaluate_stored_checks(
                project_run.engine,
                node,
                is_selected,
                project_run.options,
                partitions,
                self._get_overrides(),
                log,
            )

    def _get_overrides(self) -> dict[str, Any]:
        context, step_key = self._context, self._project_run.naming.get_step_key(self._node)
        config = context.op_execution_context.op_config
        stale_defaults = self._project_run.stale_defaults.get(step_key, {})
        edited = {name: config[name] for name in get_overrides(self._node, config, stale_defaults)}
        config_path = ("ops", step_key, "config")
        restored = restore_secrets(context.instance, context.run.run_id, config_path, edited)
        return get_overrides(self._node, restored, {})

    def _report_checks(self) -> Iterator[dg.AssetCheckResult]:
        naming = self._project_run.naming
        return iterate_check_results(self._context, naming, self._node, self._check_results)
