import json
import sqlite3
from contextlib import closing

import pytest

from tests.receiver import run_receiver


def add_exposure(project, name, exposure_type, **params):
    project.add_node("exposure", name, ["transform.rows"], type=exposure_type, params=params)


def test_post_bodies_contain_the_rows(project, monkeypatch):
    project.add_sql_node("rows", "SELECT range AS n, DATE '2026-01-02' AS day FROM range(3)")
    with run_receiver() as server:
        monkeypatch.setenv("HOOK", server.url)
        keys = {"headers": {"X-Team": "data"}, "auth": ["etl", "sesame"], "batch_size": 2}
        add_exposure(project, "api", "api", url="${HOOK}/api", **keys)
        add_exposure(
            project, "hook", "notification", url="${HOOK}/hook", payload={"on": "{{ date }}"}
        )
        slack = {"channel": "slack", "message": "<!here> {{ who }}", "who": "me"}
        add_exposure(project, "slack", "notification", url="${HOOK}/slack", **slack)
        flags = ("--date", "2026-03-01", "--params", "who=<!channel>")
        project.run(*flags)
        project.run(*flags)
    first, second, hook, slack = sorted(server.posts, key=lambda post: post["path"])
    rows = [{"n": n, "day": "2026-01-02"} for n in range(3)]
    assert first["body"] == {"source": "exposure.api", "rows": 3, "offset": 0, "data": rows[:2]}
    assert second["body"]["data"] == rows[2:]
    assert first["headers"]["X-Team"] == "data"
    assert first["headers"]["Authorization"] == "Basic ZXRsOnNlc2FtZQ=="
    assert hook["body"] == {"source": "exposure.hook", "rows": 3, "data": rows, "on": "2026-03-01"}
    assert slack["body"] == {"text": "<!here> &lt;!channel&gt;"}


def test_a_rejected_post_fails_its_node_and_masks_its_url(project):
    project.add_sql_node("rows", "SELECT 1 AS n WHERE false")
    with run_receiver(status=500) as server:
        add_exposure(project, "api", "api", url=f"{server.url}/s3cr3t-path")
        failed = project.run(code=1)
        server.status = 200
        assert project.run().computed == {"exposure.api"}
    assert "answered 500" in failed.err
    assert "s3cr3t" not in failed.out + failed.err
    assert server.posts[-1]["body"]["data"] == []


def test_a_post_has_exact_values_and_run_time_params_expand_no_variables(project, monkeypatch):
    project.write_file("profiles.yml", "connections: {db: {type: mysql, password: admin}}")
    project.add_sql_node(
        "rows",
        """SELECT 'admin' AS role, ['nan'::DOUBLE] AS ratios, 'ab'::BLOB AS raw,
        MAP {DATE '2026-01-02': 1.50} AS prices, TIMESTAMPTZ '2026-01-02 03:00+01' AS moment,
        INTERVAL 1 MONTH AS span, 'infinity'::DATE AS until""",
    )
    with run_receiver() as server:
        monkeypatch.setenv("HOOK", server.url)
        headers = {"X-Day": "{{ date }}", "X-Hook": "${HOOK}"}
        add_exposure(project, "api", "api", url="${HOOK}/a/{{ who }}", who="me", headers=headers)
        add_exposure(project, "note", "notification", url="${HOOK}/b", payload={"token": "t0ken"})
        project.run("--params", "who=$HOOK")
        project.run("--nodes", "note", "--params", f"url={server.url}/c/$HOOK")
    api, note, moved = sorted(server.posts, key=lambda post: post["path"])
    assert (api["path"], moved["path"]) == ("/a/$HOOK", "/c/$HOOK")
    assert api["headers"]["X-Hook"] == server.url
    row = {"role": "admin", "ratios": [None], "raw": "YWI=", "prices": {"2026-01-02": "1.50"}}
    row |= {"span": "1 month", "until": "infinity"}
    assert api["body"]["data"] == [row | {"moment": "2026-01-02 02:00:00+00:00"}]
    assert (note["body"]["token"], note["body"]["data"][0]["role"]) == ("t0ken", "********")


@pytest.fixture
def read_stored(project):
    connections = {name: {"type": "sqlite", "path": f"{name}.db"} for name in ("mart", "other")}
    project.write_file("profiles.yml", json.dumps({"connections": connections}))
    project.add_sql_node("rows", "SELECT {{ n }} AS n", params={"n": 1})

    def read_numbers(table="totals", connection="mart"):
        with closing(sqlite3.connect(project.root / f"{connection}.db")) as database:
            return [n for (n,) in database.execute(f"SELECT n FROM {table}")]

    return read_numbers


def test_a_database_gets_the_same_rows_once(project, read_stored):
    def run_exposure(*flags, **params):
        defaults = {"connection": "mart", "table": "totals", "mode": "append"}
        add_exposure(project, "mart", "database", **defaults | params)
        project.run(*flags)

    run_exposure()
    run_exposure("--full", connect_timeout=5)
    assert read_stored() == [1]
    run_exposure("--params", "n=2")
    assert read_stored() == [1, 2]
    run_exposure("--params", "n=2", table='main."second"')
    run_exposure("--params", "n=2", "--params", "connection=other", table="second")
    assert read_stored("second") == read_stored("second", "other") == [2]
    run_exposure()
    run_exposure("--params", "n=3", mode="replace")
    assert read_stored() == [3]
    run_exposure()
    assert read_stored() == [3, 1]


def test_an_invalid_mode_replaces_nothing(project, read_stored):
    destination = {"connection": "mart", "table": "totals"}
    add_exposure(project, "mart", "database", **destination, mode="append")
    project.run()
    assert "Did you mean 'append'?" in project.run("--params", "mode=apend", code=1).err
    assert "needs keys" in project.run("--params", "mode=upsert", code=1).err
    project.run("--params", "mode=Append", "--params", "n=2")
    invalid_params = {"mode": "incremental", "mdoe": "append", "if_exists": "append", "keys": "n"}
    for key, value in invalid_params.items():
        add_exposure(project, "mart", "database", **destination, **{key: value})
        assert "mode" in project.run(code=2).err
    for mode in ("append", "incremental"):
        keys = {"type": "database", "params": destination, "mode": mode}
        project.add_node("exposure", "mart", ["transform.rows"], **keys)
        assert "Move it under `params:`" in project.run(code=2).err
    assert read_stored() == [1, 2]


def test_an_unsupported_exposure_fails_only_its_own_node(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    add_exposure(project, "mail", "notification", channel="email")
    add_exposure(project, "view", "starrocks_materialized_view", mv_name="v")
    add_exposure(project, "report", "report")
    result = project.run(code=1)
    assert result.get_nodes_with_status("FAILED") == {"exposure.mail", "exposure.view"}
    assert result.computed == {"transform.rows", "exposure.report"}
    assert "'starrocks_materialized_view' is not supported" in result.err
