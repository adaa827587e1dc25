"""Params keep their value and type through the command line, run config and re-execution."""

import json

import dagster as dg
import pytest
import yaml

from seeknal_dagster import load_definitions
from tests.templates.flows import write_template_node

LARGE_ID = 1234567890123456789
LONG_DECIMAL = "12345678901234567.8901"


def load_job(project):
    return load_definitions(project.root).resolve_implicit_global_asset_job_def()


def write_transform(project, query, params):
    """`params` is YAML text, so that its numbers keep their digits."""
    text = f"kind: transform\nname: t\nparams: {params}\ntransform: {json.dumps(query)}\n"
    project.write_file("seeknal/transforms/t.yml", text)


def get_prefilled_config(job):
    """Return the defaults that the launchpad shows."""
    fields = job.run_config_schema.run_config_schema_type.fields
    return {name: fields[name].default_value for name in ("ops", "resources")}


def build_step_config(**values):
    return {"ops": {"transform_t": {"config": values}}}


def reexecute_run(project, instance, parent, run_config=None):
    """Execute the current definitions as a child of `parent`, as the UI does."""
    from dagster._core.definitions.job_base import InMemoryJob
    from dagster._core.execution.api import execute_run

    job = load_job(project)
    run = instance.create_run_for_job(
        job,
        run_config=parent.run_config if run_config is None else run_config,
        tags=parent.tags,
        parent_run_id=parent.run_id,
        root_run_id=parent.root_run_id or parent.run_id,
    )
    execute_run(InMemoryJob(job), run, instance)
    return instance.get_run_by_id(run.run_id)


@pytest.mark.parametrize(
    "text",
    [str(LARGE_ID), str(-(2**63)), "9" * 38, LONG_DECIMAL, "1.10", "007", "1e3", "2.0", "[0.5]"],
)
def test_a_default_is_exact_in_every_entry_point(project, text):
    write_transform(project, "SELECT '{{ v }}'", f"{{v: {text}}}")
    project.run()
    assert project.read_rows("t") == [(text,)]
    job = load_job(project)
    job.execute_in_process(yaml.safe_load(yaml.safe_dump(get_prefilled_config(job))))
    assert project.read_rows("t") == [(text,)]


def test_run_config_keeps_values_and_types(project):
    params = "{id: 1, rate: 0.5, flag: [1], limit: 3, code: x, anything: null}"
    query = "SELECT {{ id }}, '{{ rate }}', {{ flag }}, {{ limit }}, '{{ code }}', '{{ anything }}'"
    write_transform(project, query, params)
    values = {"id": LARGE_ID, "flag": [True], "limit": None, "code": "007", "anything": 2.0}
    config = build_step_config(rate={"$decimal": LONG_DECIMAL}, **values)
    load_job(project).execute_in_process(config)
    assert repr(project.read_rows("t")) == repr(
        [(LARGE_ID, LONG_DECIMAL, [True], None, "007", "2.0")]
    )


def test_command_line_params_are_exact_and_survive_reexecution(project):
    names = ["a", "b", "c", "d", "e", "f"]
    write_transform(project, "SELECT " + ", ".join(f"'{{{{ {n} }}}}'" for n in names), "{}")
    as_json = f'{{"a": {LONG_DECIMAL}, "b": [1.10, {LARGE_ID}], "c": 1.10}}'
    project.run(*(f"--params={text}" for text in (as_json, "d=007", "e=1.10", "f=Infinity")))
    expected = [(LONG_DECIMAL, f"[1.10, {LARGE_ID}]", "1.10", "007", "1.10", "Infinity")]
    assert project.read_rows("t") == expected
    project.invoke_cli("clean", "--nodes", "t", "--yes")
    with project.open_instance() as instance:
        assert reexecute_run(project, instance, instance.get_runs()[0]).is_success
    assert project.read_rows("t") == expected


def test_a_template_binds_exact_numbers(project):
    text = f"""
        -- @param amount: number = {LONG_DECIMAL}
        -- @param version: text = 1.10
        -- @param id: number = 1
        -- @output rows
        SELECT {{{{ amount }}}}::VARCHAR, {{{{ version }}}}::VARCHAR, {{{{ id }}}}::VARCHAR;
    """
    write_template_node(project, "t", text)
    load_job(project).execute_in_process(build_step_config(id=LARGE_ID))
    assert project.read_rows("t") == [(LONG_DECIMAL, "1.10", str(LARGE_ID))]
    project.run("--params", "amount=2.50", "--params", '{"version": 2.10}')
    assert project.read_rows("t") == [("2.5", "2.10", "1")]


def test_reexecution_takes_a_corrected_default_and_keeps_an_edited_value(project):
    query = "SELECT '{{ amount }}'::INT, {{ limit }}"
    write_transform(project, query, "{amount: many, limit: 1}")
    job = load_job(project)
    config = get_prefilled_config(job)
    config["ops"]["transform_t"]["config"]["limit"] = 5
    with project.open_instance() as instance:
        run = job.execute_in_process(config, instance=instance, raise_on_error=False).dagster_run
        for amount, limit in ((7, 5), (8, 6)):
            write_transform(project, query, f'{{amount: "{amount}", limit: {limit}}}')
            run = reexecute_run(project, instance, run)
            assert run.is_success
            assert project.read_rows("t") == [(amount, 5)]


def test_a_run_config_of_the_first_release_executes_with_exact_defaults(project):
    write_transform(project, "SELECT {{ id }}, '{{ limit }}'", f"{{id: {LARGE_ID}, limit: 3}}")
    store = {"config": {"env": "default", "project_dir": str(project.root)}}
    config = build_step_config(id=float(LARGE_ID), limit=4.0)
    config["resources"] = {"seeknal_demo_parquet": store, "seeknal_demo_duckdb": store}
    load_job(project).execute_in_process(config)
    assert project.read_rows("t") == [(LARGE_ID, "4")]


@pytest.mark.parametrize("store", ["parquet", "duckdb"])
def test_run_config_cannot_name_another_environment(project, store):
    project.add_sql_node("t", "SELECT 1")
    job = load_job(project)
    settings = {"env": "staging", "project_dir": str(project.root)}
    config = {"resources": {f"seeknal_demo_{store}": {"config": settings}}}
    assert not job.execute_in_process(config, raise_on_error=False).success
    assert project.read_rows("t") is None
    assert "env" not in json.dumps(get_prefilled_config(job))


def test_a_misspelt_run_wide_param_gives_a_warning(project):
    project.add_sql_node("t", "SELECT {{ limit }}", params={"limit": 1})
    config = {"resources": {"seeknal_demo": {"config": {"params": {"limt": 2, "limit": 3}}}}}
    with project.open_instance() as instance:
        result = load_job(project).execute_in_process(config, instance=instance)
        warnings = [e.user_message for e in instance.all_logs(result.run_id) if e.level == 30]
    assert warnings == ["params: no node declares the param 'limt'. Did you mean 'limit'?"]


def test_a_secret_is_given_again_without_losing_the_other_params(project):
    project.add_sql_node(
        "t", "SELECT '{{ token }}', {{ n }}", params={"token": "unset-token", "n": 1}
    )
    project.run("--params", '{"token": "firstZq7", "n": 2}')
    config = {"resources": {"seeknal_demo": {"config": {"params": {"token": "secondZq7"}}}}}
    with project.open_instance() as instance:
        assert reexecute_run(project, instance, instance.get_runs()[0], config).is_success
    assert project.read_rows("t") == [("secondZq7", 2)]


@pytest.mark.parametrize(
    "options",
    [
        {"run_config": {"resources": {"seeknal_demo": {"config": {"date": "31/01/2026"}}}}},
        {"tags": {"seeknal/date": "tomorrow"}},
        {"tags": {"seeknal/params": "[1]"}},
        {"tags": {"seeknal/force": "5"}},
    ],
)
def test_an_invalid_option_is_explained(project, options):
    project.add_sql_node("t", "SELECT 1")
    with pytest.raises(dg.DagsterResourceFunctionError) as raised:
        load_job(project).execute_in_process(**options)
    assert isinstance(raised.value.user_exception, dg.Failure)
