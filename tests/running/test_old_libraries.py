"""The packages that are added to a header must work with the versions that it pins."""

import sys

import pytest

from tests.running.wheels import format_header

pytestmark = [
    pytest.mark.slow,
    pytest.mark.old_libraries,
    pytest.mark.skipif(sys.version_info >= (3, 12), reason="these versions have no wheels for it"),
]

PANDAS = "return ctx.ref('transform.rows')"
POLARS = "frame = ctx.ref('transform.rows', 'polars')\nframe['n'].to_numpy()\nreturn frame"
DUCKDB = """
    rows = ctx.ref('transform.rows').astype({'label': str})
    return ctx.duckdb.sql('FROM rows').df()
"""


@pytest.mark.parametrize(
    ("requirements", "body"),
    [
        (["pandas==2.1.4"], PANDAS),
        (["pandas==1.5.3"], PANDAS),
        (["scipy==1.10.1"], PANDAS),
        (["pyarrow==14.0.2"], PANDAS),
        (["polars==0.20.10", "numpy"], POLARS),
        (["duckdb==0.10.3"], DUCKDB),
        (["duckdb==1.1.3"], "return ctx.ref('transform.rows', 'duckdb')"),
        (["duckdb==1.4.3"], DUCKDB),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_an_old_library_runs_and_is_reused(project, requirements, body):
    project.add_sql_node("rows", "SELECT 1 AS n, 'a' AS label, 1.5::DOUBLE AS share")
    project.add_python_node("old", body, header=format_header(*requirements))
    project.run()
    assert project.read_rows("old") == [(1, "a", 1.5)]
    assert project.run().out == "Nothing to run: 2 up to date.\n"
