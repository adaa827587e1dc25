"""A watermarked SQLite source reads only recent rows, and stores what a whole read would."""

import sqlite3
from contextlib import closing

import pytest

from tests.databases.nodes import get_read_row_count


def insert_and_run(project, *rows, code=0):
    with closing(sqlite3.connect(project.root / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER, at DATETIME, v)")
        shop.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
    return project.run(code=code)


def add_source(project, column, **keys):
    params, freshness = {"path": "shop.db"}, {"time_column": column}
    project.add_node(
        "source",
        "events",
        source="sqlite",
        table="events",
        params=params,
        freshness=freshness,
        **keys,
    )


@pytest.mark.parametrize(
    "time", ["2026-01-05 00:00", "2026-01-05", "2026-01-05T00:10:00.5", "2026-01-04 23:45:00", None]
)
def test_each_spelling_of_a_time_in_the_overlap_is_read(project, time):
    add_source(project, "AT")
    insert_and_run(project, (1, "2026-01-01 12:00:00", 1), (2, "2026-01-05 00:30:00", 1))
    insert_and_run(project, (3, time, 1))
    assert project.query_output("events", "SELECT id FROM t") == [(1,), (2,), (3,)]
    assert get_read_row_count(project, "events") == 2


@pytest.mark.parametrize("keys", [[], ["id"]])
def test_a_number_bounds_the_read(each_store, keys):
    add_source(each_store, "id", keys=keys)
    insert_and_run(each_store, *((number * 100, None, 1) for number in range(50)))
    insert_and_run(each_store, (4850, None, 2), (5000, None, 2))
    assert each_store.query_output("events", "SELECT count(*), sum(v) FROM t") == [(52, 54)]
    assert get_read_row_count(each_store, "events") == 13


@pytest.mark.parametrize("time", ["05/01/2026", "20.01.2026", 1767571200])
def test_a_new_row_whose_time_is_not_iso_text_is_not_missed(project, time):
    add_source(project, "at")
    insert_and_run(project, (1, "2026-01-01 12:00:00", 1), (2, "2026-01-05 00:30:00", 1))
    assert "Only text holds both" in insert_and_run(project, (3, time, 1), code=1).err


def test_a_column_keeps_the_type_that_an_old_row_gave_it(project):
    add_source(project, "id")
    insert_and_run(project, (1, None, "n/a"), (5000, None, 1.5))
    insert_and_run(project, (5001, None, 2.5))
    assert project.query_output("events", "SELECT v FROM t") == [("n/a",), ("1.5",), ("2.5",)]
