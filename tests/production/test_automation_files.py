"""Loading of schedules, sensors, conditions and freshness."""

import subprocess
import sys
from datetime import timedelta

import dagster as dg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seeknal_dagster import load_definitions
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.asset_selection import select_outputs
from seeknal_dagster.graph.cron import normalize_cron
from tests.projects import ProjectBuilder

_INVALID_SETTINGS = """\
name: demo
schedules:
  a: {cron: "0 25 * * *"}
  b: {cron: "@daily", timezone: Oslo}
  c: {cron: "@daily", select: "tag:dialy"}
  d: {cron: "@daily", select: "(tag:daily"}
  e: {cron: "0 0 31 2 *"}
  f: {cron: "@daily", selct: "*"}
  g: {cron: "@daily", select: "not *"}
sensors:
  a: {watch: source.orders}
  h: {watch: source.order}
  i: {watch: transform.paid}
  j: {watch: source.remote}
on_failure: {webhook: example.com/T0KEN}
"""


def test_every_error_has_a_position_and_a_hint(project):
    project.add_csv_source("orders", "n\n1\n")
    project.add_node("source", "remote", source="postgresql", table="t", connection="db")
    project.add_sql_node("paid", "SELECT 1", tags=["daily"], automation="eagre")
    project.write_file("seeknal_project.yml", _INVALID_SETTINGS)
    err = project.invoke_cli("validate", code=2).err
    expected = {
        "seeknal_project.yml:3": "hour must be 0 to 23",
        "seeknal_project.yml:4": "not a time zone",
        "seeknal_project.yml:5": "Did you mean 'daily'?",
        "seeknal_project.yml:6": "bracket is not closed",
        "seeknal_project.yml:7": "never tick",
        "seeknal_project.yml:8": "Did you mean 'select'?",
        "seeknal_project.yml:9": "matches no node",
        "seeknal_project.yml:11": "'a' collides with",
        "seeknal_project.yml:12": "Did you mean 'source.orders'?",
        "seeknal_project.yml:13": "cannot be watched",
        "seeknal_project.yml:14": "time_column",
        "seeknal_project.yml:15": "https://host/path",
        "seeknal/transforms/paid.yml:5": "Did you mean 'eager'?",
    }
    diagnostics = dict(p.split(": error: ") for p in err.replace("\n    ", " ").splitlines()[:-1])
    assert diagnostics.keys() == expected.keys()
    for position, fragment in expected.items():
        assert fragment in diagnostics[position]
    assert "T0KEN" not in err


def test_planning_a_scheduled_project_imports_no_dagster(project):
    project.add_csv_source("orders", "n\n1\n", tags=["daily"], automation="eager", freshness="1d")
    project.configure(
        schedules={"nightly": {"cron": "0 2 * * *", "select": "tag:daily"}},
        sensors={"new": {"watch": "orders"}},
    )
    command = [sys.executable, "-X", "importtime", "-m", "seeknal_dagster", "plan"]
    completed = subprocess.run(
        command, cwd=project.root, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "seeknal_dagster.graph.cron" in imported
    assert "dagster" not in imported


def test_freshness_settings_become_policies(project):
    window, hours = dg.FreshnessPolicy.time_window, lambda n: timedelta(hours=n)
    cases = {
        "short": ("2h", window(hours(2))),
        "both": ({"warn_after": "24h", "error_after": "48h"}, window(hours(48), hours(24))),
        "counted": ({"warn_after": {"count": 3, "period": "hour"}}, window(hours(3))),
        "due": (
            {"cron": "0 9 * * *", "within": "1h", "timezone": "Europe/Oslo"},
            dg.FreshnessPolicy.cron("0 9 * * *", hours(1), "Europe/Oslo"),
        ),
        "word": ("daily", None),
        "watermark": ({"time_column": "t"}, None),
        "foreign": ({"error_after": "soon", "loaded_at_field": "t"}, None),
    }
    for name, (freshness, _) in cases.items():
        project.add_csv_source(name, "t\n1\n", freshness=freshness)
    assert "warning: `freshness.error_after`" in project.invoke_cli("validate").err
    specs = load_definitions(project.root).resolve_all_asset_specs()
    assert {spec.key.path[1]: spec.freshness_policy for spec in specs} == {
        name: policy for name, (_, policy) in cases.items()
    }


_NUMBERS = st.sampled_from(["0", "1", "5", "7", "12", "23", "31", "59", "mon", "DEC", "*", "L"])
_TERMS = _NUMBERS | st.tuples(_NUMBERS, st.sampled_from("-/,#"), _NUMBERS).map("".join)


@pytest.mark.filterwarnings("error::UserWarning")
@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, 4), _TERMS, max_size=2))
def test_dagster_accepts_every_validated_cron(fields):
    try:
        cron = normalize_cron(" ".join(fields.get(index, "*") for index in range(5)))
    except ValueError:
        return
    assert dg.ScheduleDefinition("s", cron_schedule=cron, job_name="j").cron_schedule == cron


@pytest.mark.parametrize(
    "cron", ["*/15 6-18 * * MON-FRI", "0 0 L * *", "0 9 * * 1#2", "5 4 1,15 * 7"]
)
def test_usual_crons_are_accepted(cron):
    assert normalize_cron(f" {cron} ") == cron


@pytest.fixture(scope="module")
def both_graphs(tmp_path_factory):
    project = ProjectBuilder(tmp_path_factory.mktemp("selection"))
    project.add_csv_source("a", "n\n1\n", tags=["daily"], owner="ann@example.com")
    project.add_csv_source("b", "n\n1\n", group="raw")
    project.add_sql_node(
        "c", "SELECT 1", ["source.a", "source.b"], tags=["pii:high"], store="duckdb"
    )
    project.add_sql_node("d", "SELECT 1", ["transform.c"], tags=["daily"], owner="data-team")
    project.add_sql_node("e", "SELECT 1", ["transform.d", "source.b"])
    return load_project(project.root).graph, load_definitions(project.root).resolve_asset_graph()


_LEAVES = st.sampled_from(
    [
        *("tag:daily", 'tag:"pii.high"', "group:raw", "group:demo", "kind:duckdb", "kind:csv"),
        *('key:"transform/d"', "key:source/*", 'owner:"team:data_team"', 'owner:"ann@example.com"'),
    ]
)
_DEPTHS = st.sampled_from(["", "+", "+1"])
_SELECTIONS = st.recursive(
    _LEAVES,
    lambda inner: (
        st.tuples(inner, st.sampled_from([" and ", " or ", " and not "]), inner).map("".join)
        | st.builds("{}({}){}".format, st.sampled_from(["", "+", "1+", "not "]), inner, _DEPTHS)
        | st.builds("{}({})".format, st.sampled_from(["sinks", "roots"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
@settings(max_examples=150)
@given(text=_SELECTIONS | st.sampled_from(["*", "*transform/d", "source/b*", "+transform/c+"]))
def test_a_selection_matches_dagsters(both_graphs, text):
    graph, asset_graph = both_graphs
    actual = {
        graph.outputs[name].asset_key for name in select_outputs(text, graph, "demo", "parquet")
    }
    expected = dg.AssetSelection.from_string(text).resolve(asset_graph)
    assert actual == {tuple(key.path) for key in expected}


@given(text=st.text('ab ()+*":1/', max_size=12) | st.just("(" * 5000))
def test_any_selection_is_parsed_or_rejected(both_graphs, text):
    try:
        selected = select_outputs(text, both_graphs[0], "demo", "parquet")
    except UsageError:
        return
    assert selected <= both_graphs[0].outputs.keys()


def test_a_selection_accepts_names_as_declared(both_graphs):
    text = "tag:pii:high or owner:data-team or source.b"
    selected = select_outputs(text, both_graphs[0], "demo", "parquet")
    assert selected == {"transform.c", "transform.d", "source.b"}
