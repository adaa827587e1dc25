from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse


def test_the_same_rows_in_another_order_are_the_same_batch(project):
    shuffled = "SELECT range AS n FROM range(50) ORDER BY random()"
    project.add_sql_node("shuffled", shuffled)
    project.add_sql_node("from_input", "FROM input_0", ["transform.shuffled"], mode="append")
    project.add_sql_node("by_itself", shuffled, mode="append")
    project.run()
    project.run("--full")
    for name in ("from_input", "by_itself"):
        assert sorted(project.read_rows(name)) == [(n,) for n in range(50)], name


def test_a_change_in_another_slice_makes_no_new_batch(project):
    daily = {"type": "daily", "start": "2026-01-01", "end": "2026-01-03", "column": "day"}
    project.add_csv_source("events", "day,n\n2026-01-01,1\n")
    project.add_sql_node("log", "FROM input_0", ["source.events"], mode="append", partitions=daily)
    project.run("--backfill")
    project.write_file("data/events.csv", "day,n\n2026-01-01,1\n2026-01-02,2\n")
    project.run("--backfill")
    assert project.query_output("log", "SELECT n FROM t") == [(1,), (2,)]


def test_a_row_hash_distinguishes_values_and_is_stable_across_releases(project):
    cells = ["0::HUGEINT", "-1::HUGEINT", "[]::INT[]", "NULL::INT[]", "[NULL]::INT[]", "''"]
    mixed = "1 AS a, 2::BIGINT AS b, 0.5::DOUBLE AS c, 'text' AS d, DATE '2026-01-01' AS e"
    with Warehouse(load_project(project.root)) as warehouse:
        digests = {
            warehouse.hash_rows(warehouse.write_table(f"SELECT {cell} AS c")) for cell in cells
        }
        assert len(digests) == len(cells)
        # Stored batches are known by it. If DuckDB's hash changes, an old batch could come twice.
        table = warehouse.write_table(f"SELECT {mixed}, NULL::INT AS f")
        assert warehouse.hash_rows(table) == "0e625230b26b32bc5b7548f6"
