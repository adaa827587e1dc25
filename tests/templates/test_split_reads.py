"""A reader's call on several files gives the table that one file would."""

import duckdb
import pytest

from tests.projects import ProjectBuilder
from tests.templates.flows import build_node, write_flow, write_templates

SOURCE = """
    -- @kind source
    -- @param file: file
    -- @output result
"""
CSV_TEXTS = ["", "id,n\n", "id,n\n1,9\n", "id,n\n2,\n", "id,n\n3,100\n"]
JSON_TEXTS = ["", "[]", '[{"id": 1, "n": 9}]', '{"id": 2, "n": null}', '{"id": 3, "n": 100}']
PARQUET_QUERIES = ["1 AS id, 9 AS n", "2 AS id, NULL::INT AS n", "3 AS id, 99.5::DOUBLE AS n"]
CALLS = {
    "csv": "read_csv({{ file }})",
    "csv_native": "read_csv({{ file }}, normalize_names = true)",
    "csv_native_by_name": "read_csv({{ file }}, normalize_names = true, union_by_name = true)",
    "json": "read_json({{ file }})",
    "json_native": "read_json({{ file }}, ignore_errors = true)",
    "json_native_by_name": "read_json({{ file }}, ignore_errors = true, union_by_name = true)",
    "parquet": "read_parquet({{ file }})",
    "parquet_native": "read_parquet({{ file }}, binary_as_string = true)",
}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    project, nodes = ProjectBuilder(tmp_path_factory.mktemp("split")), []
    for suffix, texts in (("csv", CSV_TEXTS), ("json", JSON_TEXTS)):
        for index, text in enumerate(texts):
            project.write_file(f"data/{index}.{suffix}", text)
    for index, columns in enumerate(PARQUET_QUERIES):
        duckdb.connect().sql(f"SELECT {columns}").write_parquet(
            f"{project.root}/data/{index}.parquet"
        )
    for name, call in CALLS.items():
        write_templates(project, **{name: f"{SOURCE}    SELECT id, n FROM {call}"})
        nodes.append(build_node(name, name, file=f"{project.root}/data/*.{name.partition('_')[0]}"))
    write_flow(project, nodes)
    return project, project.run(code=None)


@pytest.mark.parametrize("name", CALLS)
def test_empty_files_and_narrow_types_change_no_value(finished_run, name):
    project, result = finished_run
    last = 99.5 if name.startswith("parquet") else 100
    assert project.read_rows(f"flow.{name}") == [(1, 9), (2, None), (3, last)], result.err
