"""A small pipeline for the tests of versions and environments, and readers of its state."""

import json

import duckdb
from dagster import AssetKey

DAYS = {"type": "daily", "start": "2026-01-01"}


def configure_s3_store(project, s3):
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    project.configure(store_url=s3.url("lake"), store_connection="lake")
    project.bucket = s3


def deliver_orders(project, *rows):
    project.add_csv_source("orders", "id,amount\n" + "".join(f"{a},{b}\n" for a, b in rows))


def define_total(project, factor=1):
    query = f"SELECT sum(amount)::INT * {factor} AS total FROM input_0"
    project.add_sql_node("total", query, ["transform.log"])


def define_pipeline(project):
    deliver_orders(project, (1, 10))
    project.add_sql_node("log", "FROM input_0", ["source.orders"], mode="append")
    project.add_sql_node("latest", "FROM input_0", ["source.orders"], mode="merge", keys=["id"])
    define_total(project)
    return project


def read_history(project, node, *arguments):
    return json.loads(project.invoke_cli("history", node, "--json", *arguments).out)


def read_row_diff(project, env, *arguments):
    output = project.invoke_cli("diff", "--rows", "--env", env, "--json", *arguments).out
    return {table["id"]: table for table in json.loads(output)["tables"]}


def list_part_files(project):
    """The stored parts: files, S3 objects or tables."""
    if "store_url" in project.settings:
        return [key for key in project.bucket.keys() if key.endswith(".parquet")]  # noqa: SIM118
    store = project.root / ".seeknal-dagster/store"
    if project.settings.get("store") != "duckdb":
        return sorted(map(str, store.rglob("*.parquet")))
    with duckdb.connect(store / "tables.duckdb", read_only=True) as database:
        query = "SELECT table_name FROM duckdb_tables() WHERE table_name NOT IN ('log', 'parts')"
        return sorted(name for (name,) in database.execute(query).fetchall())


def get_latest_materialization(project, *key):
    with project.open_instance() as instance:
        event = instance.get_latest_materialization_event(AssetKey(key))
    return event and event.asset_materialization


def list_materialized_partitions(project, *key):
    with project.open_instance() as instance:
        return sorted(instance.get_materialized_partitions(AssetKey(key)))
