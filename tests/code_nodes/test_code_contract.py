import pytest

from seeknal_dagster.formats.loader import load_project

ORDERS = "id,customer,value\n1,a,50\n2,b,150\n9007199254740993,a,250\n"
SIGNATURE = "def run(input, *, options=None, contexts=None):"


def write_code_node(
    project, name, body, inputs=("source.orders",), top="", signature=SIGNATURE, **keys
):
    text = f"import polars as pl\n{top}\n{signature}\n    {body}\n"
    project.write_file(f"seeknal/codes/{name}.py", text)
    project.add_node("code", name, inputs, code=f"{name}.py", **keys)


@pytest.fixture(autouse=True)
def _write_orders(project):
    project.add_csv_source("orders", ORDERS)


def test_inputs_options_and_results(project):
    project.add_csv_source("customers", "customer,city\na,Oslo\nb,Bergen\n")
    condition = 'pl.col("value") > float(options.get("threshold", 100))'
    write_code_node(
        project,
        "big",
        f'print("saw", input.height); return {{"output": input.filter({condition})}}',
    )
    project.add_node("code", "huge", ["source.orders"], code="big.py", options={"threshold": 200})
    write_code_node(project, "lazy", 'return {"output": input.lazy().select(pl.col("id").max())}')
    write_code_node(
        project,
        "joined",
        'return {"output": sales.join(customers, on="customer").sort("id").select("city")}',
        ["source.customers", {"ref": "code.big", "alias": "sales"}],
        signature="def run(sales, /, customers, *, options=None, contexts=None):",
    )
    result = project.run()
    assert "saw 3" in result.out + result.err
    assert project.read_rows("code.huge") == [(9007199254740993, "a", 250)]
    assert project.read_rows("code.lazy") == [(9007199254740993,)]
    assert project.read_rows("code.joined") == [("Bergen",), ("Oslo",)]

    result = project.run("--params", "threshold=0")
    assert result.computed == {"code.big", "code.huge", "code.joined"}
    assert "no node declares" not in result.err
    assert len(project.read_rows("code.big")) == len(project.read_rows("code.huge")) == 3


def test_invalid_results_show_the_expected_return_statement(project):
    write_code_node(project, "bare", "return input")
    write_code_node(project, "misnamed", 'return {"result": input}')
    write_code_node(project, "raises", 'return {"output": 1 / 0}')
    write_code_node(project, "shares_a_frame", 'contexts["rows"] = input; return {"output": input}')
    stderr = project.run(code=1).err
    assert 'bare DataFrame. End it with `return {"output": frame}`' in stderr
    assert "the keys ['result']" in stderr
    assert "seeknal/codes/raises.py:4: code.raises: ZeroDivisionError" in stderr
    assert "contexts['rows'] is not a JSON value" in stderr


def test_contexts_come_from_ancestors(each_store):
    project, pass_through = each_store, 'return {"output": input}'
    return_contexts = 'return {"output": pl.DataFrame(contexts)}'
    body = f'contexts.update(rate=options["rate"], by="first"); {pass_through}'
    write_code_node(project, "first", body, options={"rate": 2})
    project.add_sql_node("between", "FROM input_0", ["code.first"])
    write_code_node(
        project, "second", f'contexts["by"] = "second"; {pass_through}', ["transform.between"]
    )
    write_code_node(project, "unrelated", f'contexts["by"] = "unrelated"; {pass_through}')
    two_input_signature = "def run(first, second, contexts):"
    write_code_node(
        project,
        "last",
        return_contexts,
        ["code.first", "code.second"],
        signature=two_input_signature,
    )
    project.run()
    assert project.read_rows("code.last") == [("second", 2)]

    project.run("--params", "rate=3")
    project.run("--nodes", "code.last")
    assert project.read_rows("code.last") == [("second", 3)]

    inputs = [{"ref": "code.unrelated", "alias": "first"}, "code.second"]
    write_code_node(project, "last", return_contexts, inputs, signature=two_input_signature)
    stderr = project.run("--nodes", "code.last", code=1).err
    assert "code.second and code.unrelated put different values in contexts['by']" in stderr


def test_only_imported_libraries_are_installed(project):
    write_code_node(project, "plain", "pass")
    write_code_node(project, "more", "input.to_pandas()", top="import h3", packages=["six>=1"])
    nodes = load_project(project.root).graph.nodes
    assert nodes["code.plain"].task.script.header["dependencies"] == ["polars", "pyarrow"]
    expected = ["h3", "pandas", "polars", "pyarrow", "six>=1"]
    assert nodes["code.more"].task.script.header["dependencies"] == expected


def test_validation_reports_invalid_code_nodes(project):
    project.configure(code={"allowed_packages": ["Six"]})
    write_code_node(project, "allowed", "pass", packages=["six==1.17.0", "h3"])
    write_code_node(
        project, "listed", "pass", packages=["requests", "six @ file:///wheels/six.whl"]
    )
    write_code_node(
        project, "header", "pass", top='# /// script\n# dependencies = ["httpx"]\n# ///'
    )
    write_code_node(project, "two", "pass", ["source.orders", "code.allowed"])
    write_code_node(
        project,
        "reserved_alias",
        "pass",
        ["source.orders", {"ref": "code.allowed", "alias": "options"}],
    )
    write_code_node(project, "unnamed", "pass", signature="def main(input):")
    project.add_node("code", "missing_file", code="alowed.py", option={})
    stderr = project.invoke_cli("validate", code=2).err
    for expected in (
        'listed.yml:5: error: The package "requests" is not allowed',
        '"six @ file:///wheels/six.whl" is not allowed',
        'header.py:1: error: The package "httpx" is not allowed',
        "two.py:3: error: run() has no parameter for the input 'orders'",
        "unnamed.py:1: error: The file defines no function `run`",
        "Did you mean 'allowed.py'?",
        "Did you mean 'options'?",
        "The input code.allowed cannot be passed as `options`",
        "8 errors",
    ):
        assert expected in stderr


@pytest.mark.slow
def test_geospatial_and_rdf_libraries_need_no_listing(project):
    project.add_csv_source("places", "name,lat,lon\nnull island,0.0,0.0\neast,0.0,1.0\n")
    project.write_file(
        "seeknal/codes/geo.py",
        """
        import geopandas, h3, pyproj, rdflib

        def run(input, *, options=None, contexts=None):
            places = input.to_pandas()
            points = geopandas.points_from_xy(places.lon, places.lat)
            frame = geopandas.GeoDataFrame(places, geometry=points, crs=4326).to_crs(3857)
            frame["x"] = frame.geometry.x.round()
            cells = map(h3.latlng_to_cell, places.lat, places.lon, [5, 5])
            frame["resolution"] = list(map(h3.get_resolution, cells))
            frame["crs"] = pyproj.CRS(4326).name
            frame["term"] = [rdflib.Literal(name).n3() for name in places.name]
            return {"output": frame}
        """,
    )
    project.add_node("code", "geo", ["source.places"], code="geo.py")
    project.run()
    assert project.query_output("code.geo", "SELECT x, resolution, crs, term FROM t") == [
        (0, 5, "WGS 84", '"null island"'),
        (111319, 5, "WGS 84", '"east"'),
    ]
