from textwrap import dedent

import pytest


@pytest.fixture
def shop(project):
    project.add_csv_source("orders", "id,price,count\n1,2,3\n")
    query = "SELECT id, price * count AS total FROM input_0"
    project.add_sql_node("lines", query, ["source.orders"], tags=["daily"])
    query = "SELECT sum(total) AS sum, count(*) AS n FROM input_0, input_1"
    project.add_sql_node("sums", query, ["transform.lines", "source.orders"], tags=["slow"])
    project.add_python_node("scored", "return ctx.ref('transform.lines')")
    return project


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            [],
            """
            source.orders
            |-- transform.lines
            |   |-- transform.scored (opaque)
            |   `-- transform.sums
            `-- transform.sums
            """,
        ),
        (["--tags", "daily"], "\nsource.orders\n`-- transform.lines\n"),
        (
            ["sums"],
            """
            transform.sums

            Columns
              sum  <- transform.lines.total
              n    <- (no input column)

            Comes from
            |-- transform.lines
            |   `-- source.orders
            `-- source.orders
            """,
        ),
        (
            ["transform.lines", "--column", "total", "--exclude-tags", "slow"],
            """
            transform.lines.total (computed)

            Comes from
            |-- source.orders.count (outside the project)
            `-- source.orders.price (outside the project)

            Feeds
            `-- transform.scored (opaque) may use it
            """,
        ),
    ],
)
def test_ascii_tree_output(shop, arguments, expected):
    assert shop.invoke_cli("lineage", "--ascii", *arguments).out == dedent(expected).lstrip("\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-c", "total"], "--column needs a node"),
        (["line"], "Did you mean 'lines'?"),
        (["lines", "-c", "totl"], "has no column 'totl'. Did you mean 'total'?"),
        (["scored", "-c", "total"], "Run the node"),
        (["--tags", "dayly"], "Did you mean 'daily'?"),
    ],
)
def test_invalid_arguments_are_reported(shop, arguments, message):
    assert message in shop.invoke_cli("lineage", *arguments, code=2).err


def test_page_is_written_to_the_output_path(shop, tmp_path):
    page = tmp_path / "new directory" / "é.html"
    assert shop.invoke_cli("lineage", "--path", shop.root, "-o", page).out == f"{page}\n"
    assert "transform.sums" in page.read_text()


def test_invalid_sql_and_missing_files_do_not_affect_other_nodes(shop):
    shop.add_sql_node("broken", "SELECT FROM WHERE", ["transform.lines"])
    (shop.root / "data/orders.csv").unlink()
    tree = shop.invoke_cli("lineage", "orders", "-c", "price", "--ascii").out
    assert "`-- transform.lines.total" in tree.replace("|--", "`--")
    assert "transform.broken (unknown) may use it" in tree


def test_control_characters_in_names_are_escaped(project):
    project.add_sql_node("odd", 'SELECT 1 AS "a\x1b[2J\nb"')
    assert r"a\x1b[2J\nb" in project.invoke_cli("lineage", "odd", "--ascii").out
