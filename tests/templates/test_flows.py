import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from tests.templates.flows import (
    KEEP,
    NUMBERS,
    build_exposed_parameter,
    build_instance,
    build_node,
    build_port,
    get_validation_errors,
    write_component,
    write_flow,
    write_json,
    write_template_node,
    write_templates,
)

TWO_OUTPUTS = """
    -- @input rows
    -- @param divisor: text = "1"
    -- @param most: number = 9
    -- @output kept
    SELECT n, {{ divisor }} AS divisor FROM {{ rows }};
    -- @output total
    SELECT sum(n / divisor::INT) AS total
    FROM {{ kept }};
    -- @test small
    FROM {{ kept }} WHERE n > {{ most }};
    -- @test even: warning
    FROM {{ kept }} WHERE n % 2 = 1;
"""


@pytest.fixture
def nested_project(project):
    write_templates(project, numbers=NUMBERS, keep=KEEP)
    for name, inner, rows, least in [
        ("inner", build_node("pick", "keep", least=1), "pick:rows", "pick:least"),
        ("outer", build_instance("pick", "inner"), "pick:rows", "pick:least"),
    ]:
        write_component(
            project,
            name,
            [inner],
            inputs={"rows": build_port(rows)},
            outputs={"result": build_port("pick:result")},
            parameters={"least": build_exposed_parameter(least, default=3)},
            documentation={"columns": {"pick:result": {"n": name, name: "Its own."}}},
        )
    return project


def test_instances_take_their_own_values_and_all_formats_read_each_other(nested_project):
    nested_project.add_csv_source("raw", "n\n1\n2\n3\n4\n")
    nested_project.write_file(
        "nodes/own.sql", "-- @input t\n-- @output result\nSELECT sum(n) AS n FROM {{t}}"
    )
    nodes = [
        {"id": "in", "ref": "source.raw"},
        build_instance("a", "outer"),
        build_instance("b", "outer", least=4),
        {"id": "own"},
    ]
    write_flow(nested_project, nodes, "in:result a:rows", "in:result b:rows", "a:result own:t")
    nested_project.add_sql_node("after", "SELECT n + 1 FROM __THIS__", ["flow.own:result"])

    nested_project.run()
    assert nested_project.read_rows("flow.b::pick::pick:result") == [(4,)]
    assert nested_project.read_rows("after") == [(8,)]

    write_templates(
        nested_project, keep=KEEP.replace("-- @output result", "-- @output result\n    -- Why.")
    )
    assert nested_project.run().computed == set()
    nodes[2]["params"]["least"] = 1
    write_flow(nested_project, nodes, "in:result a:rows", "in:result b:rows", "a:result own:t")
    assert nested_project.run().computed == {"flow.b::pick::pick"}


def test_labels_groups_and_documentation_reach_dagster(nested_project):
    labelled = [{**build_instance(name, "outer"), "label": "Big ones"} for name in ("x1", "x2")]
    write_flow(
        nested_project,
        [build_node("n", "numbers"), *labelled],
        "n:result x1:rows",
        "n:result x2:rows",
    )
    documentation = {
        "nodes": {"x1::pick::pick": "Picks."},
        "datasets": {"x1:result": "One row each."},
        "columns": {"x1:result": {"n": "project"}},
    }
    write_json(nested_project, "documentation.json", documentation)
    specs = {
        spec.key: spec for spec in load_definitions(nested_project.root).resolve_all_asset_specs()
    }
    first, second = (
        specs[dg.AssetKey(["flow", x, "pick", "pick", "result"])] for x in ("x1", "x2")
    )

    def get_column_descriptions(spec):
        return {c.name: c.description for c in spec.metadata["dagster/column_schema"].columns}

    assert first.description == "Big ones / pick / Keep\n\nOne row each.\n\nPicks."
    assert first.group_name.startswith("Big_ones")
    assert first.group_name != second.group_name
    assert get_column_descriptions(first) == {
        "n": "project",
        "outer": "Its own.",
        "inner": "Its own.",
    }
    assert get_column_descriptions(second)["n"] == "outer"


def test_outputs_publish_together_and_only_after_their_tests(each_store):
    project = each_store
    write_template_node(project, "numbers", NUMBERS)
    write_template_node(project, "two", TWO_OUTPUTS, ["transform.numbers"])
    warned = project.run()
    assert "2 rows fail this test" in warned.out + warned.err

    failed = project.run("--params", "divisor=x", code=1)
    assert "templates/two.sql:7: transform.two: Conversion Error" in failed.out + failed.err
    blocked = project.run("--params", '{"divisor": "2", "most": 3}', code=1)
    assert "small (templates/two.sql:10): 1 row fails this test" in blocked.out + blocked.err
    assert project.query_output("transform.two:kept", "SELECT DISTINCT divisor FROM t") == [("1",)]
    assert project.read_rows("transform.two:total") == [(10,)]


N, K = build_node("n", "numbers"), build_node("k", "keep")


@pytest.mark.parametrize(
    ("nodes", "links", "expected"),
    [
        ([N, K], [], "flow.json:8: error: The input 'rows' of 'k' is not connected"),
        ([N, N], [], "Duplicate node id 'n'"),
        ([N, K], ["n:result k:rows", "n:result k:rows"], "has more than one source"),
        ([N, K], ["n:reslt k:rows"], "Did you mean 'result'?"),
        ([N, K], ["m:result k:rows"], "There is no node 'm'"),
        ([K], ["k:result k:rows"], "cycle: k -> k"),
        ([K, build_instance("i", "outer")], ["k:result i:rows", "i:result k:rows"], "form a cycle"),
        ([build_node("n", "number")], [], "Did you mean 'numbers'?"),
        ([build_instance("i", "absent")], [], "There is no component 'absent'"),
        ([{**N, "component": "inner"}], [], "only one of `template`, `component` and `ref`"),
        ([{"template": "numbers"}], [], "`nodes[0].id` is missing"),
        ([{"id": "own"}], [], "write its SQL in nodes/own.sql"),
        ([{"id": "r", "ref": "source.no"}], [], "Unknown ref 'source.no'"),
        ([{**N, "partitions": "all"}], [], "This uses flow partitions"),
    ],
)
def test_invalid_flow_is_rejected(nested_project, nodes, links, expected):
    write_flow(nested_project, nodes, *links)
    assert expected in get_validation_errors(nested_project)


def test_invalid_edit_or_unused_component_blocks_the_run(nested_project):
    write_flow(nested_project, [N])
    nested_project.run()
    write_component(nested_project, "loop", [build_instance("again", "loop")])
    assert "cannot contain itself: loop -> loop" in nested_project.run(code=2).err
    nested_project.write_file("flow.json", '{"nodes": [],\n"nodes": []}')
    assert "flow.json:2: error: Duplicate key 'nodes'" in nested_project.run(code=2).err
    nested_project.write_file("flow.json", '{"nodes": [\n,]}')
    assert "flow.json:2: error: Invalid JSON" in nested_project.run(code=2).err


def test_instance_self_edge_is_allowed_without_a_leaf_cycle(nested_project):
    boundary = {
        "inputs": {"rows": build_port("k:rows")},
        "outputs": {"numbers": build_port("n:result")},
    }
    write_component(nested_project, "both", [N, K], **boundary)
    write_flow(nested_project, [build_instance("i", "both")], "i:numbers i:rows")
    assert nested_project.run().computed == {"flow.i::n", "flow.i::k"}


def test_unset_exposed_parameter_overrides_the_inner_value(nested_project):
    least = {"least": build_exposed_parameter("k:least")}
    write_component(
        nested_project,
        "bare",
        [N, build_node("k", "keep", least=2)],
        "n:result k:rows",
        parameters=least,
    )
    write_flow(nested_project, [build_instance("i", "bare")])
    assert (
        "flow.json:3: error: The parameter 'least' of 'i::k' has no value"
        in get_validation_errors(nested_project)
    )


@pytest.mark.parametrize(
    ("levels", "width", "expected"),
    [(32, 1, None), (33, 1, "nest past 32"), (500, 1, "nest past 32"), (30, 9, "10,000 nodes")],
)
def test_nesting_and_expansion_have_limits(project, levels, width, expected):
    write_templates(project, numbers=NUMBERS)
    write_component(project, "c1", [N])
    for level in range(2, levels + 1):
        write_component(
            project, f"c{level}", [build_instance(f"i{n}", f"c{level - 1}") for n in range(width)]
        )
    write_flow(project, [build_instance("top", f"c{levels}")])
    result = project.invoke_cli("validate", code=2 if expected else 0)
    assert expected is None or expected in result.err


def test_flow_files_accept_bom_crlf_and_unicode(project):
    def encode_with_bom_and_crlf(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    project.write_file(
        "templates/t.sql", encode_with_bom_and_crlf("-- @output größe\nSELECT 'a\nb' AS é;\n")
    )
    project.write_file("templates/notes.txt", "ignored")
    project.write_file(
        "flow.json", encode_with_bom_and_crlf('{"nodes":\n[{"id": "nœud un/2", "template": "t"}]}')
    )
    project.run()
    assert project.read_rows("flow.nœud un/2:größe") == [("a\nb",)]
