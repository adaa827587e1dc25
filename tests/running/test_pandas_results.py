"""The dtypes that pandas code receives, and what is stored of the frames that it returns."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from seeknal_dagster.engine.workers.table_transfer import describe_table, import_result_table
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.runtime.frames import FrameReader
from seeknal_dagster.runtime.results import write_result
from seeknal_dagster.storage.warehouse import Warehouse

SALES = """
    FROM (VALUES
        ('a', 1, 10, true, 9007199254740993, DATE '2026-01-01', 1.50),
        ('a', 2, 20, NULL, NULL, NULL, NULL),
        ('b', NULL, 30, false, 1, DATE '2026-01-03', 2.25)
    ) t(k, promo, n, flag, id, day, price)
"""


@pytest.fixture
def run_function(project):
    """Call a function with a frame per query, and return the stored types and rows."""
    with Warehouse(load_project(project.root)) as warehouse:

        def call_and_store(function, *queries):
            reader = FrameReader()
            tables = map(warehouse.write_table, queries or [SALES])
            result = function(*(reader.read_pandas(describe_table(warehouse, t)) for t in tables))
            descriptor = write_result(result, str(warehouse.scratch.create_path()), reader)
            table = import_result_table(warehouse, descriptor)
            return dict(table.columns), warehouse.open_cursor().sql(table.sql).fetchall()

        yield call_and_store


def test_a_null_differs_from_every_value_unless_nullable_dtypes_are_requested(project):
    project.add_sql_node("sales", SALES)
    for name in ("promo", "id", "flag"):
        body = f"df = ctx.ref('transform.sales')\nreturn df[df.{name} != df.{name}[0]]"
        project.add_python_node(name, body)
    project.run()
    for name in ("promo", "id", "flag"):
        assert project.read_rows(name) == project.read_rows("sales")[1:]
        assert project.read_types(name) == project.read_types("sales")

    body = """
        df = ctx.ref("transform.sales", dtype_backend="numpy_nullable")
        assert list(map(str, df.dtypes[:5])) == ["string", "Int32", "Int32", "boolean", "Int64"]
        return df[df.promo != 2]
    """
    project.add_python_node("nullable", body)
    project.add_python_node("invalid", "return ctx.ref('transform.sales', dtype_backend='numpy')")
    result = project.run(code=1)
    assert "dtype_backend='numpy' is not supported" in result.out + result.err
    assert project.read_rows("nullable") == project.read_rows("sales")[:1]


def test_sql_over_a_pandas_frame_returns_integers(project):
    project.add_sql_node("sales", SALES)
    body = "df = ctx.ref('transform.sales')\nreturn ctx.duckdb.sql('SELECT promo, id FROM df')"
    project.add_python_node("selected", body)
    project.run()
    assert project.read_types("selected") == {"promo": "INTEGER", "id": "BIGINT"}
    assert project.read_rows("selected") == [(1, 9007199254740993), (2, None), (None, 1)]


def test_unmatched_features_are_floats_and_are_stored_as_integers(project):
    project.add_sql_node(
        "visits", "SELECT 1 AS id, TIMESTAMP '2026-01-01' AS event_time, 5 AS total"
    )
    entity = {"name": "customer", "join_keys": ["id"]}
    project.add_node("feature_group", "usage", ["transform.visits"], entity=entity)
    project.add_sql_node("spine", "SELECT unnest([1, 2]) AS id, TIMESTAMP '2026-02-01' AS day")
    body = """
        spine = ctx.ref("transform.spine")
        df = ctx.ref("feature_group.usage").pit_join(spine, "day")
        df = ctx.features("customer", ["usage.total"], spine=df, date_col="day")
        return df[(df.total != 5) & (df.usage__total != 5)][["id", "total", "usage__total"]]
    """
    project.add_python_node("joined", body)
    project.run()
    assert project.read_rows("joined") == [(2, None, None)]
    assert set(project.read_types("joined").values()) == {"INTEGER"}


@pytest.mark.parametrize(
    ("function", "names", "first_row"),
    [
        (lambda df: df.groupby("k")[["n"]].sum(), "k n", ("a", 30)),
        (lambda df: df[["n"]].describe(), "index n", ("count", 3)),
        (lambda df: df.groupby(["k", "promo"]).n.sum(), "k promo n", ("a", 1, 10)),
        (lambda df: df.groupby("k").agg({"n": ["min", "max"]}), "k n_min n_max", ("a", 10, 20)),
        (lambda df: df.groupby("k").agg({"k": "count"}), "k_index k", ("a", 2)),
        (lambda df: df.groupby("k").n.nlargest(1), "k n", ("a", 20)),
        (lambda df: df.k.value_counts(), "k count", ("a", 2)),
        (lambda df: df[["n"]].sum(), "index value", ("n", 60)),
        (lambda df: df.n.quantile([0.5]), "index n", (0.5, 20)),
        (lambda df: df[df.n > 10][["n"]], "n", (20,)),
        (lambda df: df[["k", "n"]].set_index("k", drop=False), "k n", ("a", 10)),
        (lambda df: df[["n"]].rename({2: "Total"}), "index n", ("0", 10)),
        (lambda df: df.set_index("day")[["n"]], "day n", (date(2026, 1, 1), 10)),
        (lambda df: pd.concat({2025: df[["n"]]}), "level_0 n", (2025, 10)),
        (lambda df: pd.crosstab(df.n, df.k, margins=True), "n a b All", ("10", 1, 0, 1)),
    ],
)
def test_labels_become_columns(run_function, function, names, first_row):
    types, rows = run_function(function)
    assert (list(types), rows[0]) == (names.split(), first_row)


@pytest.mark.parametrize(
    ("function", "data_type", "second_value"),
    [
        (lambda df: df.promo.fillna(0), "INTEGER", 2),
        (lambda df: df.promo / 4, "DOUBLE", 0.5),
        (lambda df: df.promo * 1e12, "DOUBLE", 2e12),
        (lambda df: df.n * 1.5, "DOUBLE", 30),
        (lambda df: df.n.shift(), "INTEGER", 10),
        (lambda df: df.id.fillna(0), "BIGINT", 0),
        (lambda df: df.flag.fillna(False), "BOOLEAN", False),
        (lambda df: df.price.fillna(0), "DECIMAL(3,2)", 0),
        (lambda df: df.price.fillna(Decimal("0.125")), "DECIMAL(4,3)", Decimal("0.125")),
        (lambda df: df.day.fillna(pd.Timestamp("2026-01-05")), "DATE", date(2026, 1, 5)),
        (
            lambda df: df.day.fillna(pd.Timestamp("2026-01-05 15:30")),
            "TIMESTAMP",
            datetime(2026, 1, 5, 15, 30),
        ),
        (
            lambda df: df.day.map(lambda day: [day or datetime(2026, 1, 5, 15, 30)]),
            "TIMESTAMP[]",
            [datetime(2026, 1, 5, 15, 30)],
        ),
    ],
)
def test_a_type_is_restored_only_where_exact(run_function, function, data_type, second_value):
    types, rows = run_function(lambda df: function(df).to_frame())
    assert ([*types.values()], rows[1]) == ([data_type], (second_value,))


def test_edited_text_that_does_not_fit_the_input_type_stays_text(run_function):
    query = "SELECT 'a'::ENUM('a') AS grade, '{}'::JSON AS document, '01'::BIT AS bits"
    types, rows = run_function(lambda df: df + "!", query)
    assert (set(types.values()), rows) == ({"VARCHAR"}, [("a!", "{}!", "01!")])


def test_a_column_takes_its_type_from_the_input_that_it_came_from(run_function):
    queries = [f"SELECT 1 AS id_{t}, unnest([1, NULL])::{t} AS v" for t in ("DOUBLE", "SMALLINT")]
    assert run_function(lambda left, right: left, *queries)[0]["v"] == "DOUBLE"
    assert run_function(lambda left, right: right, *queries)[0]["v"] == "SMALLINT"


def test_an_identity_node_preserves_a_feature_group(project):
    project.add_sql_node("sales", f"SELECT k, day AS event_time, price, promo FROM ({SALES})")
    entity = {"name": "shop", "join_keys": ["k"]}
    project.add_node("feature_group", "usage", ["transform.sales"], entity=entity)
    project.add_python_node("same", "return ctx.ref('feature_group.usage')")
    project.run()
    assert project.read_types("same") == project.read_types("sales")
    assert project.read_rows("same") == project.read_rows("sales")


def test_a_nan_that_pandas_made_is_null(run_function):
    query = "SELECT unnest(['nan'::DOUBLE, NULL, 1]) AS ratio"
    _, rows = run_function(lambda df: df.reindex([0, 1, 7]), query)
    assert np.isnan(rows[0][0]) and rows[1:] == [(None,), (None,)]
