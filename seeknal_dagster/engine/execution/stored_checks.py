"""Evaluate a node's checks on its stored tables, without computing or committing an output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.checks import evaluation
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.execution_context import ExecutionContext, NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import ResolvedInput
from seeknal_dagster.engine.context.results import CheckResult
from seeknal_dagster.engine.execution.compute import compute_node
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.graph.nodes import Check, Input, Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.tasks import TemplateTask
from seeknal_dagster.graph.templates import PLACEHOLDER
from seeknal_dagster.storage.store import MissingPartError
from seeknal_dagster.storage.tables import Table

_MAX_READ_ATTEMPTS = 20


def evaluate_stored_checks(
    engine: Engine,
    node: Node,
    is_selected: Callable[[Check], bool],
    options: RunOptions,
    partitions: Sequence[Partition] | None,
    overrides: Mapping[str, Any],
    log: NodeLog,
) -> list[CheckResult]:
    """Evaluate the checks for which `is_selected` is true.

    With `partitions` None, a partitioned node is checked on every stored partition.

    Raises:
        NodeError: A table to check is not stored.
    """
    node = replace(node, checks=tuple(filter(is_selected, node.checks)))
    results = []
    with translate_errors(node):
        for partition in _resolve_partitions(engine, node, partitions):
            request = NodeRequest(
                engine.warehouse,
                node,
                options,
                partition,
                overrides,
                is_read_only=True,
                clock=engine.clock,
            )
            prefix = f"Partition {partition.key}: " if partition else ""
            for result in _evaluate_with_retries(engine, request, log):
                results.append(replace(result, message=f"{prefix}{result.message}".strip()))
    return results


def _resolve_partitions(
    engine: Engine, node: Node, partitions: Sequence[Partition] | None
) -> Sequence[Partition | None]:
    if node.partitions is None:
        return [None]
    stored_keys = [
        commit_key.partition for commit_key, _ in engine.warehouse.list_commits(node, partitions)
    ]
    if not stored_keys:
        raise NodeError("No selected partition is stored. Materialize one before its checks.")
    return [node.partitions.get_partition(key) for key in stored_keys]


def _evaluate_with_retries(engine: Engine, request: NodeRequest, log: NodeLog) -> list[CheckResult]:
    for _ in range(_MAX_READ_ATTEMPTS - 1):
        try:
            return _evaluate_checks(engine, request, log)
        except MissingPartError:  # a concurrent run replaced the table
            request = replace(request, resolved_inputs={})
    return _evaluate_checks(engine, request, log)


def _evaluate_checks(engine: Engine, request: NodeRequest, log: NodeLog) -> list[CheckResult]:
    node, store = request.node, request.node_store
    for output in node.outputs:  # every check reads the same commit
        stored = [(request.commit_key, request.previous_commit)] if request.previous_commit else []
        request.resolved_inputs[output.id] = ResolvedInput(
            store, output.table_name, stored, missing=[]
        )
    with engine.open_execution(request, log) as execution:
        results = [
            evaluation.evaluate_check(
                execution, check, check.rule, _read_checked_table(execution, check), {}
            )
            for check in node.checks
            if check.rule
        ]
    task = node.task.as_template
    if task and any(check.rule is None for check in node.checks):
        test_node = _build_test_node(node, task)
        with engine.open_execution(replace(request, node=test_node), log) as execution:
            for edge in test_node.inputs:
                _read_stored_table(execution, edge)
            results += compute_node(execution).check_results
    return results


def _read_checked_table(execution: ExecutionContext, check: Check) -> Table:
    output = execution.node.get_output(check.port)
    if output.port.has_table:
        return _read_stored_table(execution, Input(output.id))
    if not execution.node.inputs:
        raise NodeError(f"The check {check.name} has no table to read.", check.position)
    return _read_stored_table(execution, execution.node.inputs[0])


def _read_stored_table(execution: ExecutionContext, edge: Input) -> Table:
    if execution.request.resolve_input(edge).missing or not execution.inputs.has_table(edge):
        raise NodeError(f"{edge.ref} is not stored. Materialize it before executing its checks.")
    return execution.read_input(edge)


def _build_test_node(node: Node, task: TemplateTask) -> Node:
    """Return a node that runs only the template's selected tests, on the stored outputs."""
    template, names = task.template, {check.name for check in node.checks if check.rule is None}
    tests = tuple(block for block in template.get_blocks("test") if block.name in names)
    referenced = {name for block in tests for name in PLACEHOLDER.findall(block.sql)}
    outputs = [Input(node.get_output(port).id, alias=name) for name, port in task.ports.items()]
    template = replace(template, blocks=tests, inputs=(*template.inputs, *template.outputs))
    inputs = tuple(edge for edge in (*node.inputs, *outputs) if edge.alias in referenced)
    return replace(node, task=replace(task, template=template), inputs=inputs)
