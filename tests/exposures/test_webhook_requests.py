"""The HTTP request that a webhook post sends, and the errors for failed connections."""

import socket
import socketserver
import threading

import pytest

from seeknal_dagster.connectors.http.webhooks import WebhookError, post_bytes, post_json
from tests.receiver import run_receiver


def test_netrc_credentials_are_not_sent(tmp_path, monkeypatch):
    netrc = tmp_path / "netrc"
    netrc.write_text("default login ann password secret\n")
    monkeypatch.setenv("NETRC", str(netrc))
    with run_receiver() as server:
        post_json(server.url, {})
    assert "Authorization" not in server.posts[0]["headers"]


def test_explicit_headers_override_the_defaults_and_url_credentials():
    headers = {"authorization": "Bearer token", "content-type": "application/x-ndjson"}
    with run_receiver() as server:
        post_bytes(server.url.replace("://", "://ann:secret@"), b"{}", 30, headers)
    received = {name.lower(): value for name, value in server.posts[0]["headers"].items()}
    assert headers.items() <= received.items()


def test_a_redirect_is_not_followed():
    with run_receiver(307) as server, pytest.raises(WebhookError, match="answered 307"):
        post_json(server.url, {})
    assert len(server.posts) == 1


def test_an_invalid_header_is_not_echoed():
    with run_receiver() as server, pytest.raises(WebhookError, match="HTTP forbids") as raised:
        post_bytes(server.url, b"{}", 30, {"X-Key": "T0KEN\r\nvalue"})
    assert "T0KEN" not in str(raised.value)


def test_a_refused_connection_names_only_the_host():
    with socket.socket() as unlistened, pytest.raises(WebhookError) as raised:
        unlistened.bind(("127.0.0.1", 0))
        post_json(f"http://127.0.0.1:{unlistened.getsockname()[1]}/T0KEN", {})
    assert str(raised.value) == "The webhook at 127.0.0.1 cannot be reached: Connection refused."
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    ("response", "cause"),
    [(b"220 ready\r\n", "did not answer in HTTP"), (b"", "cannot be reached: connection lost")],
)
def test_an_invalid_response_names_its_cause(response, cause):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.rfile.read(len("{}"))
            self.wfile.write(response)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(WebhookError, match=cause):
            post_json(f"http://127.0.0.1:{server.server_address[1]}", {})
