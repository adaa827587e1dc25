import os

import pytest

from tests.databases.nodes import add_database_source, build_postgres_target, read_first_row_as_text
from tests.projects import HEADER

pytestmark = pytest.mark.slow

VALUES = """SELECT 9007199254740993 AS big, 0.1::DOUBLE AS "a ""b"" %s", 'o''x' AS text,
    DATE '2026-01-01' AS day, 'infinity'::TIMESTAMP AS never, '\\x00'::BLOB AS bytes,
    TIMESTAMPTZ '2026-01-01 23:30:00.000001+00' AS moment, 1000000.500::DECIMAL(20,3) AS money,
    INTERVAL '1 month -2 days 3 seconds' AS span, TIME '01:02:03' AS clock, true AS yes,
    ['a,b', NULL, 'NULL'] AS words, [1.5::DECIMAL(22,2)] AS prices, uuid() AS id"""


def test_values_survive_a_round_trip(project, postgres_db):
    project.add_sql_node("out", VALUES, materialization=build_postgres_target('Odd."a.b"'))
    plain = 'SELECT 1 AS "a ""b""", DATE \'2026-01-01\' AS "D"'
    project.add_sql_node("plain", plain, materialization=build_postgres_target('"o""dd"."t""x"'))
    decimals = "SELECT (i * 10 ** (i % 12))::DECIMAL(38,5) AS d FROM range(500) t(i)"
    project.add_sql_node("decimals", decimals, materialization=build_postgres_target("decimals"))
    others = "SELECT {a: [1]} AS s, sum(9007199254740993) AS total, NULL AS nothing"
    project.add_sql_node("others", others, materialization=build_postgres_target("others"))
    project.run()
    add_database_source(project, "out", postgres_db, 'odd."a.b"')
    add_database_source(project, "plain", postgres_db, '"o""dd"."t""x"')
    add_database_source(project, "decimals", postgres_db, "decimals")
    project.run("--types", "source")
    for name in ("out", "plain"):
        assert read_first_row_as_text(project, f"source.{name}") == read_first_row_as_text(
            project, f"transform.{name}"
        )
    assert project.read_rows("source.decimals") == project.read_rows("transform.decimals")
    assert postgres_db.read_rows("SELECT s::text, total::text, nothing FROM others") == [
        ('{"a": [1]}', "9007199254740993", None)
    ]


def test_each_mode_changes_only_the_rows_that_it_should(project, postgres_db):
    postgres_db.execute("""
        CREATE TABLE upserted (note text, v numeric, id int PRIMARY KEY);
        INSERT INTO upserted VALUES ('kept', 0, 1), ('kept', 0, 9);
        CREATE TABLE child (id int REFERENCES upserted ON DELETE CASCADE);
        INSERT INTO child VALUES (1);
        CREATE TABLE timed AS
            SELECT DATE '2026-01-01' + i AS day, 0 AS v FROM generate_series(0, 4) i
    """)
    targets = [
        build_postgres_target("whole"),
        build_postgres_target("upserted", "upsert_by_key", unique_keys=["ID"]),
        build_postgres_target("by_null", "upsert_by_key", unique_keys=["id", "day"]),
        build_postgres_target("timed", "incremental_by_time", time_column="day", lookback=2),
        build_postgres_target("off", enabled=False),
    ]
    rows = "FROM (VALUES (1, {0}, DATE '2026-01-04'), (2, {0}, NULL)) t(id, v, day)"
    project.add_sql_node("out", rows.format(1), materializations=targets)
    project.run()
    postgres_db.execute("CREATE VIEW on_whole AS SELECT id, v FROM whole")
    project.add_sql_node("out", rows.format(2), materializations=targets)
    project.run()

    assert postgres_db.read_rows("SELECT * FROM on_whole") == [(1, 2), (2, 2)]
    assert postgres_db.read_rows("SELECT id, v::int, note FROM upserted ORDER BY 1") == [
        (1, 2, "kept"),
        (2, 2, None),
        (9, 0, "kept"),
    ]
    assert postgres_db.read_rows("SELECT * FROM child") == [(1,)]
    assert postgres_db.read_rows("SELECT id, v FROM by_null ORDER BY 1") == [(1, 2), (2, 2)]
    assert [v for (v,) in postgres_db.read_rows("SELECT v FROM timed ORDER BY day")] == [
        0,
        0,
        0,
        2,
        0,
        2,
    ]
    assert postgres_db.read_rows("SELECT to_regclass('off')::text") == [(None,)]
    assert project.run().computed == set()

    project.add_sql_node("out", "SELECT 'a' AS id", materialization=build_postgres_target("whole"))
    assert "cannot hold" in project.run(code=1).err
    project.add_sql_node(
        "out", "SELECT 'a' AS id", materialization=build_postgres_target("whole", cascade=True)
    )
    project.run()
    assert postgres_db.read_rows("SELECT * FROM whole") == [("a",)]


def test_a_rejected_write_fails_the_node_and_changes_nothing(project, postgres_db):
    cases = {
        "bigint": ("1.5::DOUBLE", "the value 1.5"),
        "numeric(5,1)": ("1.25", "the value 1.25"),
        "date": ("TIMESTAMP '2026-01-01 12:00'", "the value 2026-01-01 12:00:00"),
        "smallint": ("'007'", "the value 007"),
        "varchar(2)": ("'abc'", "value too long"),
        "int CHECK (v > 0)": ("-1", "violates check constraint"),
        "int": ("1 AS v, 2", "has no column"),
    }
    for number, (column_type, (value, _)) in enumerate(cases.items()):
        postgres_db.execute(
            f"CREATE TABLE t{number} (v {column_type}); INSERT INTO t{number} VALUES (NULL)"
        )
        target = build_postgres_target(f"t{number}", create_table=False)
        project.add_sql_node(f"n{number}", f"SELECT {value} AS v", materialization=target)
    project.add_sql_node(
        "absent", "SELECT 1", materialization=build_postgres_target("absent", create_table=False)
    )
    twice = build_postgres_target("twice", "upsert_by_key", unique_keys="id")
    project.add_sql_node("twice", "SELECT 1 AS id FROM range(2)", materialization=twice)
    result = project.run(code=1)
    assert result.computed == set()
    for number, (_, cause) in enumerate(cases.values()):
        assert cause in result.err
        assert postgres_db.read_rows(f"SELECT v::text FROM t{number}") == [(None,)]
        assert project.read_rows(f"transform.n{number}") is None
    assert "public.absent does not exist" in result.err
    assert "Several rows have the key id=1" in result.err


def test_stacked_decorators_environments_and_no_materialize(project, postgres_db):
    project.write_file(
        "seeknal/pipelines/out.py",
        HEADER
        + """from seeknal.pipeline import transform
from seeknal.pipeline.decorators import materialize

@transform(cache=True)
@materialize(type="postgresql", connection="db", table="sales.first")
@materialize("postgresql", "db", "second", mode="upsert_by_key", unique_keys=["id"])
def out(ctx):
    return ctx.duckdb.sql("SELECT 1 AS id").df()
""",
    )
    tables = (
        "SELECT schemaname || '.' || tablename FROM pg_tables WHERE tablename ~ '^first|^second'"
    )
    project.run("--no-materialize")
    assert postgres_db.read_rows(tables) == []
    project.run("--env", "dev")
    assert sorted(postgres_db.read_rows(tables)) == [("dev_public.second",), ("dev_sales.first",)]
    project.run()
    assert postgres_db.read_rows("SELECT * FROM sales.first, second") == [(1, 1)]


def test_a_partition_replaces_only_its_own_rows(project, postgres_db):
    scheme = {"type": "daily", "start": "2026-01-01", "column": "day"}
    query = "SELECT DATE '{{ partition }}' AS day, {{ v }} AS v"
    project.add_sql_node(
        "out", query, partitions=scheme, params={"v": 1}, materialization=build_postgres_target("t")
    )
    project.run("--start", "2026-01-01", "--end", "2026-01-03")
    project.run("--partition", "2026-01-02", "--params", "v=2")
    assert postgres_db.read_rows("SELECT v FROM t ORDER BY day") == [(1,), (2,), (1,)]


def test_an_upsert_of_a_history_writes_the_newest_row_per_key(project, postgres_db):
    postgres_db.execute("CREATE TABLE t (id int, at int); INSERT INTO t VALUES (1, 1), (2, 2)")
    targets = [
        build_postgres_target("copy", "upsert_by_key", unique_keys="id"),
        build_postgres_target("history"),
    ]
    add_database_source(project, "events", postgres_db, "t", time="at", materializations=targets)
    project.run()
    postgres_db.execute("UPDATE t SET at = 3 WHERE id = 1")
    project.run("--no-materialize")
    postgres_db.execute("INSERT INTO t VALUES (3, 4)")
    project.run()
    untouched = postgres_db.read_rows("SELECT xmin::text FROM copy WHERE id = 1")
    postgres_db.execute("UPDATE t SET at = 5 WHERE id = 2")
    project.run()
    assert postgres_db.read_rows("SELECT * FROM copy ORDER BY id") == [(1, 3), (2, 5), (3, 4)]
    assert postgres_db.read_rows("SELECT xmin::text FROM copy WHERE id = 1") == untouched
    assert postgres_db.read_rows("SELECT count(*) FROM history") == [(5,)]


def test_writers_of_one_new_schema_and_table_are_serialized(project, postgres_db):
    for number in range(8):
        target = build_postgres_target(f"fresh.t{number % 2}", "upsert_by_key", unique_keys="id")
        project.add_sql_node(
            f"n{number}", "SELECT range AS id FROM range(2000)", materialization=target
        )
    project.run()
    assert postgres_db.read_rows(
        "SELECT count(*) FROM (TABLE fresh.t0 UNION ALL TABLE fresh.t1) t"
    ) == [(4000,)]


def test_a_handled_failure_of_a_script_leaves_its_target_unchanged(project, postgres_db):
    text = "SELECT CASE WHEN $n = 0 THEN error('no') ELSE $n END::INT AS n"
    keys = {"params": {"n": 1}, "materialization": build_postgres_target("kept")}
    project.add_node("script", "risky", language="sql", script=text, **keys)
    project.add_sql_node("handler", "FROM input_0", ["script.risky:error"])
    project.run()
    assert "transform.handler" in project.run("--params", "n=0").computed
    assert postgres_db.read_rows("SELECT * FROM kept") == [(1,)]
    project.run("--params", "n=2")
    assert postgres_db.read_rows("SELECT * FROM kept") == [(2,)]


def test_a_table_with_compatible_types_keeps_its_primary_key(project, postgres_db):
    postgres_db.execute("CREATE TABLE t (id bigint PRIMARY KEY, v varchar(3))")
    project.add_sql_node(
        "out", "SELECT 1 AS id, 'abc' AS v", materialization=build_postgres_target("t")
    )
    project.run()
    project.add_sql_node(
        "out", "SELECT 2 AS id, 'abcd' AS v", materialization=build_postgres_target("t")
    )
    assert "too long" in project.run(code=1).err
    assert postgres_db.read_rows(
        "SELECT id, v, indexname::text FROM t, pg_indexes WHERE tablename = 't'"
    ) == [(1, "abc", "t_pkey")]


def test_a_copy_imports_no_dataframe_library(project, postgres_db):
    postgres_db.execute("CREATE TABLE t AS SELECT 1 AS id")
    add_database_source(
        project, "t", postgres_db, "t", materialization=build_postgres_target("copy")
    )
    output, _ = project.start_process(
        "run", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).communicate()
    imported = {line.rpartition(" ")[2] for line in output.splitlines()}
    assert imported & {"pyarrow", "pandas", "polars"} == {"pyarrow"}
    assert postgres_db.read_rows("SELECT * FROM copy") == [(1,)]
