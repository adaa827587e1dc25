"""A value reaches an outside table unchanged, or the write is refused."""

import pyarrow as pa
import pytest

from tests.databases.nodes import build_iceberg_target, build_postgres_target, read_iceberg_rows

TYPES = """
    CREATE DOMAIN price AS numeric(10,2);
    CREATE DOMAIN code AS varchar(2);
    CREATE TYPE mood AS ENUM ('sad', 'glad')
"""
# The column's type, a value that it holds, that value as the server prints it, and one it changes.
CASES = [
    ("money", "1.25::DOUBLE", "$1.25", "1.2345"),
    ("money", "'$1.25'", "$1.25", "'1.2345'"),
    ("price", "0.1::DOUBLE + 0.2", "0.30", "1.2345::DOUBLE"),
    ("price[]", "[1.5, NULL]", "{1.50,NULL}", "[1.2345]"),
    ("numeric(10,2)[]", "[1.5::DOUBLE]", "{1.50}", "[1.2345]"),
    ("numeric(10,2)", "'1.5'", "1.50", "'1.505'"),
    ("real", "1073741824", "1.0737418e+09", "16777217"),
    ("real", "0.1::DOUBLE", "0.1", "52.5200081::DOUBLE"),
    ("double precision", "9007199254740992", "9.007199254740992e+15", "9007199254740993"),
    ("bigint", "2.0::DOUBLE", "2", "2.5::DOUBLE"),
    ("char(3)", "'ab'", "ab", "'abcd'"),
    ("code", "12", "12", "'ab '"),
    ("timestamp(0)", "DATE '2026-01-01'", "2026-01-01 00:00:00", "TIMESTAMP '2026-01-01 0:0:0.5'"),
    ("timestamp", "'2026-01-01T10:00:00Z'", "2026-01-01 10:00:00", "'2026-01-01 10:00:00+07'"),
    ("date", "TIMESTAMP '2026-01-01'", "2026-01-01", "'2026-01-01 10:00'"),
    ("time(0)", "TIME '01:02:03'", "01:02:03", "TIME '01:02:03.5'"),
    ("interval day", "INTERVAL 2 DAY", "2 days", "INTERVAL 90 MINUTE"),
    ("boolean", "1", "true", "2"),
    ("mood", "'sad'", "sad", "'other'"),
    ("jsonb", "[1, 2]", "[1, 2]", """'{"a": 1, "a": 2}'"""),
]


@pytest.mark.slow
def test_postgresql_accepts_only_values_that_round_trip(project, postgres_db):
    def define_node(name, number, value):
        target = build_postgres_target(f"{name}{number}", "upsert_by_key", unique_keys="id")
        project.add_sql_node(
            f"{name}{number}", f"SELECT 1 AS id, {value} AS v", materialization=target
        )
        return f"CREATE TABLE {name}{number} (id int, v {CASES[number][0]})"

    statements = [TYPES]
    for number, (_, exact, _, changed) in enumerate(CASES):
        statements += [define_node("exact", number, exact), define_node("changed", number, changed)]
    postgres_db.execute(*statements)
    result = project.run(code=1)
    query = " UNION ALL ".join(
        f"SELECT {number}, (SELECT v::text FROM exact{number}), "
        f"(SELECT v::text FROM changed{number})"
        for number in range(len(CASES))
    )
    assert postgres_db.read_rows(query) == [
        (number, case[2], None) for number, case in enumerate(CASES)
    ]
    assert len(result.get_nodes_with_status("FAILED")) == len(CASES)


def test_iceberg_widens_a_range_and_rejects_rounding(project, iceberg_catalog):
    columns = {"small": pa.int32(), "price": pa.decimal128(4, 2), "single": pa.float32()}
    for name in ("wide", "price", "single"):
        iceberg_catalog.create_table(f"shop.{name}", pa.schema(columns))
    query = "SELECT 3000000000 AS small, 12345.5::DOUBLE AS price, 0.5::DOUBLE AS single"
    project.add_sql_node("wide", query, materialization=build_iceberg_target("wide"))
    project.add_sql_node(
        "price", "SELECT 1.2345::DOUBLE AS price", materialization=build_iceberg_target("price")
    )
    project.add_sql_node(
        "single",
        "SELECT 16777217::DOUBLE AS single",
        materialization=build_iceberg_target("single"),
    )
    assert project.run(code=1).computed == {"transform.wide"}
    assert read_iceberg_rows(iceberg_catalog, "shop.wide") == [(3000000000, 12345.5, 0.5)]
    assert (
        read_iceberg_rows(iceberg_catalog, "shop.price")
        == read_iceberg_rows(iceberg_catalog, "shop.single")
        == []
    )


def test_the_first_values_set_the_type_of_an_iceberg_column(project, iceberg_catalog):
    targets = [
        build_iceberg_target("appended"),
        build_iceberg_target("upserted", "upsert", unique_keys="id"),
        build_iceberg_target("parted", "insert_overwrite", partition_by="id"),
    ]
    for rows in ("", "1,\n", "2,100\n", ""):
        project.add_csv_source("a", f"id,amount\n{rows}", materializations=targets)
        project.run()
    for name in ("appended", "upserted", "parted"):
        assert read_iceberg_rows(iceberg_catalog, f"shop.{name}") == [(1, None), (2, 100)]
    assert [field.name for field in iceberg_catalog.load_table("shop.parted").spec().fields] == [
        "id"
    ]
