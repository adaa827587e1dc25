import threading
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.s3_volume import S3Volume
from tests.projects import ProjectBuilder

pytestmark = pytest.mark.slow


def _configure_s3_store(project, s3, url=None):
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    project.configure(store_url=url or s3.url("a lake/"), store_connection="lake")
    return project


@pytest.fixture
def volume(project, s3):
    return S3Volume.from_project(load_project(_configure_s3_store(project, s3).root))


def test_two_working_copies_share_tables_and_fingerprints(tmp_path, s3):
    first, second = (
        _configure_s3_store(ProjectBuilder(tmp_path / name), s3) for name in ("first", "second")
    )
    regions = {"type": "static", "values": ["Nord/Øst", "a+b 007"]}
    for copy in (first, second):
        copy.add_csv_source("orders", "n\n1\n")
        copy.add_sql_node("log", "FROM ref('source.orders')", ["source.orders"], mode="append")
        copy.add_sql_node("regions", "SELECT '{{ partition }}' AS region", partitions=regions)
    first.run()
    assert second.run().computed == set()
    assert second.read_rows("regions") == [("Nord/Øst",), ("a+b 007",)]
    second.add_csv_source("orders", "n\n2\n")
    assert second.run().computed == {"source.orders", "transform.log"}
    assert first.read_rows("log") == [(1,), (2,)]
    stored = s3.keys()
    assert sum("source.orders" in key and key.endswith(".parquet") for key in stored) == 2
    assert not list(tmp_path.glob("**/*.parquet"))


def test_exactly_one_concurrent_create_succeeds(volume):
    barrier = threading.Barrier(8)

    def create_object(number):
        barrier.wait()
        return volume.create_file("commits/1.json", bytes([number]), durable=True)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(create_object, range(8)))
    assert results.count(True) == 1
    assert volume.read_bytes("commits/1.json") == bytes([results.index(True)])


def test_a_create_whose_response_was_lost_succeeds(volume, s3, monkeypatch):
    put = s3.client.put_object
    monkeypatch.setattr(
        s3.client, "put_object", lambda **arguments: [put(**arguments), put(**arguments)]
    )
    assert volume.create_file("commits/1.json", b"content", durable=True)
    assert not volume.create_file("commits/1.json", b"content", durable=True)


def test_a_server_without_conditional_writes_is_refused(volume, s3, monkeypatch):
    put = s3.client.put_object
    monkeypatch.setattr(s3.client, "put_object", lambda IfNoneMatch, **arguments: put(**arguments))
    with pytest.raises(StorageError, match="ignores conditional writes"):
        volume.create_file("commits/1.json", b"", durable=True)
    assert volume.list_directory("commits") == {}


def test_an_invalid_store_url_is_reported_without_the_secret(project, s3):
    project.add_sql_node("one", "SELECT 1")
    for url, cause in [("s3://absent/x", "NoSuchBucket"), ("lake/x", "s3://bucket/prefix")]:
        result = _configure_s3_store(project, s3, url).run(code=1)
        assert cause in result.err
        assert s3.settings["secret"] not in result.out + result.err


def test_steps_on_different_local_stores_fail(tmp_path, postgres):
    settings = postgres.settings
    names = {"user": "username", "host": "hostname", "database": "db_name"}
    database = {names.get(key, key): value for key, value in settings.items() if key != "type"}
    storage = {"postgres": {"postgres_db": database | {"scheme": "postgresql+psycopg2"}}}
    ProjectBuilder(tmp_path / "home").write_file("dagster.yaml", f"storage: {storage}")
    with dg.DagsterInstance.from_config(str(tmp_path / "home")) as instance:
        run = instance.add_run(dg.DagsterRun("job"))

        def start_step(copy):
            project = ProjectBuilder(tmp_path / copy)
            project.add_sql_node("one", "SELECT 1")
            resource = load_definitions(project.root).resources["seeknal_demo"]
            with dg.build_resources({"engine": resource}, instance, dagster_run=run):
                pass

        start_step("first")
        start_step("first")
        with pytest.raises(dg.DagsterResourceFunctionError) as raised:
            start_step("second")
    assert "Set `store_url`" in str(raised.value.user_exception)
