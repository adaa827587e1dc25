"""Extreme arguments, other locales and damaged files give a result or a message."""

import os
import subprocess

import pytest

from seeknal_dagster import SeeknalDagsterError, load_definitions
from tests.projects import COMMAND

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
EXTREME_DATES = ["9999-12-31", "0001-01-01", "9999-12-31T23:59:59-12:00", "0001-01-01T00:00+14:00"]


def run_command(project, *arguments, variables):
    environ = os.environ | variables
    command = [*COMMAND, *arguments]
    return subprocess.run(command, cwd=project.root, env=environ, capture_output=True, check=False)


def write_partitioned_node(project, partition_type):
    bounds = {"start": "2026-01-01", "end": "2026-03-01", "timezone": "America/New_York"}
    project.add_sql_node("t", "SELECT '{{ today }}'", partitions={"type": partition_type, **bounds})


def test_a_range_may_reach_past_every_partition(project):
    write_partitioned_node(project, "daily")
    output = project.invoke_cli("plan", "--start", "0001-01-01", "--end", "9999-12-31").out
    assert "(2026-01-01 to 2026-02-28)" in output


@pytest.mark.parametrize("partition_type", ["hourly", "weekly", "monthly"])
@pytest.mark.parametrize("date", EXTREME_DATES)
def test_an_extreme_date_raises_in_no_flag(project, partition_type, date):
    write_partitioned_node(project, partition_type)
    flags = ("--date", "--start", "--end", "--start-date", "--end-date", "--partition")
    commands = [("plan", flag) for flag in flags]
    commands += [("clean", "--nodes", "t", "--before"), ("inspect", "t", "--partition")]
    commands += [("compile", "t", "--date"), ("compile", "t", "--partition")]
    for command in commands:
        result = project.invoke_cli(*command, date, code=None)
        assert result.code == 0 or "error" in result.err.lower(), command


@pytest.mark.parametrize("name", ["", " "])
def test_an_empty_environment_name_is_an_error(project, name):
    project.add_sql_node("t", "SELECT 1")
    for command in (("run", "--env", name), ("plan", name), ("repl", "-e", "1", "--env", name)):
        assert "environment" in project.invoke_cli(*command, code=2).err
    with pytest.raises(SeeknalDagsterError, match="environment"):
        load_definitions(project.root, env=name)
    with pytest.raises(SeeknalDagsterError, match="profile"):
        load_definitions(project.root, profile=name)
    assert project.read_rows("t") is None


@pytest.mark.parametrize(
    ("pattern", "content", "command", "message"),
    [
        ("index.db", "damaged" * 1000, ("run", "--full"), "history"),
        ("index.db", "", ("run", "--full"), "history"),
        ("dagster.yaml", "[1]", ("run", "--full"), "dagster.yaml"),
        ("*.parquet", "damaged", ("inspect", "t"), "damaged"),
    ],
    ids=["event-index", "empty-event-index", "instance-settings", "table"],
)
def test_a_damaged_file_is_explained(project, pattern, content, command, message):
    project.add_sql_node("t", "SELECT 1")
    project.run()
    for path in (project.root / ".seeknal-dagster").rglob(pattern):
        path.write_text(content)
    result = project.invoke_cli(*command, code=None)
    assert result.code
    assert message in result.err


def test_deeply_nested_params_are_an_error(project):
    project.add_sql_node("t", "SELECT 1")
    assert "--params" in project.invoke_cli("plan", "--params", "a=" + "[" * 50_000, code=2).err


@pytest.mark.slow
def test_commands_work_in_an_ascii_locale(project):
    project.add_csv_source("Zoë", "name\nZoë\n")
    project.add_sql_node(
        "t", "FROM input_0 WHERE name = '{{ name }}'", ["source.Zoë"], params={"name": "x"}
    )
    queried = run_command(project, "repl", "-fcsv", "-eSELECT chr(235) a", variables=ASCII_LOCALE)
    assert queried.stdout == "a\në\n".encode(), queried.stderr
    completed = run_command(project, "run", "--params", "name=Zoë", variables=ASCII_LOCALE)
    assert completed.returncode == 0, completed.stderr
    query = ("repl", "-f", "csv", "-e", "FROM transform_t WHERE name = 'Zoë'")
    for variables in (ASCII_LOCALE, {"PYTHONIOENCODING": "ascii"}):
        assert run_command(project, *query, variables=variables).stdout == "name\nZoë\n".encode()
    table = run_command(project, "inspect", "t", variables={"PYTHONIOENCODING": "latin-1"})
    assert b"Zo\xeb" in table.stdout


def test_an_argument_that_is_not_utf8_is_an_error(project):
    project.add_sql_node("t", "SELECT '{{ run_id }}'")
    assert "UTF-8" in project.invoke_cli("repl", "-e", "SELECT '\udceb'", code=1).err
    assert "UTF-8" in project.run("--run-id", "\udceb", code=2).err
