"""Appending exports of `source.rows`, each with a way to read what it has delivered."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

import duckdb

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import CommitKey
from tests.templates.flows import write_profile

HEADER = """
    -- @kind export
    -- @input rows
    -- @param db: connection = db
    -- @param day: text = "first"
"""
INSERT = "INSERT INTO {{ db }}.kept SELECT n, label FROM {{ rows }}"
COPY = """
    -- @param path: destination(db) = parts
    COPY (SELECT n, label FROM {{ rows }}) TO {{ path }} (FORMAT %s, PARTITION_BY (label), APPEND)
"""
CREATE = "CREATE TABLE kept (n INT, label VARCHAR(9))"


class Destination:
    """`variant` is the form of the export and the type of its connection, as in `insert-duckdb`."""

    def __init__(self, project, variant, request=None):
        self.project = project
        self.export_form, self.type = variant.split("-")
        self.node_id = "exposure.out" if self.export_form == "exposure" else "transform.out"
        settings = {"type": self.type, "path": "mart.db"}
        if self.type in ("postgres", "mariadb"):
            self.server = request.getfixturevalue(self.type)
            settings = self.server.settings
        elif self.type == "iceberg":
            settings = {"type": "iceberg", "catalog_uri": "sqlite:///lake.db", "warehouse": "lake"}
        elif self.export_form == "copy":
            settings = {"type": "local", "root": "exports"}
        write_profile(project, db=settings)
        if self.export_form == "insert":
            self.execute_sql(CREATE)
        self.set_rows(1, 2)
        self.define_export()

    def set_rows(self, *numbers):
        self.project.add_csv_source(
            "rows", "n,label\n" + "".join(f"{n},a{n % 2}\n" for n in numbers)
        )

    def define_export(self, statement=None, **keys):
        if self.export_form == "exposure":
            table = "lake.shop.kept" if self.type == "iceberg" else "kept"
            params = {"connection": "db", "table": table, "mode": "append", "day": "first"}
            keys |= {"type": "database", "params": params}
            self.project.add_node("exposure", "out", ["source.rows"], **keys)
        else:
            statement = statement or (COPY % self.type if self.export_form == "copy" else INSERT)
            text = "\n".join(line.strip() for line in (HEADER + statement).splitlines())
            self.project.write_file("templates/out.sql", text)
            self.project.add_node("transform", "out", ["source.rows"], template="out", **keys)

    def execute_sql(self, statement):
        if self.type in ("postgres", "mariadb"):
            is_query = statement.startswith("SELECT")
            return (self.server.read_rows if is_query else self.server.execute)(statement)
        connect = duckdb.connect if self.type == "duckdb" else sqlite3.connect
        with closing(connect(self.project.root / "mart.db")) as database:
            rows = database.execute(statement).fetchall()
            database.commit()
            return rows

    def read_numbers(self):
        root = self.project.root
        if self.export_form == "copy":
            pattern = root / f"exports/parts/*/*.{self.type}"
            rows = duckdb.connect().sql(f"SELECT n FROM '{pattern}'").fetchall()
        elif self.type == "iceberg":
            from pyiceberg.catalog.sql import SqlCatalog

            with SqlCatalog("lake", uri=f"sqlite:///{root}/lake.db") as catalog:
                return sorted(catalog.load_table("shop.kept").scan().to_arrow()["n"].to_pylist())
        else:
            rows = self.execute_sql("SELECT n FROM kept")
        return sorted(n for (n,) in rows)


@contextmanager
def discard_commits(project):
    """Restore the store afterwards, as if the run was killed between its write and its commit."""
    store = project.root / ".seeknal-dagster" / "store"
    backup = project.root.parent / "store-backup"
    if store.exists():
        shutil.copytree(store, backup)
    yield
    shutil.rmtree(store)
    if backup.exists():
        backup.rename(store)


def fail_before_commit(project, node_id):
    """Run the project, and fail `node_id` between its write and its commit."""
    original_publish = CommitBuilder.publish_commit

    def publish_others(builder, *arguments, **options):
        if builder.commit_key == CommitKey(node_id):
            raise NodeError("The disk is full.")
        return original_publish(builder, *arguments, **options)

    with patch.object(CommitBuilder, "publish_commit", publish_others):
        assert project.run(code=1).get_nodes_with_status("FAILED") == {node_id}


def remove_receipts(destination):
    """Make the latest commit and the destination look as a release without receipts left them."""
    for path in (destination.project.root / ".seeknal-dagster").rglob("*.json"):
        record = json.loads(path.read_text())
        if isinstance(record, dict) and "latest_append" in record.get("state", {}):
            path.write_text(json.dumps(record | {"state": {}}))
    if destination.export_form == "copy":
        for index, path in enumerate(list(destination.project.root.glob("exports/parts/*/*"))):
            path.rename(path.with_stem(f"00000000-0000-4000-8000-{index:012}"))
    else:
        destination.execute_sql("DROP TABLE IF EXISTS seeknal_dagster_receipts")
