def test_a_failing_test_blocks_its_node(project):
    rows = "FROM (VALUES (1, 'a', 1, true), (1, 'b', 2, true), (2, NULL, 2, NULL)) t(id, s, n, b)"
    rows = f"SELECT *, 9223372036854775807 - id - n AS edge {rows}"
    cases = {
        "complete": ({"not_null": ["id", "n"]}, True),
        "incomplete": ({"not_null": "s"}, False),
        "paired": ({"unique": ["id", "s"]}, True),
        "repeated": ({"unique": ["id"]}, False),
        "numbered": ({"unique": ["edge"]}, True),
        "warned": ({"unique": ["id"], "severity": "warn"}, True),
        "known": ({"accepted_values": {"column": "s", "values": ["a", "b", 7, None]}}, True),
        "unknown": ({"accepted_values": {"column": "s", "values": ["a", None]}}, False),
        "unrounded": ({"accepted_values": {"column": "n", "values": [1, 1.5]}}, False),
        "flagged": ({"accepted_values": {"column": "b", "values": [True]}}, True),
    }
    for name, (test, _) in cases.items():
        project.add_sql_node(name, rows, tests=[test])
    project.add_python_node(
        "called", "return ctx.duckdb.sql('SELECT NULL AS id')", tests=[{"not_null": "id"}]
    )
    result = project.run(code=1)
    assert result.computed == {f"transform.{name}" for name, (_, passes) in cases.items() if passes}
    assert "transform.called" in result.get_nodes_with_status("FAILED")
    assert "warning: check unique_id failed" in result.out + result.err
    assert project.read_rows("transform.repeated") is None


def test_all_rows_of_an_appended_table_are_tested(project):
    project.add_sql_node(
        "log", "SELECT 1 AS id, '{{ date }}' AS day", mode="append", tests=[{"unique": "id"}]
    )
    project.run("--date", "2026-01-01")
    project.run("--date", "2026-01-02", code=1)
    assert project.read_rows("transform.log") == [(1, "2026-01-01")]


def test_a_malformed_test_is_a_warning(project):
    tests = [{"not_nul": ["id"]}, "id is positive", {"accepted_values": ["a"]}, {"unique": ["id"]}]
    project.add_sql_node("a", "SELECT 1 AS id FROM range(2)", tests=tests)
    warnings = project.invoke_cli("validate").err
    assert warnings.count("warning:") == 3
    assert "Did you mean 'not_null'?" in warnings
    project.run(code=1)


def test_an_accepted_value_in_quotes_is_not_rounded_to_fit(project):
    accepted = {"accepted_values": {"column": "n", "values": ["1", "1.6"]}}
    project.add_sql_node("counts", "FROM (VALUES (1), (2)) t(n)", tests=[accepted])
    assert "1 of 2 rows has n other than" in project.run(code=1).err
