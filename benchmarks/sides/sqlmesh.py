"""SQLMesh: a model for each SQL node and source, in one DuckDB file."""

from datetime import timedelta
from pathlib import Path

import duckdb
import yaml

from benchmarks.environments import create_peer_environment, pin_versions
from benchmarks.measure import BenchmarkError, Command
from benchmarks.pipeline import DailyPartitions, Node, Pipeline, Source, Sql
from benchmarks.sides.project import Project, write_files

SIDE = "sqlmesh"
PLAN_FLAGS = ("--auto-apply", "--no-prompts", "--skip-tests", "--skip-linter", "--no-diff")
_DATABASE = "tables/bench.duckdb"


def write_sqlmesh_project(pipeline: Pipeline, root: Path) -> Project:
    connection_settings = {"type": "duckdb", "database": _DATABASE, "register_comments": False}
    settings = {
        "gateways": {"local": {"connection": connection_settings}},
        "default_gateway": "local",
        "model_defaults": {"dialect": "duckdb"},
        "disable_anonymized_analytics": True,
    }
    write_files(root, {"config.yaml": yaml.safe_dump(settings)})
    for node in pipeline.nodes:
        write_model(node, root, pipeline.partitions)
    # SQLMesh requires pandas<3, and raises TypeError with the compiled parser, `sqlglot[c]`.
    environment = create_peer_environment(SIDE, "sqlmesh", *pin_versions("duckdb"))
    environ = {
        "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
        "SQLMESH_HOME": str(root / "settings"),  # excludes the user's ~/.sqlmesh
    }

    def read_table(connection: duckdb.DuckDBPyConnection, name: str) -> duckdb.DuckDBPyRelation:
        # Production's views refer to the catalog by the stem of the file name.
        path = str(root / _DATABASE).replace("'", "''")
        connection.execute(f"ATTACH IF NOT EXISTS '{path}' AS bench (READ_ONLY)")
        return connection.table(f"bench.models.{name}")

    plan = Command([environment.get_program_path("sqlmesh"), "plan", *PLAN_FLAGS], root, environ)
    return Project(SIDE, pipeline, plan, (root / _DATABASE).parent, read_table)


def write_model(node: Node, root: Path, partitions: DailyPartitions | None = None) -> None:
    if isinstance(node, Source):
        # Explicit types let SQLMesh infer the schema of every descendant.
        with duckdb.connect() as connection:
            schema = connection.execute("DESCRIBE FROM query_table(?)", [str(root / node.path)])
            columns = [f"{name}::{kind} AS {name}" for name, kind, *_ in schema.fetchall()]
        query = f"SELECT {', '.join(columns)} FROM read_{node.format}('{node.path}')"
    elif isinstance(node, Sql):
        query = node.render_sql(lambda name: _render_reference(name, partitions))
    else:
        raise BenchmarkError(f"{SIDE}: node {node.name} is neither a source nor SQL")
    header = f"MODEL (name models.{node.name}, {_render_properties(node, partitions)});"
    write_files(root, {f"models/{node.name}.sql": f"{header}\n\n{query}\n"})


def _render_reference(name: str, partitions: DailyPartitions | None) -> str:
    if not partitions:
        return f"models.{name}"
    predicate = f"{partitions.column} BETWEEN @start_date AND @end_date"
    return f"(SELECT * FROM models.{name} WHERE {predicate})"


def _render_properties(node: Node, partitions: DailyPartitions | None) -> str:
    if not partitions:
        return "kind FULL"
    # A source is a view, so that restating one day does not copy the whole file.
    kind = "VIEW"
    if isinstance(node, Sql):
        kind = f"INCREMENTAL_BY_TIME_RANGE (time_column {partitions.column})"
    inclusive_end = partitions.end - timedelta(days=1)
    return f"kind {kind}, start '{partitions.start}', end '{inclusive_end}'"
