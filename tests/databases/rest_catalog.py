"""A minimal Iceberg REST server, backed by a real SQL catalog with its files on S3."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers import HOST

CLIENT_SECRET = "pl4nted-client-secret"
TOKEN = "issued-token"


@dataclass
class CatalogState:
    url: str
    catalog: object
    catalog_config: dict = field(default_factory=lambda: {"defaults": {}, "overrides": {}})
    table_config: dict = field(default_factory=dict)


def _dispatch_request(state, method, path, body):
    from pyiceberg.schema import Schema
    from pyiceberg.table import CommitTableRequest

    catalog = state.catalog
    match method, path:
        case "GET", ["config"]:
            return state.catalog_config
        case "POST", ["namespaces"]:
            catalog.create_namespace(tuple(body["namespace"]))
            return body
        case "GET", ["namespaces", namespace, "tables", name]:
            table = catalog.load_table((namespace, name))
        case "POST", ["namespaces", namespace, "tables"]:
            schema = Schema.model_validate(body["schema"])
            table = catalog.create_table_transaction((namespace, body["name"]), schema)._table
        case "POST", ["namespaces", namespace, "tables", name]:
            request = CommitTableRequest.model_validate(body)
            table_stub = type("Named", (), {"name": lambda _: (namespace, name)})()
            table = catalog.commit_table(table_stub, request.requirements, request.updates)
    metadata = json.loads(table.metadata.model_dump_json())
    location = table.metadata_location
    return {"metadata-location": location, "metadata": metadata, "config": state.table_config}


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        from base64 import b64encode

        from pyiceberg import exceptions

        statuses = {
            exceptions.NoSuchTableError: 404,
            exceptions.NamespaceAlreadyExistsError: 409,
            exceptions.CommitFailedException: 409,
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization, path = self.headers.get("Authorization"), self.path.partition("?")[0]
        client_credentials = b64encode(f"etl:{CLIENT_SECRET}".encode()).decode()
        if path == "/token" and authorization == f"Basic {client_credentials}":
            return self.send_json(200, {"access_token": TOKEN, "expires_in": 600})
        if path != "/token" and not path.startswith("/catalog/v1/"):
            return self.send_catalog_error(404, "NotFound")
        if authorization != f"Bearer {TOKEN}":
            return self.send_catalog_error(401, "NotAuthorized")
        try:
            request = self.command, path.split("/")[3:], json.loads(body or "null")
            return self.send_json(200, _dispatch_request(self.server.state, *request))
        except tuple(statuses) as error:
            return self.send_catalog_error(statuses[type(error)], type(error).__name__)

    do_GET = do_POST = handle_request

    def send_catalog_error(self, status, error_type):
        self.send_json(
            status, {"error": {"message": error_type, "type": error_type, "code": status}}
        )

    def send_json(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_rest_catalog(directory, bucket):
    from pyiceberg.catalog.sql import SqlCatalog

    storage = {
        "s3.endpoint": bucket.settings["endpoint"],
        "s3.region": bucket.settings["region"],
        "s3.access-key-id": bucket.settings["key_id"],
        "s3.secret-access-key": bucket.settings["secret"],
    }
    uri = f"sqlite:///{directory}/rest.db"
    with (
        SqlCatalog("served", uri=uri, warehouse=bucket.url("lake"), **storage) as catalog,
        ThreadingHTTPServer((HOST, 0), _Handler) as server,
    ):
        server.state = CatalogState(f"http://{HOST}:{server.server_port}", catalog)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.state
        server.shutdown()
