"""A diagnostic has a code, and the range that the file's parser reports."""

from dataclasses import astuple

import pytest

from seeknal_dagster.common.errors import DiagnosticCode
from seeknal_dagster.formats.duckpad.flatten import is_incomplete
from seeknal_dagster.formats.loader import read_project
from tests.templates.flows import KEEP, build_node, write_flow, write_templates

HEADER = "kind: transform\nname: x\ntransform: SELECT 1\n"
IMPORT = "from seeknal.pipeline import transform\n"


@pytest.mark.parametrize(
    ("file", "text", "code", "expected_range"),
    [
        ("seeknal/x.yml", HEADER + "store: duckbd\n", "INVALID_VALUE", (4, 1, 4, 6)),
        ("seeknal/x.yml", HEADER + "params: {é: 1, é: 2}\n", "DUPLICATE_KEY", (4, 16, 4, 17)),
        ("seeknal/x.yml", HEADER + "tags: a: b\n", "SYNTAX_ERROR", (4, 8, None, None)),
        ("seeknal/x.yml", HEADER + "inputs: [source.no]\n", "UNKNOWN_REFERENCE", (4, 10, 4, 19)),
        ("seeknal_project.yml", "code:\n  alowed: 1\n", "UNKNOWN_KEY", (2, 3, 2, 9)),
        ("flow.json", '{"nodes": [],\n  "nodes": []}', "DUPLICATE_KEY", (2, 3, 2, 10)),
        ("flow.json", '{"nodes": [],\n  "edges": 1}', "INVALID_VALUE", (2, 3, 2, 10)),
        ("flow.json", '{"nodes":\n  ?}', "SYNTAX_ERROR", (2, 3, None, None)),
        (
            "seeknal/x.py",
            IMPORT + "@transform(owner='é', name=make())\ndef x(ctx): ...\n",
            "NON_STATIC_VALUE",
            (2, 28, 2, 34),
        ),
        (
            "seeknal/x.py",
            IMPORT + "@transform(retries=-2)\ndef x(ctx): ...\n",
            "INVALID_VALUE",
            (2, 20, 2, 22),
        ),
        ("seeknal/x.py", "x = 1\ny = 2 $ 3\n", "SYNTAX_ERROR", (2, 7, 2, 8)),
    ],
)
def test_diagnostic_has_code_range_and_hint(project, file, text, code, expected_range):
    project.write_file(file, text)
    [diagnostic] = read_project(project.root).warnings
    assert diagnostic.code is DiagnosticCode[code]
    assert astuple(diagnostic.position) == (file, *expected_range)
    assert diagnostic.hint
    assert str(diagnostic).startswith(f"{file}:{expected_range[0]}: error: ")


def test_only_missing_edges_and_values_make_a_flow_incomplete(project):
    write_templates(project, keep=KEEP)
    nodes = [build_node("unset", "keep", least=None), build_node("invalid", "keep", least="x")]
    write_flow(project, nodes)
    diagnostics = read_project(project.root).warnings
    assert {(diagnostic.code, is_incomplete(diagnostic)) for diagnostic in diagnostics} == {
        (DiagnosticCode.UNCONNECTED_INPUT, True),
        (DiagnosticCode.MISSING_PARAMETER_VALUE, True),
        (DiagnosticCode.INVALID_VALUE, False),
    }
