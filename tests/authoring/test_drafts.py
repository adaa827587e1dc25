import re

import pytest

from seeknal_dagster.editing.drafts.draft_templates import DECORATOR_PARTS, YAML_BODIES
from seeknal_dagster.formats.registry import NODE_KINDS
from tests.projects import HEADER


@pytest.fixture
def starter_project(project):
    project.invoke_cli("init", "--force")
    return project


def test_new_project_runs_without_edits(project):
    project.write_file("shop/.gitignore", "notes.txt")
    project.invoke_cli("init", "-p", "shop", "-n", "Shop: north", "-d", "Sales")
    project.root /= "shop"
    assert project.run().computed == {"source.orders", "transform.daily_sales"}
    assert "Shop: north is valid" in project.invoke_cli("validate").out
    ignored = (project.root / ".gitignore").read_text().split()
    assert {"notes.txt", ".seeknal-dagster/", "target/", ".env"} <= set(ignored)
    assert "--force" in project.invoke_cli("init", code=2).err


def test_init_preserves_existing_nodes_and_profiles(project):
    project.add_csv_source("mine", "n\n1\n")
    profiles = project.write_file("profiles.yml", "connections: {}\n")
    project.invoke_cli("init", "--force")
    assert project.run().computed == {"source.mine"}
    assert profiles.read_text() == "connections: {}\n"


@pytest.mark.slow
def test_a_draft_of_every_kind_runs_as_written(starter_project):
    assert set(NODE_KINDS) <= set(YAML_BODIES)
    starter_project.run()
    starter_project.write_file("data/source_1.csv", "n\n1\n")
    starter_project.write_file("data/source_2.jsonl", '{"n": 1}')
    cases = [(kind, 1, []) for kind in YAML_BODIES] + [
        (kind, 2, ["--python"]) for kind in DECORATOR_PARTS
    ]
    for kind, number, flags in cases:
        output = starter_project.invoke_cli(
            "draft", kind.replace("_", "-"), f"{kind}_{number}", *flags
        ).out
        draft = re.search(r"draft_\S+\.(yml|py)", output)[0]
        assert not starter_project.invoke_cli("dry-run", draft, "--schema-only").err
        starter_project.invoke_cli("apply", draft)
    assert not list(starter_project.root.glob("draft_*"))
    result = starter_project.run(code=1)
    assert result.get_nodes_with_status("FAILED") == {"model.model_1"}
    assert not result.get_nodes_with_status("SKIPPED")
    assert {"code.code_1", "script.script_1", "transform.template_1"} <= result.computed


def test_python_nodes_from_draft_to_query(starter_project):
    starter_project.write_file("data/discounts.csv", "customer_id,share\n1,0.5\n2,0\n3,0.25\n")
    starter_project.invoke_cli("draft", "source", "discounts", "--python", "--deps", "pandas")
    assert "0.25" in starter_project.invoke_cli("dry-run", "draft_source_discounts.py").out
    starter_project.invoke_cli("apply", "draft_source_discounts.py")
    assert (starter_project.root / "seeknal/sources/discounts.py").exists()

    starter_project.invoke_cli(
        "draft", "transform", "net", "--python", "--deps", "pandas>=2,<9,duckdb"
    )
    draft = starter_project.root / "draft_transform_net.py"
    assert '"pandas>=2,<9",\n#     "duckdb",' in draft.read_text()
    draft.write_text(
        f"{HEADER}from seeknal.pipeline import transform\n\n"
        "@transform(name='net')\n"
        "def net(ctx):\n"
        "    rows = ctx.ref('source.orders').merge(ctx.ref('source.discounts'))\n"
        "    return rows.assign(net=rows.amount * (1 - rows.share))[['id', 'net']]\n"
    )
    assert "22.5" in starter_project.invoke_cli("dry-run", draft.name).out
    starter_project.invoke_cli("apply", draft.name)
    assert "transform.net" in starter_project.invoke_cli("plan").out
    assert len(starter_project.run().computed) == 4
    assert (
        "312.5"
        in starter_project.invoke_cli("repl", "--exec", "SELECT sum(net) FROM transform_net").out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transfrom", "a"], "Did you mean 'transform'"),
        (["source", "../a"], "cannot name"),
        (["rule", "a", "--python"], "no Python form"),
        (["transform", "a", "--python", "--deps", "a b"], "not a package"),
        (["source", "again"], "--force"),
    ],
)
def test_invalid_arguments_write_no_draft(starter_project, arguments, message):
    kept = starter_project.write_file("draft_source_again.yml", "edited")
    assert message in starter_project.invoke_cli("draft", *arguments, code=2).err
    assert (
        [path.read_text() for path in starter_project.root.glob("draft_*")]
        == [kept.read_text()]
        == ["edited"]
    )
