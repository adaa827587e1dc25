"""`mode: history`."""

import random
from datetime import datetime

import pytest

from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse


class History:
    """A source with a history. Times are days of January."""

    def __init__(self, project, header="id,plan", **keys):
        self.project, self.header = project, header
        self.configure(**keys)

    def configure(self, **keys):
        keys = {"mode": "history", "keys": ["id"], **keys}
        self.project.add_node("source", "h", source="csv", table="h.csv", **keys)

    def load_extract(self, day, *rows):
        """Compute the node without Dagster, and return its versions."""
        self.project.write_file("h.csv", "\n".join([self.header, *rows, ""]))
        loaded = load_project(self.project.root)
        with Engine(Warehouse(loaded)) as engine:
            engine.run_node(loaded.graph.nodes["source.h"], RunOptions(date=f"2026-01-{day:02}"))
        return self.read_versions()

    def read_versions(self):
        query = "SELECT id, plan, day(valid_from), day(valid_to) FROM t ORDER BY id, valid_from"
        return self.project.query_output("h", query)


def test_changes_nulls_deletions_and_reruns(each_store):
    history = History(each_store)
    history.load_extract(1, "1,free", "2,free")
    history.load_extract(2, "1,", "2,free")
    history.load_extract(3, "1,")
    expected = [(1, "free", 1, 2), (1, None, 2, 4), (1, "pro", 4, None)]
    expected += [(2, "free", 1, 3), (2, "free", 4, None)]
    assert history.load_extract(4, "1,pro", "2,free") == expected
    assert history.load_extract(5, "2,free", "1,pro") == expected
    assert history.load_extract(1, "2,free", "1,pro") == expected
    assert len(each_store.invoke_cli("history", "h", "--json").out.split("run_id")) == 4


def test_a_second_extract_for_one_date_corrects_the_first(project):
    history = History(project)
    history.load_extract(1, "1,free", "2,free")
    history.load_extract(2, "1,typo", "3,free")
    assert history.load_extract(2, "1,free", "2,free") == [
        (1, "free", 1, None),
        (2, "free", 1, None),
    ]
    history.load_extract(3, "1,pro", "2,free")
    project.write_file("h.csv", "id,plan\n1,other\n")
    assert "Use a later --date" in project.run("--date", "2026-01-02", code=1).err


def test_only_tracked_columns_start_a_version(project):
    history = History(project, "id,plan,visits", track=["plan"], deletes="ignore")
    history.load_extract(1, "1,free,1", "2,free,1")
    assert history.load_extract(2, "1,free,2") == [(1, "free", 1, None), (2, "free", 1, None)]
    assert project.query_output("h", "SELECT visits FROM t WHERE id = 1") == [(2,)]
    history.load_extract(3, "1,pro,2")
    history.configure(track=["visits"], deletes="ignore")
    expected = [(1, "free", 1, 3), (1, "pro", 3, 4), (1, "pro", 4, None), (2, "free", 1, None)]
    assert history.load_extract(4, "1,pro,3") == expected


def test_a_late_update_takes_its_position(project):
    history = History(project, "id,plan,at", updated_at="at")
    history.load_extract(20, "1,free,2026-01-01")
    assert history.load_extract(21, "1,free,2026-01-05") == [(1, "free", 1, None)]
    expected = [(1, "free", 1, 3), (1, "pro", 3, 5), (1, "free", 5, None)]
    for _ in range(2):
        assert history.load_extract(22, "1,pro,2026-01-03") == expected


def test_a_key_that_returns_with_an_old_update_time_is_current_again(project):
    history = History(project, "id,plan,at", updated_at="at")
    other = "2,free,2026-01-01"
    history.load_extract(10, "1,free,2026-01-01", other)
    history.load_extract(11, other)
    for day in (12, 13):
        versions = history.load_extract(day, "1,free,2026-01-01", other)
        assert versions[:-1] == [(1, "free", 1, 11), (1, "free", 12, None)]
    versions = history.load_extract(14, "1,pro,2026-01-02", other)
    assert versions[:-1] == [(1, "free", 1, 11), (1, "free", 12, 14), (1, "pro", 14, None)]


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_updates_does_not_matter(project, seed):
    generator = random.Random(seed)
    updates = [
        (key, f"plan {day}", day) for key in range(3) for day in generator.sample(range(1, 29), 6)
    ]
    expected = []
    for key in range(3):
        own = sorted((day, plan) for other, plan, day in updates if other == key)
        ends = [day for day, _ in own[1:]] + [None]
        expected += [(key, plan, day, end) for (day, plan), end in zip(own, ends, strict=True)]
    history = History(project, "id,plan,at", updated_at="at", deletes="ignore")
    rows = [f"{key},{plan},2026-01-{day:02}" for key, plan, day in updates]
    rows = generator.sample(rows + rows[::4], len(rows) + len(rows[::4]))
    for start in range(0, len(rows), 5):
        history.load_extract(30, *rows[start : start + 5])
    assert history.read_versions() == expected


def test_an_empty_extract_closes_rows_only_when_restated(each_store):
    project, start_time = each_store, datetime(2026, 1, 1)
    history = History(project)
    history.load_extract(1, "1,free")
    project.write_file("h.csv", "id,plan\n")
    assert "it is retained: its source gave no rows" in project.run().err
    assert "RETAINED source.h" in project.invoke_cli("plan").out
    assert project.read_rows("h") == [(1, "free", start_time, None)]
    project.run("--restate", "--date", "2026-01-09")
    assert history.read_versions() == [(1, "free", 1, 9)]


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ("id,plan\n1,a\n1,b\n", {}, "Several different rows have id=1"),
        ("id,plan\n1,a\n", {"track": ["pln"]}, "Did you mean 'plan'"),
        ("id,plan,at\n1,a,\n", {"updated_at": "at"}, "in every row"),
        ("id,valid_to\n1,a\n", {}, "adds the column valid_to"),
        ("id,plan\n1,a\n", {"keys": ["plan"]}, "cannot change its keys"),
        ("id,plan\n1,a\n", {"mode": "merge"}, "another mode"),
        ("id,plan\n1,a\n", {"mode": "replace"}, "would replace them"),
    ],
)
def test_an_ambiguous_extract_or_a_destructive_edit_is_refused(project, rows, keys, message):
    history = History(project)
    expected = history.load_extract(1, "1,free")
    history.configure(**keys)
    project.write_file("h.csv", rows)
    assert message in project.run(code=1).err
    assert history.read_versions() == expected


@pytest.mark.slow
def test_an_upsert_target_follows_the_history(project, postgres):
    target = {
        "type": "postgresql",
        "connection": "db",
        "table": "public.h",
        "mode": "upsert_by_key",
    }
    project.write_file("profiles.yml", f"connections: {{db: {postgres.settings}}}")
    history = History(project, materializations=[target | {"unique_keys": ["id", "valid_from"]}])
    for day, plan in ((1, "free"), (2, "typo"), (2, "free"), (3, "pro")):
        history.load_extract(day, f"1,{plan}")
    assert postgres.read_rows("SELECT * FROM h ORDER BY valid_from") == sorted(
        project.read_rows("h")
    )
