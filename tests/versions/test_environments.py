"""`env create`, `list`, `delete` and `promote`, and `default_env`."""

import json
import sqlite3
from contextlib import closing

import dagster as dg
import duckdb
import pytest

from seeknal_dagster import load_definitions
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.orchestration.instance.opening import open_instance
from seeknal_dagster.services.run_history import open_asset_history
from seeknal_dagster.storage.warehouse import Warehouse
from tests.databases.nodes import build_postgres_target
from tests.receiver import run_receiver
from tests.versions.pipelines import (
    DAYS,
    define_pipeline,
    define_total,
    deliver_orders,
    get_latest_materialization,
    list_materialized_partitions,
    list_part_files,
    read_history,
)


def create_fork(project, name="dev", *arguments):
    project.invoke_cli("env", "create", name, *arguments)


def promote_fork(project, *arguments):
    """Return the ids of the adopted and of the computed nodes."""
    result = project.invoke_cli("env", "promote", "dev", *arguments)
    return result.get_nodes_with_status("ADOPTED"), result.computed


def list_environments(project):
    entries = json.loads(project.invoke_cli("env", "list", "--json").out)
    return {entry["name"]: entry["parent"] for entry in entries}


def test_a_fork_copies_nothing_and_computes_only_what_its_edit_affects(any_store):
    (project := define_pipeline(any_store)).run()
    parts = list_part_files(project)
    create_fork(project)
    assert project.run("--env", "dev").out == "Nothing to run: 4 up to date.\n"
    assert not list(project.root.glob("target/environments/**/*.parquet"))
    project.run("--env", "dev", "--full")
    assert list_part_files(project) == parts

    define_total(project, factor=2)
    assert project.run("--env", "dev").computed == {"transform.total"}
    assert [project.read_rows("total", env) for env in ("dev", None)] == [[(20,)], [(10,)]]
    assert promote_fork(project) == ({"transform.total"}, set())
    assert len(list_part_files(project)) == len(parts) + 1
    project.invoke_cli("env", "delete", "dev")
    assert project.read_rows("total") == [(20,)]
    assert project.run().computed == set()
    metadata = get_latest_materialization(project, "transform", "total").metadata
    assert metadata["adopted from"].value == "dev"


def test_a_fork_outlives_its_parents_versions_and_releases_them_when_deleted(any_store):
    project = any_store
    project.configure(retention={"versions": 1, "days": 0})
    project.add_sql_node("t", "SELECT {{ n }} AS n", params={"n": 0})
    project.run()
    create_fork(project)
    create_fork(project, "child", "--from", "dev")
    assert list_environments(project) == {"default": None, "child": "dev", "dev": "default"}
    project.run("--params", "n=1")
    project.invoke_cli("clean", "--nodes", "t", "--yes")
    project.invoke_cli("env", "delete", "dev")
    assert project.read_rows("t", "child") == [(0,)]
    project.invoke_cli("env", "delete", "child")
    assert (list_part_files(project), list_environments(project)) == ([], {"default": None})
    assert not list(project.root.glob(".seeknal-dagster/store/parquet/*/*/*"))
    assert project.read_rows("t", "dev") is None


def test_a_promotion_adopts_a_batch_that_was_added_to_the_same_rows(any_store):
    (project := define_pipeline(any_store)).run()
    create_fork(project)
    deliver_orders(project, (2, 20))
    project.run("--env", "dev")
    project.run("--env", "dev", "--full")
    assert project.read_rows("log") == [(1, 10)]
    adopted, computed = promote_fork(project)
    assert (len(adopted), computed) == (4, set())
    deliver_orders(project, (3, 30))
    project.run()
    assert project.read_rows("log") == project.read_rows("latest") == [(1, 10), (2, 20), (3, 30)]


def test_a_promotion_keeps_rows_that_the_target_accumulated_since(each_store):
    (project := define_pipeline(each_store)).run()
    create_fork(project)
    deliver_orders(project, (2, 20))
    project.run()
    deliver_orders(project, (3, 30))
    project.run("--env", "dev")
    assert promote_fork(project)[0] == {"source.orders"}
    assert project.read_rows("log") == project.read_rows("latest") == [(1, 10), (2, 20), (3, 30)]
    assert project.read_rows("total") == [(60,)]


def test_a_promotion_leaves_out_the_forks_own_earlier_batches(project):
    define_pipeline(project).run()
    create_fork(project)
    for row in ((99, 99), (2, 20)):
        deliver_orders(project, row)
        project.run("--env", "dev")
    promote_fork(project)
    assert project.read_rows("log") == project.read_rows("latest") == [(1, 10), (2, 20)]


def test_a_promotion_computes_what_the_fork_computed_differently(project):
    project.add_sql_node("param", "SELECT {{ n }} AS n", params={"n": 1})
    project.add_sql_node("impure", "SELECT random() AS n")
    project.add_sql_node("cached", "SELECT random() AS n", cache=True)
    project.add_sql_node("edited", "SELECT 1 AS n")
    project.run("--env", "dev", "--params", "n=2")
    project.add_sql_node("edited", "SELECT 2 AS n")
    assert promote_fork(project)[0] == {"transform.cached"}
    assert project.read_rows("cached") == project.read_rows("cached", "dev")
    assert project.read_rows("param") + project.read_rows("edited") == [(1,), (2,)]


def test_a_python_node_is_inherited_and_adopted(project):
    define_pipeline(project)
    project.add_python_node("double", "return ctx.ref('transform.total') * 2")
    project.run()
    create_fork(project)
    assert project.run("--env", "dev").computed == set()
    project.add_python_node("double", "return ctx.ref('transform.total') * 3")
    project.run("--env", "dev")
    assert promote_fork(project) == ({"transform.double"}, set())
    assert project.read_rows("double") == [(30,)]


def test_a_promotion_takes_exactly_the_partitions_that_the_fork_computed(each_store):
    project = each_store
    project.add_sql_node("days", "SELECT 1 AS n", partitions=DAYS)
    project.run("--partition", "2026-01-02")
    create_fork(project)
    project.add_sql_node("days", "SELECT 2 AS n", partitions=DAYS)
    for key in ("2026-01-01", "2026-01-04"):
        project.run("--env", "dev", "--partition", key)
    assert promote_fork(project) == ({"transform.days"}, set())
    assert project.read_rows("days") == project.read_rows("days", "dev") == [(2,), (1,), (2,)]
    assert list_materialized_partitions(project, "transform", "days") == [
        *("2026-01-01", "2026-01-02", "2026-01-04")
    ]


def test_a_promotion_leaves_the_old_partitions_of_other_nodes_alone(project):
    project.add_sql_node("snapshot", "FROM input_0", ["source.orders"], partitions=DAYS)
    project.add_sql_node("edited", "FROM input_0", ["transform.snapshot"], partitions=DAYS)
    project.add_sql_node("reader", "FROM input_0", ["transform.edited"], partitions=DAYS)
    for day in (1, 2):
        deliver_orders(project, (day, 10))
        project.run("--partition", f"2026-01-0{day}")
    create_fork(project)
    project.add_sql_node(
        "edited", "SELECT -id AS id FROM input_0", ["transform.snapshot"], partitions=DAYS
    )
    fork = load_project(project.root, "dev")
    with Engine(Warehouse(fork)) as engine:
        node = fork.graph.find_node("edited")
        engine.run_node(node, RunOptions(), node.partitions.get_partition("2026-01-01"))
    assert promote_fork(project) == ({"transform.edited"}, {"transform.reader"})
    assert project.read_rows("snapshot") == [(1, 10), (2, 10)]
    assert project.query_output("reader", "SELECT id FROM t") == [(-1,), (2,)]


def test_rows_of_the_forks_own_database_are_not_adopted(project):
    for suffix, value in (("", 1), ("-dev", 999)):
        settings = f"connections: {{db: {{type: sqlite, path: shop{suffix}.db}}}}"
        project.write_file(f"profiles{suffix}.yml", settings)
        with closing(sqlite3.connect(project.root / f"shop{suffix}.db")) as shop:
            shop.executescript(f"CREATE TABLE t AS SELECT {value} AS n")
    project.add_node(
        "source", "t", source="sqlite", table="t", params={"connection": "db"}, cache=True
    )
    project.run("--env", "dev")
    promote_fork(project)
    assert project.read_rows("t") == [(1,)]


def test_a_fork_reads_its_parents_file_in_the_built_in_connection(project):
    project.write_file("target/exports/in.csv", "a\n1\n")
    template = "-- @kind source\n-- @param path: file\n-- @output rows\nFROM read_csv({{ path }});"
    project.write_file("templates/read.sql", template)
    project.add_node("transform", "read", template="read", params={"path": "in.csv"})
    project.run()
    create_fork(project)
    assert project.run("--env", "dev").computed == set()
    project.run("--env", "dev", "--full")
    assert project.read_rows("read", "dev") == [(1,)]


@pytest.mark.parametrize("is_fork", [True, False])
def test_another_environment_does_not_wipe_a_shared_history(
    project, monkeypatch, tmp_path, is_fork
):
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").touch()
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    define_pipeline(project).run()
    if is_fork:
        create_fork(project)
    project.run("--env", "dev", "--full")
    project.invoke_cli("clean", "--env", "dev", "--nodes", "log", "--yes")
    assert get_latest_materialization(project, "transform", "log")
    with project.open_instance() as instance:
        assert instance.get_runs_count() == (1 if is_fork else 2)


def test_a_fork_delivers_nothing_to_its_parents_destinations_until_it_is_promoted(project):
    define_pipeline(project)
    project.write_file("profiles.yml", "connections: {mart: {type: sqlite, path: mart.db}}")
    project.add_node("exposure", "file", ["transform.total"], type="file", params={"path": "t.csv"})
    params = {"connection": "mart", "table": "totals", "mode": "append"}
    project.add_node("exposure", "mart", ["transform.total"], type="database", params=params)
    project.write_file(
        "templates/copy.sql",
        "-- @kind export\n-- @input rows\n-- @param path: destination\n"
        "COPY {{ rows }} TO {{ path }};",
    )
    project.add_node(
        "transform", "copy", ["transform.total"], template="copy", params={"path": "c.csv"}
    )

    def read_deliveries():
        with closing(sqlite3.connect(project.root / "mart.db")) as mart:
            totals = mart.execute("SELECT * FROM totals").fetchall()
        files = [(project.root / name).read_text() for name in ("t.csv", "target/exports/c.csv")]
        return files, totals, len(receiver.posts)

    with run_receiver() as receiver:
        project.add_node("exposure", "api", ["transform.total"], type="api", url=receiver.url)
        project.run()
        create_fork(project)
        assert project.run("--env", "dev").computed == set()
        define_total(project, factor=2)
        assert len(project.run("--env", "dev").computed) == 5
        assert read_deliveries() == (["total\n10\n"] * 2, [(10,)], 1)
        promote_fork(project)
        assert read_deliveries() == (["total\n20\n"] * 2, [(10,), (20,)], 2)


def test_a_fork_of_a_named_environment_spares_that_environments_destinations(project):
    define_pipeline(project)
    project.write_file("profiles.yml", "connections: {out: {type: local, root: default}}")
    for env in ("staging", "dev"):
        project.write_file(f"profiles-{env}.yml", "connections: {out: {type: local, root: stage}}")
    params = {"connection": "out", "path": "t.csv"}
    project.add_node("exposure", "file", ["transform.total"], type="file", params=params)
    project.run("--env", "staging")
    create_fork(project, "dev", "--from", "staging")
    define_total(project, factor=2)
    project.run("--env", "dev")
    assert (project.root / "stage/t.csv").read_text() == "total\n10\n"
    promote_fork(project, "--to", "staging")
    assert (project.root / "stage/t.csv").read_text() == "total\n20\n"
    assert not (project.root / "default").exists()


@pytest.mark.slow
def test_an_adopted_table_is_written_to_the_targets_own_database_table(each_store, postgres):
    project = each_store
    project.write_file("profiles.yml", json.dumps({"connections": {"db": postgres.settings}}))
    target = build_postgres_target("shop.latest", "upsert_by_key", unique_keys=["id"])
    deliver_orders(project, (1, 10))
    project.add_sql_node(
        "latest",
        "FROM input_0",
        ["source.orders"],
        mode="merge",
        keys=["id"],
        materializations=[target],
    )
    project.run()
    create_fork(project)
    assert project.run("--env", "dev").computed == set()
    deliver_orders(project, (2, 20))
    project.run("--env", "dev")
    assert sorted(postgres.read_rows("SELECT * FROM dev_shop.latest")) == [(1, 10), (2, 20)]
    assert postgres.read_rows("SELECT * FROM shop.latest") == [(1, 10)]
    assert promote_fork(project) == ({"source.orders", "transform.latest"}, set())
    assert sorted(postgres.read_rows("SELECT * FROM shop.latest")) == [(1, 10), (2, 20)]
    run_id = read_history(project, "latest")[0]["run_id"]
    output = project.invoke_cli("restore", "--before-run", run_id).out
    assert "Cannot be undone: the postgresql target shop.latest of transform.latest" in output


def test_inherited_tables_are_reported_to_the_forks_dagster_instance_once(project):
    project.add_sql_node("days", "SELECT 1", partitions=DAYS)
    define_pipeline(project).run("--partition", "2026-01-01")
    create_fork(project)
    fork = load_project(project.root, "dev")
    with open_asset_history(fork) as history, Warehouse(fork) as warehouse:
        for _ in range(2):
            history.report_unrecorded(warehouse, warehouse.project.graph)
    with open_instance(fork) as instance:
        for name in ("days", "log"):
            key = dg.AssetKey(["transform", name])
            assert len(instance.fetch_materializations(key, limit=5).records) == 1


def test_each_environment_has_its_own_views_in_the_duckdb_file(project):
    define_pipeline(project).configure(store="duckdb")
    project.run()
    create_fork(project)
    define_total(project, factor=2)
    project.run("--env", "dev")
    with duckdb.connect(project.root / ".seeknal-dagster/store/tables.duckdb") as database:
        query = "FROM transform_total, env_dev.transform_total, env_dev.transform_log"
        assert database.execute(query).fetchall() == [(10, 20, 1, 10)]


def test_the_default_environment_comes_from_the_variable_or_the_settings(project, monkeypatch):
    define_pipeline(project).configure(default_env="laptop")
    project.run()
    monkeypatch.setenv("SEEKNAL_DAGSTER_ENV", "other")
    definitions = load_definitions(project.root)
    assert (
        definitions.resolve_implicit_global_asset_job_def()
        .execute_in_process(instance=dg.DagsterInstance.ephemeral())
        .success
    )
    assert list(list_environments(project)) == ["default", "laptop", "other"]
    assert project.read_rows("total", "default") is None
    project.run("--env", "default")
    assert project.read_rows("total", "default") == [(10,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env", "create", "dev"], "The environment 'dev' exists"),
        (["env", "create", "default"], "The environment 'default' exists"),
        (["env", "create", "../x"], "cannot name an environment"),
        (["env", "create", "x", "--from", "dve"], "There is no environment 'dve'"),
        (["env", "delete", "default"], "cannot be deleted"),
        (["env", "delete", ".."], "cannot name an environment"),
        (["env", "delete", "x"], "There is no environment 'x'"),
        (["env", "promote", "x"], "There is no environment 'x'"),
        (["env", "promote", "dev", "--to", "dev"], "Both environments are 'dev'"),
        (["diff", "--rows"], "Both environments are 'default'"),
        (["diff", "--rows", "--env", "x"], "There is no environment 'x'"),
        (["diff", "--env", "dev"], "Add --rows"),
    ],
)
def test_invalid_environments_are_refused(project, arguments, message):
    create_fork(define_pipeline(project))
    assert message in project.invoke_cli(*arguments, code=2).err
    assert list(list_environments(project)) == ["default", "dev"]
