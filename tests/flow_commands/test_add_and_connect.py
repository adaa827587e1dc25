import json
from pathlib import Path

import pytest

from tests.flow_commands.flows import add_templates, read_json, read_tree, replace_text, write_json


def test_flow_is_built_incrementally(project):
    add_templates(project)
    added = project.invoke_cli("flow", "add", "summed", "--template", "total")
    assert "summed" in added.err
    project.invoke_cli("validate", code=2)
    project.invoke_cli("flow", "add", "big", "--template", "at_least", "--param", "minimum=10")
    project.invoke_cli("flow", "connect", "big", "summed")
    assert project.invoke_cli("flow", "connect", "source.orders", "big:rows").err == ""
    project.invoke_cli(
        *("flow", "add", "coded", "--template", "tagged", "--param", "tag=007", "--input", "summed")
    )
    project.run()
    assert project.read_rows("flow.coded") == [(120, "007")]
    text = (project.root / "flow.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"


def test_reconnecting_an_input_replaces_its_edge_in_place(flow):
    result = flow.invoke_cli("flow", "connect", "orders", "summed")
    assert "in place of big:kept" in result.out
    assert [(edge["id"], edge["source"]) for edge in read_json(flow)["edges"]] == [
        ("to_big_rows", "orders"),
        ("to_summed_rows", "orders"),
    ]


def test_an_edit_keeps_unknown_keys_and_the_column_order_of_a_schema(flow):
    data = read_json(flow) | {"viewport": {"zoom": 1.5}, "name": "Café"}
    data["nodes"][1]["params"]["columns"] = {"z": "INTEGER", "a": "VARCHAR"}
    flow.write_file("flow.json", b"\xef\xbb\xbf" + json.dumps(data, indent=4).encode() + b"\r\n")
    flow.invoke_cli("flow", "add", "again", "--template", "total", "--input", "rows=Big ones:kept")
    after = read_json(flow)
    assert list(after["nodes"][1]["params"]["columns"]) == ["z", "a"]
    assert after["viewport"] == {"zoom": 1.5}
    assert "Café" in (flow.root / "flow.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add BIG --template total", "already a node"),
        ("add a/b --template total", "cannot be an id"),
        ("add x --template totl", "Did you mean 'total'?"),
        ("add x", "nodes/x.sql"),
        ("add x --template total --ref source.orders", "only one of"),
        ("add x --ref source.order", "Did you mean 'source.orders'?"),
        ("add x --template at_least --param minimun=1", "Did you mean 'minimum'?"),
        ("add x --template at_least --param minimum=ten", "is a number"),
        ("add x --template at_least --param minimum=NaN", "is a number"),
        ("add x --template at_least --param minimum=true", "minimum"),
        ("add x --template both --input big", "Name one of x:first, x:second"),
        ("connect summed big", "cycle"),
        ("connect big:kep summed", "Did you mean 'kept'?"),
        ("connect big orders", "has no inputs"),
        ("connect transform.after big", "cycle"),
        ("connect big summed --in nowhere", "no component 'nowhere'"),
    ],
)
def test_an_invalid_edit_changes_nothing(flow, arguments, message):
    flow.add_sql_node("after", "FROM input_0", ["flow.summed:sum"])
    before = read_tree(flow.root)
    assert message in flow.invoke_cli("flow", *arguments.split(), code=2).err
    assert read_tree(flow.root) == before


def test_incomplete_node_does_not_hide_a_cycle(flow):
    flow.invoke_cli("flow", "add", "pair", "--template", "both", "--input", "first=summed")
    flow.invoke_cli("flow", "add", "unset", "--template", "tagged")
    assert "cycle" in flow.invoke_cli("flow", "connect", "pair", "big", code=2).err
    assert "cycle" in flow.invoke_cli("flow", "connect", "pair", "pair:second", code=2).err


def test_existing_error_is_reported_and_does_not_block_an_edit(flow):
    flow.add_sql_node("broken", "FROM input_0", ["source.gone"])
    added = flow.invoke_cli("flow", "add", "again", "--template", "total", "--input", "big")
    assert "source.gone" in added.err
    assert read_json(flow)["nodes"][-1]["id"] == "again"


def test_invalid_flow_is_not_overwritten(flow):
    replace_text(flow, "flow.json", '"edges": [', '"edges": [,')
    before = read_tree(flow.root)
    assert "flow.json:" in flow.invoke_cli("flow", "add", "x", "--template", "total", code=2).err
    assert read_tree(flow.root) == before


def test_failed_write_rolls_back_all_files(flow, monkeypatch):
    write_json(flow, "documentation.json", {"nodes": {"big": "Large orders."}})
    before, original_replace = read_tree(flow.root), Path.replace

    def fail_last_replace(path, target):
        if target.name == "documentation.json":
            raise OSError("No space left on device")
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_last_replace)
    assert "No space left" in flow.invoke_cli("flow", "group", "big", "--as", "part", code=1).err
    assert read_tree(flow.root) == before


def test_concurrent_edits_are_all_saved(flow):
    names = ["one", "two", "three"]
    processes = [flow.start_process("flow", "add", name, "--template", "total") for name in names]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0, 0]
    assert {node["id"] for node in read_json(flow)["nodes"]} >= set(names)


def test_existing_error_that_cites_a_moved_line_does_not_block_an_edit(flow):
    data = read_json(flow)
    data["nodes"] += [{"id": name, "template": "total"} for name in ("a-b", "a_b")]
    flow.write_file("flow.json", json.dumps(data))
    assert "(flow.json:1)" in flow.invoke_cli("validate", code=2).err
    flow.invoke_cli("flow", "add", "again", "--template", "total", "--input", "big")
    assert read_json(flow)["nodes"][-1]["id"] == "again"
