"""Other tools read target/intermediate/ as they read Seeknal's."""

import pandas as pd
import pyarrow.parquet as pq


def get_mirror_path(project, name):
    return project.root / f"target/intermediate/transform_{name}.parquet"


def test_integer_sums_are_plain_integers_where_they_fit(project):
    query = """
        SELECT sum(n) AS total, [sum(n)] AS totals,
            sum(n) + 12345678901234567890123 AS wide, NULL::HUGEINT AS missing
        FROM range(5) t(n)
    """
    project.add_sql_node("sums", query)
    project.run()
    frame = pd.read_parquet(get_mirror_path(project, "sums"))
    assert (frame.total * 1.1).tolist() == (frame.totals[0] * 1.1).tolist() == [11]
    assert frame.total.dtype == "int64" and (frame.missing * 1.1).isna().all()
    assert frame.wide[0] == 12345678901234567890133
    assert project.read_types("sums")["total"] == "HUGEINT"


def test_a_null_array_is_readable(project):
    project.add_sql_node("vectors", "SELECT unnest([[1, 2], NULL, [3, 4]])::INTEGER[2] AS vector")
    project.run()
    vectors = pq.read_table(get_mirror_path(project, "vectors"))["vector"]
    assert vectors.to_pylist() == [[1, 2], None, [3, 4]]


def test_small_and_large_tables_are_copied_byte_for_byte(project):
    for name, row_count in (("small", 100), ("large", 20_000)):
        project.add_sql_node(name, f"FROM range({row_count})")
    project.run()
    stored = {path.read_bytes() for path in project.root.glob(".seeknal-dagster/**/*.parquet")}
    assert {get_mirror_path(project, name).read_bytes() for name in ("small", "large")} <= stored
