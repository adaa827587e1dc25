import pytest

from seeknal_dagster.formats.loader import load_project
from tests.flow_commands.flows import (
    add_flow,
    commit_all,
    create_sibling_project,
    read_json,
    read_tree,
    replace_text,
    run_git,
    write_json,
)


@pytest.fixture
def shop(project):
    shop = add_flow(create_sibling_project(project, "shop"))
    write_json(shop, "documentation.json", {"columns": {"big:kept": {"amount": "In cents."}}})
    shop.invoke_cli("flow", "group", "big", "--as", "inner")
    shop.invoke_cli("flow", "group", "inner", "summed", "--as", "revenue")
    write_json(
        shop, "documentation.json", {"columns": {"revenue:sum": {"amount": "Of all orders."}}}
    )
    return shop


def test_component_is_imported_from_main_with_dependencies_and_descriptions(flow, shop):
    commit_all(shop)
    main = run_git(shop, "rev-parse", "HEAD").strip()
    run_git(shop, "switch", "-c", "trial")
    replace_text(shop, "templates/total.sql", "sum(amount)", "-1")
    commit_all(shop)
    replace_text(flow, "templates/total.sql", "sum(amount)", "sum(0)")
    before = set(read_tree(flow.root))

    flow.invoke_cli("flow", "import", shop.root, "revenue")

    assert {str(path.relative_to(flow.root)) for path in read_tree(flow.root).keys() - before} == {
        "components",
        "components/shop_revenue.json",
        "components/shop_inner.json",
        "templates/shop_at_least.sql",
        "templates/shop_total.sql",
    }
    assert read_json(flow, "components/shop_inner.json")["origin"] == {
        "project": "shop",
        "commit": main,
    }
    flow.invoke_cli("flow", "add", "theirs", "--component", "shop_revenue", "--input", "orders")
    flow.run()
    assert (flow.read_rows("flow.theirs::summed"), flow.read_rows("flow.summed")) == (
        [(120,)],
        [(0,)],
    )
    outputs = load_project(flow.root).graph.outputs
    assert outputs["flow.theirs::summed:sum"].port.column_descriptions["amount"] == "Of all orders."
    assert outputs["flow.theirs::inner::big:kept"].port.column_descriptions["amount"] == "In cents."

    flow.invoke_cli("flow", "import", shop.root, "revenue", "--rev", "trial", "--as", "trial")
    assert "-1" in (flow.root / "templates/shop_total_2.sql").read_text()
    assert "-1" not in (flow.root / "templates/shop_total.sql").read_text()


def test_zip_and_directory_imports_are_identical(flow, shop, tmp_path):
    shop.invoke_cli("export", tmp_path / "shop.zip")
    second_project = add_flow(create_sibling_project(flow, "twin"))
    flow.invoke_cli("flow", "import", tmp_path / "shop.zip", "revenue")
    second_project.invoke_cli("flow", "import", shop.root, "revenue")
    assert read_json(flow, "components/shop_revenue.json") == read_json(
        second_project, "components/shop_revenue.json"
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("components/inner.json", '"minimum": 10', '"api_key": "k-12345"', "`api_key`"),
        ("components/inner.json", '"template": "at_least"', '"component": "revenue"', "revenue"),
        ("components/inner.json", '"at_least"', '"gone"', "no template 'gone'"),
        ("templates/total.sql", "@output", "@outptu", "Unknown directive"),
    ],
)
def test_component_with_an_error_or_credential_is_rejected(flow, shop, file, old, new, message):
    replace_text(shop, file, old, new)
    before = read_tree(flow.root)
    result = flow.invoke_cli("flow", "import", shop.root, "revenue", code=2)
    assert message in result.err
    assert "k-12345" not in result.err
    assert read_tree(flow.root) == before
