"""A stored result always comes from the code that its fingerprint describes."""

import dagster as dg
import pytest

from seeknal_dagster import load_definitions

TOP = "from rates import RATE"
BODY = "return ctx.ref('transform.first') * RATE * 1"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("rates.py", "2", "9"), ("seeknal/transforms/second.py", "* 1", "* 9")],
    ids=["module", "node file"],
)
def test_an_edit_made_during_a_run_and_reverted_does_not_affect_the_result(project, file, old, new):
    project.write_file("rates.py", "RATE = 2\n")
    project.add_python_node("second", BODY, top=TOP)
    path = project.root / file
    original = path.read_text()
    edit = (
        f"Path({file!r}).write_text({original.replace(old, new)!r})\nreturn pa.table({{'n': [1]}})"
    )
    top = "import pyarrow as pa\nfrom pathlib import Path"
    project.add_python_node("first", edit, top=top, cache=True)
    project.run()
    assert path.read_text() != original
    path.write_text(original)
    project.run()
    assert project.read_rows("second") == [(2,)]

    path.write_text(original.replace(old, new))
    assert project.run().computed == {"transform.second"}


def test_definitions_that_outlive_an_edit_store_nothing_under_the_wrong_fingerprint(project):
    project.write_file("rates.py", "RATE = 2\n")
    project.add_sql_node("first", "SELECT 1 AS n")
    project.add_python_node("second", BODY, top=TOP)
    definitions = load_definitions(project.root)
    project.write_file("rates.py", "RATE = 9\n")
    assert dg.materialize(list(definitions.assets), resources=definitions.resources).success
    project.write_file("rates.py", "RATE = 2\n")
    project.run()
    assert project.read_rows("second") == [(2,)]


def test_a_module_that_appears_during_a_run_prevents_reuse(project):
    top = "import pyarrow as pa\nfrom pathlib import Path"
    create = "Path('colorsys.py').write_text('ONE_THIRD = 9.0')\nreturn pa.table({'n': [1]})"
    project.add_python_node("first", create, top=top, cache=True)
    project.add_python_node(
        "second", "return ctx.ref('transform.first') * colorsys.ONE_THIRD", top="import colorsys"
    )
    project.run()
    (project.root / "colorsys.py").unlink()
    project.run()
    assert project.read_rows("second") == [(1 / 3,)]
