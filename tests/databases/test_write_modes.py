"""The replace and append modes that every SQL database connector supports."""

import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.sources.databases import create_rows, fetch_rows, write_rows
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse

pytestmark = pytest.mark.slow

ROW = r"""SELECT 9007199254740993 AS id, 'o''\ %s 🫐' AS "a %s`", 0.1::DOUBLE AS f,
    '\x00'::BLOB AS b, DATE '2026-01-01' AS day, TIMESTAMP '2026-01-01 00:00:00.000001' AS moment"""


@pytest.fixture
def execution(project):
    project.add_sql_node("any", "SELECT 1")
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded)) as engine:
        node_request = NodeRequest(
            engine.warehouse, loaded.graph.nodes["transform.any"], RunOptions()
        )
        with engine.open_execution(node_request, NodeLog()) as execution:
            yield execution


@pytest.mark.parametrize("server_name", ["postgres", "mariadb", "sqlite"])
def test_replace_and_append_match_columns_by_name_and_are_atomic(server_name, execution, request):
    settings = {"type": "sqlite", "path": "out/shop.db"}
    if server_name != "sqlite":
        settings = request.getfixturevalue(server_name).settings

    def write_and_read(query, mode):
        write_rows(
            execution,
            settings,
            WriteRequest(
                table="t", rows=create_rows(execution, execution.write_table(query)), mode=mode
            ),
        )
        return read_table()

    def read_table():
        return execution.cursor.execute(fetch_rows(execution, settings, table="t").sql).fetchall()

    [row] = execution.cursor.execute(ROW).fetchall()
    assert write_and_read("SELECT 1 AS id", "replace") == [(1,)]
    assert write_and_read(ROW, "replace") == write_and_read(ROW, "replace") == [row]
    expected_rows = [row, (2, None, 0.5, None, None, None)]
    assert write_and_read("SELECT 0.5::DOUBLE AS F, 2 AS id", "append") == expected_rows
    if server_name != "sqlite":
        late_failure_query = "SELECT if(range < 70000, '1', 'x') AS id FROM range(70001)"
        with pytest.raises(NodeError):
            write_and_read(late_failure_query, "append")
        assert read_table() == expected_rows
