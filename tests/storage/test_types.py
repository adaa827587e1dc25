"""Values, types and order through each store, through SQL, and through each kind of frame."""

from seeknal_dagster.sql.text import format_literal

COMMON_TYPES = {
    "big": ("BIGINT", "9007199254740993"),
    "small": ("TINYINT", "-3"),
    "unsigned": ("UBIGINT", "18446744073709551615"),
    "total": ("HUGEINT", "9007199254740993"),
    "long_id": ("HUGEINT", "12345678901234567890123"),
    "money": ("DECIMAL(19,2)", "12345678901234567.89"),
    "price": ("DECIMAL(18,4)", "1.5"),
    "ratio": ("DOUBLE", "0.1"),
    "flag": ("BOOLEAN", "true"),
    "code": ("VARCHAR", "0870"),
    "raw": ("BLOB", r"\x00\xFF"),
    "day": ("DATE", "1500-01-02"),
    "moment": ("TIMESTAMP", "2026-01-01 10:00:00.123456"),
    "instant": ("TIMESTAMP WITH TIME ZONE", "2026-01-01 23:30:00+07"),
    "numbers": ("BIGINT[]", "[9007199254740993, NULL]"),
    "tiny_list": ("TINYINT[]", "[1]"),
    "no_items": ("VARCHAR[]", "[]"),
    "record": ("STRUCT(id BIGINT, price DECIMAL(9,2))", "{id: 9007199254740993, price: 1.5}"),
    "no_text": ("VARCHAR", None),
    "no_number": ("INTEGER", None),
    "no_day": ("DATE", None),
    "no_money": ("DECIMAL(9,2)", None),
}
RARE_TYPES = {
    "span": ("INTERVAL", "-00:00:03.000001"),
    "months": ("INTERVAL", "14 months"),
    "lookup": ("MAP(VARCHAR, BIGINT)", "{a=9007199254740993, b=NULL}"),
    "id": ("UUID", "00000000-0000-4000-8000-000000000001"),
    "clock": ("TIME", "10:00:00.5"),
}


def build_query(columns):
    cells = [
        f'CASE WHEN n <> 1 THEN {format_literal(text)}::{data_type} END AS "{name}"'
        for name, (data_type, text) in columns.items()
    ]
    return f"SELECT n, {', '.join(cells)} FROM unnest([2, 1, 3]) t(n)"


def read_as_text(project, name):
    return project.read_types(name), project.query_output(name, "SELECT COLUMNS(*)::VARCHAR FROM t")


def test_python_nodes_change_nothing_that_they_pass_through(each_store):
    project = each_store
    project.add_sql_node("everyday", build_query(COMMON_TYPES))
    project.add_sql_node("rarer", build_query(RARE_TYPES))
    project.add_sql_node("empty", build_query(COMMON_TYPES) + " WHERE false")
    cases = [
        (name, library)
        for name in ("everyday", "empty")
        for library in ("pandas", "polars", "arrow", "duckdb")
    ]
    cases += [("rarer", library) for library in ("pandas", "arrow", "duckdb")]
    in_polars = {name: RARE_TYPES[name] for name in ("span", "id", "clock")}
    project.add_sql_node("for_polars", build_query(in_polars))
    cases += [("for_polars", "polars")]
    project.run()
    for name, library in cases:
        project.add_python_node(
            f"{name}_{library}", f"return ctx.ref('transform.{name}', '{library}')"
        )
    project.run()

    assert project.read_types("everyday") == {"n": "INTEGER"} | {
        n: t for n, (t, _) in COMMON_TYPES.items()
    }
    assert project.query_output("everyday", "SELECT n, total FROM t") == [
        (2, 9007199254740993), (1, None), (3, 9007199254740993),
    ]  # fmt: skip
    for name, library in cases:
        assert read_as_text(project, f"{name}_{library}") == read_as_text(project, name), (
            name,
            library,
        )


def test_every_duckdb_type_survives_the_store(each_store):
    # Parquet cannot hold a struct with no fields.
    query = "SELECT * EXCLUDE (empty_struct, large_enum, geometry) FROM test_all_types()"
    each_store.add_sql_node("stored", query)
    each_store.run()
    text = "SELECT COLUMNS(*)::VARCHAR FROM"
    assert each_store.query_output("stored", f"{text} t") == each_store.query_output(
        "stored", f"{text} ({query})"
    )
    assert each_store.query_output("stored", "DESCRIBE t") == each_store.query_output(
        "stored", f"DESCRIBE {query}"
    )


def test_pandas_gets_the_dtypes_that_existing_code_expects(each_store):
    each_store.add_sql_node("everyday", build_query(COMMON_TYPES))
    body = """
        frame = ctx.ref("transform.everyday")
        kinds = {name: f"{frame[name].dtype} {type(frame[name][0]).__name__}" for name in frame}
        return pd.DataFrame(kinds.items(), columns=["name", "kind"])
    """
    each_store.add_python_node("dtypes", body, top="import pandas as pd")
    each_store.run()
    assert (
        dict(each_store.read_rows("dtypes")).items()
        >= {
            "n": "int32 int32",
            "big": "object int",
            "flag": "object bool",
            "ratio": "float64 float64",
            "code": "object str",
            "money": "object Decimal",
            "day": "object date",
            "moment": "datetime64[us] Timestamp",
            "instant": "datetime64[us, UTC] Timestamp",
            "tiny_list": "object ndarray",
        }.items()
    )


def test_pandas_only_dtypes_reach_the_next_python_node(each_store):
    body = """return pd.DataFrame({
        "local": pd.to_datetime(["2026-01-01 00:30"]).tz_localize("Europe/Oslo"),
        "size": pd.Categorical(["large"], ["small", "large"], ordered=True),
    })"""
    each_store.add_python_node("made", body, top="import pandas as pd", cache=True)
    each_store.run()
    body = "frame = ctx.ref('transform.made')\nreturn frame.assign(local=frame.local.dt.day)"
    each_store.add_python_node("read", body)
    each_store.run()
    assert each_store.read_rows("read") == [(1, "large")]


def test_an_empty_result_replaces_the_rows_and_keeps_the_columns(each_store):
    project = each_store
    project.add_sql_node(
        "some", "SELECT i, 'x' AS s FROM range(2) t(i) WHERE {{ keep }}", params={"keep": True}
    )
    body = "frame = ctx.ref('transform.some')\nreturn frame if len(frame) else pd.DataFrame()"
    project.add_python_node("bare", body, top="import pandas as pd")
    project.add_sql_node("counted", "SELECT count(*) FROM input_0", ["transform.bare"])
    project.run()
    project.run("--params", "keep=false")
    assert (
        project.read_types("some") == project.read_types("bare") == {"i": "BIGINT", "s": "VARCHAR"}
    )
    assert project.read_rows("counted") == [(0,)]


def test_row_order_survives_many_row_groups(each_store):
    each_store.add_sql_node("shuffled", "SELECT i FROM range(600000) t(i) ORDER BY hash(i)")
    each_store.run()
    each_store.add_python_node("passed", "return ctx.ref('transform.shuffled')")
    each_store.add_sql_node("again", "FROM input_0", ["transform.passed"])
    each_store.run()
    inversion_count_query = (
        "SELECT count(*) FROM (SELECT hash(i) < lag(hash(i)) OVER () AS back FROM t) WHERE back"
    )
    assert each_store.query_output("again", inversion_count_query) == [(0,)]


def test_text_in_any_parquet_encoding_reaches_pandas(project):
    project.add_sql_node(
        "texts", "SELECT i::VARCHAR AS distinct_text, 'same' AS s FROM range(9000) t(i)"
    )
    project.add_python_node("passed", "return ctx.ref('transform.texts')")
    project.run()
    assert project.read_rows("passed") == [(str(number), "same") for number in range(9000)]
