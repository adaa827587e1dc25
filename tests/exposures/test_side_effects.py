"""A delivery never overwrites a source, and never leaves a destination out of date."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

READ = """
    -- @kind source
    -- @param connection: connection
    -- @param path: file(connection)
    -- @output rows
    SELECT * FROM read_csv({{ path }});
"""
KILL_AFTER_WRITE = """
import runpy, signal
from seeknal_dagster.engine.sources import databases

write_rows = databases.write_rows
databases.write_rows = lambda *args: (write_rows(*args), signal.raise_signal(signal.SIGKILL))
runpy.run_module("seeknal_dagster", run_name="__main__")
"""


@pytest.mark.parametrize("source_form", ["file", "glob", "template"])
def test_an_exposure_does_not_replace_the_file_that_feeds_it(project, source_form):
    project.write_file("data/raw.csv", "n\n1\n2\n")
    if source_form == "template":
        connections = {"files": {"type": "local", "root": "data"}}
        project.write_file("profiles.yml", json.dumps({"connections": connections}))
        project.write_file("templates/read.sql", READ)
        project.add_node(
            "transform", "raw", template="read", params={"connection": "files", "path": "raw.csv"}
        )
    else:
        table = "data/*.csv" if source_form == "glob" else "data/raw.csv"
        project.add_node("source", "raw", source="csv", table=table)
    raw = "transform.raw" if source_form == "template" else "source.raw"
    project.add_sql_node("some", f"SELECT * FROM ref('{raw}') WHERE n > 1", [raw])
    project.add_node(
        "exposure", "out", ["transform.some"], type="file", params={"path": "data/raw.csv"}
    )

    assert f"raw.csv, which {raw} reads" in project.run(code=1).err
    assert (project.root / "data/raw.csv").read_text() == "n\n1\n2\n"


def test_undoing_an_edit_reverts_the_delivery_of_a_killed_run(project):
    def read_delivered_rows():
        with closing(sqlite3.connect(project.root / "mart.db")) as mart:
            return mart.execute("SELECT n FROM totals").fetchall()

    project.write_file("profiles.yml", "connections: {mart: {type: sqlite, path: mart.db}}")
    project.add_sql_node("rows", "SELECT 1 AS n")
    params = {"table": "totals", "connection": "mart"}
    project.add_node("exposure", "out", ["transform.rows"], type="database", params=params)
    project.run()

    project.add_sql_node("rows", "SELECT 2 AS n")
    killed = subprocess.run(
        [sys.executable, "-c", KILL_AFTER_WRITE, "run"], cwd=project.root, check=False
    )
    assert killed.returncode == -signal.SIGKILL
    assert read_delivered_rows() == [(2,)]

    project.add_sql_node("rows", "SELECT 1 AS n")
    project.run()
    assert read_delivered_rows() == [(1,)]
    assert not project.run().computed
