"""A SQL error is reported at its line of the user's file."""

import re
from textwrap import indent

import pytest

TEMPLATE_HEADER = "-- @input rows\n\n-- @output narrow\n"
REPEATED_LINE = """\
WITH earlier AS (
  SELECT
    id,
    amount
  FROM {table}
), narrow AS (SELECT id FROM earlier)
SELECT
    id,
    amount
FROM narrow
"""


def get_reported_line(result, file):
    return int(re.search(rf"{re.escape(file)}:(\d+)", result.out + result.err)[1])


def test_transforms_and_feature_groups(project):
    project.add_csv_source("orders", "id,amount\n1,5\n")
    repeated = REPEATED_LINE.format(table="ref('source.orders')")
    # By name: the YAML scalar's style, the SQL, and the line of the SQL that is wrong.
    cases = {
        "repeated": ("|", repeated, 9),
        "folded": (">", "SELECT\nid,\nmissing\nFROM input_0", 3),
        "qualified": ("|", REPEATED_LINE.format(table="source.orders"), 9),
        "commented": ("|", "-- missing\nSELECT /* a\nb */ id,\nmissing\nFROM input_0", 4),
        "snippet": ("|", "SELECT {{ columns }},\nmissing,\n{{ columns }}\nFROM input_0", 2),
        "in_snippet": ("|", "SELECT id,\n{{ invalid }},\namount\nFROM input_0", 2),
        "statements": ("|", "CREATE TABLE t (id INT);\nFROM t;\nDROP TABLE t;\nFROM t;\nFROM t", 4),
        "syntax": ("|", "SELECT 1 AS a,\n2 AS b;\nSELECT (\n2 AS b;", 4),
        "conversion": (
            "|",
            "SELECT '1'::INT AS a,\nv::INT\nFROM (SELECT id || 'x' v FROM input_0)",
            2,
        ),
        "no_excerpt": ("|", "SELECT 1;\n\n-- stop\nSELECT error('stop');\nSELECT 2", 4),
        "pivot": ("|", "SELECT 1;\nPIVOT input_0\nON id\nUSING sum(missing)", 4),
        "long_line": (
            "|",
            f"SELECT\n{'id + ' * 60}1,\n{'id + ' * 30}no + {'id + ' * 30}1\nFROM input_0",
            3,
        ),
    }
    header = (
        "inputs: [{ref: source.orders}]\n"
        'params: {columns: "id,\\namount,\\n1", invalid: "1,\\n2,\\nmissing"}\n'
    )
    for name, (style, sql, _) in cases.items():
        text = f"kind: transform\nname: {name}\n{header}transform: {style}\n{indent(sql, '  ')}\n"
        project.write_file(f"seeknal/{name}.yml", text)
    group = "kind: feature_group\nname: group\nentity: {name: order, join_keys: [id]}\n"
    group += f"inputs: [{{ref: source.orders}}]\ntransform: |\n{indent(repeated, '  ')}"
    project.write_file("seeknal/group.yml", group)
    result = project.run(code=1)
    expected = {name: 5 + line for name, (_, _, line) in cases.items()} | {"group": 14}
    assert {name: get_reported_line(result, f"/{name}.yml") for name in expected} == expected
    assert re.search(r"LINE 14: +amount", result.out + result.err)


def test_templates_and_scripts(project):
    project.add_csv_source("orders", "id,amount\n1,5\n")
    script = (
        "kind: script\nname: script\nlanguage: sql\ninputs: [{ref: source.orders}]\nscript: |\n"
    )
    project.write_file(
        "seeknal/script.yml", script + indent(REPEATED_LINE.format(table="rows"), "  ")
    )
    project.write_file(
        "templates/narrow.sql", TEMPLATE_HEADER + REPEATED_LINE.format(table="{{ rows }}")
    )
    project.add_node(
        "transform", "narrow", [{"ref": "source.orders", "alias": "rows"}], template="narrow"
    )
    result = project.run(code=1)
    assert get_reported_line(result, "script.yml") == 5 + 9
    assert get_reported_line(result, "narrow.sql") == TEMPLATE_HEADER.count("\n") + 9


@pytest.mark.parametrize("marker", ["-", " "])
def test_sql_assertions_alone_or_in_a_list(project, marker):
    project.add_csv_source("orders", "id,amount\n1,5\n")
    header = "kind: rule\nname: check\ninputs: [{ref: source.orders}]\n"
    header += f"rule:\n{marker} type: sql_assertion\n  sql: |\n"
    sql = REPEATED_LINE.format(table="input_data")
    project.write_file("seeknal/check.yml", header + indent(sql, "    "))
    result = project.run(code=1)
    assert f"seeknal/check.yml:{6 + 9}: Binder Error" in result.out + result.err
