"""dbt-duckdb: a table a node, in one DuckDB file, with sources read where they lie."""

import os
from pathlib import Path

import yaml
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from benchmarks.environments import create_peer_environment, pin_versions
from benchmarks.measure import Command
from benchmarks.pipeline import Pipeline, Sql
from benchmarks.sides.project import Project, write_files

SIDE = "dbt-duckdb"
_DATABASE = "tables/bench.duckdb"
# Whatever dbt can skip and still build the tables. Partial parsing stays on.
_FLAGS = ["--quiet", "--no-write-json", "--no-version-check", "--log-level-file", "none"]


def write_dbt_project(pipeline: Pipeline, root: Path) -> Project:
    write_files(root, {**_render_settings(pipeline), **_render_models(pipeline)})
    libraries = pin_versions("duckdb", "pandas", "pyarrow")
    program = create_peer_environment(
        "dbt", "dbt-duckdb", "dbt-core<1.12", *libraries
    ).get_program_path("dbt")

    def read(connection: DuckDBPyConnection, name: str) -> DuckDBPyRelation:
        path = str(root / _DATABASE).replace("'", "''")
        connection.execute(f"ATTACH IF NOT EXISTS '{path}' AS bench (READ_ONLY)")
        return connection.table(f"bench.main.{name}")

    run = Command([program, "run", "--profiles-dir", root, *_FLAGS], root)
    return Project(SIDE, pipeline, run, (root / _DATABASE).parent, read)


def _render_settings(pipeline: Pipeline) -> dict[str, str]:
    output = {"type": "duckdb", "path": _DATABASE, "threads": os.cpu_count()}
    model_config, source_config = {"+materialized": "table"}, {}
    if partitions := pipeline.partitions:
        model_config = {
            "+materialized": "incremental",
            "+incremental_strategy": "microbatch",
            "+batch_size": "day",
            "+event_time": partitions.column,
            "+begin": str(partitions.start),
        }
        # Without `event_time` on the source, every batch would read the whole file.
        source_config = {"event_time": partitions.column}
    files = [
        {
            "name": source.name,
            "config": {"meta": {"external_location": source.path}, **source_config},
        }
        for source in pipeline.sources.values()
    ]
    documents = {
        "profiles.yml": {"bench": {"target": "local", "outputs": {"local": output}}},
        "dbt_project.yml": {
            "name": "bench",
            "profile": "bench",
            "models": model_config,
        },
        "models/sources.yml": {"sources": [{"name": "files", "tables": files}]},
    }
    return {path: yaml.safe_dump(document) for path, document in documents.items()}


def _render_models(pipeline: Pipeline) -> dict[str, str]:
    sources = pipeline.sources

    def call(name: str) -> str:
        return f"source('files', '{name}')" if name in sources else f"ref('{name}')"

    models = {}
    for node in pipeline.transforms:
        if isinstance(node, Sql):
            models[f"models/{node.name}.sql"] = node.render_sql(
                lambda name: f"{{{{ {call(name)} }}}}"
            )
        else:
            body = node.render_statements(lambda name: f"dbt.{call(name)}.df()")
            models[f"models/{node.name}.py"] = (
                f"def model(dbt, session):\n{body}    return result\n"
            )
    return models
