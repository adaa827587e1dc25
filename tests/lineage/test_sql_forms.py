"""Every case in cases.txt is a node of one project, which is run once."""

from pathlib import Path

import pytest

from tests.lineage.summaries import format_origins, read_metadata, trace_project
from tests.projects import ProjectBuilder

_BLOCKS = (Path(__file__).parent / "cases.txt").read_text().split("\n\n")[1:]
CASES = {f"case_{n}": block.strip().split("\n=> ") for n, block in enumerate(_BLOCKS)}
# Fragments of the cases in which only a run determines some of the column names.
NEEDS_RUN = (
    *("unnest(s)", "unnest(s, recursive", "INSERT INTO w FROM more"),
    *("PIVOT t ON a USING", "ON a IN (SELECT", "ON a || '_' || b"),
)
TABLES = {
    "t": "SELECT 1 AS id, 2 AS a, 3 AS b, 4 AS c",
    "u": "SELECT 1 AS id, 2 AS a, 5 AS x",
    "n": "SELECT 1 AS id, {f: 1, g: 2} AS s, [1, 2] AS l, '{}'::JSON AS j",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project = ProjectBuilder(tmp_path_factory.mktemp("forms"))
    project.write_file("data/names.csv", "name\nAda\n")
    for name, sql in TABLES.items():
        project.add_sql_node(name, sql)
    for name, (sql, _) in CASES.items():
        project.add_sql_node(
            name, sql, [{"ref": f"transform.{table}", "alias": table} for table in TABLES]
        )
    before = trace_project(project)
    project.run()
    return project, before, trace_project(project), read_metadata(project)


@pytest.mark.parametrize("name", CASES)
def test_each_column_has_its_origins(results, name):
    project, before, after, metadata = results
    sql, expected = CASES[name]
    output, names = f"transform.{name}", list(project.read_types(name))
    expected_origins = dict(zip(names, expected.split(" | "), strict=True))

    assert format_origins(after[output], "transform.") == expected_origins, sql
    assert list(format_origins(after[output])) == names, sql

    dependencies = metadata[output]["dagster/column_lineage"].value.deps_by_column
    assert {
        column: [f"{dep.asset_key.path[-1]}.{dep.column_name}" for dep in column_dependencies]
        for column, column_dependencies in dependencies.items()
    } == {
        column: [part for part in text.split() if "." in part]
        for column, text in expected_origins.items()
        if text != "?"
    }, sql

    traced_before_run = format_origins(before[output], "transform.")
    assert traced_before_run.items() <= expected_origins.items(), sql
    assert (traced_before_run == expected_origins) == all(text not in sql for text in NEEDS_RUN), (
        sql
    )
