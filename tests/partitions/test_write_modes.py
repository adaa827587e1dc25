def test_append_and_merge_never_duplicate_rows(each_store):
    project = each_store
    project.add_csv_source("batch", "id,v\n1,a\n2,b\n")
    project.add_sql_node("log", "FROM input_0", ["source.batch"], mode="append")
    project.add_sql_node("latest", "FROM input_0", ["source.batch"], mode="merge", keys=["id"])
    project.add_node("source", "drops", source="csv", table="data/batch.csv", mode="append")
    project.run()
    project.run("--full")
    project.write_file("data/batch.csv", "id,v,extra\n2,B,x\n3,c,y\n")
    project.run()
    project.run("--full")

    appended = [(1, "a", None), (2, "b", None), (2, "B", "x"), (3, "c", "y")]
    assert (
        project.query_output("log", "SELECT id, v, extra FROM t")
        == project.read_rows("drops")
        == appended
    )
    assert project.read_rows("latest") == [(1, "a", None), (2, "B", "x"), (3, "c", "y")]

    project.write_file("data/batch.csv", "id,v\n4,a\n4,b\n")
    assert "Several new rows have the key id=4" in project.run(code=1).err
    assert len(project.read_rows("latest")) == 3


def test_each_date_is_a_separate_batch(project):
    project.add_sql_node("stock", "SELECT 5 AS n")
    project.add_sql_node(
        "history", "SELECT '{{ today }}' AS day, n FROM input_0", ["transform.stock"], mode="append"
    )
    for day in ("2026-01-01", "2026-01-01", "2026-01-02", "2026-01-02"):
        project.run("--full", "--date", day)
    assert project.read_rows("history") == [("2026-01-01", 5), ("2026-01-02", 5)]


def test_accumulated_rows_survive_a_change_of_store_or_mode(project):
    def accumulate_row(n, **keys):
        project.add_sql_node("log", f"SELECT {n} AS n", **keys)
        project.run()

    accumulate_row(1, mode="append")
    accumulate_row(2, mode="append", store="duckdb")
    accumulate_row(3, mode="merge", keys=["n"])
    assert project.read_rows("log") == [(1,), (2,), (3,)]

    project.add_sql_node("log", "SELECT 4 AS n")
    assert "Restore the previous `mode`" in project.run(code=1).err
    assert project.read_rows("log") == [(1,), (2,), (3,)]
    project.invoke_cli("clean", "--nodes", "log", input="y\n")
    project.run()
    assert project.read_rows("log") == [(4,)]
