import dagster as dg

from seeknal_dagster import load_definitions
from tests.lineage.summaries import format_origins, trace_project


def add_opaque_tables(project):
    for name in ("left", "right"):
        project.add_python_node(name, "raise SystemExit('lineage must run no code')")
    return ["transform.left", "transform.right"]


def test_ambiguous_column_of_two_opaque_tables_is_unknown(project):
    inputs = add_opaque_tables(project)
    project.add_sql_node("joined", "SELECT l.a, b, 1 AS one FROM input_0 l, input_1 r", inputs)
    project.add_sql_node(
        "lateral", "SELECT a + 1 AS b, b * 2 AS c, a AS a, a + 2 AS d FROM input_0", inputs[:1]
    )
    lineages = trace_project(project)
    assert format_origins(lineages["transform.joined"], "transform.") == {
        "a": "left.a",
        "b": "?",
        "one": "-",
    }
    assert format_origins(lineages["transform.lateral"], "transform.") == {
        **dict.fromkeys("bad", "left.a"),
        "c": "?",
    }


def test_referenced_column_is_traced_through_stars(project):
    project.add_sql_node(
        "all", "SELECT * RENAME (a AS b) FROM input_0", add_opaque_tables(project)[:1]
    )
    project.add_sql_node("some", "SELECT b, z FROM input_0", ["transform.all"])
    lineages = trace_project(project)
    assert format_origins(lineages["transform.all"], "transform.") == {"b": "left.a", "z": "left.z"}
    assert format_origins(lineages["transform.left"]) == {"a": "opaque", "z": "opaque"}
    assert not (project.root / ".seeknal-dagster").exists()


def test_an_edit_shows_before_the_next_run(each_store):
    each_store.add_csv_source("orders", "id,amount\n1,2\n")
    each_store.add_sql_node("paid", "SELECT id AS v FROM input_0", ["source.orders"])
    each_store.run()
    assert format_origins(trace_project(each_store)["transform.paid"]) == {"v": "source.orders.id"}
    each_store.add_sql_node("paid", "SELECT amount AS v, id FROM input_0", ["source.orders"])
    assert format_origins(trace_project(each_store)["transform.paid"], "source.") == {
        "v": "orders.amount",
        "id": "orders.id",
    }


def test_definitions_link_to_prefixed_and_hand_written_assets(project):
    project.add_csv_source("orders", "id\n1\n")
    inputs = ["source.orders", {"asset": "sales/targets"}]
    query = 'SELECT o.id + t.goal AS "[x](y)|", o.* FROM input_0 o, input_1 t'
    project.add_sql_node("paid", query, inputs)
    specs = load_definitions(project.root, key_prefix="shop").resolve_all_asset_specs()
    (metadata,) = [spec.metadata for spec in specs if spec.key.path[-1] == "paid"]
    assert metadata["dagster/column_lineage"].deps_by_column == {
        "[x](y)|": [
            dg.TableColumnDep(dg.AssetKey(["sales", "targets"]), "goal"),
            dg.TableColumnDep(dg.AssetKey(["shop", "source", "orders"]), "id"),
        ]
    }
    assert metadata["lineage"].value.splitlines()[2:] == [
        r"| \[x\](y)\| | [sales/targets](/assets/sales/targets): goal; "
        "[shop/source/orders](/assets/shop/source/orders): id |",
        "| *others* | *known after a run* |",
    ]
    tree = project.invoke_cli("lineage", "paid", "-c", "[x](y)|", "--ascii").out
    assert "asset:sales/targets.goal" in tree


def test_values_that_only_a_run_supplies_are_not_needed(project):
    project.add_csv_source("orders", "id,day\n1,2026-01-01\n")
    query = "SELECT id FROM input_0 WHERE day BETWEEN '{{ start_date }}' AND '{{ partition_end }}'"
    partitions = {"type": "daily", "start": "2999-01-01"}
    project.add_sql_node("paid", query, ["source.orders"], partitions=partitions)
    assert format_origins(trace_project(project)["transform.paid"]) == {"id": "source.orders.id"}
