"""`diff --rows`."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seeknal_dagster.analysis.row_diff import TableVersion, compare_tables
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.warehouse import Warehouse
from tests.versions.pipelines import DAYS, define_pipeline, deliver_orders, read_row_diff


def compute_versions(project, before, after, **keys):
    project.add_sql_node("t", before, **keys)
    project.run()
    project.invoke_cli("env", "create", "dev")
    project.add_sql_node("t", after, **keys)
    project.run("--env", "dev")


def get_counts(table):
    return table["added"], table["removed"], table["changed"]


def test_rows_cells_and_schema_changes_are_reported(any_store):
    before = "FROM (VALUES (1, 'a', 1, 0), (2, 'b', 2, 0), (3, 'c', 3, 0)) t(id, name, n, old)"
    after = "FROM (VALUES (1, 'a', 1.0, 0), (2, NULL, 2.5, 0), (4, 'd', 4, 0)) t(id, name, n, new)"
    compute_versions(any_store, before, after, tests=[{"unique": ["id"]}])
    table = read_row_diff(any_store, "dev")["transform.t"]
    assert (get_counts(table), table["key"]) == ((1, 1, 1), ["id"])
    assert table["changed_cells"] == {"name": 1, "n": 1}
    assert [(change["column"], change["after"]) for change in table["schema_changes"]] == [
        ("n", "DECIMAL(11,1)"),
        ("old", None),
        ("new", "INTEGER"),
    ]
    assert table["samples"]["added"] == [{"id": "4", "name": "d", "n": "4.0"}]
    assert table["samples"]["changed"] == [
        {
            "key": {"id": "2"},
            "before": {"name": "b", "n": "2.0"},
            "after": {"name": None, "n": "2.5"},
        }
    ]


def test_the_key_is_optional_and_must_exist(project):
    compute_versions(project, "SELECT 1 AS id, 1 AS n", "SELECT 1 AS id, 2 AS n")
    assert get_counts(read_row_diff(project, "dev")["transform.t"]) == (1, 1, 0)
    assert get_counts(read_row_diff(project, "dev", "--key", "ID")["transform.t"]) == (0, 0, 1)
    arguments = ("diff", "--rows", "--env", "dev")
    assert "No compared table" in project.invoke_cli(*arguments, "--key", "di", code=2).err
    assert (
        "1 of 1 table in dev differs" in project.invoke_cli(*arguments, "--exit-code", code=1).out
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("9007199254740993", "9007199254740992::DOUBLE", 1),
        ("[1, 2]", "{'a': 1}", 1),
        ("{'a': [1, NULL]}", "{'a': [1, 2]}", 1),
        ("'nan'::DOUBLE", "'nan'::FLOAT", 0),
        ("7", "'7'", 0),
        ("170141183460469231731687303715884105727::HUGEINT", "0::HUGEINT", 1),
    ],
)
def test_values_of_different_types_are_compared_without_rounding(project, before, after, expected):
    compute_versions(project, f"SELECT 1 AS n, {before} AS sign", f"SELECT 1 AS n, {after} AS sign")
    assert read_row_diff(project, "dev", "--key", "n")["transform.t"]["changed"] == expected


def test_only_parts_that_differ_are_read(project):
    define_pipeline(project).run()
    project.invoke_cli("env", "create", "dev")
    shared_files = list(
        project.root.glob(".seeknal-dagster/store/parquet/transform.log/*/*.parquet")
    )
    equal_tables = read_row_diff(project, "dev")
    assert {table["status"] for table in equal_tables.values()} == {"equal"}
    deliver_orders(project, (2, 20))
    project.run("--env", "dev")
    shared_files[0].unlink()
    assert get_counts(read_row_diff(project, "dev", "--nodes", "log")["transform.log"]) == (1, 0, 0)


def test_added_removed_renamed_and_partitioned_tables(project):
    project.add_sql_node("days", "SELECT 1 AS n", partitions=DAYS)
    paths = [project.add_sql_node(name, f"SELECT '{name}' AS v") for name in ("gone", "old")]
    project.run("--start", "2026-01-01", "--end", "2026-01-02")
    project.invoke_cli("env", "create", "dev")
    for path in paths:
        path.unlink()
    project.add_sql_node("days", "SELECT 2 AS n", partitions=DAYS)
    project.add_sql_node("added", "SELECT 1")
    project.add_sql_node("new", "SELECT 'old' AS v", renamed_from="transform.old")
    project.run("--env", "dev", "--partition", "2026-01-02")
    assert {
        name: (t["status"], *get_counts(t)) for name, t in read_row_diff(project, "dev").items()
    } == {
        "transform.added": ("added", 1, 0, 0),
        "transform.days": ("changed", 1, 1, 0),
        "transform.new": ("equal", 0, 0, 0),
        "transform.gone": ("removed", 0, 1, 0),
    }


def test_a_removed_output_is_reported(project):
    template = "-- @output a\nSELECT 1 AS n;\n-- @output b\nSELECT 2 AS n;\n"
    project.write_file("templates/t.sql", f"{template}-- @output c\nSELECT 3 AS n;")
    project.add_node("transform", "t", template="t")
    project.run()
    project.invoke_cli("env", "create", "dev")
    project.write_file("templates/t.sql", template)
    project.run("--env", "dev")
    assert read_row_diff(project, "dev", "--nodes", "t")["transform.t:c"]["status"] == "removed"


def test_markdown_keeps_cells_as_text_and_masks_secrets(project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "correct-horse-battery")
    after = "FROM (VALUES ('a|b <img src=x>'), ('correct-' || 'horse-battery')) t(v)"
    compute_versions(project, "SELECT 'a' AS v", after)
    for flag in ("--markdown", "--json", "--rows"):
        assert "horse" not in project.invoke_cli("diff", "--rows", "--env", "dev", flag).out
    markdown = project.invoke_cli("diff", "--rows", "--env", "dev", "--markdown").out
    assert "| transform.t | 1 | 2 | 2 | 1 | 0 | (none) |" in markdown
    assert r"| a\|b \<img src=x\> |" in markdown


cells = st.integers(0, 2) | st.none()
tables = st.lists(st.tuples(cells, cells), max_size=6)


@settings(max_examples=40)
@given(tables, tables, st.booleans())
def test_counts_match_a_model_with_duplicate_and_null_keys(project, before, after, has_key):
    removed, added = Counter(before) - Counter(after), Counter(after) - Counter(before)
    old_keys, new_keys = (Counter(key for key, _ in side.elements()) for side in (removed, added))
    changed = (old_keys & new_keys).total() if has_key else 0
    with Warehouse(load_project(project.root)) as warehouse:
        versions = []
        for rows in (before, after):
            lists = (str([row[index] for row in rows]).replace("None", "NULL") for index in (0, 1))
            table = warehouse.write_table(
                "SELECT unnest({}::INT[]) k, unnest({}::INT[]) v".format(*lists)
            )
            builder = CommitBuilder(warehouse, warehouse.get_store("parquet"), CommitKey("t"), None)
            builder.replace_table("t", table)
            versions.append(
                TableVersion(builder.store, [(builder.commit_key, *builder.tables["t"].parts)])
            )
        diff = compare_tables(warehouse, "t", *versions, [["k"]] if has_key else [])
    assert (diff.added_count, diff.removed_count, diff.changed_count) == (
        added.total() - changed,
        removed.total() - changed,
        changed,
    )
    assert diff.changed_cells == ({"v": changed} if changed else {})
