"""Builders and readers for the nodes and targets in the database tests."""


def add_database_source(project, name, server, table="", query=None, time=None, **options):
    params = {
        "connection": "db",
        **({"query": query} if query else {}),
        **options.pop("params", {}),
    }
    freshness = {"freshness": {"time_column": time}} if time else {}
    database_type = server.settings["type"]
    project.add_node(
        "source", name, source=database_type, table=table, params=params, **freshness, **options
    )


def build_postgres_target(table, mode="full", **options):
    return {"type": "postgresql", "connection": "db", "table": table, "mode": mode, **options}


def build_iceberg_target(name, mode="append", **options):
    return {"type": "iceberg", "table": f"atlas.shop.{name}", "mode": mode, **options}


def read_iceberg_rows(catalog, name):
    rows = catalog.load_table(name).scan().to_arrow().to_pylist()
    return sorted((tuple(row.values()) for row in rows), key=repr)


def read_first_row_as_text(project, output):
    """The first row, as each column's type and text."""
    (row, *_) = project.query_output(output, "SELECT COLUMNS(*)::VARCHAR FROM t")
    return dict(
        zip(types := project.read_types(output), zip(types.values(), row, strict=True), strict=True)
    )


def get_read_row_count(project, name):
    from dagster import AssetKey

    with project.open_instance() as instance:
        event = instance.get_latest_materialization_event(AssetKey(["source", name]))
    return event.asset_materialization.metadata["rows read"].value
