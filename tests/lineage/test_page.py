import shutil
from itertools import pairwise

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.projects import require_dependency
from tests.templates.flows import NUMBERS, build_node, write_flow, write_json, write_templates

pytestmark = pytest.mark.slow
MARKUP = "</script><img src=x onerror=document.title=1> $title &amp;"


@pytest.fixture(scope="module")
def browser():
    program = require_dependency(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=program)
        yield instance
        instance.close()


@pytest.fixture
def open_page(browser, project):
    """Open the project's page, and assert that it makes no other request and logs no error."""
    page, errors = browser.new_page(viewport={"width": 1400, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda call: call.url.endswith("lineage.html") or errors.append(call.url))

    def open_lineage(*arguments):
        project.invoke_cli("lineage", "--no-open", *arguments)
        page.goto((project.root / "target/lineage.html").as_uri())
        return page

    yield open_lineage
    page.close()
    assert errors == []


def get_highlighted_rows(page, css_class):
    return set(
        page.locator(f"#cards .row.{css_class}").evaluate_all("rows => rows.map(r => r.title)")
    )


def locate_row(page, name):
    return page.locator("#cards").get_by_title(name, exact=True)


def test_click_highlights_upstream_and_downstream_columns(project, open_page):
    project.add_csv_source("orders", "id,price,count\n1,2,3\n")
    project.add_sql_node(
        "lines", "SELECT id, price * count AS total FROM input_0", ["source.orders"]
    )
    project.add_sql_node(
        "sums", "SELECT sum(total) AS sum, max(id) AS last FROM input_0", ["transform.lines"]
    )
    project.add_python_node("scored", "return ctx.ref('transform.lines')")
    page = open_page()

    locate_row(page, "transform.lines.total").click()
    assert get_highlighted_rows(page, "upstream") == {"source.orders.price", "source.orders.count"}
    assert get_highlighted_rows(page, "downstream") == {"transform.sums.sum"}
    assert page.locator("path.upstream").get_attribute("d").count("M") == 2
    assert page.locator("path.possible").get_attribute("d").count("M") == 1
    expect(page.locator("#panel")).to_contain_text("May feed (1)transform.scored")
    expect(page.locator(".card.opaque")).to_contain_text("scored")

    page.keyboard.press("Escape")
    assert (
        get_highlighted_rows(page, "upstream")
        | get_highlighted_rows(page, "downstream")
        | get_highlighted_rows(page, "selected")
        == set()
    )

    page = open_page("sums", "--column", "LAST")
    assert get_highlighted_rows(page, "selected") == {"transform.sums.last"}
    assert get_highlighted_rows(page, "upstream") == {"transform.lines.id", "source.orders.id"}


def test_names_and_descriptions_are_escaped(project, open_page):
    project.add_csv_source(
        "odd", f"id,{MARKUP}\n1,2\n", description=MARKUP, columns={MARKUP: MARKUP}
    )
    page = open_page("--project", MARKUP)
    locate_row(page, f"source.odd.{MARKUP}").click()
    assert page.locator("#panel").inner_text().count(MARKUP) == 2
    page.locator("#panel .table").click()
    expect(page.locator("#panel p").nth(1)).to_have_text(MARKUP)
    assert page.title() == f"{MARKUP}: lineage"
    assert page.locator("img").count() == 0


def test_one_column_is_searchable_among_many_nodes_and_columns(project, open_page):
    project.add_csv_source("n0", ",".join(f"c{n}" for n in range(500)) + "\n" + "1," * 499 + "1\n")
    project.add_sql_node("n1", "FROM input_0", ["source.n0"])
    for n in range(2, 200):
        project.add_sql_node(f"n{n}", "SELECT c1, c499 FROM input_0", [f"transform.n{n // 2}"])
    page = open_page()
    expect(page.locator(".card")).to_have_count(200)
    boxes = page.locator(".card").evaluate_all(
        "cards => cards.map(c => [c.offsetLeft, c.offsetTop, c.offsetTop + c.offsetHeight])"
    )
    boxes.sort()
    assert all(a[0] != b[0] or a[2] < b[1] for a, b in pairwise(boxes))

    page.keyboard.press("/")
    page.keyboard.type("n199.c499")
    page.keyboard.press("Enter")
    expect(locate_row(page, "transform.n199.c499")).to_be_in_viewport()
    ancestors = {f"transform.n{n}.c499" for n in (99, 49, 24, 12, 6, 3, 1)}
    assert get_highlighted_rows(page, "upstream") == {*ancestors, "source.n0.c499"}
    expect(page.locator(".card")).to_have_count(9)

    page.get_by_text("489 more").first.click()
    expect(page.locator(".card").first.locator(".row")).to_have_count(501)


def test_flow_shows_its_description_and_the_labels_of_generated_ids(project, open_page):
    write_templates(project, numbers=NUMBERS)
    write_flow(project, [build_node("node_0123456789abcdef", "numbers") | {"label": "Ledger"}])
    write_json(project, "documentation.json", {"project": MARKUP})
    page = open_page()
    expect(page.locator("#panel .description")).to_have_text(MARKUP)
    expect(page.locator("#cards .head b")).to_have_text("Ledger")
    assert "cdef:result [Ledger]" in project.invoke_cli("lineage", "--ascii").out
