"""The docs' examples run as written. A code block that starts with a path is a complete file."""

import re
import shlex
import sqlite3
from contextlib import closing
from datetime import date

import click
import pytest

from seeknal_dagster.cli.main import cli
from seeknal_dagster.formats.loader import read_project
from tests.production.example_project import copy_example_project
from tests.projects import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
FILE = re.compile(r"^```\w+\n(?:#|--) ([\w/.-]+\.\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_page(name):
    return (REPOSITORY / "docs" / f"{name}.md").read_text()


def write_examples(project, name):
    """Most pages read `source.orders`, and leave its definition to others."""
    project.write_file("data/orders.csv", "id,amount,status\n1,120,paid\n2,80,new\n")
    for path, text in FILE.findall(read_page(name)):
        project.write_file(path, text)
    if "source.orders" not in read_project(project.root).graph.nodes:
        project.add_node("source", "orders", source="csv", table="data/orders.csv", tags=["daily"])


# The examples of deployment run with the cluster's test.
@pytest.mark.parametrize(
    ("name", "output", "expected"),
    [
        ("projects", "transform.paid", [(1, "paid", 120)]),
        ("python-nodes", "transform.ranked", [(1, 120), (2, 80)]),
        ("partitions", "transform.latest_orders", 2),
        (
            "time",
            "transform.balance",
            [(date(2026, 1, 1 + n), total) for n, total in enumerate([120, 200, 200, 150])],
        ),
        ("sources", "source.orders", [(1, 120), (2, None)]),
        ("code-nodes", "code.big_orders", [(1, 120, "paid")]),
        ("script-nodes", "script.tagged", [(1, True), (2, False)]),
        ("templates", "transform.paid:summary", [(1, 120)]),
        ("checks", "source.orders", 2),
        ("features", "transform.training", 1),
    ],
)
def test_examples_run(project, name, output, expected):
    write_examples(project, name)
    project.run()
    rows = project.read_rows(output)
    assert (len(rows) if isinstance(expected, int) else rows) == expected


def test_the_exposure_examples_deliver_their_rows(project):
    write_examples(project, "exposures")
    project.run()
    exported = (project.root / "exports/orders.csv").read_text()
    assert exported == "id,amount,status\n1,120,paid\n2,80,new\n"
    with closing(sqlite3.connect(project.root / "exports/mart.db")) as mart:
        rows = mart.execute("SELECT * FROM orders").fetchall()
    assert rows == [(1, 120, "paid"), (2, 80, "new")]


@pytest.mark.parametrize("name", ["automation", "databases"])
def test_examples_that_name_servers_are_valid(project, name):
    write_examples(project, name)
    assert project.invoke_cli("validate").err == ""


def test_the_readmes_nodes_run(project):
    write_examples(project, "running")
    blocks = dict(re.findall(r"^```(yaml|python)\n(.*?)^```", PAGES[0].read_text(), re.M | re.S))
    project.write_file("seeknal/paid.yml", blocks["yaml"])
    project.write_file("seeknal/largest.py", blocks["python"])
    project.run()
    assert project.read_rows("largest") == [(1, 120, "paid")]


def test_the_lineage_tree_is_the_examples(tmp_path):
    result = copy_example_project(tmp_path / "example").invoke_cli(
        "lineage", "trips", "-c", "minutes", "--ascii"
    )
    assert f"```text\n{result.out}```" in read_page("lineage")


def test_the_authoring_session(project, monkeypatch):
    (project.root / "seeknal_project.yml").unlink()
    for line in re.findall(r"^\$ seeknal-dagster (.*)", read_page("authoring"), re.MULTILINE):
        monkeypatch.chdir(project.root)
        command, _, directory = line.partition(" && cd ")
        project.invoke_cli(*shlex.split(command))
        project.root /= directory
    assert project.run().computed == {"transform.ranked"}


def test_the_environments_session(project):
    write_examples(project, "projects")
    project.run()
    commands = re.findall(r"^\$ seeknal-dagster (.*)", read_page("environments"), re.MULTILINE)
    outputs = [project.invoke_cli(*shlex.split(command)).out for command in commands]
    assert outputs[-1] == "Deleted trial.\n"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_and_commands_exist(path):
    text = path.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:|/)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

    context = click.Context(cli)
    for call in re.findall(
        r"(?:^|\$ |&& |`)seeknal-dagster (?:-C \S+ )?([a-z][^`\n#&|]*)", text, re.M
    ):
        words, command = call.split(), cli
        while isinstance(command, click.Group) and words:
            command = command.get_command(context, words.pop(0))
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= flags, call


def test_the_architecture_page_names_existing_paths():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", read_page("architecture"))
    assert len(paths) > 50
    roots = (REPOSITORY, REPOSITORY / "seeknal_dagster")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
