"""An executor that runs steps on threads in the run's own process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import dagster as dg

from seeknal_dagster.engine.context.run_locks import hold_run_lock
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.execution.project_run import ProjectRun
from seeknal_dagster.orchestration.execution.scheduler import StepScheduler
from seeknal_dagster.orchestration.instance.opening import fail_dead_runs


class ThreadedExecutor(dg.Executor):
    """Runs steps on threads. Without `max_concurrent`, the project's settings give the limit."""

    def __init__(self, max_concurrent: int | None) -> None:
        self._max_concurrent = max_concurrent

    @property
    def retries(self) -> dagster_internals.RetryMode:
        """The retry mode: steps are retried within the run."""
        return dagster_internals.RetryMode.ENABLED

    def execute(
        self,
        plan_context: dagster_internals.PlanOrchestrationContext,
        execution_plan: dagster_internals.ExecutionPlan,
    ) -> Iterator[dg.DagsterEvent]:
        """Initialize the run's resources, run the plan's steps and yield their events."""
        yield from dagster_internals.ExecuteRunWithPlanIterable(
            execution_plan=execution_plan,
            iterator=self._run_steps,
            execution_context_manager=dagster_internals.PlanExecutionContextManager(
                job=plan_context.job,
                retry_mode=plan_context.retry_mode,
                execution_plan=execution_plan,
                run_config=plan_context.run_config,
                dagster_run=plan_context.dagster_run,
                instance=plan_context.instance,
                raise_on_error=plan_context.raise_on_error,
                output_capture=plan_context.output_capture,
            ),
        )

    def _run_steps(
        self,
        job_context: dagster_internals.PlanExecutionContext,
        execution_plan: dagster_internals.ExecutionPlan,
    ) -> Iterator[dg.DagsterEvent]:
        context, plan = job_context, execution_plan  # Dagster passes them as keywords
        resources = context.scoped_resources_builder.resource_instance_dict.values()
        project_runs = [resource for resource in resources if isinstance(resource, ProjectRun)]
        external_steps = set(plan.step_keys_to_execute)
        asset_keys = context.job.get_definition().asset_layer.selected_asset_keys
        weights: dict[str, int] = {}
        partitioned_steps: set[str] = set()
        with ExitStack() as stack:
            for project_run in project_runs:
                nodes = project_run.get_nodes(external_steps)
                # A step that only evaluates checks needs no worker.
                project_run.engine.prepare_nodes(
                    node
                    for node in nodes
                    if any(
                        project_run.naming.get_asset_key(output) in asset_keys
                        for output in node.outputs
                    )
                )
                external_steps -= set(map(project_run.naming.get_step_key, nodes))
                partitioned_steps.update(
                    project_run.naming.get_step_key(node) for node in nodes if node.partitions
                )
                if not self._max_concurrent:
                    query_steps = (
                        project_run.naming.get_step_key(node)
                        for node in nodes
                        if _is_query_only(node)
                    )
                    weights |= dict.fromkeys(
                        query_steps, project_run.engine.warehouse.limits.query_weight
                    )
                stack.enter_context(hold_run_lock(project_run.engine.project, context.run_id))
                fail_dead_runs(context.instance, project_run.engine.project)
            if external_steps:
                # Hand-written steps print to this process's own streams.
                manager = context.instance.compute_log_manager
                key = manager.build_log_key_for_run(context.run_id, "process")
                captured = stack.enter_context(manager.capture_logs(key))
                yield dg.DagsterEvent.capture_logs(context, sorted(external_steps), key, captured)
            step_limits = [
                project_run.engine.warehouse.limits.max_concurrent_steps
                for project_run in project_runs
            ]
            slot_count = self._max_concurrent or min(step_limits, default=os.cpu_count() or 1)
            engines = [project_run.engine for project_run in project_runs]
            yield from StepScheduler(
                context, plan, slot_count, weights, engines, external_steps, partitioned_steps
            ).iterate_events()


def _is_query_only(node: Node) -> bool:
    return node.task.as_sql is not None and not node.targets


@dg.executor(
    name="seeknal",
    config_schema={
        "max_concurrent": dg.Field(int, is_required=False, description="How many steps run at once")
    },
)
def seeknal_executor(context: dg.InitExecutorContext) -> ThreadedExecutor:
    """Run steps on threads in the run's process, where they share DuckDB and the uv workers."""
    limit = context.executor_config.get("max_concurrent")
    return ThreadedExecutor(max(limit, 1) if isinstance(limit, int) else None)
