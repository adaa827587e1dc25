import json
import re

import pytest

from tests.flow_commands.flows import (
    add_flow,
    commit_all,
    read_json,
    replace_text,
    run_git,
    write_json,
)
from tests.projects import ProjectBuilder


@pytest.fixture
def repository(tmp_path):
    """A project in a subdirectory, on the branch `theirs`, just created from `main`."""
    project = add_flow(ProjectBuilder(tmp_path / "my repository" / "the project"))
    run_git(project, "init", "-b", "main", "..")
    project.invoke_cli("flow", "add", "spare", "--template", "total", "--input", "orders")
    project.invoke_cli("flow", "group", "spare", "--as", "part")
    write_json(project, "documentation.json", {})
    for _ in range(2):
        project.invoke_cli("flow", "install-merge-driver")
    commit_all(project)
    run_git(project, "switch", "-c", "theirs")
    return project


def commit_and_switch_to_main(project):
    commit_all(project)
    run_git(project, "switch", "main")


@pytest.mark.parametrize("subcommand", ["merge", "rebase"])
def test_additions_on_both_sides_are_combined(repository, subcommand):
    def add_nodes(name):
        repository.write_file(f"templates/{name}.sql", "-- @input a\n-- @output b\nFROM {{ a }}")
        repository.invoke_cli("flow", "add", name, "--template", name, "--input", "big")
        repository.invoke_cli(
            "flow", "add", name, "--template", name, "--input", "spare", "--in", "part"
        )
        write_json(repository, "documentation.json", {"nodes": {name: "New."}})

    add_nodes("left")
    commit_and_switch_to_main(repository)
    add_nodes("right")
    commit_all(repository)

    run_git(repository, subcommand, "theirs")

    assert "valid: 8 nodes" in repository.invoke_cli("validate").out
    assert read_json(repository, "documentation.json") == {
        "nodes": {"left": "New.", "right": "New."}
    }
    assert len((repository.root / ".gitattributes").read_text().splitlines()) == 3


def test_only_the_conflict_is_marked_and_both_sides_are_valid(repository):
    replace_text(repository, "flow.json", '"minimum": 10', '"minimum": 1')
    repository.invoke_cli("flow", "add", "extra", "--template", "total", "--input", "big")
    commit_and_switch_to_main(repository)
    replace_text(repository, "flow.json", '"minimum": 10', '"minimum": 2')
    commit_all(repository)
    run_git(repository, "config", "merge.conflictStyle", "zdiff3")

    assert "nodes > big > params > minimum" in run_git(repository, "merge", "theirs", code=1)

    text = (repository.root / "flow.json").read_text()
    markers = re.compile(r"<{7} ours\n(.*\n)={7}\n(.*\n)>{7} theirs\n")
    for side, minimum in ((r"\1", 2), (r"\2", 1)):
        nodes = json.loads(markers.sub(side, text))["nodes"]
        assert (nodes[1]["params"], nodes[-1]["id"]) == ({"minimum": minimum}, "extra")


@pytest.mark.parametrize("subcommand", ["merge", "cherry-pick"])
def test_edits_that_form_a_cycle_together_stop_the_merge(repository, subcommand):
    repository.invoke_cli("flow", "connect", "summed", "part")
    commit_and_switch_to_main(repository)
    repository.invoke_cli("flow", "connect", "part", "big")
    commit_all(repository)
    assert "cycle" in run_git(repository, subcommand, "theirs", code=1)
    assert "UU" in run_git(repository, "status", "--short")


def test_an_edge_to_a_node_that_the_other_side_removed_stops_the_merge(repository):
    repository.invoke_cli("flow", "add", "extra", "--template", "total", "--input", "summed")
    commit_and_switch_to_main(repository)
    data = read_json(repository)
    del data["nodes"][2], data["edges"][1]
    write_json(repository, "flow.json", data)
    commit_all(repository)
    assert "no node 'summed'" in run_git(repository, "merge", "theirs", code=1)


def test_the_result_is_checked_against_the_other_sides_templates(repository, tmp_path):
    replace_text(repository, "templates/at_least.sql", "@output kept", "@output large")
    replace_text(repository, "flow.json", '"kept"', '"large"')
    commit_and_switch_to_main(repository)
    repository.invoke_cli("flow", "add", "extra", "--template", "total", "--input", "big")
    commit_all(repository)
    run_git(repository, "worktree", "add", "--detach", str(tmp_path / "linked"))
    for worktree in (repository.root, tmp_path / "linked"):
        assert "no output 'kept'" in run_git(repository, "-C", worktree, "merge", "theirs", code=1)


def test_a_side_that_is_not_json_loses_no_edit(repository):
    replace_text(repository, "flow.json", '"edges": [', '"edges": [,')
    commit_and_switch_to_main(repository)
    replace_text(repository, "flow.json", '"minimum": 10', '"minimum": 2')
    commit_all(repository)
    assert "line by line" in run_git(repository, "merge", "theirs", code=1)
    text = (repository.root / "flow.json").read_text()
    assert '"edges": [,' in text and '"minimum": 2' in text
