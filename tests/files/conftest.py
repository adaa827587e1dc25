from dataclasses import dataclass

import pytest

from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass
class ReadResult(NodeLog):
    types: dict
    rows: list
    warnings: str = ""

    def log_warning(self, message):
        self.warnings += f"{message}\n"


@pytest.fixture
def read_source(project):
    """Runs one source through the engine. Hundreds of files are too many for a Dagster run each."""

    def run_source(content=None, table="data/a.csv", source="csv", **params):
        if content is not None:
            project.write_file(table, content.encode() if isinstance(content, str) else content)
        project.add_node("source", "a", source=source, table=table, params=params)
        loaded, result = load_project(project.root), ReadResult({}, [])
        node = loaded.graph.nodes["source.a"]
        with Engine(Warehouse(loaded)) as engine:
            engine.run_node(node, RunOptions(), log=result)
            stored = engine.warehouse.read_output(node.get_output())
            result.types = dict(stored.columns)
            result.rows = engine.warehouse.open_cursor().execute(stored.sql).fetchall()
        return result

    return run_source
