"""A transform's inputs include every node that its SQL reads by id."""

import pytest

from seeknal_dagster.formats.loader import load_project

QUERIES = [
    "PIVOT source.orders ON status USING sum(amount)",
    "UNPIVOT source.orders ON id, amount",
    "FROM (PIVOT_WIDER source.orders ON status USING sum(amount))",
    "SUMMARIZE source.orders",
    "DESCRIBE source.orders",
    "TABLE source.orders",
    "FROM source . orders SELECT id",
    'FROM "source"."Orders"',
    "FROM o: source.orders",
    "FROM range(1) a JOIN range(1) b USING (range), source.orders",
    "FROM (source.orders CROSS JOIN range(1))",
    "SELECT 1 ORDER BY (SELECT max(id) FROM source.orders)",
    "SELECT [(SELECT max(id) FROM source.orders)]",
    "FROM query_table('source.orders')",
    "FROM {{ table }}",
    "CREATE TABLE wide AS PIVOT source.orders ON status USING sum(amount); FROM wide",
    "CREATE VIEW v AS WITH o AS (FROM source.orders) FROM o; FROM v",
    "CREATE TABLE t (id INT); INSERT INTO t SELECT id FROM source.orders; FROM t",
    "CREATE TABLE t (id INT); DELETE FROM t USING source.orders o WHERE o.id = t.id; FROM t",
    "CREATE TABLE t (id INT); MERGE INTO t USING source.orders o USING (id) "
    "WHEN NOT MATCHED THEN INSERT VALUES (o.id); FROM t",
]


def test_every_form_of_reading_a_table_adds_the_input(project):
    project.add_csv_source("orders", "id,status,amount\n1,paid,5\n")
    for number, query in enumerate(QUERIES):
        project.add_sql_node(f"t{number}", query, params={"table": "source.orders"})
    project.add_csv_source("order-lines", "id\n1\n")
    project.add_sql_node("quoted", 'FROM source."order-lines"')
    assert len(project.run().computed) == len(QUERIES) + 3
    assert project.read_rows("t0") == [(1, 5)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 'FROM source.orders' -- FROM source.orders",
        "SELECT extract(year FROM source.orders) FROM (SELECT today() AS orders) source",
        "SELECT 1, source.orders FROM (SELECT 1 AS orders) source ORDER BY 1, source.orders",
        "CREATE TABLE source.orders (id INT); DROP TABLE source.orders; SELECT 1",
    ],
)
def test_a_name_that_is_not_read_adds_no_input(project, query):
    project.add_csv_source("orders", "id\n1\n")
    project.add_sql_node("other", query)
    assert not load_project(project.root).graph.parents["transform.other"]
