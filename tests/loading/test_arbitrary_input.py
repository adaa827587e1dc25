"""For any input, each parser returns a result or raises one of this package's errors."""

import csv
import io
import json
from contextlib import suppress
from copy import deepcopy
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seeknal_dagster import ProjectError
from seeknal_dagster.common.errors import NodeError, UsageError
from seeknal_dagster.compiler.input_references import replace_input_references
from seeknal_dagster.compiler.placeholders import PlaceholderScope
from seeknal_dagster.connectors.files.csv.layout import find_layout
from seeknal_dagster.editing.archives import create_archive, read_archive
from seeknal_dagster.editing.definition_files import is_definition
from seeknal_dagster.formats.loader import load_project, read_project
from seeknal_dagster.formats.syntax.json_parser import parse_json_document
from seeknal_dagster.graph.asset_selection import select_outputs
from seeknal_dagster.graph.cron import normalize_cron
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.sql.scopes import find_references
from seeknal_dagster.sql.tokens import SqlValidationError, tokenize_sql
from tests.projects import ProjectBuilder
from tests.templates.flows import (
    KEEP,
    NUMBERS,
    build_edges,
    build_exposed_parameter,
    build_instance,
    build_node,
    build_port,
    write_templates,
)

few_examples = settings(max_examples=150)
EDGE_CASE_STRINGS = ["", " ", "\n", "\0", "é", "²", "\u0663", "9" * 5000, "\ufeff"]


def generate_texts(fragments, separator=""):
    """Return a strategy that joins the space-separated `fragments` and edge-case strings."""
    return st.lists(st.sampled_from([*fragments.split(), *EDGE_CASE_STRINGS]), max_size=12).map(
        separator.join
    )


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    project = ProjectBuilder(tmp_path_factory.mktemp("any"))
    project.add_csv_source("a", "n\n1\n", tags=["daily"])
    write_templates(project, numbers=NUMBERS, keep=KEEP)
    return project


def assert_diagnostics_have_positions(shared_project, files):
    written = [shared_project.write_file(name, text.encode()) for name, text in files.items()]
    try:
        diagnostics = read_project(shared_project.root).warnings
    finally:
        for path in written:
            path.unlink()
    assert all(diagnostic.hint and diagnostic.position.line >= 1 for diagnostic in diagnostics)
    return diagnostics


@few_examples
@given(generate_texts("* 0 1 7 31 / - , # l jan sun @daily"), st.integers(0, 4))
def test_cron(field, field_index):
    try:
        cron = normalize_cron(
            " ".join(field if index == field_index else "*" for index in range(5))
        )
    except ValueError as error:
        assert "int(" not in str(error)
        assert "digits" not in str(error)
    else:
        assert normalize_cron(cron) == cron


@few_examples
@given(
    generate_texts(
        '( ) + 2 * " and or not sinks roots tag: key: kind: daily source/a source.a [ :', " "
    )
)
def test_asset_selection(shared_project, text):
    graph = load_project(shared_project.root).graph
    for variant in (text, text.replace(" ", "")):
        with suppress(UsageError):
            assert select_outputs(variant, graph, "demo", "parquet") <= graph.outputs.keys()


@few_examples
@given(
    *[generate_texts("{{ }} {{a}} {{b}} {{c}} {{ref({{a}})}} {{today( )}} {{env( env: | ' - 1 ,")]
    * 3
)
def test_placeholders(text, first, second):
    scope = PlaceholderScope({"c": second}, {"a": first}, {}, date(2026, 1, 1), {}, {"b": second})
    for render in (scope.render_text, scope.render_sql, lambda _: scope.resolve_param("a")):
        with suppress(NodeError):
            assert isinstance(render(text), str)


SQL = (
    "select from with recursive as join values pivot table lateral using key distinct is t x.y "
    "( ) () (t) [ ] , . : ' 'a' \"b\" -- /* $$ ref('source.a') ref( __THIS__ {a} $a"
)


@few_examples
@given(generate_texts(SQL, " "))
def test_sql_tokens_scope_and_refs(sql):
    try:
        for reference in find_references(tokenize_sql(sql)):
            assert 0 <= reference.start < reference.end <= len(sql)
    except SqlValidationError as error:
        assert 0 <= error.offset <= len(sql)
    with suppress(NodeError):
        replace_input_references(sql, [Input("source.a", "a", None)])


@few_examples
@given(generate_texts('{ } [ ] , : "a" "A" "\\" "\\ud800" 1 null NaN {"a": "b":'))
def test_json_files(text):
    with suppress(ProjectError):
        assert repr(parse_json_document(text, "f.json").data) == repr(json.loads(text))


FLOW = {
    "flow.json": {
        "nodes": [
            build_node("n", "numbers"),
            build_instance("i", "part", low=2),
            {"id": "r", "ref": "source.a"},
        ],
        "edges": build_edges("n:result i:rows"),
    },
    "components/part.json": {
        "nodes": [build_node("k", "keep", least=1)],
        "inputs": {"rows": build_port("k:rows")},
        "outputs": {"result": build_port("k:result")},
        "parameters": {"low": build_exposed_parameter("k:least", default=1, type="number")},
        "documentation": {"nodes": {"k": "Keeps"}, "columns": {"k:result": {"n": "A number"}}},
    },
}
INVALID_VALUES = [
    *(
        None,
        True,
        -1,
        1e400,
        10**400,
        [],
        [[]],
        {},
        {"id": "k"},
        ["a"],
        "{{ x }}",
        "\ud800",
        *EDGE_CASE_STRINGS,
    ),
    *("n", "i", "k", "r", "part", "keep", "rows", "result", "i::k", "../x", "a:b", "flow.i::k"),
]


def list_entries(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from list_entries(value[key])


@few_examples
@given(st.randoms(use_true_random=False))
def test_flows_and_components(shared_project, random):
    files = deepcopy(FLOW)
    for _ in range(random.randint(1, 3)):
        container, key = random.choice(
            [entry for each in files.values() for entry in list_entries(each)]
        )
        invalid_value = deepcopy(random.choice(INVALID_VALUES))
        if isinstance(container, dict) and isinstance(invalid_value, str) and random.random() < 0.3:
            container[invalid_value] = container.pop(key)
        else:
            container[key] = invalid_value
    assert_diagnostics_have_positions(
        shared_project, {name: json.dumps(data) for name, data in files.items()}
    )


@pytest.mark.parametrize(
    ("template", "message"), [("a" * 300, "no template"), ("\ud800", "half of a")], ids=[1, 2]
)
def test_invalid_template_file_name_is_reported(shared_project, template, message):
    flow = json.dumps({"nodes": [build_node("n", template)]})
    assert (
        message in assert_diagnostics_have_positions(shared_project, {"flow.json": flow})[0].message
    )


CONSTANTS = "A f ctx 'source.a' '' 1 1e999 10**10**10 'a'*10**12 None ... b'a' 1j {} () '\\ud800'"
EXPRESSIONS = st.recursive(
    st.sampled_from(CONSTANTS.split()),
    lambda inner: st.builds(
        str.format,
        st.sampled_from([
            "[{0}, *{1}]", "{{{0}: {1}}}", "{{**{0}}}", "{{{0}}}", "({0} + {1})", "({0} * {1})",
            "({0} % {1})", "({0} / {1})", "({0})[{1}]", "(-{0})", 'f"{{({0})}}"', "f({0}, {1})",
            "ctx.ref({0})", "[ctx.ref(x) for x in {0}]", "({0}).format({1})", "dict(a={0})",
            "({0} if {1} else A)", "(lambda: {0})", "({0}).items()", "({0}).join({1})",
        ]),
        inner,
        inner,
    ),
    max_leaves=4,
)  # fmt: skip


@few_examples
@given(
    st.sampled_from(["transform", "source", "feature_group", "materialize"]),
    st.sampled_from(["", "*", "**", "name=", "tags=", "inputs=", "params=", "table=", "other="]),
    *[EXPRESSIONS] * 3,
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_decorated_python(shared_project, decorator, keyword, constant, argument, body):
    text = (
        f"from seeknal.pipeline import {decorator}\nA = {constant}\n"
        f"@{decorator}({keyword}{argument})\ndef f(ctx, A=A):\n    return {body}\n"
    )
    assert_diagnostics_have_positions(shared_project, {"seeknal/f.py": text})


ARCHIVE = create_archive({"flow.json": b'{"nodes": []}', "templates/é.sql": b"SELECT 1"})


@few_examples
@given(st.dictionaries(st.integers(0, len(ARCHIVE) - 1), st.integers(0, 255), max_size=4))
def test_archives(shared_project, corrupted_bytes):
    path = shared_project.write_file(
        "a.zip", bytes(corrupted_bytes.get(*pair) for pair in enumerate(ARCHIVE))
    )
    with suppress(UsageError):
        files = read_archive(path).files
        assert all(is_definition(name) and ".." not in name.split("/") for name in files)


@few_examples
@given(
    generate_texts('a 1 1,5 , ; | " \\ # sep= 2026-01-01').map(
        lambda text: text.replace("é", "\r")
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "delimiter": st.sampled_from([",", "||", " ", '"', "\n"]),
            "quote": st.sampled_from(["", "'", "ab", "\n", " "]),
            "escape": st.sampled_from(["", "\\", ",", " "]),
            "skip": st.integers(0, 3),
            "comment": st.just("#"),
        },
    ),
    st.booleans(),
)
def test_csv_layout(text, params, is_whole):
    with suppress(NodeError):
        layout = find_layout("a.csv", text, is_whole, FileOptions.from_params(params))
        assert layout.header
        assert text.startswith(layout.preamble)


@few_examples
@given(
    st.lists(st.tuples(st.integers(), *[st.text('a1 ,;|"\n#', max_size=4)] * 2), max_size=4),
    st.sampled_from(",;\t|"),
)
def test_plain_csv_has_no_title_lines(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "a", "b"), *rows])
    layout = find_layout("a.csv", text.getvalue(), True, FileOptions())
    assert (layout.header, layout.preamble_line_count) == (("id", "a", "b"), 1)
