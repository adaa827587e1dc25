"""Lock files, constraints, path dependencies and upgrades, with real uv and local wheels."""

import shutil
import subprocess
import sys

import pytest

from tests.running.wheels import format_header, run_uv, write_source_package, write_wheel

FIND_LINKS = ("[tool.uv]", 'find-links = ["../../wheels"]')
BODY = "return pa.table({'value': [demo.VALUE], 'prefix': [sys.prefix]})"
TOP = "import sys, demo, pyarrow as pa"


@pytest.fixture(autouse=True)
def _delete_environments(project):
    """Each test's header is unique, so its environments would accumulate in uv's cache."""
    project.prefixes = set()
    yield
    for prefix in project.prefixes:
        shutil.rmtree(prefix, ignore_errors=True)


def publish_versions(project, *versions):
    for version in versions:
        write_wheel(project.root / "wheels", "demo", version, {"demo.py": f"VALUE = {version!r}"})


def write_node(project, requirement="demo", settings=FIND_LINKS, body=BODY):
    header = format_header(requirement, settings=settings)
    return project.add_python_node("node", body, header=header, top=TOP, cache=True)


def get_value(project):
    [(value, project.prefix)] = project.read_rows("node")
    project.prefixes.add(project.prefix)
    return value


def run_and_get_value(project):
    project.run()
    return get_value(project)


def test_a_lock_file_pins_versions_and_is_not_modified(project, monkeypatch):
    publish_versions(project, "1.0")
    script = write_node(project)
    run_uv("lock", "--script", script, cwd=script.parent)
    lock = script.with_suffix(".py.lock")
    locked = lock.read_text()
    publish_versions(project, "2.0", "3.0")
    assert run_and_get_value(project) == "1.0"
    assert lock.read_text() == locked
    assert not project.run().computed

    run_uv("lock", "--script", script, "--upgrade-package", "demo==2.0", cwd=script.parent)
    assert "1 to run" in project.invoke_cli("plan").out
    assert run_and_get_value(project) == "2.0"

    write_node(project, "demo>2")
    assert run_and_get_value(project) == "3.0"
    monkeypatch.setenv("UV_LOCKED", "1")
    assert 'does not satisfy "demo>2"' in project.run(code=1).err


def test_a_corrupt_lock_file_fails_only_its_node(project):
    write_node(project)
    project.add_sql_node("other", "SELECT 1")
    project.write_file("seeknal/transforms/node.py.lock", "<<<<<<< HEAD\n")
    result = project.run(code=1)
    assert "uv lock --script seeknal/transforms/node.py" in result.err
    assert result.computed == {"transform.other"}


def test_constraints_and_overrides_apply(project, monkeypatch):
    publish_versions(project, "1.0", "2.0", "3.0")
    write_node(project, "demo>=2")
    project.write_file("pins/all.txt", "# Shared pins\n-c demo.txt\nunrelated==1\n")
    project.write_file("pins/demo.txt", "demo==2.0 \\\n    --hash=sha256:00  # tested\n")
    monkeypatch.setenv("UV_CONSTRAINT", "pins/all.txt")
    assert run_and_get_value(project) == "2.0"

    monkeypatch.setenv("UV_CONSTRAINT", "absent.txt")
    assert "UV_CONSTRAINT names" in project.run(code=1).err

    monkeypatch.delenv("UV_CONSTRAINT")
    monkeypatch.setenv("UV_OVERRIDE", str(project.write_file("overrides.txt", "demo==1.0")))
    assert run_and_get_value(project) == "1.0"

    monkeypatch.delenv("UV_OVERRIDE")
    project.write_file("uv.toml", 'constraint-dependencies = ["demo<3"]')
    assert run_and_get_value(project) == "2.0"


def test_an_upgraded_package_is_detected_without_starting_uv(project, monkeypatch):
    publish_versions(project, "1.0")
    write_node(project)
    assert run_and_get_value(project) == "1.0"

    wheel = write_wheel(project.root / "elsewhere", "demo", "2.0", {"demo.py": "VALUE = '2.0'"})
    run_uv("pip", "install", "--python", project.prefix, project.root / "elsewhere" / wheel)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        assert "its set of packages changed" in project.invoke_cli("plan").out
    assert run_and_get_value(project) == "2.0"
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        assert project.run().out == "Nothing to run: 1 up to date.\n"

    publish_versions(project, "3.0")
    assert run_and_get_value(project) == "3.0"


def test_a_rebuilt_environment_with_the_same_versions_is_reused(project):
    publish_versions(project, "1.0")
    write_node(project)
    run_and_get_value(project)
    shutil.rmtree(project.prefix)
    assert "is not installed yet" in project.invoke_cli("plan").out
    assert project.run().get_nodes_with_status("CACHED") == {"transform.node"}
    assert project.run().out == "Nothing to run: 1 up to date.\n"


@pytest.mark.parametrize(
    ("requirement", "source"),
    [
        ("demo", 'demo = { path = "../../../demo" }'),
        ("demo", 'demo = { path = "../../../demo", editable = true }'),
        ("demo @ ../../../demo", ""),
    ],
    ids=["path", "editable", "url"],
)
def test_an_edited_path_dependency_runs_its_new_code(project, requirement, source):
    module = write_source_package(project.root.parent / "demo", "demo", "VALUE = 'a'")
    write_node(project, requirement, ("[tool.uv.sources]", source))
    assert run_and_get_value(project) == "a"
    assert not project.run().computed
    module.write_text("VALUE = 'b'")
    assert run_and_get_value(project) == "b"


def test_an_indirect_path_dependency_counts_under_a_lock_file(project):
    module = write_source_package(project.root / "inner", "inner", "VALUE = 'a'")
    write_source_package(project.root / "demo", "demo", "from inner import VALUE", ["inner"])
    script = write_node(project, settings=("[tool.uv.sources]", 'demo = { path = "../../demo" }'))
    run_uv("lock", "--script", script, "--python", sys.executable, cwd=script.parent)
    assert run_and_get_value(project) == "a"
    module.write_text("VALUE = 'b'")
    project.run("--full")
    assert get_value(project) == "b"


def test_a_path_dependency_that_is_edited_during_a_run_is_not_reused(project):
    module = write_source_package(project.root / "demo", "demo", "VALUE = 'a'")
    body = f"""
        if os.path.exists("edit"):
            Path({str(module)!r}).write_text("VALUE = 'edited'")
        import demo
        Path({str(module)!r}).write_text("VALUE = 'a'") if os.path.exists("edit") else None
        {BODY}
    """
    source = 'demo = { path = "../../demo", editable = true }'
    header = format_header("demo", settings=("[tool.uv.sources]", source))
    top = "import os, sys, pyarrow as pa\nfrom pathlib import Path"
    project.add_python_node("node", body, header=header, top=top, cache=True)
    trigger = project.write_file("edit", "")
    assert run_and_get_value(project) == "edited"
    trigger.unlink()
    assert run_and_get_value(project) == "a"


def test_a_forced_run_rebuilds_an_edited_path_dependency(project):
    module = write_source_package(project.root / "demo", "demo", "VALUE = 'a'")
    write_node(project, settings=("[tool.uv.sources]", 'demo = { path = "../../demo" }'))
    assert run_and_get_value(project) == "a"
    module.write_text("VALUE = 'b'")
    project.run("--full")
    assert get_value(project) == "b"
