"""A project as an editor exports it: generated ids, unused templates and uploaded files."""

from datetime import datetime
from decimal import Decimal

from tests.templates.flows import (
    build_exposed_parameter,
    build_instance,
    build_node,
    build_port,
    write_component,
    write_flow,
    write_templates,
)

LOAD = """
    -- @kind source
    -- @param connection: connection = "local"
    -- @param file: file(connection)
    -- @param header: boolean = true
    -- @param types: schema = {}
    -- @output result
    SELECT * FROM read_csv({{ file }}, header={{ header }}, types={{ types }});
"""
UNUSED = """
    -- @kind source
    -- @param connection: connection = "oracle"
    -- @output result
    SELECT * FROM {{ connection }}.loans;
"""
DUE = """
    -- @input source
    -- @param days: number = 7
    -- @param factor: expression = 2
    -- @param more: expressions = ""
    -- @param closed: list<text> = []
    -- @output result
    SELECT fee * {{ factor }} AS fee, day + INTERVAL {{ days }} DAY AS due, {{ more }}
    FROM {{ source }} WHERE shelf NOT IN ({{ closed }});
"""


def test_exported_project_runs_unmodified(project):
    upload = project.write_file("../uploads/9f_loans.csv", "shelf,fee,day\nmaps,1.25,2026-01-02\n")
    loans, outer = "node_9e3779b97f4a7c15", "node_3c6ef372fe94f82a"
    write_templates(project, load=LOAD, unused=UNUSED, due=DUE)
    for name, inner, input_port in (
        ("inner", build_node("a", "due"), "a:source"),
        ("outer", build_instance("a", "inner"), "a:input_1"),
    ):
        boundary = {
            "inputs": {"input_1": build_port(input_port)},
            "parameters": {"days": build_exposed_parameter("a:days")},
        }
        write_component(project, name, [inner], **boundary)
    load = build_node(loans, "load", file=str(upload), types='{"fee": "DECIMAL(5,2)"}')
    write_flow(
        project, [load, build_instance(outer, "outer", days=3)], f"{loans}:result {outer}:input_1"
    )
    project.run()
    assert project.read_rows(f"flow.{outer}::a::a") == [(Decimal("2.50"), datetime(2026, 1, 5))]
