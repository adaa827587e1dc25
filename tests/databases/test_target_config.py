import json

from seeknal_dagster.formats.loader import load_project
from tests.databases.nodes import build_iceberg_target, build_postgres_target

DAILY = {"type": "daily", "start": "2026-01-01"}
INVALID_CONFIGS = {
    "has no `table`": {"materialization": {"mode": "append"}},
    "For PostgreSQL, add `type: postgresql`": {"materialization": {"table": "a.b"}},
    "has no `connection`": {"materialization": {"type": "postgresql", "table": "a.b"}},
    "Did you mean 'upsert_by_key'?": {"materialization": build_postgres_target("t", "upsert")},
    "Unknown key `mod`": {"materialization": {"table": "a.b.c", "mod": "upsert"}},
    "needs `time_column`": {"materialization": build_postgres_target("t", "incremental_by_time")},
    "needs `partition_by`": {"materializations": [build_iceberg_target("t", "insert_overwrite")]},
    "Iceberg's upsert only": {
        "materialization": build_iceberg_target("t", when_not_matched="skip")
    },
    "`materialization.type` cannot be 'mysql'": {"materialization": {"type": "mysql"}},
    "Both `materialization`": {
        "materialization": build_iceberg_target("t"),
        "materializations": [build_iceberg_target("u")],
    },
    "delete the others' rows": {"materialization": build_postgres_target("t"), "partitions": DAILY},
}


def test_every_invalid_target_is_reported_before_anything_runs(project):
    for number, keys in enumerate(INVALID_CONFIGS.values()):
        project.add_sql_node(f"n{number}", "SELECT 1", **keys)
    result = project.invoke_cli("validate", code=2)
    assert [cause for cause in INVALID_CONFIGS if cause not in result.err + result.out] == []


def test_a_decorator_s_materialization_is_off_until_enabled(project):
    shared = {"default_mode": "overwrite", "catalog": {"uri": "${CATALOG}", "warehouse": "main"}}
    project.write_file("profiles.yml", json.dumps({"materialization": shared}))
    project.write_file(
        "seeknal/transforms/laid.yml", "materialization: {enabled: true, table: a.b.old}"
    )
    project.write_file(
        "seeknal/pipelines/nodes.py",
        """
        from seeknal.pipeline import transform
        from seeknal.pipeline.materialization_config import MaterializationConfig

        @transform(materialization={"table": "a.b.off"})
        def off(ctx): ...

        ON = MaterializationConfig(enabled=True, table="a.b.on", mode="append")

        @transform(materialization=ON)
        def on(ctx): ...

        @transform(materialization={"table": "a.b.laid", "warehouse": "own"})
        def laid(ctx): ...
        """,
    )
    loaded = load_project(project.root)
    actual = {
        target.settings["table"]: (target.settings["mode"], target.settings["connection"])
        for node in loaded.graph
        for target in node.targets
    }
    assert actual == {
        "a.b.on": ("append", {"catalog_uri": "${CATALOG}", "warehouse": "main"}),
        "a.b.laid": ("overwrite", {"catalog_uri": "${CATALOG}", "warehouse": "own"}),
    }
    assert ["enabled=True" in warning.hint for warning in loaded.warnings] == [True]
