"""The registry names its readers as strings, which no type checker verifies."""

import subprocess
import sys
from pathlib import Path

import pytest

from seeknal_dagster.formats import kinds
from seeknal_dagster.formats.registry import LINK_PASSES, NODE_KINDS


def test_every_kind_module_is_registered():
    modules = {path.stem for path in Path(kinds.__file__).parent.glob("[!_]*.py")}
    assert modules == NODE_KINDS.keys()


@pytest.mark.parametrize("name", NODE_KINDS)
def test_every_config_class_can_be_loaded(name):
    kind = NODE_KINDS[name]
    assert kind.load_config_class().__module__ == f"{kinds.__name__}.{name}"
    for key in kind.config_variants:
        assert key in kind.load_config_class({key.upper(): "value"}).model_fields


@pytest.mark.parametrize("link_pass", LINK_PASSES, ids=str)
def test_every_link_pass_can_be_loaded(link_pass):
    assert link_pass.trigger_kind in NODE_KINDS
    assert link_pass.link_nodes([], load_context=None) == []


def test_only_the_kinds_in_use_are_imported(project):
    project.add_sql_node("one", "SELECT 1")
    probe = (
        "import sys; from seeknal_dagster.formats.loader import load_project; load_project('.')\n"
        "print(*sorted(name for name in sys.modules if '.formats.kinds.' in name))"
    )
    output = subprocess.check_output([sys.executable, "-c", probe], cwd=project.root, text=True)
    assert output.split() == [f"{kinds.__name__}.transform"]
