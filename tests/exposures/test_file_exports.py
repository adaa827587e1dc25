import gzip
import json

import duckdb

ROWS = """
    SELECT 9007199254740993::HUGEINT AS id, 12345678901234567.89 AS total, 'nan'::DOUBLE AS ratio,
           DATE '2026-01-02' AS day, 'Zoë, "Z"' AS name
"""


def add_file_exposure(project, name, path, ref="transform.rows", **params):
    project.add_node("exposure", name, [ref], type="file", params={"path": path, **params})
    return project.root / path


def test_every_format_preserves_the_exact_values(each_store):
    project = each_store
    project.add_sql_node("rows", ROWS)
    names = ("a.csv", "a.csv.gz", "a.parquet", "a.json")
    csv, compressed, parquet, array = (
        add_file_exposure(project, name, f"out/{name}") for name in names
    )
    lines = add_file_exposure(project, "lines", "out/lines.txt", format="JSONL")
    project.run()
    text = "id,total,ratio,day,name\n"
    text += '9007199254740993,12345678901234567.89,nan,2026-01-02,"Zoë, ""Z"""\n'
    assert csv.read_text() == gzip.decompress(compressed.read_bytes()).decode() == text
    numbers = duckdb.connect().sql(f"SELECT id::TEXT, total::TEXT FROM '{parquet}'").fetchall()
    assert numbers == [("9007199254740993", "12345678901234567.89")]
    record = {"id": 9007199254740993, "total": "12345678901234567.89", "ratio": None}
    record |= {"day": "2026-01-02", "name": 'Zoë, "Z"'}
    assert json.loads(array.read_text(), parse_float=str) == [record]
    assert json.loads(lines.read_text(), parse_float=str) == record


def test_json_stays_valid_with_nested_non_finite_numbers(project):
    texts = """['NaN', 'a"NaN\\', chr(1)]"""
    nested = f"{{'x': ['nan', '-inf', '0.1']::DOUBLE[], 'NaN': {texts}}}"
    project.add_sql_node("rows", f"SELECT {nested} AS s UNION ALL SELECT NULL")
    path = add_file_exposure(project, "out", "a.json")
    project.run()
    first = {"x": [None, None, 0.1], "NaN": ["NaN", 'a"NaN\\', "\x01"]}
    assert json.loads(path.read_text()) == [{"s": first}, {"s": None}]


def test_a_directory_or_excel_path_is_rejected(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    add_file_exposure(project, "directory", "out/")
    add_file_exposure(project, "book", "out/a.xlsx")
    assert project.run(code=1).computed == {"transform.rows"}
    assert not (project.root / "out").exists()


def test_a_deleted_or_edited_file_is_written_again(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    path = add_file_exposure(project, "out", "out/a.csv")
    project.run()
    assert not project.run().computed
    for corrupt in (path.unlink, lambda: path.write_text("edited")):
        corrupt()
        assert project.run().computed == {"exposure.out"}
        assert path.read_text() == "n\n1\n"


def test_a_failure_leaves_the_old_file(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    params = {"path": "out/a.csv"}
    tests = [{"not_null": ["n"]}]
    project.add_node("exposure", "out", ["transform.rows"], type="file", params=params, tests=tests)
    project.run()
    for query in ("SELECT error('broken') AS n", "SELECT NULL::INT AS n"):
        project.add_sql_node("rows", query)
        project.run(code=1)
        assert [path.read_text() for path in (project.root / "out").iterdir()] == ["n\n1\n"]


def test_csv_formulas_are_escaped_by_default(project):
    texts = ["=1+1", "@x", "-A1", " +cmd|x", "-5", "+47 123", "-", "a=b"]
    project.add_sql_node("rows", f'SELECT unnest({texts}) AS "=t", -1 AS n')
    safe, exact = (
        add_file_exposure(project, "a", "a.csv"),
        add_file_exposure(project, "b", "b.csv", escape_formulas=False),
    )
    assert "leading apostrophe" in project.run().err
    cells = [
        [line.split(",")[0] for line in path.read_text().splitlines()] for path in (safe, exact)
    ]
    assert cells[0] == ["'=t", "'=1+1", "'@x", "'-A1", "' +cmd|x", *texts[4:]]
    assert cells[1] == ["=t", *texts]


def test_the_data_comes_from_depends_on_first(project):
    project.add_sql_node("a", "SELECT 'a' AS t")
    project.add_sql_node("b", "SELECT 'b' AS t")
    keys = {"type": "File", "url": "out.csv", "depends_on": [{"ref": "transform.b"}]}
    project.add_node("exposure", "out", ["transform.a"], **keys)
    project.run()
    assert (project.root / "out.csv").read_text() == "t\nb\n"


def test_a_run_time_value_cannot_leave_the_directory(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    add_file_exposure(project, "out", "out/{{ region }}.csv", region="north")
    assert "out of its directory" in project.run("--params", "region=../x", code=1).err
    project.run("--params", "region=south")
    assert [path.name for path in project.root.rglob("*.csv")] == ["south.csv"]


def test_invalid_exposures_are_reported_at_load_time(project):
    project.add_sql_node("rows", "SELECT 1 AS n")
    project.add_node("exposure", "no_input", type="file", params={"path": "a.csv"})
    project.add_node("exposure", "no_path", ["transform.rows"], type="file")
    add_file_exposure(project, "format", "a.xml", format="xml")
    add_file_exposure(project, "one", "same.csv")
    add_file_exposure(project, "two", "./same.csv")
    errors = project.invoke_cli("validate", code=2).err
    assert "overwrite each other's same.csv" in errors
    for cause in ("no table to deliver", "`params.path` is missing", "cannot be 'xml'"):
        assert cause in errors
