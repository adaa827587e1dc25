"""Load-time validation of the tables and files that a template accesses."""

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.sql.scopes import find_references
from seeknal_dagster.sql.tokens import tokenize_sql
from tests.templates.flows import NUMBERS, get_validation_errors, write_template_node

ALLOWED_QUERIES = {
    "SELECT count(*) FROM range(3), generate_series(1, 2)": [(6,)],
    "VALUES (1), (2)": [(1,), (2,)],
    "FROM VALUES (1), (2) AS v(x), unnest([7])": [(1, 7), (2, 7)],
    "WITH Mine AS (FROM {{ t }}) SELECT max(n) FROM MINE": [(4,)],
    "WITH t AS (SELECT 9 AS n) SELECT max(n) FROM {{ t }}": [(4,)],
    "WITH RECURSIVE r(i) AS (SELECT 1 UNION SELECT i + 1 FROM r WHERE i < 3) "
    "SELECT max(i) FROM r": [(3,)],
    "PIVOT {{ t }} ON letter USING sum(n), max(n)": [(4, 3, 6, 4)],
    "PIVOT (FROM {{ t }} WHERE n > {{ one }}) ON letter USING sum(n)": [(3, 6)],
    "FROM {{ t }} PIVOT (sum(n) FOR letter IN ('a')), range(1)": [(4, 0)],
    "UNPIVOT (SELECT 1 AS a, 2 AS b) ON a, b INTO NAME k VALUE v": [("a", 1), ("b", 2)],
    "SELECT extract(year FROM d), trim(BOTH 'x' FROM s), substring(s FROM 2), "
    "s IS DISTINCT FROM s FROM (SELECT DATE '2026-01-01' AS d, 'xy' AS s)": [
        (2026, "y", "y", False)
    ],
    "SELECT v.from FROM v: (SELECT 1 AS from) ORDER BY 1, v.from": [(1,)],
    "SELECT count(*) FROM {{ t }} a JOIN {{ t }} b USING (n), LATERAL (SELECT a.n)": [(4,)],
    "SELECT count(*) FROM unnest([1, 2]) WITH ORDINALITY AS u(x, i)": [(2,)],
    "SELECT 'FROM secrets' /* FROM 'a.csv' */, '{{1,2},{3}}'": [("FROM secrets", "{{1,2},{3}}")],
    "SELECT column_name FROM (DESCRIBE {{ t }})": [("n",), ("letter",)],
    "SELECT column_name FROM (SUMMARIZE {{ t }})": [("n",), ("letter",)],
    "(SELECT 1) UNION ALL (SELECT min(n) FROM {{ t }})": [(1,), (1,)],
}
SOURCE = "-- @kind source\n-- @param f: file = a.csv\n-- @output o\n"
EXPORT = "-- @kind export\n-- @param f: destination = a.csv\n-- @param db: connection = db\n"
REJECTED_QUERIES = {
    "-- @output o\nFROM t": "Write it in braces: {{ t }}",
    "-- @output o\nFROM 'a.csv'": "not the file 'a.csv'",
    "-- @output o\nFROM {{ t }}, LATERAL read_csv('a.csv')": "not the table function 'read_csv'",
    '-- @output o\nFROM (WITH "a.csv" AS (SELECT 1) SELECT 1), "a.csv"': "not the table 'a.csv'",
    "-- @output o\nSELECT (FROM information_schema.tables)": "'information_schema.tables'",
    "-- @output o\nPIVOT other ON a": "not the table 'other'",
    "-- @output o\nFROM query('SELECT 1')": "not the table function 'query'",
    "-- @output o\nWITH w AS (COPY (SELECT 1) TO 'a.csv') FROM w": "This is not a query",
    "-- @output o\nDELETE FROM {{ t }}": "This is not a query",
    "-- @output o\nSELECT (1": "Unclosed bracket '('",
    "-- @output o\nSELECT " + "(" * 5000: "Brackets are nested more than 200 levels",
    "-- @param f: file = a.csv\n-- @output o\nFROM read_csv({{ f }})": "`-- @kind source`",
    SOURCE + "FROM read_csv([{{ f }}, 'other.csv'])": "only its declared files",
    SOURCE + "FROM read_csv({{ f }} || '.old')": "only its declared files",
    SOURCE + "FROM {{ f }}": "Call a reader",
    EXPORT + "COPY {{ t }} TO 'elsewhere.csv'": "only to its declared destination",
    EXPORT + "COPY {{ t }} FROM {{ f }}": "can only write an input",
    EXPORT + "COPY (FROM 'b.csv') TO {{ f }}": "not the file 'b.csv'",
    EXPORT + "INSERT INTO {{ t }} SELECT 1": "only into a declared connection",
    EXPORT + "INSERT INTO {{ db }}.a FROM {{ db }}.b": "not the table 'db.b'",
    EXPORT + "SELECT 1": "exports nothing",
}


def test_allowed_queries_run(project):
    write_template_node(project, "numbers", NUMBERS)
    blocks = "".join(f"-- @output q{n}\n{sql}; -- after\n" for n, sql in enumerate(ALLOWED_QUERIES))
    text = f"-- Before.\n-- @input t\n-- @param one: number = 1\n{blocks}"
    write_template_node(project, "all", text, ["transform.numbers"])
    project.run()
    actual = {
        sql: project.read_rows(f"transform.all:q{n}") for n, sql in enumerate(ALLOWED_QUERIES)
    }
    assert actual == ALLOWED_QUERIES


@pytest.mark.parametrize("text", REJECTED_QUERIES, ids=lambda text: text.split("\n")[-1][:50])
def test_undeclared_access_is_reported_at_its_line(project, text):
    write_template_node(project, "numbers", NUMBERS)
    write_template_node(project, "bad", f"-- @input t\n{text}", ["transform.numbers"])
    actual = get_validation_errors(project)
    assert f"templates/bad.sql:{text.count(chr(10)) + 2}: error" in actual
    assert REJECTED_QUERIES[text] in actual


tables = st.sampled_from(["a", "b", "A", '"c"'])
queries = st.recursive(
    tables.map("SELECT 1 FROM {}".format),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "WITH {0} AS ({1}) SELECT 1 FROM ({2}), {0}",
                "WITH {0} AS ({1}), b2 AS ({2}) SELECT 1 FROM b2, {0}",
                "SELECT 1 FROM ({1}) AS x, {0} WHERE 1 IN ({2})",
                "SELECT ({1}) FROM ({0} AS x JOIN ({2}) AS y ON true)",
                "({1}) UNION ({2}) UNION SELECT 1 FROM {0}",
            ]
        ),
        tables,
        inner,
        inner,
    ),
    max_leaves=5,
)


@given(queries)
def test_references_match_the_table_names_of_duckdb(query):
    actual = {reference.dotted_name.lower() for reference in find_references(tokenize_sql(query))}
    assert actual == {name.lower() for name in duckdb.get_table_names(query)}
