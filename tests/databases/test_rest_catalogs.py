"""Catalog configurations and errors as Lakekeeper and similar servers produce them."""

import json
from urllib.parse import quote

import pytest

from tests.databases.nodes import build_iceberg_target, read_iceberg_rows
from tests.databases.rest_catalog import CLIENT_SECRET, TOKEN

pytestmark = pytest.mark.slow

FSSPEC = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}


def configure_catalog(project, **settings):
    project.write_file("profiles.yml", json.dumps({"source_defaults": {"iceberg": settings}}))
    project.add_sql_node(
        "out", "SELECT 1 AS id", materialization=build_iceberg_target("t", "overwrite")
    )


def get_storage_settings(s3):
    return {key: value for key, value in s3.settings.items() if key != "type"}


def assert_round_trip(project):
    project.run()
    project.add_node("source", "back", source="iceberg", table="atlas.shop.t")
    project.run()
    assert project.read_rows("source.back") == [(1,)]


@pytest.mark.parametrize("section", ["defaults", "overrides", "table"])
def test_a_catalog_that_names_fsspec_needs_no_s3fs(project, rest_catalog, s3, section):
    (
        rest_catalog.table_config if section == "table" else rest_catalog.catalog_config[section]
    ).update(FSSPEC)
    configure_catalog(
        project, catalog_uri=rest_catalog.url, token=TOKEN, **get_storage_settings(s3)
    )
    assert_round_trip(project)
    assert read_iceberg_rows(rest_catalog.catalog, "shop.t") == [(1,)]


@pytest.mark.parametrize("is_dotted", [False, True])
def test_nested_properties_reach_pyiceberg(project, rest_catalog, s3, is_dotted):
    client = {
        "token_url": f"{rest_catalog.url}/token",
        "client_id": "etl",
        "client_secret": CLIENT_SECRET,
    }
    properties = {
        "auth": {"type": "oauth2", "oauth2": client},
        "ssl": {"cabundle": True},
        "s3": {"access-key-id": "testing", "secret-access-key": s3.settings["secret"]},
    }
    if is_dotted:
        properties = {f"{a}.{b}": v for a, inner in properties.items() for b, v in inner.items()}
    configure_catalog(project, catalog_uri=rest_catalog.url, properties=properties)
    assert_round_trip(project)


def test_catalog_errors_name_their_cause(project, rest_catalog):
    configure_catalog(project, catalog_uri=rest_catalog.url, token="pl4nted-expired")
    errors = project.run(code=1).err
    assert "unauthorized" in errors
    assert "NotFound" not in errors
    assert "pl4nted" not in errors
    configure_catalog(project, catalog_uri=f"{rest_catalog.url}/other", token=TOKEN)
    assert "Check `catalog_uri`" in project.run(code=1).err
    configure_catalog(project, catalog_uri=rest_catalog.url, properties={"ssl": "yes"})
    assert "`properties.ssl` must be a mapping" in project.run(code=1).err


def test_a_sql_catalog_on_postgresql_uses_the_installed_driver(project, postgres):
    settings = postgres.settings
    login = f"{settings['user']}:{quote(settings['password'], safe='')}"
    uri = f"postgresql://{login}@{settings['host']}:{settings['port']}/{settings['database']}"
    configure_catalog(project, catalog_uri=uri, warehouse="lake")
    assert_round_trip(project)
