import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seeknal_dagster.common.errors import ProjectError
from seeknal_dagster.formats.duckpad.template_parser import parse_template
from seeknal_dagster.formats.syntax.json_parser import parse_json_document

names = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,6}", fullmatch=True)
defaults = st.one_of(st.integers(), st.booleans(), st.text(), st.lists(st.text(), max_size=3))
comments = st.sampled_from(["", "  ", "-- it's {{ nothing }}; really", "/* a; 'b */", "-- a@b.org"])
fragments = st.sampled_from(
    [
        *("-- @output a\n", "-- @output b\n", "-- @input a\n", "-- @kind export\n", "-- @test t\n"),
        *("-- @param p: ", "text", "list<", "choice(", ")", "=", "[", "-- @", "\n", "\r", ";"),
        *("{{", "}}", "{{ a }}", "{{p}}", "'", '"', "/*", "*/", "$$", "SELECT 1", "é", "\0"),
    ]
)


@given(st.lists(names, min_size=3, max_size=8, unique_by=str.lower), defaults, st.data())
def test_a_template_round_trips(declared, default, data):
    source, parameter, *outputs = declared
    marker = data.draw(st.sampled_from(["-- @", "--@", "\t --  @"]))
    lines, queries = [data.draw(comments)], {}
    for earlier, output in zip([source, *outputs], outputs, strict=False):
        queries[output] = f"SELECT ';', {{{{{parameter}}}}} FROM {{{{ {earlier} }}}}"
        ending = data.draw(st.sampled_from(["", ";", " ; -- done"]))
        lines += [f"{marker}output {output}", data.draw(comments), queries[output] + ending]
    for directive in (f"input {source}", f"param {parameter}: text = {json.dumps(default)}"):
        lines.insert(data.draw(st.integers(0, len(lines))), marker + directive)

    template = parse_template(data.draw(st.sampled_from(["\n", "\r\n"])).join(lines), "t.sql")

    assert template.inputs == (source,)
    assert template.parameters[parameter].default == default
    assert {block.name: block.sql for block in template.blocks} == queries
    assert all(lines[block.position.line - 1].startswith(block.sql) for block in template.blocks)


@given(st.lists(fragments, max_size=25).map("".join))
def test_any_text_gives_a_template_or_diagnostics_with_positions(text):
    try:
        assert parse_template(text, "t.sql").blocks
    except ProjectError as error:
        last = text.count("\n") + text.count("\r") + 1
        assert all(1 <= each.position.line <= last and each.hint for each in error.diagnostics)


@pytest.mark.parametrize(
    ("written", "value"),
    [("12", 12), ("012", "012"), ("metric", "metric"), ("'a b'", "a b"), ('"a=b"', "a=b")],
)
def test_a_default_is_json_or_else_plain_text(written, value):
    template = parse_template(f"-- @param p: text = {written}\n-- @output o\nSELECT 1", "t.sql")
    assert template.parameters["p"].default == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-- @ouput a\nSELECT 1", "t.sql:1: error: Unknown directive @ouput"),
        ("-- @output a\n-- @output b\nSELECT 1", "t.sql:1: error: The output 'a' has no query"),
        ("-- @param n: text\n-- @param N: text", "t.sql:2: error: The name 'N' is already"),
        ("-- @input a\n-- @output a\nSELECT 1", "t.sql:2: error: The name 'a' is already"),
        ("-- @output a\nFROM {{ a }}", "t.sql:2: error: {{ a }} is this block's own output"),
        ("-- @output a\nFROM {{ b }}\n-- @output b\nSELECT 1", "or a later one"),
        ("-- @output a\n\nSELECT 1,\n{{ x }}", "t.sql:4: error: {{ x }} is not declared"),
        (
            "-- @output a\n\nSELECT 1;\nSELECT 2",
            "t.sql:3: error: A block must contain one statement",
        ),
        ("-- @param p: text\n-- @output a\nSELECT '%{{ p }}'", "is inside quotes"),
        ("-- @param p: txt\n-- @output a\nSELECT 1", "Did you mean 'text'?"),
        ("-- @param p: file(c)\n-- @output a\nSELECT 1", "'c' is not a connection parameter"),
        ("SELECT 1\n-- @output a\nSELECT 1", "t.sql:1: error: This SQL belongs to no output"),
        ("-- @kind export\n-- @output a\nSELECT 1", "t.sql:2: error: An export has no output"),
        ("-- @output a\nSELECT {{ a | upper }}", "no filters"),
        ("-- @output a\nSELECT 1\n-- @message\nSELECT 1", "t.sql:3: error: This uses @message"),
        ("-- @output a\nSELECT {{ var.x }}", "This uses variables"),
    ],
)
def test_diagnostics_have_a_line_and_a_message(text, expected):
    with pytest.raises(ProjectError) as raised:
        parse_template(text, "t.sql")
    assert expected in str(raised.value)


json_values = st.recursive(
    st.none() | st.integers() | st.text('a"\\{[,:\n'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab",]'), inner, max_size=3)
    ),
    max_leaves=10,
)


@given(json_values, json_values)
def test_a_json_key_has_the_position_of_its_line(before, inside):
    text = json.dumps({"before": before, "list": [inside, {"needle": 1}]}, indent=2)
    line = parse_json_document(text, "f.json").get_position("list", 1, "needle").line
    assert '"needle"' in text.split("\n")[line - 1]
