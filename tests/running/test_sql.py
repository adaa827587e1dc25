from datetime import date


def test_every_input_reference_syntax(project):
    project.add_csv_source("a", "n\n1\n")
    project.add_csv_source("b", "n\n10\n")
    project.add_python_node("from_python", "return ctx.ref('source.a')")
    both_inputs = ["source.a", "source.b"]
    project.add_sql_node(
        "refs", """SELECT a.n + b.n FROM ref('source.a') a, ref("source.b") b""", both_inputs
    )
    project.add_sql_node(
        "numbered", "SELECT input_0.n + input_1.n FROM input_0, input_1", both_inputs
    )
    project.add_sql_node("this", "SELECT n + 1 FROM __THIS__", ["source.b"])
    project.add_sql_node(
        "schemas", "SELECT from_python.n + 10 FROM transform.from_python", ["transform.from_python"]
    )
    project.add_sql_node("undeclared", "SELECT n + 1 FROM source.b")
    project.add_sql_node("aliased", "SELECT n + 1 FROM ten", [{"ref": "source.b", "alias": "ten"}])
    project.add_node(
        "transform",
        "depends",
        depends_on=[{"ref": "source.b"}],
        transform="SELECT n + 1 FROM input_0",
    )
    project.write_file(
        "seeknal/mapped.yml",
        "kind: transform\nname: mapped\ninputs: {x: 'ref:source.a', y: 'ref:source.b'}\n"
        "transform: SELECT p.n + q.n FROM {x} p, $y q\n",
    )
    project.add_sql_node("in_text", "SELECT 'ref(''source.z'') __THIS__' -- ref('source.y')")

    project.run()

    for name in (
        "refs",
        "numbered",
        "this",
        "schemas",
        "undeclared",
        "aliased",
        "depends",
        "mapped",
    ):
        assert project.read_rows(f"transform.{name}") == [(11,)], name
    assert project.read_rows("in_text") == [("ref('source.z') __THIS__",)]


def test_several_statements(project):
    project.add_sql_node(
        "steps",
        """
        -- it's a comment; with a semicolon
        SET TimeZone = 'Asia/Tokyo';
        CREATE MACRO double(x) AS x * 2;
        CREATE TABLE scratch AS SELECT ';' AS text, double(2) AS n;
        SELECT 'not the last';
        WITH last AS (FROM scratch) FROM last;
        DROP TABLE scratch; -- done
        """,
    )
    project.add_sql_node(
        "later", "SELECT double(n), current_setting('TimeZone') FROM input_0", ["transform.steps"]
    )
    project.add_sql_node("pivoted", "PIVOT input_0 ON text USING sum(n);", ["transform.steps"])
    project.add_sql_node("no_query", "CREATE TABLE t AS SELECT 1")
    project.add_sql_node("reads_private_table", "FROM scratch", ["transform.steps"])

    result = project.run(code=1)

    assert project.read_rows("steps") == [(";", 4)]
    assert project.read_rows("later") == [(8, "UTC")]
    assert project.read_rows("pivoted") == [(4,)]
    assert result.get_nodes_with_status("FAILED") == {
        "transform.no_query",
        "transform.reads_private_table",
    }
    assert "End with a SELECT" in result.err
    assert "sees only its own tables and its inputs" in result.err


def test_a_failure_has_its_line_and_stops_only_descendants(project):
    project.write_file(
        "seeknal/bad.yml",
        "kind: transform\nname: bad\ntransform: |\n  SELECT 1 AS a,\n    nowhere\n  FROM range(2)",
    )
    project.add_sql_node("child", "FROM input_0", ["transform.bad"])
    project.add_sql_node("other", "SELECT 1")
    project.add_node("source", "cloud", source="bigquery", table="a.b")

    result = project.run(code=1)

    assert "seeknal/bad.yml:5: transform.bad: Binder Error" in result.err
    assert "bigquery sources are not supported" in result.err
    assert result.get_nodes_with_status("SKIPPED") == {"transform.child"}
    assert result.computed == {"transform.other"}


def test_params_snippets_and_the_environment(project, monkeypatch):
    monkeypatch.setenv("REGION", "north' OR '1'='1")
    project.write_file(".env", "REGION=south\nFROM_FILE=dotenv\n")
    project.write_file("seeknal/common/sources.yml", "sources: [{id: sales, params: {col: n}}]")
    project.write_file(
        "seeknal/common/rules.yml", "rules: [{id: big, value: '{{ sales.col }} > {{ least }}'}]"
    )
    project.write_file(
        "seeknal/common/transformations.yaml", "transformations: [{id: twice, sql: n * 2}]"
    )
    project.write_file("profiles.yml", "connections:\nsource_defaults:\n  csv: {delimiter: '|'}\n")
    project.write_file("data/2026-02-28.csv", "n|m\n1|a,b\n5|c,d\n")
    project.add_node("source", "day", source="csv", table="data/{{ yesterday }}.csv")
    project.add_sql_node(
        "x",
        """SELECT {{transforms.twice}}, m, '{{ env:REGION }}', '{{ env(FROM_FILE) }}',
            '{{ env:NONE|d }}', DATE '{{ since }}', '{{ month_start(-3) }}',
            '{{ year_start() }}', '{{ who }}', '{{ run_id }}'
        FROM input_0 WHERE {{ rules.big }}""",
        ["source.day"],
        params={"least": 0, "since": "{{ today(-1) }}", "who": "nobody"},
    )
    project.add_python_node(
        "p",
        "import pandas as pd\nreturn pd.DataFrame([ctx.params])[['day', 'least', 'late']]",
        top="",
        day="{{ yesterday() }}",
        least=0,
    ).write_text(
        (project.root / "seeknal/transforms/p.py")
        .read_text()
        .replace("least=0", "least=0, late=len('abc')")
    )
    project.add_sql_node("unknown", "SELECT '{{ nobody_set_this }}'")

    params = """{"least": 2, "who": "O'Neil"}"""
    result = project.run("--date", "2026-03-01", "--params", params, "--run-id", "r1", code=1)

    assert project.read_rows("x") == [
        (
            10,
            "c,d",
            "north' OR '1'='1",
            "dotenv",
            "d",
            date(2026, 2, 28),
            "2025-12-01",
            "2026-01-01",
            "O'Neil",
            "r1",
        )
    ]
    assert project.read_rows("p") == [("2026-02-28", 2, 3)]
    assert result.get_nodes_with_status("FAILED") == {"transform.unknown"}
    assert "{{ nobody_set_this }} has no value" in result.err


def test_a_long_chain(project):
    project.add_sql_node("n0", "SELECT 0 AS n")
    for n in range(1, 51):
        project.add_sql_node(f"n{n}", "SELECT n + 1 AS n FROM input_0", [f"transform.n{n - 1}"])
    project.run()
    assert project.read_rows("n50") == [(50,)]


def test_an_environment_has_its_own_outputs_and_profile(project):
    project.write_file("data/a.csv", "a;b|c\n1;2|3\n")
    project.add_node("source", "a", source="csv", table="data/a.csv")
    project.write_file("profiles.yml", "source_defaults: {csv: {delimiter: ';'}}")
    project.write_file("profiles-try.yml", "source_defaults: {csv: {delimiter: '|'}}")
    project.run()
    assert project.read_rows("a", env="try") is None
    project.run("--env", "try")
    assert (project.read_rows("a"), project.read_rows("a", env="try")) == (
        [(1, "2|3")],
        [("1;2", 3)],
    )
    assert (project.root / "target/environments/try/intermediate/source_a.parquet").exists()


def test_sql_that_assumes_a_shared_connection(project):
    project.add_csv_source("a", "n\n1\n2\n")
    project.add_csv_source("b", "n\n2\n")
    project.write_file("seeknal/common/sources.yml", "sources: [{id: small, ref: source.b}]")
    both_inputs = ["source.a", "source.b"]
    project.add_sql_node("by_snippet", "FROM ref('{{ small.ref }}')", both_inputs)
    project.add_sql_node(
        "by_param", "FROM ref('source.{{ which }}')", both_inputs, params={"which": "a"}
    )
    project.add_sql_node("braced", "FROM {{ ref('source.b') }}", both_inputs)
    project.add_sql_node("this", "FROM __THIS__ JOIN source.b USING (n)", ["source.a"])
    project.add_sql_node(
        "scratch", "CREATE TABLE source_a AS FROM input_0 WHERE n > 1; FROM source_a", ["source.a"]
    )
    project.add_sql_node(
        "macros",
        "CREATE MACRO twice(x) AS x * 2; CREATE MACRO scaled(x) AS x * {{ by }} -- no query",
        params={"by": 2},
    )
    project.add_sql_node("in_schema", "CREATE VIEW transform.v AS SELECT 2; FROM transform.v")
    project.add_sql_node("uses", "SELECT twice(1)", ["transform.macros"])
    project.add_sql_node("misuses", "SELECT scaled(1)", ["transform.macros"], params={"by": 3})

    result = project.run("--params", "which=b", code=1)

    for name in ("by_snippet", "by_param", "braced", "this", "scratch", "in_schema", "uses"):
        assert project.read_rows(f"transform.{name}") == [(2,)], name
    assert result.get_nodes_with_status("FAILED") == {"transform.misuses"}


def test_a_node_with_a_cron_takes_today_from_its_zone(project):
    # These two zones are 25 hours apart, so they never share a date.
    for name, zone in {"east": "Pacific/Kiritimati", "west": "Pacific/Pago_Pago"}.items():
        automation = {"cron": "0 0 * * *", "timezone": zone}
        project.add_sql_node(name, "SELECT DATE '{{ today }}'", automation=automation)
    project.run()
    assert project.read_rows("east") > project.read_rows("west")


def test_no_extension_is_downloaded(project, tmp_path):
    # Should the guard fail, DuckDB looks in this empty directory and not on the network.
    local = f"SET custom_extension_repository = '{tmp_path}';"
    project.add_sql_node("built_in", f"{local} INSTALL 'JSON'; LOAD json; SELECT 1 AS n")
    project.add_sql_node(
        "missing", f"{local} /* maps */ FORCE INSTALL no_such_thing; SELECT 1 AS n"
    )
    result = project.run(code=1)
    assert result.computed == {"transform.built_in"}
    assert "Run `FORCE INSTALL no_such_thing` once" in result.err


def test_the_nodes_of_a_run_share_its_id(project):
    for name in ("a", "b"):
        project.add_sql_node(name, "SELECT '{{ run_id }}' AS id")
    project.run()
    first = project.read_rows("a")
    assert project.read_rows("b") == first
    project.run()
    assert project.read_rows("a") == project.read_rows("b") != first
