"""A run that was meant for another environment or account never writes to the default one."""

import json
import socket

import pytest

from tests.receiver import run_receiver
from tests.templates.flows import write_profile


@pytest.fixture
def fake_resolver(monkeypatch):
    """Resolves `*.alias.test` to the loopback, and no other name but localhost."""
    resolve = socket.getaddrinfo

    def resolve_locally(host, *arguments, **options):
        if host.endswith(".alias.test") or host.rstrip(".").lower() in ("localhost", "127.0.0.1"):
            return resolve("127.0.0.1", *arguments, **options)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve_locally)


def add_exposure(project, exposure_type, **params):
    project.add_sql_node("rows", "SELECT 1 AS n")
    project.add_node("exposure", "out", ["transform.rows"], type=exposure_type, params=params)


@pytest.mark.parametrize("name", ["", " "])
def test_an_empty_environment_name_is_an_error(project, name):
    add_exposure(project, "file", path="out.csv")
    project.run("--env", name, code=2)
    assert not (project.root / "out.csv").exists()


@pytest.mark.parametrize(
    "url",
    [
        "http://LOCALHOST.:{port}/in/?b=2&a=1",
        "http://user:word@hook.alias.test:{port}/%69n?a=1&b=2#part",
    ],
)
def test_an_equivalent_url_is_redirected(project, fake_resolver, url):
    add_exposure(project, "api", connection="hook")
    with run_receiver() as server:
        write_profile(project, hook={"type": "http", "url": f"{server.url}/in?a=1&b=2"})
        overrides = {"type": "http", "url": url.format(port=server.server_port)}
        write_profile(project, "profiles-trial.yml", hook=overrides)
        project.run("--env", "trial")
    assert not server.posts


def test_a_virtual_host_gets_its_post_once_it_is_marked_isolated(project, fake_resolver):
    add_exposure(project, "api", connection="hook")
    with run_receiver() as server:
        write_profile(project, hook={"type": "http", "url": server.url})
        overrides = {"type": "http", "url": server.url.replace("127.0.0.1", "trial.alias.test")}
        for is_isolated in (False, True):
            write_profile(project, "profiles-trial.yml", hook=overrides | {"isolated": is_isolated})
            project.run("--env", "trial")
            assert len(server.posts) == is_isolated


def test_a_delivery_is_redirected_if_the_hosts_cannot_be_compared(project, fake_resolver):
    add_exposure(project, "api", connection="hook")
    write_profile(project, hook={"type": "http", "url": "http://hook.test/in"})
    write_profile(
        project, "profiles-trial.yml", hook={"type": "http", "url": "http://other.test/in"}
    )
    assert "isolated: true" in project.run("--env", "trial").err


@pytest.mark.slow
def test_an_alias_of_a_server_is_redirected(project, fake_resolver, mariadb, s3):
    add_exposure(project, "database", connection="db", table="kept")
    params = {"connection": "bucket", "path": s3.url("a.csv")}
    project.add_node("exposure", "object", ["transform.rows"], type="file", params=params)
    write_profile(project, db=mariadb.settings, bucket=s3.settings)
    endpoint = s3.settings["endpoint"].replace("127.0.0.1", "localhost") + "/"
    overrides = {"db": mariadb.settings | {"host": "db.alias.test"}}
    write_profile(
        project, "profiles-trial.yml", **overrides, bucket=s3.settings | {"endpoint": endpoint}
    )
    project.run("--env", "trial")
    assert (mariadb.read_rows("SHOW TABLES"), s3.keys()) == ([], [])


@pytest.mark.slow
def test_the_aws_profile_in_dotenv_signs_the_requests(project, s3, monkeypatch):
    from seeknal_dagster.connectors.s3.client import S3Client, resolve_access_settings
    from seeknal_dagster.formats.loader import load_project

    credentials = "".join(
        f"[{name}]\naws_access_key_id = key-of-{name}\naws_secret_access_key = secret-of-{name}\n"
        for name in ("default", "trial")
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(project.write_file("keys", credentials)))
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_CONFIG_FILE", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    config = project.write_file("config", "[profile trial]\nregion = eu-north-1\n")
    project.write_file(".env", f"AWS_PROFILE=trial\nAWS_CONFIG_FILE={json.dumps(str(config))}\n")
    add_exposure(project, "file", path=s3.url("a.csv"))
    project.run()
    environ = load_project(project.root).environ
    target = {"Bucket": s3.name, "Key": "a.csv"}
    assert "key-of-trial" in S3Client({}, environ).client.generate_presigned_url(
        "get_object", target
    )
    access = resolve_access_settings({}, environ)  # what Iceberg's client is given
    assert (access["key_id"], access["region"]) == ("key-of-trial", "eu-north-1")

    project.write_file(".env", "AWS_PROFILE=misspelt\n")
    assert "misspelt" in project.run("--full", code=1).err


@pytest.mark.slow
def test_a_web_identity_in_dotenv_is_exchanged_for_credentials(project, s3, monkeypatch):
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(project.root / "missing"))
    variables = {
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(project.write_file("token", "signed-by-nobody")),
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/exporter",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    project.write_file(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    add_exposure(project, "file", path=s3.url("a.csv"))
    project.run()
    assert s3.get("a.csv") == b"n\n1\n"
