import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.s3.client import S3Client, resolve_access_settings


@pytest.mark.slow
def test_patterns_match_as_they_do_on_disk(s3):
    for key in ("a.csv", "in/b.csv", "in/b [1].csv", "in/deep/ø.csv", "in/deep/", "inner/c.csv"):
        s3.put(key, b"x")
    expected = {
        "*.csv": ["a.csv"],
        "in/*": ["in/b [1].csv", "in/b.csv"],
        "in/**/?.csv": ["in/b.csv", "in/deep/ø.csv"],
        "in/b [1].csv": ["in/b [1].csv"],
        "in": [],
    }
    client = S3Client(s3.settings, {})
    for pattern, keys in expected.items():
        assert [item.url for item in client.glob_objects(s3.url(pattern))] == list(
            map(s3.url, keys)
        )


@pytest.mark.slow
def test_a_download_is_the_listed_version_or_fails(s3, tmp_path):
    client, path = S3Client(s3.settings, {}), tmp_path / "file"
    path.write_bytes(b"one")
    client.upload_file(path, s3.url("key"))
    listed_object = client.find_object(s3.url("key"))
    client.download_object(listed_object, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"one"
    s3.put("key", b"two")
    with pytest.raises(NodeError, match="changed while it was in use"):
        client.download_object(listed_object, tmp_path / "copy")
    with pytest.raises(NodeError, match="NoSuchBucket"):
        client.list_objects("s3://no-such-bucket/")


def test_connection_credentials_are_not_mixed_with_environment_credentials():
    environ = {"AWS_SESSION_TOKEN": "of-another-key", "AWS_REGION": "eu-north-1"}
    connection_settings = {
        "key_id": "id",
        "secret": "s3cret",
        "endpoint": "127.0.0.1:1",
        "use_ssl": False,
    }
    assert resolve_access_settings(connection_settings, environ) == {
        "endpoint": "http://127.0.0.1:1",
        "region": "eu-north-1",
        "key_id": "id",
        "secret": "s3cret",
    }
