import json
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from seeknal_dagster import ParquetIOManager, load_definitions
from tests.projects import ProjectBuilder, require_dependency

_PYPROJECT = """
    [project]
    name = "company"
    version = "0"

    [tool.dg]
    directory_type = "project"

    [tool.dg.project]
    root_module = "company"

    [tool.dg.cli]
    suppress_warnings = ["project_and_activated_venv_mismatch"]
"""
_DEFINITIONS = """
    from pathlib import Path

    import dagster as dg

    defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
_HAND_WRITTEN = """
    from pathlib import Path

    import dagster as dg
    import polars as pl


    @dg.asset(ins={"paid": dg.AssetIn(["transform", "paid"])})
    def audit(paid: pl.DataFrame) -> None:
        Path(__file__).with_suffix(".txt").write_text(str(paid["n"].sum()))
"""
_SUBCLASS = """
    from seeknal_dagster import SeeknalProjectComponent


    class Flat(SeeknalProjectComponent):
        def get_asset_spec(self, spec, output):
            return spec.replace_attributes(key=f"depot_{output.node.name}", group_name="depot")
"""


def _build_shop(root, name, number):
    project = ProjectBuilder(root, name=name)
    project.add_csv_source("orders", f"n\n{number}\n")
    project.add_sql_node("paid", "SELECT 2 * n AS n FROM ref('source.orders')", ["source.orders"])
    return project


@pytest.mark.slow
def test_dg_scaffolds_lists_and_launches_two_projects(tmp_path, monkeypatch):
    program = require_dependency(shutil.which("dg", path=Path(sys.executable).parent), "dg")
    company = ProjectBuilder(tmp_path / "company")
    (company.root / "seeknal_project.yml").unlink()
    shop = _build_shop(company.root / "pipelines/shop", "shop", 1)
    depot = _build_shop(company.root / "pipelines/depot", "depot", 5)
    depot.configure(schedules={"nightly": {"cron": "@daily", "select": "transform.paid"}})
    company.write_file("pyproject.toml", _PYPROJECT)
    company.write_file("src/company/definitions.py", _DEFINITIONS)
    company.write_file("src/company/flat.py", _SUBCLASS)
    company.write_file("src/company/__init__.py", "")
    company.write_file("src/company/defs/__init__.py", "")
    audit = company.write_file("src/company/defs/audit.py", _HAND_WRITTEN)
    company.write_file(
        "src/company/defs/depot/defs.yaml",
        "type: company.flat.Flat\n"
        "attributes: {path: '{{ context.project_root }}/pipelines/depot'}\n",
    )
    monkeypatch.setenv("PYTHONPATH", str(company.root / "src"))
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("DAGSTER_DG_UPDATE_CHECK_ENABLED", "0")
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")

    def run_dg(*arguments):
        completed = subprocess.run(
            [program, *arguments], cwd=company.root, capture_output=True, text=True
        )
        assert completed.returncode == 0, completed.stdout + completed.stderr
        return completed.stdout

    component = "seeknal_dagster.SeeknalProjectComponent"
    run_dg("scaffold", "defs", component, "shop", "--project-path", "pipelines/shop")
    assert (company.root / "src/company/defs/shop/defs.yaml").read_text().split() == [
        *("type:", component, "attributes:", "path:", "../../../../pipelines/shop")
    ]
    definitions = json.loads(run_dg("list", "defs", "--json"))
    assert {asset["asset_key"]: asset["dependency_keys"] for asset in definitions["assets"]} == {
        "audit": ["transform/paid"],
        "depot_orders": [],
        "depot_paid": ["depot_orders"],
        "source/orders": [],
        "transform/paid": ["source/orders"],
    }
    assert [schedule["name"] for schedule in definitions["schedules"]] == ["nightly"]
    run_dg("launch", "--assets", "*")
    assert (shop.read_rows("paid"), depot.read_rows("paid")) == ([(2,)], [(10,)])
    assert audit.with_suffix(".txt").read_text() == "2"


def test_two_projects_with_the_same_names_merge_with_a_hand_written_asset(tmp_path):
    projects = {
        name: _build_shop(tmp_path / name, "demo", n) for n, name in enumerate(["a", "b"], 1)
    }
    for project in projects.values():
        project.add_sql_node(
            "goal", "FROM goals", [{"asset": "goals", "alias": "goals"}], automation="eager"
        )
        project.configure(
            schedules={"nightly": {"cron": "@daily"}},
            sensors={"new": {"watch": "orders"}},
            on_failure="${ALERT_URL:}",
        )
    (projects["b"].root / "seeknal/transforms/goal.yml").unlink()

    @dg.asset(ins={name: dg.AssetIn([name, "transform", "paid"]) for name in projects})
    def goals(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([a, b])

    manager = ParquetIOManager(project_dir=str(projects["a"].root))
    merged = dg.Definitions.merge(
        *(load_definitions(project.root, key_prefix=name) for name, project in projects.items()),
        dg.Definitions([goals], resources={"io_manager": manager}),
    )
    dg.Definitions.validate_loadable(merged)
    assert merged.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert projects["a"].read_rows("goal") == [(2,), (4,)]
