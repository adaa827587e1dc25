import gc
import json
import sqlite3

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from seeknal_dagster import DuckDBStoreIOManager, ParquetIOManager, ProjectError, load_definitions


def get_materializations(result):
    events = result.get_asset_materialization_events()
    return {event.asset_key.to_user_string(): event.materialization for event in events}


def materialize_all(definitions, **options):
    return definitions.resolve_implicit_global_asset_job_def().execute_in_process(**options)


def test_assets_are_described_and_previewed(project):
    project.add_sql_node(
        "big orders",
        "SELECT 1 AS id, '<b>|[x](y)' AS note, 'https://example.org/a' AS link",
        description="Large ones.",
        owner="data-team",
        tags=["pii:high", "two words"],
        group="Sales & more",
    )
    definitions = load_definitions(project.root, key_prefix="shop")
    dg.Definitions.validate_loadable(definitions)
    (spec,) = definitions.resolve_all_asset_specs()

    assert spec.key.path == ["shop", "transform", "big_orders"]
    assert (spec.description, spec.owners, spec.kinds) == (
        "Large ones.",
        ["team:data_team"],
        {"sql", "parquet"},
    )
    assert {"pii.high", "two_words"} <= spec.tags.keys()
    assert (spec.metadata["owner"], spec.metadata["tags"]) == ("data-team", "pii:high, two words")
    assert (
        spec.metadata["dagster/code_references"]
        .code_references[0]
        .file_path.endswith("big orders.yml")
    )

    (materialization,) = get_materializations(materialize_all(definitions)).values()
    assert materialization.metadata["dagster/row_count"].value == 1
    assert [c.type for c in materialization.metadata["dagster/column_schema"].value.columns][
        :2
    ] == [
        "INTEGER",
        "VARCHAR",
    ]
    assert (
        "| 1 | \\<b\\>\\|\\[x\\](y) | ` https://example.org/a ` |"
        in materialization.metadata["preview"].value
    )
    assert materialization.tags["dagster/code_version"] == spec.code_version


def test_a_ui_run_computes_and_the_reuse_tag_keeps_the_data_version(project):
    project.add_sql_node("a", "SELECT {{ n }} AS n", params={"n": 1})
    project.add_sql_node("b", "FROM input_0 LIMIT {{ most }}", ["transform.a"], params={"most": 1})
    definitions = load_definitions(project.root)
    first = get_materializations(materialize_all(definitions))
    reused = get_materializations(materialize_all(definitions, tags={"seeknal/reuse": "true"}))
    config = {"ops": {"transform_a": {"config": {"n": 5}}, "transform_b": {"config": {"most": 2}}}}
    edited = get_materializations(materialize_all(definitions, run_config=config))

    def get_data_version(materialization):
        return materialization["transform/b"].tags["dagster/data_version"]

    assert "reused" not in first["transform/b"].metadata
    assert reused["transform/b"].metadata["reused"].value is True
    assert get_data_version(first) == get_data_version(reused) != get_data_version(edited)
    assert project.read_rows("b") == [(5,)]


def test_a_node_whose_input_is_not_stored_fails(project):
    project.add_sql_node("a", "SELECT 1")
    project.add_sql_node("b", "FROM input_0", ["transform.a"])
    with pytest.raises(dg.Failure, match=r"The input transform\.a is not stored"):
        materialize_all(
            load_definitions(project.root), asset_selection=[dg.AssetKey(["transform", "b"])]
        )


def test_hand_written_assets_read_nodes_and_are_read_by_them(each_store):
    project = each_store
    project.add_sql_node(
        "doubled",
        "SELECT n * 2 AS n FROM targets",
        [{"asset": "sales/targets", "alias": "targets"}],
    )
    manager = ParquetIOManager if project.settings["store"] == "parquet" else DuckDBStoreIOManager
    doubled = dg.AssetIn(["transform", "doubled"])
    loaded_values = []

    @dg.asset(key_prefix="sales")
    def targets():
        return pl.DataFrame({"n": [4503599627370497, None]})

    @dg.asset(ins={"a": doubled, "hand_written": dg.AssetIn(["sales", "targets"])})
    def as_pandas(a: pd.DataFrame, hand_written: pl.LazyFrame) -> None:
        loaded_values.extend([a["n"][0], hand_written.collect()["n"][0] * 2])

    @dg.asset(ins={"a": doubled})
    def as_polars(a: pl.DataFrame) -> None:
        loaded_values.append(a["n"][0])

    @dg.asset(ins={"a": doubled})
    def as_arrow(a: pa.Table) -> None:
        loaded_values.append(a["n"][0].as_py())

    hand_written = dg.Definitions(
        [targets, as_pandas, as_polars, as_arrow],
        resources={"io_manager": manager(project_dir=str(project.root))},
    )
    assert materialize_all(
        dg.Definitions.merge(load_definitions(project.root), hand_written)
    ).success
    assert loaded_values == [9007199254740994] * 4


def test_a_password_is_not_stored_in_the_history(project):
    password = "hunter-Pa55'word"
    project.write_file(".env", f'DB_PASSWORD="{password}"\n')
    project.add_sql_node(
        "shown",
        "SELECT '{{ env:DB_PASSWORD }}' AS a, '{{ api_key }}' AS b",
        params={"api_key": "hunter-default"},
    )
    project.add_sql_node("fails", "SELECT '{{ env:DB_PASSWORD }}'::INT")
    project.add_python_node(
        "prints",
        "print(os.environ['DB_PASSWORD'])\nraise OSError(os.environ['DB_PASSWORD'])",
        top="import os",
    )

    result = project.run("--params", json.dumps({"api_key": "hunter-given"}), code=1)

    assert project.read_rows("shown") == [(password, "hunter-given")]
    assert "hunter" not in result.out + result.err
    history = [
        path for path in (project.root / ".seeknal-dagster/dagster").rglob("*") if path.is_file()
    ]
    assert any(path.suffix == ".out" for path in history)
    assert [path for path in history if b"hunter" in path.read_bytes()] == []
    with project.open_instance() as instance:
        run = instance.get_runs()[0]
        assert "hunter" not in dg.serialize_value(instance.get_job_snapshot(run.job_snapshot_id))


def test_the_pooled_event_log_writes_the_same_rows_as_the_stock_one(project, tmp_path):
    project.add_sql_node("a", "SELECT 1")
    project.add_sql_node("b", "FROM input_0", ["transform.a"], tests=[{"not_null": ["1"]}])
    project.add_python_node("c", "print('å')\nraise ValueError", retries=1)
    project.run(code=1)
    project.run("--full", code=1)
    (tmp_path / "stock").mkdir()
    with (
        project.open_instance() as pooled_instance,
        dg.DagsterInstance.from_config(str(tmp_path / "stock")) as stock_instance,
    ):
        runs = pooled_instance.get_runs()[::-1]
        for event in (event for run in runs for event in pooled_instance.all_logs(run.run_id)):
            stock_instance.event_log_storage.store_event(event)

    def dump_shard(home, shard):
        database = sqlite3.connect(home / "history" / "runs" / f"{shard}.db")
        columns = "asset_key, last_materialization, last_run_id, last_materialization_timestamp"
        queries = [
            f"SELECT * FROM {table}"
            for table in ("event_logs", "asset_event_tags", "alembic_version")
        ]
        queries += [
            f"SELECT {columns} FROM asset_keys",
            "SELECT name, sql FROM sqlite_master ORDER BY 1",
        ]
        return [database.execute(query).fetchall() for query in queries]

    for shard in ("index", runs[0].run_id):
        assert dump_shard(project.root / ".seeknal-dagster/dagster/default", shard) == dump_shard(
            tmp_path / "stock", shard
        )


def test_loading_restores_the_garbage_collector_state(project):
    project.add_sql_node("one", "SELECT 1 AS id")
    gc.disable()
    try:
        load_definitions(project.root)
        assert not gc.isenabled()
    finally:
        gc.enable()

    project.add_sql_node("two", "SELECT * FROM ref('transform.missing')")
    with pytest.raises(ProjectError):
        load_definitions(project.root)
    assert gc.isenabled()
