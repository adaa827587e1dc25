import stat
import struct
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from tests.flow_commands.flows import TEMPLATES, commit_all, create_sibling_project, read_tree

EMPTY_FLOW = '{"nodes": [], "edges": []}'


def write_zip(path, entries, method=ZIP_DEFLATED):
    with ZipFile(path, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def create_symlink_entry(name):
    entry = ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def test_export_contains_exactly_the_definitions(flow, tmp_path):
    flow.add_python_node(
        "rated", "return ctx.ref('source.orders')", top="from pricing.rates import RATE"
    )
    flow.write_file("pricing/rates.py", "RATE = 2\n")
    flow.write_file("seeknal/common/rules.yml", "rules: [{id: big, value: amount > 1}]\n")
    flow.add_sql_node("profiles", "SELECT 1 AS é")
    flow.invoke_cli("flow", "group", "big", "--as", "part")
    private = [".env", "profiles.yml", "profiles-prod.yaml", "seeknal/.env", "scratch.py"]
    private += ["seeknal/sources/rows.csv", "target/old.py", ".seeknal-dagster/a.json", "keys.json"]
    for name in private:
        flow.write_file(name, "# private\n")
    commit_all(flow)

    flow.invoke_cli("export")

    archive = flow.root / "target/demo.zip"
    assert set(ZipFile(archive).namelist()) == {
        *("seeknal_project.yml", "flow.json", "components/part.json", "pricing/rates.py"),
        *("seeknal/sources/orders.yml", "seeknal/common/rules.yml"),
        *("seeknal/transforms/rated.py", "seeknal/transforms/profiles.yml"),
        *(f"templates/{name}.sql" for name in TEMPLATES),
    }
    flow.invoke_cli("import", archive, tmp_path / "copié 2")
    copy = create_sibling_project(flow, "copié 2")
    assert copy.invoke_cli("validate").out == flow.invoke_cli("validate").out
    copy.invoke_cli("export", tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == archive.read_bytes()
    assert "--force" in copy.invoke_cli("export", tmp_path / "again.zip", code=2).err


def test_export_rejects_code_outside_the_project(project):
    project.write_file("../outside.py", "def run():\n    return None\n")
    project.add_node("code", "far", code="../../../outside.py")
    assert "outside the project" in project.invoke_cli("export", code=2).err


def test_import_extracts_only_definitions_from_a_nested_windows_archive(project, tmp_path):
    entries = {"shop\\flow.json": EMPTY_FLOW, "__MACOSX/shop/flow.json": ""}
    entries |= {f"shop/{name}": "" for name in (".git/hooks/x.py", ".env", "profiles.yml", "a.csv")}
    imported = project.invoke_cli("import", write_zip(tmp_path / "shop.zip", entries))
    assert [path.name for path in (project.root / "shop").rglob("*")] == ["flow.json"]
    assert "profiles.yml" in imported.err
    assert (
        "not an empty directory" in project.invoke_cli("import", tmp_path / "shop.zip", code=2).err
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"../outside.py": ""}, "not a relative path"),
        ({"seeknal/../../outside.py": ""}, "not a relative path"),
        ({"..\\outside.py": ""}, "not a relative path"),
        ({"C:/outside.py": ""}, "not a relative path"),
        ({create_symlink_entry("templates"): ".."}, "symbolic link"),
        ({"FLOW.json": ""}, "would overwrite"),
        ({"./flow.json": ""}, "would overwrite"),
        ({"a.py": "", "a.py/b.py": ""}, "also a file"),
        ({"a" * 300 + ".py": ""}, "more than 255 bytes"),
        ({"large.py": 17 << 20}, "limit of 16 MiB"),
        ({f"{number}.py": 13 << 20 for number in range(5)}, "limit of 64 MiB"),
        ({f"{number}.py": "" for number in range(20_000)}, "limit of 20,000"),
    ],
)
def test_an_unsafe_archive_writes_nothing(project, tmp_path, entries, message):
    sized = {name: " " * text if isinstance(text, int) else text for name, text in entries.items()}
    archive = write_zip(tmp_path / "bad.zip", {"flow.json": EMPTY_FLOW, **sized})
    before = read_tree(tmp_path)
    assert message in project.invoke_cli("import", archive, code=2).err
    assert read_tree(tmp_path) == before


def test_absolute_entry_is_rejected(project, tmp_path):
    archive = write_zip(
        tmp_path / "bad.zip", {"flow.json": EMPTY_FLOW, f"{tmp_path}/outside.py": ""}
    )
    assert "not a relative path" in project.invoke_cli("import", archive, code=2).err
    assert not (tmp_path / "outside.py").exists()


def test_corrupt_or_unsupported_archive_is_reported(project, tmp_path):
    def get_import_error(content):
        (tmp_path / "bad.zip").write_bytes(content)
        return project.invoke_cli("import", tmp_path / "bad.zip", code=2).err

    valid = write_zip(tmp_path / "a.zip", {"flow.json": EMPTY_FLOW + " " * 99_974}).read_bytes()
    understated = valid.replace(struct.pack("<I", 100_000), struct.pack("<I", 26))
    assert understated != valid
    for content in (b"", valid[:-30], understated):
        assert "cannot be read as a ZIP file" in get_import_error(content)
    assert "one project" in get_import_error(
        write_zip(tmp_path / "a.zip", {"a.txt": ""}).read_bytes()
    )
    bzip2_content = write_zip(tmp_path / "a.zip", {"flow.json": EMPTY_FLOW}, ZIP_BZIP2).read_bytes()
    assert "deflate" in get_import_error(bzip2_content)
    assert not (project.root / "bad").exists()
