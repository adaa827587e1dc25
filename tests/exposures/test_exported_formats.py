"""Other programs can read an exported file, and get the exact values."""

import csv
import re
from pathlib import Path

import pytest

from tests.exposures.destinations import COPY, Destination, discard_commits
from tests.templates.flows import write_template_node

TEMPLATE = "-- @kind export\n-- @input rows\n-- @param path: destination\n"
TEXTS = ["@alice", "-5 kg", "=1+1", "\t=1", "'=1+1", "''@x", "'tis", "-5", "+47 123", "a=b"]


def export_both_ways(project, suffix, statement="COPY {{ rows }} TO {{ path }}", **params):
    """Return the exposure's file and the template's."""
    exposed = {"path": f"exposed{suffix}", **params}
    project.add_node("exposure", "exposed", ["transform.rows"], type="file", params=exposed)
    copied = {"path": f"copied{suffix}", **params}
    write_template_node(project, "copied", TEMPLATE + statement, ["transform.rows"], params=copied)
    project.run()
    return project.root / f"exposed{suffix}", project.root / f"target/exports/copied{suffix}"


def read_cells(path):
    with path.open(newline="") as file:
        return [row[0] for row in csv.reader(file)]


@pytest.fixture
def texts(project):
    values = ", ".join("'" + text.replace("'", "''") + "'" for text in TEXTS)
    project.add_sql_node("rows", f'SELECT unnest([{values}]) AS "=t", -1 AS n')
    return ["=t", *TEXTS]


def test_parquet_opens_in_fastparquet(project):
    import fastparquet

    query = "SELECT range * 7 AS n, 'v' || range AS label, range / 3 AS ratio FROM range(20000)"
    project.add_sql_node("rows", query)
    for path in export_both_ways(project, ".parquet"):
        with path.open("rb") as file:
            frame = fastparquet.ParquetFile(file).to_pandas()
        assert list(frame.itertuples(index=False)) == [
            (n * 7, f"v{n}", n / 3) for n in range(20000)
        ]


@pytest.mark.parametrize("rows", ["{{ rows }}", "(FROM {{ rows }} WHERE n < 0)"])
def test_formulas_are_escaped_and_the_documented_pattern_restores_them(project, texts, rows):
    exposed, copied = export_both_ways(project, ".csv", f"COPY {rows} TO {{{{ path }}}}")
    cells = read_cells(exposed)
    assert cells == read_cells(copied)
    assert cells == [f"'{text}" for text in texts[:7]] + texts[7:]
    page = (Path(__file__).parents[2] / "docs/exposures.md").read_text()
    pattern = re.search(r're\.sub\(r"(.*?)", "", cell\)', page)[1]
    assert [re.sub(pattern, "", cell) for cell in cells] == texts


def test_both_kinds_of_export_can_write_the_exact_text(project, texts):
    statement = "-- @param escape_formulas: boolean\nCOPY {{ rows }} TO {{ path }}"
    paths = export_both_ways(project, ".csv", statement, escape_formulas=False)
    assert list(map(read_cells, paths)) == [texts, texts]


def test_directory_names_are_not_escaped(project):
    Destination(project, "copy-csv")
    project.add_csv_source("rows", "n,label\n@a,-b\n")
    project.run()
    [path] = project.root.glob("exports/parts/*/*")
    assert (path.parent.name, path.read_text()) == ("label=-b", "n\n'@a\n")


def test_a_directory_is_replaced_again_after_a_lost_commit(project):
    directory = Destination(project, "copy-csv")
    directory.define_export((COPY % "csv").replace(", APPEND", ""))
    with discard_commits(project):
        project.run()
    directory.set_rows(3)
    project.run()
    assert directory.read_numbers() == [3]
