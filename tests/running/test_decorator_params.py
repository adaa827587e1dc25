"""A decorator's params reach `ctx.params` with their exact value and type."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path, PosixPath

import pytest

from tests.projects import HEADER

IMPORTS = """
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
import pyarrow as pa
from seeknal.pipeline import source, transform
"""
BODY = """
def {name}(ctx):
    assert ctx.params.pop("params", {{}}).items() <= ctx.params.items()
    return pa.table({{"name": [*ctx.params], "value": [*map(repr, ctx.params.values())]}})
"""
EXPRESSIONS = {
    "day": "date(2025, 1, 1)",
    "instant": "datetime(2025, 1, 1, 12, 30)",
    "price": "Decimal('1.10')",
    "pair": "(1, 2)",
    "members": "{1, 2}",
    "location": "Path('data/a')",
    "raw": "b'\\xff'",
    "missing": "float('nan')",
    "account": "1234567890123456789",
    "nested": "{'days': [date(2025, 1, 2)], 1: (Decimal(2), None)}",
}
EXPECTED = {
    "day": date(2025, 1, 1),
    "instant": datetime(2025, 1, 1, 12, 30),
    "price": Decimal("1.10"),
    "pair": (1, 2),
    "members": {1, 2},
    "location": Path("data/a"),
    "raw": b"\xff",
    "missing": float("nan"),
    "account": 1234567890123456789,
    "nested": {"days": [date(2025, 1, 2)], 1: (Decimal(2), None)},
}


def write_node(project, name, arguments, constants=""):
    text = f"{HEADER}{IMPORTS}{constants}\n@transform({arguments}){BODY.format(name=name)}"
    project.write_file(f"seeknal/{name}.py", text)


def get_reprs(params):
    return {name: repr(value) for name, value in params.items()}


def test_a_date_inside_params_runs(project):
    write_node(project, "dated", 'params={"since": date(2025, 1, 1)}')
    project.run()
    assert project.read_rows("dated") == [("since", "datetime.date(2025, 1, 1)")]


def test_every_param_syntax_preserves_every_type(project):
    keywords = ", ".join(f"{name}={text}" for name, text in EXPRESSIONS.items())
    literal = "{" + ", ".join(f"{name!r}: {text}" for name, text in EXPRESSIONS.items()) + "}"
    syntaxes = {
        "keywords": keywords,
        "literal": f"params={literal}",
        "called": f"params=dict({keywords})",
        "constant": "params=VALUES",
        "unpacked": "**VALUES",
    }
    for name, arguments in syntaxes.items():
        write_node(project, name, arguments, f"VALUES = {literal}")
    project.run()
    actual = {name: dict(project.read_rows(name)) for name in syntaxes}
    assert actual == dict.fromkeys(syntaxes, get_reprs(EXPECTED))


def test_a_placeholder_is_rendered_beside_other_types(project):
    write_node(project, "mixed", 'params={"window": (date(2025, 1, 1), "{{ today }}", Decimal(1))}')
    project.run("--date", "2026-02-03")
    expected = (date(2025, 1, 1), "2026-02-03", Decimal(1))
    assert project.read_rows("mixed") == [("window", repr(expected))]


def test_a_run_time_value_takes_the_type_of_the_default(project):
    defaults = 'params={"since": date(2025, 1, 1), "price": Decimal(1), "file": Path("a")}'
    write_node(project, "typed", f"cache=True, {defaults}")
    project.add_sql_node("other", "SELECT 1")
    project.run()
    project.run("--params", "price=2.5")
    assert dict(project.read_rows("typed"))["price"] == "Decimal('2.5')"

    project.run("--params", '{"since": "2025-02-01", "file": "b"}')
    expected = {"since": date(2025, 2, 1), "price": Decimal(1), "file": PosixPath("b")}
    assert dict(project.read_rows("typed")) == get_reprs(expected | {"cache": True})

    result = project.run("--full", "--params", "since=soon", code=1)
    assert "The param `since` is a date" in result.err
    assert result.computed == {"transform.other"}


def test_a_source_takes_a_date_as_text(project):
    project.write_file("data/2025-01-01.csv", "n\n1\n")
    decorator = '@source(table="data/{{ day }}.csv", params={"day": date(2025, 1, 1)})'
    project.write_file("seeknal/daily.py", f"{IMPORTS}{decorator}\ndef daily(ctx): ...")
    project.run()
    assert project.read_rows("daily") == [(1,)]


@pytest.mark.parametrize("value", ["Decimal(1)", "b'x'"])
def test_a_source_param_without_a_text_representation_is_rejected(project, value):
    decorator = f'@source(table="a.csv", params={{"x": {value}}})'
    project.write_file("seeknal/daily.py", f"{IMPORTS}{decorator}\ndef daily(ctx): ...")
    assert "seeknal/daily.py:6: error" in project.invoke_cli("validate", code=2).err


def test_an_unread_keyword_that_resembles_a_setting_gets_a_warning(project):
    project.add_python_node(
        "a", "return ctx.params['grain']", unique_key="id", mdoe="merge", grain=1, top_n=2
    )
    warnings = project.invoke_cli("validate").err
    assert "`mode: merge` with `keys" in warnings
    assert "Did you mean `mode`?" in warnings
    assert warnings.count("only a param") == 2
