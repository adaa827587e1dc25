"""Real servers for tests, on free loopback ports. Each starts on first use and lasts the session.

`postgres`, `mariadb` and `s3` give each test a database or a bucket of its own. Their `settings`
go under `connections:` in profiles.yml as they are.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.projects import require_dependency, wait_until

HOST = "127.0.0.1"
PASSWORD = "pl4nted/p@ss 'word"


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def find_program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *debian])
    return require_dependency(shutil.which(name, path=path), name)


@contextmanager
def create_server_directory():
    """A directory, and the options that run a program in it. PostgreSQL refuses to run as root."""
    with tempfile.TemporaryDirectory(prefix="server-") as directory:
        options = {"cwd": directory}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(directory, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        yield Path(directory), options


@contextmanager
def run_server(command, is_ready, stop=signal.SIGKILL, **options):
    """Runs a server until the block ends. `is_ready` raises until it answers."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)

        def is_server_ready():
            if process.poll() is not None:
                log.seek(0)
                pytest.fail(f"{command[0]} ended:\n{log.read()}")
            try:
                is_ready()
            except Exception:
                return False
            return True

        try:
            wait_until(is_server_ready)
            yield
        finally:
            process.send_signal(stop)
            process.wait()


def _build_port_probe(port):
    return lambda: socket.create_connection((HOST, port)).close()


def _generate_name():
    return f"t{uuid.uuid4().hex[:12]}"


@dataclass
class Postgres:
    settings: dict

    @property
    def conninfo(self):
        location = f"host={HOST} port={self.settings['port']} dbname={self.settings['database']}"
        return location + " user=etl password='{}'".format(PASSWORD.replace("'", "\\'"))

    def connect(self):
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(self.conninfo, autocommit=True)

    def execute(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.executescript(statement)

    def read_rows(self, query):
        with self.connect() as connection, connection.cursor() as cursor:
            return cursor.execute(query).fetchall()


@dataclass
class MariaDB:
    settings: dict

    def connect(self):
        import pymysql

        settings = {key: value for key, value in self.settings.items() if key != "type"}
        return pymysql.connect(**settings, autocommit=True)

    def execute(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def read_rows(self, query):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())


@dataclass
class Bucket:
    name: str
    settings: dict
    client: object
    """boto3's."""

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]


@contextmanager
def run_postgres():
    port = find_free_port()
    settings = {"type": "postgresql", "host": HOST, "port": port, "database": "postgres"}
    server = Postgres(settings | {"user": "etl", "password": PASSWORD})
    with create_server_directory() as (directory, options):
        (directory / "password").write_text(PASSWORD)
        setup = [
            find_program("initdb"),
            "-D",
            "data",
            "-U",
            "etl",
            "--pwfile=password",
            "--no-sync",
        ]
        setup += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        subprocess.run(setup, check=True, capture_output=True, **options)
        command = [find_program("postgres"), "-D", "data", "-h", HOST, "-p", port, "-k", "", "-F"]
        # A zone other than UTC shows up any code that leans on the server's.
        command += ["-c", "timezone=Asia/Jakarta"]
        with run_server(command, lambda: server.read_rows("SELECT 1"), signal.SIGQUIT, **options):
            yield server


@pytest.fixture(scope="session")
def postgres_server():
    with run_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    name = _generate_name()
    postgres_server.execute(f"CREATE DATABASE {name}")
    return Postgres(postgres_server.settings | {"database": name})


@contextmanager
def run_mariadb(*server_options):
    port = find_free_port()
    settings = {"type": "mysql", "host": HOST, "port": port, "user": "etl", "password": PASSWORD}
    server = MariaDB(settings)
    with create_server_directory() as (directory, options):
        (directory / "data").mkdir()
        (directory / "data").chmod(0o777)
        quoted = PASSWORD.replace("'", "''")
        (directory / "init.sql").write_text(
            f"CREATE USER etl@'{HOST}' IDENTIFIED BY '{quoted}';\n"
            f"GRANT ALL ON *.* TO etl@'{HOST}' WITH GRANT OPTION;\n"
        )
        shared = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=8M"]
        # A starting server deletes every temporary table in tmpdir, including other servers'.
        shared += [f"--tmpdir={directory}", *server_options]
        setup = [
            find_program("mariadb-install-db"),
            *shared,
            "--skip-test-db",
            "--skip-name-resolve",
        ]
        subprocess.run(setup, check=True, capture_output=True, **options)
        command = [find_program("mariadbd"), *shared, f"--bind-address={HOST}", f"--port={port}"]
        command += [f"--socket={directory}/socket", f"--init-file={directory}/init.sql"]
        command += ["--skip-name-resolve", "--default-time-zone=+07:00"]
        command += ["--character-set-server=utf8mb4"]
        with run_server(command, lambda: server.read_rows("SELECT 1"), **options):
            yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with run_mariadb() as server:
        yield server


@pytest.fixture
def mariadb(mariadb_server):
    name = _generate_name()
    mariadb_server.execute(f"CREATE DATABASE {name}")
    return MariaDB(mariadb_server.settings | {"database": name})


@pytest.fixture(scope="session")
def redis_url():
    port = find_free_port()
    with create_server_directory() as (_, options):
        command = [find_program("redis-server"), "--bind", HOST, "--port", port, "--save", ""]
        with run_server(command, _build_port_probe(port), **options):
            yield f"redis://{HOST}:{port}/0"


@pytest.fixture(scope="session")
def s3_endpoint():
    port = find_free_port()
    with run_server(
        [sys.executable, "-m", "moto.server", "-H", HOST, "-p", port], _build_port_probe(port)
    ):
        yield f"http://{HOST}:{port}"


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    from seeknal_dagster.connectors.s3.client import S3Client

    # Whatever a test leaves out, no client may look for it beyond this server.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    settings = {"type": "s3", "endpoint": s3_endpoint, "region": "us-east-1"}
    settings |= {"key_id": "testing", "secret": "pl4nted-s3-secret"}
    bucket = Bucket(_generate_name(), settings, S3Client(settings, os.environ).client)
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket
