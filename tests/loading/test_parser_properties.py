import json
from contextlib import suppress
from datetime import date

import duckdb
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from seeknal_dagster import ProjectError
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.placeholders import PlaceholderScope
from seeknal_dagster.formats.loader import read_project
from seeknal_dagster.formats.registry import NODE_KINDS
from seeknal_dagster.formats.syntax.yaml_parser import parse_yaml
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.sql.text import split_spans

SQL_FRAGMENTS = [
    "'",
    '"',
    "--",
    "/*",
    "*/",
    "\n",
    "$$",
    "$a$",
    "E'",
    "\\",
    ";",
    " OR 1=1",
    "a",
    "{{ v }}",
]
adversarial_text = st.lists(st.sampled_from(SQL_FRAGMENTS), max_size=8).map("".join)
plain_text = st.text(st.characters(max_codepoint=0x2000), max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | plain_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(plain_text, inner, max_size=3),
    max_leaves=8,
)


def render_with_value(sql, value, declared=None):
    return PlaceholderScope({"v": value}, declared or {}, {}, date(2026, 1, 1), {}, {}).render_sql(
        sql
    )


@given(adversarial_text, st.booleans())
def test_spans_join_back_into_the_text(sql, mysql):
    assert "".join(text for _, text in split_spans(sql, mysql)) == sql


@pytest.mark.parametrize(
    "context", ["'{{ v }}'", "E'{{ v }}'", "$q${{ v }}$q$", "{{ v }}", "'{{ wrapped }}'"]
)
@given(value=adversarial_text)
@example(value="$q$ || 'x' || $q$")
def test_a_run_time_value_is_only_ever_text(context, value):
    sql = f"SELECT /* {{{{ v }}}} */ {context} AS a, 7 -- {{{{ v }}}}\n"
    try:
        rendered = render_with_value(sql, value, {"wrapped": "{{ v }}"})
    except NodeError:
        assert "$q$" in value
    else:
        assert duckdb.execute(rendered).fetchall() == [(value, 7)]


def test_a_value_takes_the_shape_of_the_default_that_it_replaces():
    assert render_with_value("1-{{ v }}", -2) == "1-(-2)"
    assert render_with_value("ORDER BY {{ v }}", "select", {"v": "amount"}) == 'ORDER BY "select"'
    assert render_with_value("x {{ v }}", "desc", {"v": "ASC"}) == "x desc"
    assert render_with_value("x = {{ v }}", "'o''k'", {"v": "'a'"}).strip() == "x =  'o''k'"
    assert render_with_value("sales_{{ v }}", 2026) == "sales_2026"
    for sql, default in (
        ("t_{{ v }}", 1),
        ("ORDER BY {{ v }}", "amount"),
        ("WHERE {{ v }}", "a > 1"),
    ):
        with pytest.raises(NodeError):
            render_with_value(sql, "1 UNION SELECT 2", {"v": default})


@pytest.mark.parametrize(
    ("sql", "default", "override", "expected"),
    [
        ("(DATE '2026-01-01' + INTERVAL 1 {{ v }})::DATE", "day", "month", date(2026, 2, 1)),
        ("(DATE '2026-01-01' + INTERVAL '1' {{ v }})::DATE", "day", "year", date(2027, 1, 1)),
        ("now() + INTERVAL 1 {{ v }}", "day", "fortnight", None),
        ("1 FROM range(1) {{ v }} JOIN range(0) ON true", "INNER", "LEFT", None),
        ("[{{ v }}]", "'a', 'b'", "'c','1', 'o''k'", ["c", "1", "o'k"]),
        ("[{{ v }}]", "'a', 'b'", ["c", "d'"], ["c", "d'"]),
        ("[{{ v }}]", "1,2", "3, -4", [3, -4]),
        ("[{{ v }}]", "1,2", "3] || [4", ["3] || [4"]),
        ("{{ v }}", "1 + 1", "1 + 1", 2),
    ],
)
def test_a_value_never_becomes_other_syntax(sql, default, override, expected):
    if expected is None:
        with pytest.raises(NodeError):
            render_with_value(sql, override, {"v": default})
    else:
        rendered = render_with_value(f"SELECT {sql}", override, {"v": default})
        assert duckdb.execute(rendered).fetchall() == [(expected,)]


def test_a_param_does_not_hide_the_function_of_its_name():
    scope = PlaceholderScope(
        {"today": "2026-01-08", "env": "x"}, {}, {}, date(2026, 1, 8), {"A": "a"}, {}
    )
    assert scope.render_text("{{ today(-7) }} {{ env(A) }} {{ env }}") == "2026-01-01 a x"
    assert scope.render_text("{{ env(UNSET, 'a,b') }}") == "a,b"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 'now()' AS a, t.json FROM t -- random()", None),
        ("SELECT a.db AS x, b.csv FROM a JOIN b USING (id) WHERE age > 3", None),
        ("SELECT current_date", "the clock"),
        ("FROM t USING SAMPLE 3", "a random source"),
        ("FROM read_csv (x)", "an undeclared file"),
        ("FROM t, 'data/x.csv' AS c", "an undeclared file"),
        ('FROM "x.parquet"', "an undeclared file"),
        ("FROM t JOIN rates.csv USING (id)", "an undeclared file"),
        ("FROM t, rates.csv", "an undeclared file"),
        ("FROM 'data/rates'", "an undeclared file"),
        ("SELECT a IS DISTINCT FROM 'b'", None),
        ("SELECT 1; ATTACH 'other' AS o", "an undeclared file"),
    ],
)
def test_sql_impurity(sql, expected):
    assert find_sql_impurity(sql) == expected


@given(json_values)
def test_yaml_reads_json_as_json_does(value):
    (document,) = parse_yaml(json.dumps({"v": value}), "f.yml")
    assert document.data == {"v": value}


@given(
    st.lists(st.sampled_from([*"-:[]{}&*!|>'\"#%? \n\t", "a", "<<: ", "&a ", "*a", "\0"])).map(
        "".join
    )
)
def test_any_yaml_gives_a_result_or_a_located_error(text):
    with suppress(ProjectError):
        assert isinstance(parse_yaml(text, "f.yml"), list)


KEYS = [
    *("inputs", "depends_on", "params", "tags", "partitions", "timeout", "mode", "keys", "tests"),
    *("transform", "source", "table", "columns", "freshness", "automation", "materialization"),
    *("rule", "features", "entity", "profile", "type", "template", "script", "language", "schema"),
    *("code", "options", "notify", "model", "ref", "name", "start", "values", "id_col", "url"),
]
node_values = st.recursive(
    st.sampled_from(
        ["source.a", "csv", "daily", "sql", "file", "2026-01-01", "", -1, 2.5, True, None]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(list(NODE_KINDS)),
    st.dictionaries(st.sampled_from(KEYS), node_values, max_size=4),
)
def test_any_node_loads_or_has_diagnostics_with_positions(project, kind, keys):
    project.add_csv_source("a", "n\n1\n")
    valid = {"transform": {"transform": "SELECT 1"}, "source": {"source": "csv", "table": "a.csv"}}
    project.write_file(
        "seeknal/x.yml", json.dumps({"kind": kind, "name": "x", **valid.get(kind, {}), **keys})
    )
    loaded = read_project(project.root)
    assert all(diagnostic.hint and diagnostic.position.line >= 1 for diagnostic in loaded.warnings)
    assert (
        loaded.warnings or any(node.checks for node in loaded.graph) or len(loaded.graph.nodes) > 1
    )
