"""A table's types and values do not depend on how its rows were cut into batches."""

import json
import random
from datetime import date, timedelta

import duckdb
import pytest

LAYOUTS = ["partitions", "append", "merge"]


def format_day(index):
    return str(date(2026, 1, 1) + timedelta(days=index))


def define_source(project, layout, batch_count, name="s", suffix="csv", **keys):
    partitions = {"type": "daily", "start": format_day(0), "end": format_day(batch_count)}
    keys |= {"partitions": partitions} if layout == "partitions" else {"mode": layout}
    keys |= {"keys": ["id"]} if layout == "merge" else {}
    table = "data/{{ today }}." + suffix
    project.add_node("source", name, source=suffix, table=table, **keys)


def load_batches(project, texts, suffix="csv", last_code=0):
    for index, text in enumerate(texts):
        project.write_file(f"data/{format_day(index)}.{suffix}", text)
        code = last_code if index == len(texts) - 1 else 0
        result = project.run("--date", format_day(index), code=code)
    return result


@pytest.mark.parametrize("empty", ["id,amount\n", "id,amount\n9,\n", ""])
def test_a_column_with_no_values_has_no_type(each_store, empty):
    project = each_store
    for layout in LAYOUTS:
        define_source(project, layout, 3, name=layout)
    load_batches(project, ["id,amount\n1,9\n2,100\n", empty, "id,amount\n3,20\n"])
    query = "SELECT typeof(max(amount)), max(amount) FROM "
    for layout in LAYOUTS:
        assert project.query_output(f"source.{layout}", query + "t") == [("BIGINT", 100)], layout
    for file in project.root.rglob("tables.duckdb"):
        with duckdb.connect(file, read_only=True) as database:
            for layout in LAYOUTS:
                assert database.sql(f"{query}source_{layout}").fetchall() == [("BIGINT", 100)]


def test_readers_of_an_empty_batch_can_compute_with_its_columns(project):
    define_source(project, "partitions", 3)
    define_source(project, "replace", 3, name="latest")
    daily = {"type": "daily", "start": format_day(0), "end": format_day(3)}
    total = "SELECT coalesce(sum(amount), 0) AS total FROM input_0 WHERE amount > 5"
    project.add_sql_node("daily", total, ["source.s"], partitions=daily)
    project.add_sql_node(
        "log", f"SELECT *, '{{{{ today }}}}' FROM ({total})", ["source.latest"], mode="append"
    )
    load_batches(project, ["amount,day\n", "amount,day\n9,2026-01-02\n", "amount,day\n"])
    assert (
        project.read_rows("daily")
        == project.query_output("log", "SELECT total FROM t")
        == [(0,), (9,), (0,)]
    )

    project.add_sql_node("years", "SELECT year(day) FROM input_0", ["source.s"], partitions=daily)
    project.add_sql_node("year", "SELECT year(day) FROM input_0", ["source.latest"])
    project.run("--date", format_day(2))
    assert project.read_rows("years") == project.read_rows("year") == []


@pytest.mark.parametrize("empty", ["amount,note\n", "amount,note\n,\n,x\n"])
def test_a_column_with_no_values_does_not_turn_a_union_into_text(project, empty):
    project.add_csv_source("a", "amount,note\n9,\n100,\n")
    project.add_csv_source("b", empty)
    project.add_sql_node("both", "FROM input_0 UNION ALL FROM input_1", ["source.a", "source.b"])
    project.add_sql_node("total", "SELECT sum(amount) FROM input_0", ["source.b"])
    with project.start_process("run") as process:  # the real command computes its first nodes early
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert project.read_types("both") == {"amount": "BIGINT", "note": "VARCHAR"}
    assert project.read_rows("total") == [(None,)]


def test_a_batch_with_one_flag_value_is_boolean_like_the_others(project):
    for layout in LAYOUTS:
        define_source(project, layout, 2, name=layout)
    load_batches(project, ["id,f\n1,YES\n2,NO\n", "id,f\n3,NO\n"])
    for layout in LAYOUTS:
        assert project.read_rows(f"source.{layout}") == [(1, True), (2, False), (3, False)]


def test_an_empty_json_object_fits_a_later_struct(project):
    for layout in LAYOUTS:
        define_source(project, layout, 2, name=layout, suffix="json")
    load_batches(project, ['[{"id": 1, "o": {}}]', '[{"id": 2, "o": {"a": 1}}]'], "json")
    for layout in LAYOUTS:
        assert project.read_rows(f"source.{layout}") == [(1, {"a": None}), (2, {"a": 1})]


def test_a_json_key_that_a_partition_lacks_is_null_for_its_reader(project):
    define_source(project, "partitions", 3, suffix="json")
    load_batches(project, ["[]", '[{"id": 1, "amount": 5}]', '[{"id": 2}]'], "json")
    daily = {"type": "daily", "start": format_day(0), "end": format_day(3)}
    project.add_sql_node("total", "SELECT sum(amount) FROM input_0", ["source.s"], partitions=daily)
    project.run("--backfill")
    assert project.read_rows("total") == [(None,), (5,), (None,)]


def test_nested_fields_with_no_values_have_no_type(project):
    for layout in LAYOUTS:
        define_source(project, layout, 4, name=layout, suffix="json")
    empty, typed = (
        {"id": 1, "box": {"n": None}, "tags": []},
        {"id": 2, "box": {"n": 7}, "tags": [7]},
    )
    load_batches(project, ["[]", json.dumps([empty]), json.dumps([typed]), "[]"], "json")
    for layout in LAYOUTS:
        assert project.read_rows(f"source.{layout}") == [
            tuple(empty.values()),
            tuple(typed.values()),
        ]


@pytest.mark.parametrize("order", [1, -1])
def test_merge_keys_are_compared_as_one_type(each_store, order):
    project = each_store
    define_source(project, "merge", 2)
    define_source(project, "replace", 2, name="latest")
    project.add_sql_node("merged", "FROM input_0", ["source.latest"], mode="merge", keys=["id"])
    project.add_sql_node("appended", "FROM input_0", ["source.latest"], mode="append", keys=["id"])
    load_batches(project, ["id\n007\n07\n12\n", "id\n7\n"][::order])
    for name in ("source.s", "merged", "appended"):
        assert sorted(project.read_rows(name)) == [("007",), ("07",), ("12",), ("7",)], name


@pytest.mark.parametrize("layout", ["append", "merge"])
@pytest.mark.parametrize("value", ["1.10", "yes", "31.01.2026"])
def test_lost_source_text_is_refused_and_later_text_is_kept(project, layout, value):
    define_source(project, layout, 2)
    error = load_batches(project, [f"id,v\n1,{value}\n", "id,v\n2,other\n"], last_code=1).err
    assert "types: {v: text}" in error
    assert len(project.read_rows("source.s")) == 1

    project.invoke_cli("clean", "--nodes", "source.s", "--yes")
    load_batches(project, ["id,v\n2,other\n", f"id,v\n1,{value}\n"])
    assert project.read_rows("source.s") == [(2, "other"), (1, value)]


def test_a_reader_refuses_partitions_with_lost_source_text_until_they_are_reloaded(project):
    define_source(project, "partitions", 2)
    project.add_sql_node("everything", "FROM input_0", ["source.s"])
    assert "types: {v: text}" in load_batches(project, ["v\n1.10\n", "v\nx\n"], last_code=1).err
    define_source(project, "partitions", 2, params={"types": {"v": "text"}})
    project.run("--backfill")
    assert project.read_rows("everything") == [("1.10",), ("x",)]


def test_a_transform_does_not_turn_a_boolean_into_a_number(project):
    define_source(project, "replace", 2)
    project.add_sql_node("log", "FROM input_0", ["source.s"], mode="append")
    assert "types: {v: text}" in load_batches(project, ["v\ntrue\n", "v\n5\n"], last_code=1).err
    assert project.read_rows("log") == [(True,)]


VALUE_POOLS = [
    ["9", "100", "-3", ""],
    ["9", "1.5", "2.25", ""],
    ["7", "007", "12", "x", ""],
    ["2026-01-31", "2026-02-01 10:30:00", ""],
    ["2026-01-31", "unknown", ""],
    ["true", "false", ""],
    ["true", "5", "", ""],
    ["12345678901234567890", "1", "", "", ""],
    ["", "", "", "", "", "4"],
]


@pytest.mark.parametrize("seed", range(6))
def test_randomly_split_rows_give_the_same_table_as_one_file(project, seed):
    generator = random.Random(seed)
    project.configure(store=["parquet", "duckdb"][seed % 2])
    header = ",".join(["id", *(f"c{index}" for index in range(len(VALUE_POOLS)))]) + "\n"
    lines = [",".join([str(n), *map(generator.choice, VALUE_POOLS)]) + "\n" for n in range(8)]
    split_indexes = generator.choices(range(len(lines) + 1), k=3)
    split_indexes = [
        0,
        *sorted([*split_indexes, generator.choice([0, *split_indexes, len(lines)])]),
        len(lines),
    ]
    texts = [
        header + "".join(lines[split_indexes[i] : split_indexes[i + 1]])
        for i in range(len(split_indexes) - 1)
    ]
    assert header in texts

    project.write_file("whole.csv", header + "".join(lines))
    project.add_node("source", "whole", source="csv", table="whole.csv")
    project.add_node("source", "files", source="csv", table="data/*.csv")
    for layout in LAYOUTS:
        define_source(project, layout, len(texts), name=layout)
    load_batches(project, texts)
    for name in ("files", *LAYOUTS):
        assert project.read_types(f"source.{name}") == project.read_types("source.whole"), name
        assert project.read_rows(f"source.{name}") == project.read_rows("source.whole"), name
