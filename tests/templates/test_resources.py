import duckdb
import pytest

from tests.projects import ProjectBuilder
from tests.templates.flows import (
    NUMBERS,
    build_node,
    get_validation_errors,
    write_flow,
    write_profile,
    write_template_node,
    write_templates,
)

READ = """
    -- @kind source
    -- @param from_where: connection = archive
    -- @param file: file(from_where)
    -- @param separator: text = ,
    -- @param types: schema = {}
    -- @output result
    FROM read_csv({{ file }}, sep = {{ separator }}, types = {{ types }},);
"""
WRITE = """
    -- @kind export
    -- @input rows
    -- @param to_where: connection = local
    -- @param target: destination(to_where)
    -- @param separator: text = ;
    -- @param most: number = 9
    COPY {{ rows }} TO {{ target }} (HEADER, DELIMITER {{ separator }});
    -- @test small
    FROM {{ rows }} WHERE n > {{ most }};
"""
TABLE = """
    -- @kind source
    -- @param db: connection = db
    -- @param name: identifier = kept
    -- @output result
    SELECT kept.* FROM {{ db }}.{{ name }} ORDER BY ALL;
"""


def build_export_template(statement):
    declarations = "-- @param db: connection = db\n-- @param to: destination = out.parquet"
    return f"-- @kind export\n-- @input rows\n{declarations}\n{statement}"


def get_output(result):
    return result.out + result.err


def test_values_beyond_the_sample_are_preserved(project):
    write_profile(project, archive={"type": "local", "root": "data"})
    project.write_file("data/long.csv", "n,code\n" + "1,12345\n" * 30_000 + "1.5,00123\n")
    project.write_file("data/long.json", '{"n": 1}\n' * 30_000 + '{"n": 1.5}\n')
    for number in range(40):
        project.write_file(f"data/parts/{number:02}.csv", f"n\n{1.5 if number == 39 else 1}\n")
    as_json = "-- @kind source\n-- @param f: file\n-- @output result\nFROM read_json([{{ f }}])"
    sampled = as_json.replace("json([{{ f }}]", "csv({{ f }}, sample_size = 10")
    write_templates(project, read=READ, as_json=as_json, sampled=sampled)
    nodes = [
        build_node("long", "read", file="long.csv"),
        build_node("parts", "read", file="parts/*.csv"),
        build_node("json", "as_json", f=str(project.root / "data/long.json")),
        build_node("sampled", "sampled", f=str(project.root / "data/long.csv")),
    ]
    write_flow(project, nodes)
    project.run()
    assert (
        project.read_rows("flow.long")[-1]
        == project.read_rows("flow.sampled")[-1]
        == (1.5, "00123")
    )
    assert project.read_rows("flow.parts")[-1] == project.read_rows("flow.json")[-1] == (1.5,)

    project.write_file("data/parts/40.csv", "n\n7\n")
    assert project.run().computed == {"flow.parts"}


def test_the_projects_own_path_is_neither_a_pattern_nor_a_column(tmp_path):
    project = ProjectBuilder(tmp_path / "env=prod" / "l'été [old]")
    write_profile(project, archive={"type": "local", "root": "data"})
    project.write_file("data/a.csv", "env,n\ndev,1\n")
    write_templates(project, read=READ, write=WRITE)
    nodes = [build_node("r", "read", file="*.csv"), build_node("w", "write", target="a.csv")]
    write_flow(project, nodes, "r:result w:rows")
    project.run()
    assert (project.root / "target/exports/a.csv").read_text() == "env;n\ndev;1\n"


def test_a_path_set_at_run_time_stays_within_its_connection(project):
    write_profile(project, archive={"type": "local", "root": "data"})
    project.write_file("data/a.csv", "n\n1\n")
    project.write_file("data/b.csv", "n\n2\n")
    private = project.write_file("private.csv", "n\n3\n")
    (project.root / "data/link.csv").symlink_to(private)
    write_templates(project, read=READ, write=WRITE)
    nodes = [build_node("r", "read", file="a.csv"), build_node("w", "write", target="a.csv")]
    write_flow(project, nodes, "r:result w:rows")

    project.run("--params", "file=b.csv")
    for value in ("file=../private.csv", f"file={private}", "file=l*", f"target={private}"):
        assert "leads outside" in get_output(project.run("--params", value, code=1))
    assert private.read_text() == "n\n3\n"
    assert (project.root / "target/exports/a.csv").read_text() == "n\n2\n"


def test_an_export_runs_after_its_tests_and_rewrites_a_missing_file(project):
    write_templates(project, numbers=NUMBERS, write=WRITE)
    write_flow(
        project,
        [build_node("n", "numbers"), build_node("w", "write", target="a/b.csv")],
        "n:result w:rows",
    )
    file, expected_text = project.root / "target/exports/a/b.csv", "n;letter\n1;a\n2;b\n3;a\n4;b\n"

    assert "small" in get_output(project.run("--params", "most=3", code=1))
    assert not file.exists()
    project.run()
    assert project.run().computed == set()
    for corrupt in (file.unlink, lambda: file.write_text("edited")):
        corrupt()
        assert project.run().computed == {"flow.w"}
        assert file.read_text() == expected_text

    write_templates(project, write=WRITE.replace("COPY {{ rows }}", "COPY (SELECT error('no'))"))
    project.run(code=1)
    assert [path.read_text() for path in file.parent.iterdir()] == [expected_text]


def test_an_environment_has_its_own_connections_and_exports(project, tmp_path):
    write_profile(project, archive={"type": "local", "root": "data"})
    write_profile(project, "profiles-trial.yml", archive={"type": "local", "root": "linked"})
    project.write_file("data/a.csv", "n\n1\n")
    project.write_file("../elsewhere/a.csv", "n\n2\n")
    (project.root / "linked").symlink_to(tmp_path / "elsewhere")
    write_templates(project, read=READ, write=WRITE)
    nodes = [build_node("r", "read", file="a.csv"), build_node("w", "write", target="a.csv")]
    write_flow(project, nodes, "r:result w:rows")
    project.run()
    project.run("--env", "trial")
    assert (project.root / "target/exports/a.csv").read_text() == "n\n1\n"
    assert (project.root / "target/environments/trial/exports/a.csv").read_text() == "n\n2\n"


def test_two_exports_cannot_share_a_destination(project):
    write_templates(project, numbers=NUMBERS, write=WRITE)
    nodes = [
        build_node("n", "numbers"),
        *(build_node(name, "write", target="a.csv") for name in "vw"),
    ]
    write_flow(project, nodes, "n:result v:rows", "n:result w:rows")
    assert "would overwrite each other's a.csv" in get_validation_errors(project)


def test_each_partition_exports_its_own_file(project):
    write_template_node(project, "numbers", NUMBERS)
    keys = {"partitions": {"type": "static", "values": ["a", "b"], "column": "letter"}}
    write_template_node(
        project, "w", WRITE, ["transform.numbers"], params={"target": "a.csv"}, **keys
    )
    assert "Every partition would overwrite a.csv" in get_validation_errors(project)

    keys["params"] = {"target": "{{ partition }}.csv"}
    write_template_node(project, "w", WRITE, ["transform.numbers"], **keys)
    project.run()
    written = {path.name: path.read_text() for path in project.root.glob("target/exports/*")}
    assert written == {"a.csv": "n;letter\n1;a\n3;a\n", "b.csv": "n;letter\n2;b\n4;b\n"}


def test_parquet_exports_are_exact_and_foreign_files_in_a_directory_are_kept(project):
    total = "COPY (SELECT sum(n) + 9007199254740983 AS n FROM {{ rows }}) TO {{ to }}"
    parts = "COPY {{ rows }} TO {{ to }} (FORMAT parquet, PARTITION_BY (letter))"
    write_templates(
        project,
        numbers=NUMBERS,
        total=build_export_template(total),
        parts=build_export_template(parts),
    )
    nodes = [
        build_node("n", "numbers"),
        build_node("t", "total"),
        build_node("p", "parts", to="parts"),
    ]
    write_flow(project, nodes, "n:result t:rows", "n:result p:rows")
    exports = project.root / "target/exports"
    project.run()
    assert duckdb.sql(f"FROM '{exports}/out.parquet'").fetchall() == [(2**53 + 1,)]

    write_templates(project, numbers=NUMBERS.replace("'b'", "'c'"))
    project.run()
    assert sorted(path.name for path in (exports / "parts").iterdir()) == ["letter=a", "letter=c"]
    notes = project.write_file("target/exports/parts/notes.txt", "mine")
    assert "contains files that this export did not write" in get_output(project.run(code=1))
    assert notes.exists()


def test_a_duckdb_file_is_read_and_inserted_into_by_several_nodes(project):
    write_profile(project, db={"type": "duckdb", "path": "shop.duckdb"})
    with duckdb.connect(project.root / "shop.duckdb") as database:
        database.execute("CREATE TABLE kept (n INT, letter TEXT DEFAULT '-')")
    insert = "INSERT INTO {{ db }}.kept (n) SELECT n FROM {{ rows }} WHERE n = {{ n }}"
    write_templates(
        project, numbers=NUMBERS, insert=build_export_template(f"-- @param n: number\n{insert}")
    )
    inserts = [build_node(f"i{n}", "insert", n=n) for n in (1, 2, 3)]
    write_flow(
        project, [build_node("n", "numbers"), *inserts], *(f"n:result i{n}:rows" for n in (1, 2, 3))
    )
    project.run()

    write_template_node(project, "back", TABLE)
    assert project.run().computed == {"transform.back"}
    assert project.read_rows("back") == [(1, "-"), (2, "-"), (3, "-")]
    assert "it may read a database" in project.invoke_cli("plan").out


def test_oracle_fails_only_the_nodes_that_use_it(project):
    oracle = build_export_template(
        "-- @param s: secret(db) = ''\nCOPY {{ rows }} TO 'A.B' (CONNECTION {{ s }})"
    )
    write_templates(project, numbers=NUMBERS, table=TABLE, oracle=oracle)
    write_flow(project, [build_node("n", "numbers")])
    project.invoke_cli("validate")

    write_profile(project, db={"type": "oracle", "user": "u", "password": "tiger-tiger"})
    write_flow(
        project,
        [build_node("n", "numbers"), build_node("t", "table"), build_node("o", "oracle")],
        "n:result o:rows",
    )
    result = project.run(code=1)
    assert (result.computed, result.get_nodes_with_status("FAILED")) == (
        {"flow.n"},
        {"flow.t", "flow.o"},
    )
    assert "Oracle connections are not supported" in get_output(result)


@pytest.mark.slow
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_database_server_is_read_and_inserted_into(project, server, request):
    database = request.getfixturevalue(server)
    database.execute("CREATE TABLE kept (amount INT, code VARCHAR(5) DEFAULT '-')")
    write_profile(project, db=database.settings)
    statements = {
        "placed": 'INSERT INTO {{ db }}."kept" FROM {{ rows }} WHERE n = 1',
        "listed": "WITH w AS (FROM {{ rows }}) INSERT INTO {{ db }}.kept (amount) "
        "SELECT max(n) FROM w",
        "named": "INSERT INTO {{ db }}.kept BY NAME SELECT 'z' AS code, 9 AS amount",
    }
    write_templates(
        project,
        numbers=NUMBERS,
        **{name: build_export_template(sql) for name, sql in statements.items()},
    )
    nodes = [build_node("n", "numbers"), *(build_node(name, name) for name in statements)]
    write_flow(project, nodes, *(f"n:result {name}:rows" for name in statements))
    project.run()

    write_template_node(project, "back", TABLE)
    assert project.run().computed == {"transform.back"}
    assert project.read_rows("back") == [(1, "a"), (4, "-"), (9, "z")]


@pytest.mark.slow
def test_s3_is_read_and_written(project, s3):
    write_profile(project, archive=s3.settings)
    s3.put("in/year=2026/a.csv", b"n\n1\n")
    write_templates(project, read=READ, write=WRITE)
    nodes = [
        build_node("r", "read", file=s3.url("in/**/*.csv")),
        build_node("w", "write", to_where="archive", target=s3.url("out/a.csv")),
    ]
    write_flow(project, nodes, "r:result w:rows")
    project.run()
    assert s3.get("out/a.csv") == b"n;year\n1;2026\n"
    assert project.run().computed == set()

    s3.put("in/year=2026/a.csv", b"n\n2\n")
    assert project.run().computed == {"flow.r", "flow.w"}
    assert "leads outside" in get_output(
        project.run("--params", f"target={s3.url('in/x')}", code=1)
    )
