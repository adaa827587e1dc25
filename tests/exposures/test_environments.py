"""A run under --env writes nowhere that a run without it does."""

import json
import sqlite3
from contextlib import closing

import duckdb
import pytest

from tests.receiver import run_receiver

COPY = """
    -- @kind export
    -- @input rows
    -- @param connection: connection
    -- @param target: destination(connection)
    COPY {{ rows }} TO {{ target }};
"""
INSERT = """
    -- @kind export
    -- @input rows
    -- @param connection: connection
    INSERT INTO {{ connection }}.inserted (n) SELECT n FROM {{ rows }};
"""


def write_profile(project, name, url, directory):
    connections = {
        "files": {"type": "local", "root": directory},
        "mart": {"type": "sqlite", "path": f"{directory}/mart.db"},
        "duck": {"type": "duckdb", "path": f"{directory}/duck.db"},
        "hook": {"type": "http", "url": url, "headers": {"X-Profile": name}},
    }
    project.write_file(name, json.dumps({"connections": connections}))
    (project.root / directory).mkdir(exist_ok=True)
    with duckdb.connect(project.root / directory / "duck.db") as duck:
        duck.execute("CREATE TABLE IF NOT EXISTS inserted (n INT)")


def read_delivered_values(directory):
    with closing(sqlite3.connect(directory / "mart.db")) as mart:
        rows = mart.execute("SELECT n FROM totals UNION ALL SELECT n FROM inserted").fetchall()
    with duckdb.connect(directory / "duck.db") as duck:
        rows += duck.execute("FROM inserted").fetchall()
    texts = [(directory / name).read_text() for name in ("exposed.csv", "copied.csv")]
    return [n for (n,) in rows] + [int(text.split()[1]) for text in texts]


@pytest.fixture
def server(project):
    """Every kind of delivery, already made once without an environment."""
    project.add_sql_node("rows", "SELECT {{ n }} AS n", params={"n": 1})
    exposures = {
        "plain": ("file", {"path": "plain.csv"}),
        "file": ("file", {"path": "exposed.csv", "connection": "files"}),
        "table": ("database", {"table": "totals", "connection": "mart"}),
        "api": ("api", {"connection": "hook"}),
        "slack": ("notification", {"connection": "hook", "channel": "slack"}),
    }
    for name, (exposure_type, params) in exposures.items():
        project.add_node("exposure", name, ["transform.rows"], type=exposure_type, params=params)
    project.write_file("templates/copy.sql", COPY)
    project.write_file("templates/insert.sql", INSERT)
    rows = [{"ref": "transform.rows", "alias": "rows"}]
    params = {"connection": "files", "target": "copied.csv"}
    project.add_node("transform", "copy", rows, template="copy", params=params)
    for connection_name in ("mart", "duck"):
        project.add_node(
            "transform",
            connection_name,
            rows,
            template="insert",
            params={"connection": connection_name},
        )
    with run_receiver() as server:
        write_profile(project, "profiles.yml", server.url, "live")
        project.run()
        yield server


def test_a_shared_destination_is_redirected(project, server):
    trial = project.run("--env", "trial", "--params", "n=2")
    assert trial.err.count("The destination is shared") == 8
    # A separate profile changes nothing if its connections have the same addresses.
    write_profile(project, "profiles-copied.yml", server.url, "./live")
    project.run("--env", "copied", "--params", "n=3")

    assert read_delivered_values(project.root / "live") == [1] * 5
    assert (project.root / "plain.csv").read_text() == "n\n1\n"
    assert len(server.posts) == 2
    redirect_directory = project.root / "target/environments/trial/held"
    for name in ("exposure.plain/plain.csv", "transform.copy/copied.csv"):
        assert (redirect_directory / name).read_text() == "n\n2\n"
    assert json.loads((redirect_directory / "exposure.api/post_0.json").read_text())["data"] == [
        {"n": 2}
    ]
    assert duckdb.sql(f"FROM '{redirect_directory}/*/rows.parquet'").fetchall() == [(2,), (2,)]
    with duckdb.connect(redirect_directory / "transform.duck/duck.db") as duck:
        assert duck.execute("FROM inserted").fetchall() == [(1,), (2,)]
    rerun = project.run("--env", "trial", "--params", "n=2")
    assert not rerun.computed


def test_an_environment_delivers_through_its_own_connections(project, server):
    write_profile(project, "profiles-trial.yml", f"{server.url}/trial", "tried")
    project.run("--env", "trial", "--params", "n=2")
    assert read_delivered_values(project.root / "live") == [1] * 5
    assert read_delivered_values(project.root / "tried") == [2] * 5
    sent = [(post["path"], post["headers"]["X-Profile"]) for post in server.posts[2:]]
    assert sent == [("/trial", "profiles-trial.yml")] * 2


@pytest.mark.slow
def test_another_login_or_default_schema_is_not_another_table(project, postgres, s3):
    def write_connections(name, **overrides):
        connections = {"db": postgres.settings | overrides, "bucket": s3.settings}
        catalog = {"catalog_uri": "sqlite:///catalog.db", "warehouse": f"lake of {name}"}
        connections["lake"] = {"type": "iceberg", **catalog}
        project.write_file(name, json.dumps({"connections": connections}))

    write_connections("profiles.yml", password="${UNSET_ON_THIS_MACHINE}")
    write_connections("profiles-trial.yml", schema="trial")
    project.add_sql_node("rows", "SELECT 1 AS n")
    for name, table in {"named": "public.named", "bare": "bare"}.items():
        params = {"connection": "db", "table": table}
        project.add_node("exposure", name, ["transform.rows"], type="database", params=params)
    params = {"connection": "bucket", "path": s3.url("a.csv")}
    project.add_node("exposure", "object", ["transform.rows"], type="file", params=params)
    params = {"connection": "lake", "table": "atlas.shop.t"}
    project.add_node("exposure", "lake", ["transform.rows"], type="database", params=params)
    project.run("--env", "trial")
    assert not (project.root / "catalog.db").exists()
    tables = "SELECT schemaname::text, tablename::text FROM pg_tables WHERE tablename !~ '_'"
    assert (postgres.read_rows(tables), s3.keys()) == ([("trial", "bare")], [])


def test_an_equivalent_directory_path_is_redirected(project, server):
    (project.root / "alias").symlink_to("live")
    for name, directory in {"linked": "alias", "absolute": str(project.root / "live")}.items():
        write_profile(project, f"profiles-{name}.yml", server.url, directory)
        project.run("--env", name, "--params", "n=2")
        assert read_delivered_values(project.root / "live") == [1] * 5
