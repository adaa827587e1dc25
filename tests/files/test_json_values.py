"""JSON values arrive as they are written, whatever else their column or object holds."""

from decimal import Decimal

import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.json import type_inference


@pytest.fixture
def read_json(read_source):
    return lambda *lines, **params: read_source("\n".join(lines), "data/a.json", "json", **params)


def test_strings_beside_numbers_are_text(read_json):
    result = read_json('{"title":"Harbour"}', '{"title":1984}')
    assert (result.types, result.rows) == ({"title": "VARCHAR"}, [("Harbour",), ("1984",)])


def test_mixed_scalars_keep_their_source_text(read_json):
    values = ["1.10", "1e2", "true", "0.12345678901234567890123"]
    lines = ['{"v": "a \\"1.0\\"", "n": 1.50}', *(f'{{"v": {value}, "n": 2,}}' for value in values)]
    assert read_json(*lines).rows == [('a "1.0"', 1.5), *((value, 2) for value in values)]


def test_mixed_scalars_are_text_at_any_depth(read_json):
    result = read_json('{"s": {"v": "a"}, "l": ["b", 2.50, null]}', '{"s": {"V": 7}, "l": []}')
    assert result.rows == [({"v": "a"}, ["b", "2.50", None]), ({"v": "7"}, [])]
    assert read_json('["a", 1.0e1]').rows == [("a",), ("1.0e1",)]


def test_scalars_beside_objects_stay_json_and_are_not_rounded(read_json):
    assert read_json('{"v": "a"}', '{"v": {"n": 0.5}}').rows == [('"a"',), ('{"n":0.5}',)]
    lines = '{"v": "a"}', '{"v": {"n": 0.12345678901234567890123}}'
    with pytest.raises(NodeError, match="type text"):
        read_json(*lines)
    assert read_json(*lines, types={"v": "text"}).rows[1] == ('{"n":0.12345678901234567890123}',)


def test_a_declared_text_column_has_the_exact_source_text(read_json):
    result = read_json('[{"v": 1.10},\n{"v": 7},\n{"v": 1E3}]', types={"v": "varchar"})
    assert result.rows == [("1.10",), ("7",), ("1E3",)]


@pytest.mark.parametrize("line", ['{"b":"10.5","B":"300"}', '{"B":"300","b":"10.5"}'])
def test_keys_that_differ_in_case_are_two_columns(read_json, line):
    result = read_json(line, '{"B":"7"}')
    rows = [dict(zip(result.types, row, strict=True)) for row in result.rows]
    assert rows == [{"b": "10.5", "B_1": "300"}, {"b": None, "B_1": "7"}]


def test_nested_keys_that_differ_in_case_keep_their_types(read_json):
    result = read_json('{"k": [{"t": 1, "T": {"e": "x", "E": 2.5}, "t_1": true}]}')
    assert result.rows == [([{"t": 1, "T_2": {"e": "x", "E_1": 2.5}, "t_1": True}],)]
    with pytest.raises(NodeError, match="repeated keys"):
        read_json('{"b": 1, "b": 2}')


def test_long_numbers_are_exact_or_rejected(read_json):
    result = read_json('{"s": {"v": [1.000000000000000001, 1e-5]}}')
    assert result.rows == [({"v": [Decimal("1.000000000000000001"), Decimal("0.00001")]},)]
    assert read_json(f'{{"v": {0.1:.18e}}}').rows == [(0.1,)]
    with pytest.raises(NodeError, match="1e400 under 'v'"):
        read_json('{"v": 1e400}')


def test_an_uppercase_uuid_keeps_its_case(read_json):
    text = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    result = read_json(f'{{"a": "{text}", "b": "{text.lower()}"}}')
    assert (result.types, result.rows[0][0]) == ({"a": "VARCHAR", "b": "UUID"}, text)


def test_a_late_value_types_a_list_that_was_empty_in_the_sample(read_json, monkeypatch):
    monkeypatch.setattr(type_inference, "_MIN_SAMPLED_BYTES", 0)
    early = ['{"tags": [], "extra": {}}'] * 25_000
    assert read_json(*early).rows[-1] == ([], {})
    late = '{"tags": ["a", 1], "extra": {"n": 2}}'
    assert read_json(*early, late).rows[-1][0] == ["a", "1"]
