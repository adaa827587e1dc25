import json

import pytest

from tests.databases.rest_catalog import serve_rest_catalog


def _add_connection(project, server):
    project.write_file("profiles.yml", json.dumps({"connections": {"db": server.settings}}))
    return server


@pytest.fixture
def postgres_db(project, postgres):
    """A PostgreSQL database, which the project knows as `db`."""
    return _add_connection(project, postgres)


@pytest.fixture
def mysql_db(project, mariadb):
    return _add_connection(project, mariadb)


@pytest.fixture(params=["postgres", "mariadb"])
def each_server(request, project):
    return _add_connection(project, request.getfixturevalue(request.param))


@pytest.fixture
def iceberg_catalog(project):
    """A SQL catalog, which the project's Iceberg sources and targets use by default."""
    from pyiceberg.catalog.sql import SqlCatalog

    defaults = {"catalog_uri": "sqlite:///catalog.db", "warehouse": "lake"}
    project.write_file("profiles.yml", json.dumps({"source_defaults": {"iceberg": defaults}}))
    uri, warehouse = f"sqlite:///{project.root}/catalog.db", f"file://{project.root}/lake"
    with SqlCatalog("atlas", uri=uri, warehouse=warehouse) as catalog:
        catalog.create_namespace("shop")
        yield catalog


@pytest.fixture
def rest_catalog(tmp_path, s3):
    with serve_rest_catalog(tmp_path, s3) as server_state:
        yield server_state
