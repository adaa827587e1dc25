"""MariaDB serves the rows, under the column descriptions that StarRocks would send for them."""

from decimal import Decimal

import pytest

pytestmark = pytest.mark.slow

# Type code, length, scale and character set.
DESCRIPTIONS = {
    "price": (246, 14, 2, 63),  # DECIMAL(10,2)
    "wide": (246, 42, 18, 63),  # DECIMAL(38,18)
    "whole": (246, 12, 0, 63),  # DECIMAL(9,0)
    "large": (254, 40, 0, 33),  # LARGEINT
    "code": (254, 39, 0, 33),  # CHAR(13)
    "items": (253, 60, 0, 63),  # ARRAY<INT>
}


@pytest.fixture
def timeouts(mysql_db, monkeypatch):
    """Simulate StarRocks in the client, and return the `query_timeout` statements it gets."""
    from pymysql.cursors import Cursor

    mysql_db.execute(
        "CREATE TABLE t AS SELECT '1.50' AS price, '1.5' AS wide, '7' AS whole, "
        f"'{2**127 - 1}' AS large, '007' AS code, '[1,2]' AS items"
    )
    statements, execute = [], Cursor.execute

    def execute_as_starrocks(cursor, query, args=None):
        if "query_timeout" in query:
            statements.append(query)
            query = "DO 0"
        row_count = execute(cursor, query, args)
        for field in cursor._result.fields if cursor.description else ():
            field.type_code, field.length, field.scale, field.charsetnr = DESCRIPTIONS[field.name]
            field.flags = 0
        return row_count

    monkeypatch.setattr(Cursor, "execute", execute_as_starrocks)
    return statements


def write_source(project, server, **params):
    settings = {key: value for key, value in server.settings.items() if key != "type"}
    project.add_node("source", "t", source="starrocks", table="t", params=settings | params)


def test_columns_get_their_declared_types(project, mysql_db, timeouts):
    write_source(project, mysql_db)
    project.run()
    assert list(project.read_types("source.t").values()) == [
        *("DECIMAL(10,2)", "DECIMAL(38,18)", "DECIMAL(9,0)", "HUGEINT", "VARCHAR", "VARCHAR")
    ]
    expected = (Decimal("1.5"), Decimal("1.5"), 7, 2**127 - 1, "007", "[1,2]")
    assert project.read_rows("source.t") == [expected]


def test_the_query_timeout_is_the_maximum_unless_set(project, mysql_db, timeouts):
    for params in ({}, {"query_timeout": 900}):
        write_source(project, mysql_db, **params)
        project.run()
    assert timeouts == ["SET query_timeout = 259200", "SET query_timeout = 900"]
    write_source(project, mysql_db, query_timeout="5m")
    assert "`query_timeout` cannot be '5m'" in project.run(code=1).err
