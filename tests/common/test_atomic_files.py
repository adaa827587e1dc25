import stat

import pytest

from seeknal_dagster.common.atomic_files import (
    move_atomically,
    replace_atomically,
    write_atomically,
)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_failed_write_keeps_the_old_content_and_no_temporary_file(tmp_path):
    path = tmp_path / "file"
    write_atomically(path, "old", mode=0o600)
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert (path.read_text(), get_mode(path)) == ("old", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_move_keeps_the_mode_of_the_replaced_file(tmp_path):
    source, path = tmp_path / "source", tmp_path / "file"
    source.write_text("new")
    path.touch(0o600)
    move_atomically(source, path)
    assert (path.read_text(), get_mode(path)) == ("new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_move_replaces_a_whole_directory(tmp_path):
    for name in ("new", "old"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.csv").touch()
    move_atomically(tmp_path / "new", tmp_path / "old")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "old", tmp_path / "old/new.csv"]
