import pytest

from seeknal_dagster.editing.validation import validate_edit
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.loader import load_project

DRAFT = "kind: transform\nname: a\ntransform: SELECT 2 AS n\n"


def test_replacing_a_node_in_any_file_requires_force(project):
    old = project.write_file("seeknal/elsewhere/first.yml", DRAFT.replace("2", "1"))
    draft = project.write_file("draft.yml", DRAFT)
    assert "seeknal/elsewhere/first.yml" in project.invoke_cli("apply", draft, code=2).err
    assert old.exists()
    project.invoke_cli("apply", draft, "--force")
    assert not (old.exists() or draft.exists())
    assert (project.root / "seeknal/transforms/a.yml").read_text() == DRAFT


def test_other_nodes_are_never_overwritten(project):
    shared = project.write_file(
        "seeknal/transforms/a.yml", f"{DRAFT}---\n{DRAFT.replace(': a', ': b')}"
    )
    draft = project.write_file("draft.yml", DRAFT)
    assert "also defines transform.b" in project.invoke_cli("apply", draft, "--force", code=2).err
    assert "name: b" in shared.read_text()
    shared.write_text("kind: transform\nname: unfinished\n")
    assert (
        "also defines transform.unfinished" in project.invoke_cli("apply", draft, "-f", code=2).err
    )


def test_common_draft_rejects_multiple_entries_and_preserves_float_text(project):
    entry = "kind: common-rule\nname: rate\nvalue: 1.10\n"
    draft = project.write_file("draft.yml", f"{entry}---\n{entry.replace('rate', 'other')}")
    assert "holds one entry" in project.invoke_cli("apply", draft, code=2).err
    project.invoke_cli("apply", project.write_file("draft.yml", entry))
    assert load_project(project.root).common == {"rules.rate": "1.10"}


def test_draft_with_cycle_or_unknown_ref_is_rejected(project):
    existing = project.add_sql_node("a", "SELECT 1 AS n")
    project.add_sql_node("b", "FROM input_0", ["transform.a"])
    text = existing.read_text()
    for ref, cause in (("transform.b", "cycle"), ("source.absent", "source.absent")):
        draft = project.write_file("draft.yml", f"{DRAFT}inputs: [{{ref: {ref}}}]")
        assert cause in project.invoke_cli("apply", draft, "--force", code=2).err.lower()
        assert draft.exists()
        assert existing.read_text() == text


def test_draft_can_replace_an_invalid_file(project):
    project.write_file("seeknal/transforms/a.yml", "kind: transform\nname: a\n")
    project.invoke_cli("apply", project.write_file("draft.yml", DRAFT), "--force")
    project.invoke_cli("validate")


def test_invalid_common_file_is_reported_and_unchanged(project):
    path = project.write_file("seeknal/common/rules.yml", "rules: 3")
    draft = project.write_file("draft.yml", "kind: common-rule\nname: new\nvalue: a")
    assert "rules.yml:1" in project.invoke_cli("apply", draft, code=2).err
    assert path.read_text() == "rules: 3"


@pytest.mark.parametrize(
    "text",
    [
        "# Shared.\nrules:\n  - id: old  # keep\n    value: |\n      a > 1\n# End.\n",
        "# Shared.\nrules:\n- {id: old, value: a > 1}  # keep",
        "# Shared.\nrules: [{id: old, value: a > 1}]  # keep\n",
    ],
)
def test_common_draft_is_added_to_the_existing_file(project, text):
    path = project.write_file("seeknal/common/rules.yml", text)
    for value, flags, code in (("b: 1", [], 0), ("c", [], 2), ("d > 2", ["--force"], 0)):
        draft = project.write_file("draft.yml", f"kind: common-rule\nname: new\nvalue: '{value}'")
        project.invoke_cli("apply", draft, *flags, code=code)
    common = {name: text.strip() for name, text in load_project(project.root).common.items()}
    assert common == {"rules.old": "a > 1", "rules.new": "d > 2"}
    assert "# Shared." in path.read_text()
    assert "# keep" in path.read_text()


def test_validating_an_edit_writes_nothing(project):
    existing = project.write_file("seeknal/common/rules.yml", "rules: [{id: limit, value: '1'}]\n")
    project.add_sql_node("a", "SELECT {{ rules.limit }} AS n")
    inode = existing.stat().st_ino
    changes = {existing: b"rules: 3"}
    assert validate_edit(DiskFiles(project.root), changes).new_errors
    assert existing.stat().st_ino == inode
    project.invoke_cli("validate")
