import pytest

from seeknal_dagster.formats.loader import load_project

IMPORT = "from seeknal.pipeline import transform\n"


@pytest.fixture
def project_with_sources(project):
    for name in "abc":
        project.add_csv_source(name, "n\n1\n")
    project.write_file(
        "shared/names.py",
        "B = 'source.b'\ndef read_c(context):\n    return context.ref('source.c')\n",
    )
    return project


@pytest.mark.parametrize(
    ("preamble", "body", "expected"),
    [
        ("A = 'source.a'", "return ctx.ref(A)", "a"),
        ("", "return ctx.ref(node_id='source.a')", "a"),
        ("", "other = ctx\nreturn other.ref('source.' + 'b')", "b"),
        ("", "def inner():\n    pass\nreturn ctx.ref('source.c')", "c"),
        (
            "def load(c, name):\n    return c.ref(f'source.{name}')",
            "load(ctx, 'a'); load(ctx, name='b')",
            "ab",
        ),
        ("NAMES = ['a', 'c']", "return [ctx.ref(f'source.{n}') for n in NAMES]", "ac"),
        (
            "IDS = {'x': 'source.a', 'y': 'source.b'}",
            "for _, i in IDS.items():\n    ctx.ref(i)",
            "ab",
        ),
        ("from shared.names import B, read_c", "ctx.ref(B); read_c(ctx)", "bc"),
        ("import shared.names as names", "ctx.ref(names.B)", "b"),
        ("import weakref\ndef unused(ctx):\n    ctx.ref('source.b')", "weakref.ref(ctx)", ""),
        ("class Job:\n    def go(self):\n        self.ctx.ref('source.a')", "Job(ctx).go()", "a"),
        ("", "name = 'source.a'\ndef read():\n    return ctx.ref(name)\nreturn read()", "a"),
    ],
)
def test_refs_are_resolved_statically(project_with_sources, preamble, body, expected):
    project_with_sources.add_python_node("x", body, top=preamble)
    node = load_project(project_with_sources.root).graph.nodes["transform.x"]
    assert sorted(edge.ref for edge in node.inputs) == [f"source.{name}" for name in expected]


def test_aliases_constants_and_several_nodes_in_a_file(project):
    project.write_file(
        "seeknal/many.py",
        """
        import seeknal.pipeline as sp
        from seeknal.pipeline.decorators import transform as node
        import only_in_the_header
        NAME, SHARED = "renamed", {"tags": ["daily"], "limit": 2 * 5}

        @sp.source("raw", table=f"data/{NAME}.csv", delimiter=";")
        def whatever(ctx=None): ...

        @node(NAME, **SHARED, timeout=30, retries=1)
        def first(ctx):
            "Reads the raw rows."
            return ctx.ref("source.raw").head(ctx.params["timeout"])

        @node()
        def second(ctx):
            first = ctx.ref("transform.renamed")
            return first
        """,
    )
    nodes = load_project(project.root).graph.nodes
    assert nodes["source.raw"].task.table == "data/renamed.csv"
    assert nodes["source.raw"].params == {"delimiter": ";"}
    first = nodes["transform.renamed"]
    assert (first.tags, first.description, first.retries) == (("daily",), "Reads the raw rows.", 1)
    assert (first.params, first.timeout) == ({"limit": 10, "timeout": 30}, None)
    assert [edge.ref for edge in nodes["transform.second"].inputs] == ["transform.renamed"]


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        (IMPORT + "@transform()\ndef x(ctx):\n    return ctx.ref(pick())\n", 4, "inputs=["),
        (IMPORT + "@transform()\ndef x():\n    pass\n", 3, "def x(ctx):"),
        (IMPORT + "@transform\ndef x(ctx):\n    pass\n", 2, "Write @transform()"),
        (IMPORT + "@transform(name=make())\ndef x(ctx):\n    pass\n", 2, "Use a literal"),
        (
            IMPORT + "for n in 'ab':\n    @transform(name=n)\n    def x(ctx): ...\n",
            3,
            "one `def` per node",
        ),
        (
            IMPORT + "@transform('a')\ndef x(ctx): ...\n@transform('b')\ndef x(ctx): ...\n",
            2,
            "a unique name",
        ),
        ("@transform()\ndef x(ctx): ...\n", 1, "from seeknal.pipeline import transform"),
        (IMPORT + "def x(ctx:\n", 2, "Invalid Python"),
        (
            "# Why.\n# /// script\n# dependencies = [pandas]\n# ///\n"
            + IMPORT
            + "@transform()\ndef x(ctx): ...",
            2,
            "PEP 723",
        ),
        (
            "# /// script\n# dependencies = []\n" + IMPORT + "@transform()\ndef x(ctx): ...",
            1,
            "not closed",
        ),
    ],
)
def test_error_has_line_and_hint(project, text, line, expected):
    project.write_file("seeknal/x.py", text)
    err = project.invoke_cli("validate", code=2).err
    assert f"seeknal/x.py:{line}: error" in err
    assert expected in err


@pytest.mark.parametrize(
    ("preamble", "body", "expected"),
    [
        ("import pandas as pd, math, os", "return pd.DataFrame({'a': [math.pi]}).rank()", None),
        ("", "return ctx.duckdb.sql('SELECT * FROM frame').df()", None),
        ("from datetime import datetime", "datetime.now()", "the clock"),
        ("import pandas as pd", "pd.Timestamp('today')", "the clock"),
        ("", "ctx.duckdb.sql('SELECT current_date')", "the clock"),
        ("from time import time as t", "t()", "the clock"),
        ("import numpy as np", "np.random.rand()", "a random source"),
        ("", "ctx.ref('source.a').sample(3)", "a random source"),
        ("from os import environ", "environ['X']", "the environment"),
        ("import requests", "requests.get('x')", "the network"),
        ("from polars import scan_csv", "scan_csv(x)", "an undeclared file"),
        ("", "open(x)", "an undeclared file"),
        ("FILE = 'data/x.parquet'", "ctx.duckdb.sql(f\"FROM '{FILE}'\")", "an undeclared file"),
        ("from helpers import stamp", "stamp()", "the clock"),
        ("from relay import tick", "tick()", "the clock"),
        ("import relay", "relay.pd.read_csv(x)", "an undeclared file"),
        ("from relay import pd", "pd.DataFrame()", None),
        ("from time import *", "time()", "anything, through `from time import *`"),
        ("import mystery", "mystery.go()", "anything, through mystery"),
    ],
)
def test_impurity_is_inferred_from_source(project_with_sources, preamble, body, expected):
    project_with_sources.write_file(
        "helpers.py", "import time\ndef stamp():\n    return time.time()\n"
    )
    project_with_sources.write_file(
        "relay.py", "import pandas as pd\nfrom time import time as tick\n"
    )
    project_with_sources.write_file("seeknal/transforms/requests.py", "")
    project_with_sources.add_python_node(
        "x", body, top=preamble, description="Copy of data/a.csv from now()"
    )
    assert (
        load_project(project_with_sources.root).graph.nodes["transform.x"].task.script.impurity
        == expected
    )


def test_a_long_chain_of_elif_and_a_huge_number_load(project_with_sources):
    chain = "".join(f"elif code == {index}:\n    name = 'n{index}'\n" for index in range(400))
    body = f"code = 0x{'f' * 5000}\nif code < 0:\n    pass\n{chain}return ctx.ref('source.a')"
    project_with_sources.add_python_node("lookup", body)
    node = load_project(project_with_sources.root).graph.nodes["transform.lookup"]
    assert [edge.ref for edge in node.inputs] == ["source.a"]
