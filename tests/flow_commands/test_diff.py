import json
from dataclasses import fields

from seeknal_dagster.analysis.definition_diff import _SETTINGS
from seeknal_dagster.graph.nodes import Node
from tests.flow_commands.flows import (
    add_flow,
    commit_all,
    read_json,
    replace_text,
    run_git,
    write_json,
)
from tests.projects import ProjectBuilder


def run_diff(project, *arguments):
    document = json.loads(project.invoke_cli("diff", "--json", *arguments).out)
    changes = {
        change["id"]: [change["status"]]
        + [
            " ".join(filter(None, [difference["aspect"], difference["name"]]))
            for difference in change["differences"]
        ]
        for change in document["nodes"] + document["interfaces"]
    }
    return changes, document["downstream"]


def test_diff_lists_nodes_of_every_format_and_their_descendants(flow):
    flow.add_sql_node("after", "FROM input_0", ["flow.summed:sum"])
    flow.add_sql_node("old", "SELECT 1")
    flow.add_sql_node("noted", "SELECT 2")
    flow.add_sql_node("below_noted", "FROM input_0", ["transform.noted"])
    flow.add_python_node(
        "rated", "return ctx.ref('source.orders') * RATE", top="from rates import RATE"
    )
    flow.write_file("rates.py", "RATE = 2\n")
    commit_all(flow)
    assert "No node or interface changed" in flow.invoke_cli("diff", "--exit-code").out

    replace_text(flow, "flow.json", '"minimum": 10', '"minimum": 50')
    flow.write_file("rates.py", "RATE = 3\n")
    (flow.root / "seeknal/transforms/old.yml").unlink()
    flow.add_sql_node("noted", "SELECT 2 -- a comment", description="Two.")
    flow.invoke_cli("flow", "add", "pair", "--template", "both", "--input", "first=orders")

    changes, downstream = run_diff(flow)
    assert changes == {
        "flow.big": ["changed", "parameter minimum"],
        "flow.pair": ["added", "edge first"],
        "transform.noted": ["changed", "description"],
        "transform.old": ["removed"],
        "transform.rated": ["changed", "code"],
    }
    assert downstream == ["flow.summed", "transform.after"]
    assert "parameter minimum: 10 -> 50" in flow.invoke_cli("diff", "--exit-code", code=1).out


def test_diff_against_an_older_revision_in_a_subdirectory(tmp_path):
    flow = add_flow(ProjectBuilder(tmp_path / "repository" / "données 1"))
    run_git(flow, "init", "-b", "main", "..")
    flow.invoke_cli("flow", "group", "big", "--as", "part")
    commit_all(flow)
    flow.invoke_cli("flow", "connect", "orders", "summed")
    exposed = {"least": {"default": 10, "targets": [{"node": "big", "param": "minimum"}]}}
    write_json(
        flow,
        "components/part.json",
        read_json(flow, "components/part.json") | {"parameters": exposed},
    )
    replace_text(flow, "templates/both.sql", "all_rows", "joined")
    commit_all(flow)

    assert run_diff(flow) == ({}, [])
    assert run_diff(flow, "HEAD~1")[0] == {
        "flow.summed": ["changed", "edge rows"],
        "components/part.json": ["changed", "parameter least"],
        "templates/both.sql": ["changed", "output all_rows", "output joined"],
    }


def test_layout_symlinks_and_profiles_are_ignored(flow):
    flow.write_file("elsewhere/one.yml", "kind: transform\nname: one\ntransform: SELECT 1\n")
    flow.write_file("two.txt", "kind: transform\nname: two\ntransform: SELECT 2\n")
    (flow.root / "seeknal/linked").symlink_to("../elsewhere")
    (flow.root / "seeknal/two.yml").symlink_to("../two.txt")
    header = '# /// script\n# [tool.uv.sources]\n# mine = {path = "../../mine"}\n# ///\n'
    flow.add_python_node("local", "return None", header=header)
    commit_all(flow)
    flow.write_file("profiles.yml", "source_defaults: {csv: {delimiter: ','}}\n")
    data = read_json(flow)
    data["nodes"] = [node | {"position": {"x": 1, "y": 2}} for node in reversed(data["nodes"])]
    write_json(flow, "flow.json", data)
    replace_text(flow, "templates/total.sql", "-- @output sum\n", "-- @output sum\n-- Adds up.\n\n")
    assert run_diff(flow) == ({}, [])


def test_changed_secret_is_masked(project):
    project.add_sql_node("a", "SELECT 1", params={"password": "abc", "url": "s://u:0ld-one@host"})
    commit_all(project)
    project.add_sql_node("a", "SELECT 1", params={"password": "xyz", "url": "s://u:new-0ne@host"})
    output = project.invoke_cli("diff").out + project.invoke_cli("diff", "--json").out
    assert "parameter password" in output and "parameter url" in output
    assert not any(secret in output for secret in ("0ld-one", "new-0ne", '"abc"', "xyz"))


def test_missing_revision_and_invalid_projects_are_reported(project):
    assert "not in a git repository" in project.invoke_cli("diff", code=2).err
    project.write_file("seeknal/a.yml", "kind: transform\nname: a\n")
    commit_all(project)
    assert "no commit 'nope'" in project.invoke_cli("diff", "nope", code=2).err
    assert "seeknal/a.yml" in project.invoke_cli("diff", code=2).err
    project.write_file("seeknal/a.yml", "kind: transform\nname: a\ntransform: SELECT 1\n")
    result = project.invoke_cli("diff")
    assert "HEAD has errors" in result.err
    assert "+ transform.a" in result.out


def test_json_output_has_stable_keys(project):
    project.add_sql_node("a", "SELECT 1", params={"flag": 1})
    commit_all(project)
    project.add_sql_node("a", "SELECT 1", params={"flag": True}, tags=["daily"])
    flag = {"aspect": "parameter", "name": "flag", "before": 1, "after": True, "affects_rows": True}
    tags = {"aspect": "tags", "name": None, "before": [], "after": ["daily"], "affects_rows": False}
    change = {"id": "transform.a", "status": "changed", "label": None}
    assert json.loads(project.invoke_cli("diff", "--json").out) == {
        "commit": run_git(project, "rev-parse", "HEAD").strip(),
        "nodes": [
            change | {"differences": [item | {"status": "changed"} for item in (flag, tags)]}
        ],
        "interfaces": [],
        "downstream": [],
    }


def test_checks_and_targets_are_compared_without_their_positions(project):
    target = {"type": "postgresql", "connection": "db", "table": "public.a"}
    keys = {"tests": [{"unique": ["n"]}], "materialization": target}
    path = project.add_sql_node("a", "SELECT 1 AS n", **keys)
    commit_all(project)
    path.write_text("# A comment.\n" + path.read_text())
    assert run_diff(project) == ({}, [])
    keys = {"tests": [{"not_null": ["n"]}], "materialization": target | {"table": "public.b"}}
    project.add_sql_node("a", "SELECT 1 AS n", **keys)
    assert run_diff(project)[0] == {"transform.a": ["changed", "checks", "targets"]}


def test_every_node_field_is_compared():
    identity = {"kind", "name", "position"}
    compared_in_detail = {"task", "inputs", "waits_for", "ports", "params", "param_types"}
    assert len(_SETTINGS) == len(
        {field.name for field in fields(Node)} - identity - compared_in_detail
    )
