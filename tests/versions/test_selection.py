"""`--select`, `--changed`, and the CI recipe in the docs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.flow_commands.flows import commit_all
from tests.test_docs import FILE, read_page
from tests.versions.pipelines import define_pipeline, define_total, deliver_orders, read_row_diff


def list_planned(project, *arguments):
    lines = project.invoke_cli("plan", *arguments).out.splitlines()
    return {line.split()[1].partition(".")[2] for line in lines if line.startswith("RUN")}


def test_every_selecting_command_takes_dagsters_syntax(project):
    define_pipeline(project).run()
    select = ("--select", "key:transform/log+ and not transform.log")
    assert list_planned(project, *select, "--select", "latest") == {"total", "latest"}
    assert project.run(*select).computed == {"transform.total"}
    assert project.run("--select", "log and total").computed == set()
    assert "latest" not in project.invoke_cli("lineage", "--ascii", *select).out
    project.invoke_cli("env", "create", "dev")
    assert list(read_row_diff(project, "dev", *select)) == ["transform.total"]
    project.invoke_cli("clean", *select, "--yes")
    assert (project.read_rows("total"), project.read_rows("log")) == (None, [(1, 10)])
    assert "Unexpected end of selection" in project.run("--select", "log or", code=2).err
    assert "Unexpected end of selection" in project.run("--select", "", code=2).err


def test_changed_selects_edits_and_their_descendants(project):
    define_pipeline(project).write_file(".gitignore", "target/\n")
    project.write_file("seeknal/common/rules.yml", "rules: [{id: big, value: amount > 1}]")
    project.add_sql_node("big", "FROM input_0 WHERE {{ rules.big }}", ["source.orders"])
    project.run()
    commit_all(project)
    project.add_sql_node(
        "latest", "FROM input_0", ["source.orders"], mode="merge", keys=["id"], owner="a"
    )
    assert project.run("--changed", "HEAD").out == "Nothing to run: no nodes.\n"
    project.write_file("seeknal/common/rules.yml", "rules: [{id: big, value: amount > 2}]")
    assert list_planned(project, "--changed", "HEAD") == {"big"}
    project.add_sql_node("log", "FROM input_0 WHERE id > 0", ["source.orders"], mode="append")
    assert list_planned(project, "--changed", "HEAD") == {"big", "log", "total"}
    assert list_planned(project, "--changed", "HEAD", "--select", "+log") == {"log"}
    deliver_orders(project, (2, 20))
    assert len(list_planned(project, "--changed", "HEAD")) == 5
    assert "There is no commit 'nope'" in project.run("--changed", "nope", code=2).err


@pytest.mark.slow
def test_the_ci_recipe_tries_reports_and_promotes_a_change(project):
    define_pipeline(project).run()
    scripts = {path: project.write_file(path, text) for path, text in FILE.findall(read_page("ci"))}
    commit_all(project)
    define_total(project, factor=3)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = os.environ | {"ENVIRONMENT": "pr-41", "BASE": "HEAD", "PATH": path}

    def run_script(name):
        command = ["sh", "-e", scripts[name]]
        return subprocess.check_output(command, cwd=project.root, env=environ, text=True)

    assert "1 computed" in run_script("ci/pull-request.sh")
    assert "| 30 |" in (project.root / "row-diff.md").read_text()
    assert project.read_rows("total") == [(10,)]
    assert "1 adopted, 3 up to date" in run_script("ci/merge.sh")
    assert project.read_rows("total") == [(30,)]
