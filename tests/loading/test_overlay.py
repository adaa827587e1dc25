"""An overlay changes what the loader reads, and leaves the disk unchanged."""

import json

import pytest

from seeknal_dagster import ProjectError
from seeknal_dagster.formats.files import DiskFiles, OverlayFiles
from seeknal_dagster.formats.loader import load_project, read_project

TRANSFORM = "kind: transform\nname: {}\ntransform: {}\n"
TEMPLATE = "-- @output result\nSELECT {} AS n"


def snapshot_files(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def load_with_overlay(project, changes):
    snapshot = snapshot_files(project.root)
    loaded = load_project(OverlayFiles(DiskFiles(project.root), changes))
    assert snapshot_files(project.root) == snapshot
    return loaded


def format_flow(**templates_by_node):
    nodes = [{"id": name, "template": template} for name, template in templates_by_node.items()]
    return json.dumps({"nodes": nodes})


def test_yaml_nodes_are_changed_added_and_deleted(project):
    project.write_file("seeknal/a.yml", TRANSFORM.format("a", "SELECT 1"))
    project.write_file("seeknal/b.yml", TRANSFORM.format("b", "SELECT 1"))
    changes = {
        "seeknal/a.yml": TRANSFORM.format("a", "SELECT 2"),
        "seeknal/b.yml": None,
        "seeknal/new/nested/c.yml": TRANSFORM.format("c", "SELECT 3"),
    }
    nodes = load_with_overlay(project, changes).graph.nodes
    assert {node_id: node.task.sql for node_id, node in nodes.items()} == {
        "transform.a": "SELECT 2",
        "transform.c": "SELECT 3",
    }


def test_python_node_imports_an_overlaid_module(project):
    project.add_sql_node("a", "SELECT 1")
    project.add_sql_node("b", "SELECT 1")
    project.write_file("names.py", "REF = 'transform.a'\n")
    project.add_python_node("reader", "return ctx.ref(REF)", top="from names import REF")
    changes = {"names.py": "from shared.ids import REF\n", "shared/ids.py": "REF = 'transform.b'\n"}
    node = load_with_overlay(project, changes).graph.nodes["transform.reader"]
    assert [edge.ref for edge in node.inputs] == ["transform.b"]
    assert changes.items() <= node.task.script.sources.items()


def test_code_node_reads_an_overlaid_file(project):
    changes = {
        "seeknal/job.yml": "kind: code\nname: job\ncode: ../jobs/job.py\n",
        "jobs/job.py": "def run(): ...\n",
    }
    node = load_with_overlay(project, changes).graph.nodes["code.job"]
    assert node.task.script.sources == {"jobs/job.py": "def run(): ...\n"}


def test_templates_and_flow_are_overlaid(project):
    project.write_file("templates/saved.sql", TEMPLATE.format(1))
    project.write_file("templates/invalid.sql", "-- @unknown")
    project.write_file("flow.json", format_flow(old="saved"))
    changes = {
        "templates/saved.sql": TEMPLATE.format(2),
        "templates/unsaved.sql": TEMPLATE.format(3),
        "templates/invalid.sql": None,
        "flow.json": format_flow(a="saved", b="unsaved"),
        "documentation.json": json.dumps({"nodes": {"a": "Unsaved text"}}),
    }
    nodes = load_with_overlay(project, changes).graph.nodes
    assert {node.name: node.task.template.blocks[0].sql for node in nodes.values()} == {
        "a": "SELECT 2 AS n",
        "b": "SELECT 3 AS n",
    }
    assert nodes["flow.a"].description == "Unsaved text"
    assert not load_with_overlay(project, {"flow.json": None}).graph.nodes


def test_settings_files_are_overlaid(project):
    project.write_file("seeknal_project.yml", "name: saved\n")
    loaded = load_with_overlay(
        project,
        {
            "seeknal_project.yml": None,
            "seeknal_project.yaml": "name: unsaved\n",
            "profiles.yml": "connections: {exports: {type: local}}\n",
            ".env": "OVERLAY_GREETING=hello\n",
            "seeknal/common/rules.yml": "rules: [{id: limit, value: 5}]\n",
        },
    )
    assert loaded.settings.name == "unsaved"
    assert loaded.profile.connections == {"exports": {"type": "local"}}
    assert loaded.environ["OVERLAY_GREETING"] == "hello"
    assert loaded.common == {"rules.limit": "5"}


@pytest.mark.parametrize(
    ("content", "line"),
    [("kind: transform\r\nname: a\r\nname: b\r\n", 3), (b"kind: transform\nname: \xe9\n", 2)],
)
def test_diagnostics_point_into_the_unsaved_text(project, content, line):
    project.write_file("seeknal/a.yml", TRANSFORM.format("a", "SELECT 1"))
    with pytest.raises(ProjectError, match=f"seeknal/a.yml:{line}: error"):
        load_with_overlay(project, {"seeknal/a.yml": content})
    assert not read_project(project.root).warnings


def test_overlays_can_be_stacked(tmp_path):
    (tmp_path / "saved.sql").write_text("saved")
    lower = OverlayFiles(DiskFiles(tmp_path), {"a.sql": "\ufeffa\r\n", "saved.sql": None})
    upper = OverlayFiles(lower, {tmp_path / "b.sql": "b", "a.sql": None})
    assert lower.read_text(tmp_path / "a.sql") == "a\n"
    assert upper.glob(tmp_path, "*.sql") == [tmp_path / "b.sql"]
    assert not upper.exists(tmp_path / "saved.sql")
    with pytest.raises(ProjectError, match="No such file"):
        upper.read_text(tmp_path / "a.sql")
