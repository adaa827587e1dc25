"""Hand-written assets get the same pandas frames as Python nodes do."""

import dagster as dg
import duckdb
import pyarrow as pa

from seeknal_dagster import DuckDBStoreIOManager, ParquetIOManager, load_definitions


def test_types_survive_an_asset_between_two_io_managers(project):
    query = "SELECT unnest([1, 2, NULL]) AS promo, 1.5::DECIMAL(9, 2) AS price"

    @dg.asset
    def orders():
        return duckdb.sql(query).to_arrow_table()

    @dg.asset(io_manager_key="duckdb")
    def filtered(orders):
        return orders[orders.promo != 2]

    @dg.asset(ins={"orders": dg.AssetIn(metadata={"dtype_backend": "numpy_nullable"})})
    def nullable(orders):
        return orders[orders.promo != 2]

    results = {}

    @dg.asset
    def collected(filtered: pa.Table, nullable: pa.Table):
        results.update(filtered=filtered, nullable=nullable)

    resources = {
        "io_manager": ParquetIOManager(project_dir=str(project.root)),
        "duckdb": DuckDBStoreIOManager(project_dir=str(project.root)),
    }
    dg.materialize([orders, filtered, nullable, collected], resources=resources)
    assert results["filtered"]["promo"].to_pylist() == [1, None]
    assert results["filtered"].schema.types == [pa.int32(), pa.decimal128(9, 2)]
    assert results["nullable"]["promo"].to_pylist() == [1]


def test_an_io_manager_uses_the_project_that_its_job_loaded(project):
    project.add_sql_node("one", "SELECT 1 AS n")
    loaded_rows = []

    @dg.asset(ins={"one": dg.AssetIn(["transform", "one"])})
    def consumer(one: pa.Table):
        loaded_rows.extend(one.to_pylist())
        return one

    resources = {"io_manager": ParquetIOManager(project_dir=str(project.root))}
    definitions = dg.Definitions.merge(
        load_definitions(project.root), dg.Definitions([consumer], resources=resources)
    )
    job = definitions.resolve_implicit_global_asset_job_def()
    # A second load of the project would fail.
    project.write_file("seeknal/transforms/invalid.yml", "kind: transform")
    assert job.execute_in_process().success
    assert job.execute_in_process(asset_selection=[consumer.key]).success
    assert loaded_rows == [{"n": 1}] * 2
