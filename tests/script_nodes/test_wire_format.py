"""Any column round-trips through a sandbox unchanged."""

import random
from contextlib import suppress
from datetime import date, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.engine.sandbox.guest.python.inputs import decode_column
from seeknal_dagster.engine.sandbox.guest.python.packing import pack_column
from seeknal_dagster.engine.sandbox.value_types import build_encoding_sql
from seeknal_dagster.engine.sandbox.wire_format import pack_table, unpack_column
from seeknal_dagster.storage.tables import write_table
from tests.script_nodes.builders import write_script

TEXTS = st.text(st.sampled_from('\0\ufeff"\\\né😀a') | st.characters(codec="utf-8"), max_size=4)
VALUES = {
    pa.bool_(): st.booleans(),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(),
    pa.decimal128(38, 9): st.decimals(-(10**18), 10**18, places=9),
    pa.string(): TEXTS,
    pa.binary(): st.binary(max_size=4),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    pa.list_(pa.string()): st.lists(st.none() | TEXTS, max_size=2),
}


@st.composite
def generate_columns(draw):
    """Drawn from a pool, so that some repeat their values and some do not."""
    arrow_type = draw(st.sampled_from(list(VALUES)))
    pool = draw(st.lists(st.none() | VALUES[arrow_type], min_size=1, max_size=8))
    return pa.array(pool + draw(st.lists(st.sampled_from(pool), max_size=8)), arrow_type)


@pytest.fixture(scope="module")
def session():
    with duckdb.connect() as connection:
        yield connection


def get_reprs(values):
    """Unlike the values, their reprs distinguish -0.0 from 0.0 and make NaN equal to NaN."""
    return [repr(value) for value in values]


@given(generate_columns())
def test_python_values_round_trip(session, tmp_path_factory, column):
    session.register("original", pa.table({"c": column}))
    table = write_table(session, "FROM original", tmp_path_factory.mktemp("wire") / "t.parquet")
    (descriptor,), frames = pack_table(session, table, "python")
    values = decode_column(descriptor, *map(bytes, frames))
    assert get_reprs(values) == get_reprs(column.to_pylist())

    descriptor, frames = pack_column("c", values, None, None)
    unpacked = unpack_column(descriptor, list(map(memoryview, frames)), len(column))
    session.register("unpacked", pa.table({"c": unpacked}))
    (_, type_name), kind = table.columns[0], descriptor["kind"]
    cast = {"bytes": "from_base64(c)", "json": "c::JSON"}.get(kind, "c")
    queries = (f"SELECT ({cast})::{type_name} AS c FROM unpacked", table.sql)
    actual, expected = (
        session.sql(
            f"SELECT {build_encoding_sql('c', type_name, 'python')} FROM ({query})"
        ).fetchall()
        for query in queries
    )
    assert get_reprs(actual) == get_reprs(expected)


@given(
    st.sampled_from(["null", "boolean", "integer", "float", "string"]),
    st.booleans(),
    st.lists(
        st.lists(st.sampled_from([b"\0", b"\xff", b'["a"]', bytes(4), b"\1\0\0\0"]), max_size=3),
        min_size=3,
        max_size=3,
    ),
    st.integers(1, 3) | st.just(10**12),
)
def test_malformed_frames_give_a_valid_column_or_an_error(kind, is_joined, chunks, row_count):
    frames = [memoryview(b"".join(frame)) for frame in chunks]
    array = None
    with suppress(ValueError, LookupError, TypeError):
        array = unpack_column({"kind": kind, "isJoined": is_joined}, frames, row_count)
    if array is not None:
        array.validate(full=True)
        assert len(array) == row_count


@pytest.mark.parametrize("row_count", [1, 33_000])
def test_a_random_table_round_trips_through_javascript(project, row_count):
    generator = random.Random(row_count)
    factories = [
        lambda: generator.random() < 0.5,
        lambda: generator.randrange(-(2 ** generator.randrange(64)), 2**53),
        lambda: generator.uniform(-1, 1) * 10 ** generator.randrange(-300, 300),
        lambda: "".join(generator.choices('ab"\\\né😀\ufeff', k=generator.randrange(9))),
        lambda: "".join(generator.choices("abcdefg\0", k=generator.randrange(9))),
        lambda: date(1, 1, 1) + timedelta(generator.randrange(3_000_000)),
        lambda: [generator.randrange(2**60) for _ in range(generator.randrange(3))],
    ]
    data = {}
    for factory in factories:
        for distinct_count, null_ratio in ((2, 0), (50, 0.2), (row_count, 0), (row_count, 0.9995)):
            pool = [factory() for _ in range(min(distinct_count, 9000))]
            column = [
                None if generator.random() < null_ratio else generator.choice(pool)
                for _ in range(row_count)
            ]
            data[f"c{len(data)}"] = [*column[1:], pool[0]]
    pq.write_table(pa.table(data), project.root / "random.parquet")
    project.add_node("source", "random", source="parquet", table="random.parquet")
    text = """
        emit(rows.at(-1))
        for (const row of rows.slice(0, -1)) {
          emit(Object.fromEntries(Object.entries(row).filter(([, value]) => value !== null)))
        }
    """
    write_script(project, "rotated", "javascript", text, ["source.random"])
    project.run()
    *rows, last = project.read_rows("source.random")
    assert project.read_types("script.rotated") == project.read_types("source.random")
    assert project.read_rows("script.rotated") == [last, *rows]
