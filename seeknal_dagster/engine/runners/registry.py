"""The runner of each kind of task. A runner's module is imported when a node first needs it."""

from functools import cache
from importlib import import_module
from typing import Any

from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.tasks import TaskKind

RUNNER_CLASSES = {
    TaskKind.AGGREGATION: "aggregation:AggregationRunner",
    TaskKind.CODE: "code:CodeRunner",
    TaskKind.DATABASE_SOURCE: "database_source:DatabaseSourceRunner",
    TaskKind.DECLARATION: "declaration:DeclarationRunner",
    TaskKind.ENTITY: "entity:EntityRunner",
    TaskKind.EXPOSURE: "exposure:ExposureRunner",
    TaskKind.FILE_SOURCE: "file_source:FileSourceRunner",
    TaskKind.PROFILE: "profile:ProfileRunner",
    TaskKind.PYTHON: "python:PythonRunner",
    TaskKind.PYTHON_AGGREGATION: "python_aggregation:PythonAggregationRunner",
    TaskKind.SCRIPT: "script:ScriptRunner",
    TaskKind.SQL: "sql:SqlRunner",
    TaskKind.TEMPLATE: "template:TemplateRunner",
    TaskKind.UNSUPPORTED: "unsupported:UnsupportedRunner",
}
"""By task kind, the module in this package and the class in it."""


def get_runner(node: Node) -> Runner[Any]:
    """Return the runner of the node's task. Runners are stateless, so one instance is shared."""
    return _load_runner(node.task.kind)


@cache
def _load_runner(task_kind: TaskKind) -> Runner[Any]:
    module_name, _, class_name = RUNNER_CLASSES[task_kind].partition(":")
    runner: Runner[Any] = getattr(import_module(f"{__package__}.{module_name}"), class_name)()
    return runner
