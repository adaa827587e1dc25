"""Writes query results to the connection `db`, through an exposure or the connector itself."""

import duckdb

from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.registry import load_database_class


def expose_query(project, query, mode="replace", table="t", code=0, **params):
    """Run an exposure of `query`, and return its error output."""
    project.add_sql_node("rows", query)
    params = {"connection": "db", "table": table, "mode": mode, **params}
    project.add_node("exposure", "out", ["transform.rows"], type="database", params=params)
    return project.run(code=code).err


def write_query(settings, root, query, mode="replace", table="t", **options):
    database = load_database_class(settings["type"])(settings, root, {}, lambda: None)
    with duckdb.connect() as session, database.open_connection():
        session.execute("SET TimeZone = 'UTC'")
        rows = Rows(session, query, lambda: root / "scratch.arrow")
        database.write_rows(WriteRequest(table=table, rows=rows, mode=mode, **options))
