from seeknal_dagster.formats.loader import load_project
from tests.flow_commands.flows import read_json, read_tree, replace_text, write_json

DOCUMENTATION = {
    "project": "Orders.",
    "nodes": {"big": "Large orders.", "summed": "Their sum."},
    "datasets": {"big:kept": "One row an order."},
    "columns": {"big:kept": {"amount": "In cents."}},
}


def get_descriptions(project, output_id):
    output = load_project(project.root).graph.outputs[output_id]
    return output.node.description, output.port.description, dict(output.port.column_descriptions)


def test_grouping_keeps_results_edges_and_documentation(flow):
    write_json(flow, "documentation.json", DOCUMENTATION)
    flow.write_file(
        "nodes/doubled.sql",
        "-- @input rows\n-- @output out\nSELECT amount * 2 AS amount FROM {{ rows }}",
    )
    flow.invoke_cli("flow", "add", "doubled", "--input", "orders")
    flow.invoke_cli(
        "flow",
        "add",
        "pair",
        "--template",
        "both",
        "--input",
        "first=summed",
        "--input",
        "second=doubled",
    )
    before = get_descriptions(flow, "flow.big:kept")

    flow.invoke_cli("flow", "group", "big", "doubled", "pair", "--as", "part")

    component = read_json(flow, "components/part.json")
    assert list(component["inputs"]) == ["doubled_rows", "first", "rows"]
    assert list(component["outputs"]) == ["all_rows", "kept"]
    assert [node["id"] for node in read_json(flow)["nodes"]] == ["orders", "part", "summed"]
    assert read_json(flow, "documentation.json")["nodes"] == {"summed": "Their sum."}
    assert not (flow.root / "nodes/doubled.sql").exists()
    assert get_descriptions(flow, "flow.part::big:kept") == before
    assert before[2] == {"amount": "In cents."}
    flow.run()
    assert flow.read_rows("flow.part::pair") == [(10,), (40,), (120,), (200,)]


def test_grouping_inside_a_component_keeps_its_interface_and_descriptions(flow):
    flow.invoke_cli("flow", "group", "big", "summed", "--as", "outer")
    exposed = {"type": "number", "default": 1, "targets": [{"node": "big", "param": "minimum"}]}
    component = read_json(flow, "components/outer.json") | {"parameters": {"least": exposed}}
    write_json(flow, "components/outer.json", component)
    flow.invoke_cli(
        "flow", "add", "top", "--component", "outer", "--param", "least=50", "--input", "orders"
    )
    write_json(
        flow, "documentation.json", {"columns": {"top::big:kept": {"amount": "The largest."}}}
    )

    flow.invoke_cli("flow", "group", "big", "--as", "inner", "--in", "outer")

    assert get_descriptions(flow, "flow.top::inner::big:kept")[2] == {"amount": "The largest."}
    flow.run()
    assert (flow.read_rows("flow.outer::summed"), flow.read_rows("flow.top::summed")) == (
        [(125,)],
        [(100,)],
    )


def test_an_input_that_is_not_yet_connected_becomes_a_port(flow):
    flow.invoke_cli("flow", "add", "pair", "--template", "both", "--input", "first=big")
    flow.invoke_cli("flow", "group", "big", "pair", "--as", "part")
    flow.invoke_cli("flow", "connect", "orders", "part:second")
    flow.invoke_cli("validate")


def test_external_consumer_error_names_the_new_id(flow):
    flow.add_sql_node("after", "FROM input_0", ["flow.big:kept"])
    before = read_tree(flow.root)
    result = flow.invoke_cli("flow", "group", "big", "--as", "part", code=2)
    assert "after.yml:3" in result.err
    assert "Write flow.part::big:kept" in result.err
    assert read_tree(flow.root) == before

    replace_text(flow, "seeknal/transforms/after.yml", "flow.big", "flow.part::big")
    flow.invoke_cli("flow", "group", "big", "--as", "part")
    flow.invoke_cli("validate")
