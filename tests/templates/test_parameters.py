from datetime import date

import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from tests.templates.flows import (
    KEEP,
    NUMBERS,
    build_node,
    get_validation_errors,
    write_flow,
    write_template_node,
    write_templates,
)

EVERY_TYPE = """
    -- @input t
    -- @param quote: text = it's {{ kept }} $big
    -- @param big: number = 9007199254740993
    -- @param yes: boolean = true
    -- @param unit: choice(km|mi) = km
    -- @param day: date = 2026-02-28
    -- @param direction: keyword(asc|desc) = desc
    -- @param part: keyword(month|year) = month
    -- @param name: identifier = "a \\"b"
    -- @param col: column(t) = x.n
    -- @param either: expression(t) = n = 1 OR n = 2 -- two of them
    -- @param picks: expressions = ["n * 2 AS twice", "x.* EXCLUDE (n)"]
    -- @param letters: list<text> = ["a", "o'clock"]
    -- @param none: list<number> = []
    -- @param signs: list<number> = [-1, 2.5]
    -- @param flags: list<boolean> = [true, false]
    -- @param columns: list<column> = ["letter", "n"]
    -- @param types: schema = {"z": "INT", "a": "TEXT"}
    -- @output bound
    SELECT {{ quote }}, {{ big }}, {{ yes }}, {{ unit }}, {{ day }} + 1,
        date_trunc('{{ part }}', {{ day }})::DATE;
    -- @output named
    SELECT {{ col }} AS {{ name }} FROM {{ t }} x ORDER BY 1 {{ direction }} LIMIT 1;
    -- @output grouped
    SELECT {{ picks }} FROM {{ t }} x WHERE {{ either }} AND letter = 'b';
    -- @output listed
    SELECT {{ columns }}, [0 -{{ signs }}]::DOUBLE[], [{{ flags }}], {{ types }} FROM {{ t }}
    WHERE letter IN ({{ letters }}) AND n NOT IN ({{ none }}) AND n < 2;
"""


def test_every_type_reaches_the_sql(project):
    write_templates(project, numbers=NUMBERS, every=EVERY_TYPE)
    write_flow(
        project, [build_node("n", "numbers"), build_node("e", "every", unknown=1)], "n:result e:t"
    )
    project.run()
    assert project.read_rows("flow.e:bound") == [
        ("it's {{ kept }} $big", 2**53 + 1, True, "km", date(2026, 3, 1), date(2026, 2, 1))
    ]
    assert project.query_output("flow.e:named", 'SELECT "a ""b" FROM t') == [(4,)]
    assert project.read_rows("flow.e:grouped") == [(4, "b")]
    assert project.read_rows("flow.e:listed") == [
        ("a", 1, [1, 2.5], [True, False], {"z": "INT", "a": "TEXT"})
    ]

    project.run("--params", '{"quote": "x\'); --", "letters": ["b\', \'a"]}')
    assert project.read_rows("flow.e:bound")[0][0] == "x'); --"
    assert project.read_rows("flow.e:listed") == []
    rejected = project.run("--params", "either=true", code=1)
    assert "'either' becomes part of the SQL text" in rejected.out + rejected.err


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("big", True, "Write a number"),
        ("big", None, "has no value"),
        ("yes", "true", "Write true or false"),
        ("unit", "KM", "Did you mean 'km'?"),
        ("day", "28.2.2026", "Write a date"),
        ("either", "n IN (SELECT 1)", "cannot hold a query"),
        ("either", "EXISTS (FROM 'a.csv')", "cannot hold a query"),
        ("either", "true) OR (true", "Unmatched bracket ')'"),
        ("either", "n, n", "Give one expression"),
        ("picks", "1; DROP TABLE t", "cannot hold a query"),
        ("signs", [float("inf")], "Write a number"),
        ("letters", "a", "Write a list"),
        ("types", {"a": 1}, "Map each column"),
        ("big", {"$var": "x"}, "This uses variables"),
    ],
)
def test_an_invalid_value_is_reported_at_its_position(project, name, value, hint):
    write_templates(project, numbers=NUMBERS, every=EVERY_TYPE)
    write_flow(
        project,
        [build_node("n", "numbers"), build_node("e", "every", **{name: value})],
        "n:result e:t",
    )
    output = get_validation_errors(project)
    assert "flow.json:12: error" in output
    assert hint in output


def test_the_launchpad_sets_typed_values_and_the_statements_are_recorded(project):
    write_templates(
        project, numbers=NUMBERS, every=f"-- @param token: text = hunter2-x\n{EVERY_TYPE}"
    )
    write_templates(
        project, keep=KEEP.replace(";", " AND {{ token }} > ''\n    -- @param token: text")
    )
    nodes = [
        build_node("n", "numbers"),
        build_node("e", "every"),
        build_node("k", "keep", token="hunter2-x"),
    ]
    write_flow(project, nodes, "n:result e:t", "n:result k:rows")
    job = load_definitions(project.root).resolve_implicit_global_asset_job_def()

    for invalid in ({"big": "many"}, {"either": "true"}, {"direction": "asc"}):
        with pytest.raises(dg.DagsterInvalidConfigError):
            dg.validate_run_config(job, {"ops": {"flow_e": {"config": invalid}}})
    result = job.execute_in_process({"ops": {"flow_k": {"config": {"least": 4}}}})

    assert project.read_rows("flow.k:result") == [(4, "b")]
    assert project.read_rows("flow.e:bound")[0][1] == 2**53 + 1
    statements = result.asset_materializations_for_node("flow_k")[0].metadata["statements"].value
    assert 'CREATE TEMP VIEW "@rows"' in statements
    assert "-- $least = 4\n" in statements
    assert "hunter2" not in statements


def test_a_yaml_template_takes_partitions_and_placeholders(project):
    project.add_csv_source("events", "day,n\n2026-01-01,1\n2026-01-02,2\n2026-01-02,3\n")
    text = """
        -- @input rows
        -- @param before: date
        -- @param date: column = n
        -- @output result
        SELECT {{ partition }}, {{ partition_end }}::DATE, {{ before }}, sum({{ date }})
        FROM {{ rows }}
    """
    daily = {"type": "daily", "start": "2026-01-01", "column": "day"}
    params = {"before": "{{ yesterday() }}"}
    write_template_node(project, "sums", text, ["source.events"], partitions=daily, params=params)
    project.run("--partition", "2026-01-02")
    assert project.read_rows("sums") == [("2026-01-02", date(2026, 1, 3), date(2026, 1, 1), 5)]

    write_template_node(project, "sums", text, ["source.events"], params=params)
    assert "{{ partition }} is not set for transform.sums" in get_validation_errors(project)


def test_a_yaml_template_is_strict_about_its_keys(project):
    write_template_node(project, "numbers", NUMBERS, cahce=True)
    inputs = [{"ref": "transform.numbers", "alias": "row"}]
    write_template_node(project, "keep", KEEP, inputs, params={"leest": 2})
    output = get_validation_errors(project)
    assert all(f"Did you mean '{expected}'?" in output for expected in ("cache", "rows", "least"))


def test_compile_prints_sql_and_runs_nothing(project):
    write_template_node(project, "numbers", NUMBERS)
    write_template_node(project, "keep", KEEP, ["transform.numbers"])
    query = "FROM ref('transform.keep') WHERE letter = '{{ letter }}'"
    project.add_sql_node("plain", query, ["transform.keep"], params={"letter": "a"})
    project.add_csv_source("file", "a\n1\n")

    output = project.invoke_cli("compile", "keep", "--params", "least=3").out
    assert '-- $least = 3\nSELECT * FROM "@rows" WHERE n >= $least;' in output
    assert "FROM input_0 WHERE letter = 'a'" in project.invoke_cli("compile", "plain").out
    assert "has no SQL" in project.invoke_cli("compile", "file", code=2).err
    assert not (project.root / ".seeknal-dagster").exists()
